"""The censored likelihood against its definition, and its maximum against the truth."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyneuralestimators.models.extremes.fitting import mle
from pyneuralestimators.models.extremes.huserwadsworth import HW
from pyneuralestimators.models.extremes.pairs import empirical_chi
from pyneuralestimators.models.extremes.paretoscale import E2, W
from pyneuralestimators.models.extremes.quadrature import pieces
from pyneuralestimators.models.extremes.weibullscale import E1
from pyneuralestimators.models.extremes.weighted import WeightedCopula

CASES = [
    (W(), [3, -1.5]),
    (HW(), [0.6, -0.3]),
    (E1(), [2, 3, 2]),
    (E2(), [2, 0.3]),
    (WeightedCopula(), [-0.5, -0.4, 0.3]),
    (WeightedCopula("frank", "joe"), [3, -4, 0.3]),
]
cases = pytest.mark.parametrize(("model", "theta"), CASES, ids=[model.name for model, _ in CASES])


@cases
@pytest.mark.parametrize("rule", ["joint", "componentwise"])
def test_likelihood_is_the_sum_of_its_terms(model, theta, rule):
    U, tau = model.simulate(theta, 0, m=200)[0], 0.7
    low, high = np.sort(U, axis=1).T
    shift = (low == high) / (6 * 201)
    terms = model.density(theta, low - shift, high + shift)
    if rule == "componentwise":
        terms = np.where(low <= tau, model.conditional_cdf(theta, high, tau), terms)
    terms = np.where(high <= tau, model.cdf(theta, tau, tau), terms)
    assert model.loglikelihood(theta, U, tau, rule) == pytest.approx(np.log(terms).sum(), abs=0.02)


@cases
def test_density_has_uniform_margins(model, theta):
    u = np.array([0.3, 0.9])
    v, weights = pieces([0 * u + 1e-6, u, 0 * u + 1 - 1e-9], 61)
    assert_allclose(np.vecdot(model.density(theta, u[:, None], v), weights), 1, atol=5e-4)


@cases
def test_the_maximum_is_at_least_the_likelihood_of_the_truth(model, theta):
    rng = np.random.default_rng(4)
    for truth in model.prior(4, rng):
        Z, tau = model.simulate(truth, rng, m=500)[0], rng.uniform(0.5, 0.95)
        fit = mle(model, Z, tau)
        assert fit.converged
        assert fit.loglikelihood > model.loglikelihood(truth, Z, tau) - 0.01
        assert fit.loglikelihood == pytest.approx(model.loglikelihood(fit.estimate, Z, tau))
        assert fit.aic == pytest.approx(2 * len(truth) - 2 * fit.loglikelihood)
        assert fit.bic == pytest.approx(np.log(500) * len(truth) - 2 * fit.loglikelihood)


@cases
def test_a_large_sample_recovers_the_truth(model, theta):
    fit = mle(model, model.simulate(theta, 1, m=5000)[0])
    assert_allclose(fit.estimate, theta, rtol=0.2, atol=0.15)


@pytest.mark.parametrize("model", [W(), HW(), E1(), E2(), WeightedCopula()], ids=lambda model: model.name)
def test_ties_margins_and_row_order(model):
    Z = np.round(40 * E2().simulate([0.3, 0.5], 2, m=300)[0])
    assert np.isfinite(model.loglikelihood(model.prior(20, 0), Z, 0.6)).all()
    table = pd.DataFrame({"wave": np.exp(Z[::-1, 1]), "surge": Z[::-1, 0] - 7})
    assert_array_equal(mle(model, table, 0.6).estimate, mle(model, Z, 0.6).estimate)


def test_a_sample_wholly_on_the_diagonal_has_a_finite_fit():
    assert np.isfinite(mle(E2(), np.arange(100).repeat(2).reshape(100, 2), 0.5).aic)


def test_componentwise_fit_stays_within_its_bounds():
    fit = mle(W(bounds=[(1, 5), (-1, 0)]), W().simulate([3, 0.9], 0, m=500)[0], 0.7, "componentwise")
    assert fit.estimate[1] == pytest.approx(0, abs=1e-9)


@pytest.mark.filterwarnings("ignore:.*at a bound")
def test_the_standard_error_of_a_gaussian_copula_is_that_for_ranks():
    # It is (1 − ρ²)/√n (Klaassen and Wellner, 1997). With known margins it would be 22% smaller here.
    fit = mle(HW(bounds={"delta": (0, 0.002)}), HW().simulate([0, 0.8], 0, m=300)[0])
    assert fit.standard_errors[1] == pytest.approx((1 - fit.estimate[1] ** 2) / 300**0.5, rel=0.12)


@pytest.mark.parametrize(
    ("model", "theta", "rule", "m"), [(W(), [2, -0.3], "componentwise", 2000), (E2(), [1.5, 0.2], "joint", 600)]
)
def test_standard_errors_are_the_spread_of_repeated_fits(model, theta, rule, m):
    fit = mle(model, model.simulate(theta, 0, m=m)[0], 0.6, rule)
    repeats = [mle(model, Z, 0.6, rule).estimate for Z in model.simulate([fit.estimate] * 100, 1, m=m)]
    assert_allclose(fit.standard_errors, np.std(repeats, axis=0), rtol=0.25)


def test_an_estimate_at_a_bound_has_one_sided_draws_and_a_warning():
    fit = pickle.loads(pickle.dumps(mle(W(bounds={"xi": (-1, 0)}), W().simulate([3, 0.3], 0, m=300)[0], 0.7)))
    assert fit.at_bound.tolist() == [False, True]
    with pytest.warns(UserWarning, match="estimate of xi is at a bound"):
        assert (fit.standard_errors > 0).all()
    assert np.median(fit.draws[:, 1]) > -0.25 and -0.02 < fit.draws[:, 1].max() <= 0


@pytest.mark.filterwarnings("ignore:.*at a bound")
def test_draws_follow_a_curved_ridge():
    model = HW()
    Z = model.simulate([0.25, 0.5], 3, m=500)[0]
    fit = mle(model, Z, 0.8)
    grid = np.stack(np.meshgrid(np.linspace(0.01, 0.7, 24), np.linspace(-0.95, 0.95, 24)), axis=-1).reshape(-1, 2)
    plausible = grid[model.loglikelihood(grid, Z, 0.8) > fit.loglikelihood - 1]
    assert (fit.draws.min(axis=0) <= plausible).all() and (plausible <= fit.draws.max(axis=0)).all()
    assert np.mean(model.loglikelihood(fit.draws, Z, 0.8) > fit.loglikelihood - 6) > 0.95


def test_empirical_chi_averages_tied_ranks():
    Z = [[1, 1], [2, 3], [2, 2], [3, 3]]  # The smaller rank of each pair, over 5: 0.2, 0.5, 0.4, 0.7.
    assert_allclose(empirical_chi(Z, [0.45, 0.5, 0.75]), [0.5 / 0.55, 0.25 / 0.5, 0])


@pytest.mark.parametrize(
    ("Z", "options", "message"),
    [
        ([[1, 2], [np.nan, 1], [3, 4]], {}, "NaN .* row 1"),
        ([[1, 2], [2, 2], [3, 2]], {}, "column 1 of Z is constant"),
        ([[1, 2], [2, 1], [3, 4]], {"tau": 0.8}, "no pair exceeds tau = 0.8"),
        ([[1, 2], [2, 1]], {"tau": (0.5, 0.9)}, "tau must be one number"),
        ([[1, 2], [2, 1]], {"rule": "both"}, "got 'both'"),
        ([["a", "b"], ["c", "d"]], {}, "numbers"),
        (np.ones((1, 5, 2)), {}, r"got \(1, 5, 2\)"),
    ],
)
def test_bad_input(Z, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        mle(W(), Z, **options)
