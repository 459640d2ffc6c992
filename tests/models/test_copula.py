"""The copula models against published values, Monte Carlo and finite differences."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logit

from pyneuralestimators.models.extremes.huserwadsworth import HW
from pyneuralestimators.models.extremes.paretoscale import E2, W
from pyneuralestimators.models.extremes.weibullscale import E1
from pyneuralestimators.models.extremes.weighted import WeightedCopula

SCALE = [W(), HW(), E1(), E2()]
WEIGHTED = [WeightedCopula(), WeightedCopula("frank", "joe"), *(WeightedCopula(tail=m.name) for m in SCALE)]
every_model = pytest.mark.parametrize("model", SCALE + WEIGHTED, ids=lambda model: model.name)

# From an independent quadrature: F(0.4), F⁻¹(0.95), χ(0.95), then C, ∂C/∂u₁ and c at (0.95, 0.9), then χ and η.
REFERENCE = [
    (W, (2, 0.5), 0.42166, 5.41818, 0.5462, 0.88676, 0.4561, 3.6274, 0.4823, 1),
    (W, (2.94, 0.11), 0.43153, 2.96166, 0.4596, 0.88244, 0.5136, 3.3910, 0.1823, 1),
    (W, (2, 0), 0.46640, 2.49865, 0.3561, 0.87603, 0.6068, 2.8134, 0, 1),
    (W, (2, -0.5), 0.52300, 1.39626, 0.1775, 0.86485, 0.7462, 2.0762, 0, 0.6667),
    (W, (8.87, -1.97), 0.71321, 0.50230, 0.0229, 0.85350, 0.9204, 1.1668, 0, 0.3367),
    (HW, (0.7, 0.5), 0.20944, 2.48611, 0.7972, 0.89723, 0.1535, 2.8998, 0.7943, 1),
    (HW, (0.5, 0.5), 0.19121, 2.37193, 0.4911, 0.88362, 0.4642, 3.2739, 0, 1),
    (HW, (0.45, 0), 0.19227, 2.37885, 0.2547, 0.86922, 0.6850, 2.2717, 0, 0.8182),
    (HW, (0.3, 0.5), 0.20944, 2.48611, 0.2781, 0.87184, 0.6553, 2.5943, 0, 0.75),
    (E1, (2, 1, 2), 0.57686, 1.81490, 0.5304, 0.88533, 0.4879, 3.3754, 0.6667, 1),
    (E1, (2, 2, 0.75), 0.30466, 1.77235, 0.1041, 0.85895, 0.8364, 1.3955, 0, 0.5625),
    (E2, (2, 0.5), 0.52592, 3.60644, 0.6407, 0.89182, 0.3329, 4.0997, 0.5714, 1),
    (E2, (2, 0), 0.59109, 1.66759, 0.4660, 0.88314, 0.4834, 3.6116, 0, 1),
    (E2, (2, -0.5), 0.67773, 0.94510, 0.2977, 0.87347, 0.6130, 2.9558, 0, 0.6667),
]


def corners(model):
    return np.array(list(itertools.product(*model.bounds)))


@pytest.mark.parametrize("row", REFERENCE, ids=lambda row: f"{row[0].name}{row[1]}")
def test_reference_values(row):
    kind, theta, F, quantile, chi_u, C, partial, c, chi, eta = row
    model = kind()
    found = [model.marginal_cdf(theta, 0.4), model.marginal_quantile(theta, 0.95), model.cdf(theta, 0.95, 0.9)]
    assert_allclose(found, [F, quantile, C], atol=1e-5, rtol=0)
    found = [model.chi(theta, 0.95), model.conditional_cdf(theta, 0.95, 0.9), model.density(theta, 0.95, 0.9)]
    assert_allclose([*found, model.chi(theta), model.eta(theta)], [chi_u, partial, c, chi, eta], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("rho", "K", "F", "quantile", "chi_u", "c", "chi", "chi_far"),
    [
        (0.5, 1.0294, 0.4808, 0.95750, 0.5500, 3.2580, 0.6805, 0.6663),
        (-0.5, 1.1141, 0.4367, 0.96929, 0.3646, 2.1878, 0.3402, 0.3410),
        (0.0, 1.0721, 0.4574, 0.96502, 0.4310, 2.5797, 0.4253, 0.4253),
    ],
)
def test_weighted_reference_values(rho, K, F, quantile, chi_u, c, chi, chi_far):
    model, theta = WeightedCopula(), [logit(0.4), rho, np.log(1.5)]
    assert model.marginal_quantile(theta, 0.95) == pytest.approx(quantile, abs=1e-5)
    found = [1e-5 / model.marginal_cdf(theta, 1e-5), model.marginal_cdf(theta, 0.5), model.chi(theta, 0.95)]
    assert_allclose([*found, model.chi(theta)], [K, F, chi_u, chi], atol=1e-4, rtol=0)  # f*(0) = 1/K
    assert_allclose([model.density(theta, 0.95, 0.9), model.chi(theta, 1 - 1e-8)], [c, chi_far], atol=3e-4, rtol=0)


@every_model
def test_simulation_agrees_with_quadrature_over_the_box(model):
    n, u = 20_000, np.array([0.1, 0.5, 0.8, 0.95])
    edges = np.random.default_rng(0).permutation(corners(model))[:8]
    for k, theta in enumerate(np.vstack([edges, model.prior(4, 1)])):
        U = model.simulate(theta, k, m=n, margins="uniform")[0]
        assert U.min() > 0 and U.max() < 1
        assert_allclose((U[:, :, None] > u).mean(axis=0), [1 - u, 1 - u], atol=4 * 0.5 / n**0.5, err_msg=str(theta))
        joint = model.chi(theta, u) * (1 - u)
        error = (U.min(axis=1)[:, None] > u).mean(axis=0) - joint
        assert (np.abs(error) < 4 * np.sqrt((joint * (1 - joint) + 1e-4) / n)).all(), theta
        assert (U <= [0.8, 0.4]).all(axis=1).mean() == pytest.approx(model.cdf(theta, 0.8, 0.4), abs=0.015), theta


@every_model
def test_derivatives_agree_with_finite_differences(model):
    u1, u2, h = np.array([0.2, 0.9, 0.6]), np.array([0.5, 0.7, 0.97]), 1e-3
    for theta in model.prior(3, 2):
        slope = (model.cdf(theta, u1 + h, u2) - model.cdf(theta, u1 - h, u2)) / (2 * h)
        assert_allclose(model.conditional_cdf(theta, u1, u2), slope, atol=5e-3)
        slope = (model.conditional_cdf(theta, u1, u2 + h) - model.conditional_cdf(theta, u1, u2 - h)) / (2 * h)
        assert_allclose(model.density(theta, u1, u2), slope, atol=5e-3, rtol=0.01)


@every_model
def test_margins_are_three_views_of_one_sample(model):
    theta = model.prior(1, 3)[0]
    ranks, uniform, own = (model.simulate(theta, 5, m=400, margins=kind)[0] for kind in ("ranks", "uniform", "model"))
    assert_array_equal(ranks, stats.rankdata(own, axis=0) / 401)
    assert_allclose(uniform, model.marginal_cdf(theta, own), atol=2e-5)
    assert_array_equal(model.marginal_cdf(theta, [-1, 0, np.inf]), [0, 0, 1])


@every_model
def test_shapes_and_pickling(model):
    theta = model.prior(3, 0)
    assert model.simulate(theta, 0, m=1).shape == model.simulate(theta, 0, m=1, margins="uniform").shape == (3, 1, 2)
    sets = model.simulate(theta, 0, m=(5, 9))
    assert isinstance(sets, list) and all(5 <= len(Z) <= 9 and Z.shape[1] == 2 for Z in sets)
    assert model.chi(theta, [0.5, 0.9]).shape == (3, 2) and model.chi(theta).shape == (3,)
    assert model.chi(theta[0], [0.5, 0.9]).shape == (2,) and model.chi(theta[0]).shape == ()
    assert len(set(model.parameter_names)) == len(model.bounds) == theta.shape[1]
    copy = pickle.loads(pickle.dumps(model))
    assert repr(copy) == repr(model)
    assert_array_equal(copy.simulate(theta, 1, m=20), model.simulate(theta, 1, m=20))


@pytest.mark.parametrize(
    ("model", "theta"),
    [
        (W(), [0.5, 0.9]),
        (E2(), [9, 0.6]),
        (HW(), [0.8, -0.7]),
        (WeightedCopula("frank", "joe"), [3, -4, 0.5]),
        (WeightedCopula("frank", "W"), [2, 0.9, 3, 0]),
    ],
)
def test_chi_is_the_limit_of_chi_u(model, theta):
    assert model.chi(theta, 1 - 1e-8) == pytest.approx(model.chi(theta), abs=3e-3)


def test_hw_without_its_shared_variable_is_the_gaussian_copula():
    u = np.array([[0.3, 0.6], [0.95, 0.9], [0.02, 0.5]])
    z, normal = stats.norm.ppf(u), stats.multivariate_normal(cov=[[1, -0.6], [-0.6, 1]])
    assert_allclose(HW().cdf([0, -0.6], *u.T), normal.cdf(z), atol=5e-5)
    assert_allclose(HW().density([0, -0.6], *u.T), normal.pdf(z) / stats.norm.pdf(z).prod(axis=1), rtol=1e-3)


@pytest.mark.parametrize("model", SCALE, ids=lambda model: model.name)
def test_nothing_jumps_beside_the_diagonal(model):
    theta = model.prior(20, 2)
    assert_allclose(model.cdf(theta, 0.99, 0.99 + 1e-12), model.cdf(theta, 0.99, 0.99), atol=1e-7, rtol=0)
    theta = theta[theta[:, 0] > 1] if model.name == "E2" else theta  # Its density peaks there for a small α.
    assert_allclose(model.density(theta, 0.9, 0.9 + 1e-12), model.density(theta, 0.9, 0.9), rtol=1e-4)


def test_unknown_eta_is_not_guessed():
    with pytest.warns(UserWarning, match="not known"):
        assert_array_equal(WeightedCopula(tail="W").eta([[2, 0.5, 0, 0], [2, -0.5, 0, 0]]), [1, np.nan])


def test_bounds_replace_the_prior():
    tail = W(bounds=[(1, 2), (0, 0.5)])
    theta = WeightedCopula(tail=tail).prior(200, 0)[:, :2]
    assert (theta >= [1, 0]).all() and (theta <= [2, 0.5]).all()
    assert repr(tail) == "W(bounds=((1.0, 2.0), (0.0, 0.5)))"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: W().simulate([-1, 0]), "alpha of W must lie in .* got -1"),
        (lambda: HW().chi([0.5, 1.2]), "omega of HW"),
        (lambda: E1(bounds=[(1, 2), (1, 2), (0.1, 2)]), "mu of E1"),
        (lambda: W(bounds=[(2, 1), (0, 1)]), "lower < upper"),
        (lambda: W().simulate([1, 0], margins="pareto"), "got 'pareto'"),
        (lambda: W().chi([1, 0], [0.5, 1]), "strictly between 0 and 1; got 1.0"),
        (lambda: E1().simulate([1, 1e-4, 1], 0, margins="model"), "overflows at beta = 0.0001"),
        (lambda: WeightedCopula(body="clayton"), "got 'clayton'"),
        (lambda: WeightedCopula(tail=WeightedCopula()), "tail must be"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
