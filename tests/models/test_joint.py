"""Joint exceedances and return curves, against Monte Carlo and closed forms."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from pyneuralestimators.models import E1, E2, HW, ParetoMargins, W, WeightedCopula, jointexceedance, mle, returncurves

MODELS = [W(), HW(), E1(), E2(), WeightedCopula(), WeightedCopula("frank", "joe"), WeightedCopula(tail="W")]
THETA = [0.6, 0.3]


def sample(model, theta, n, seed=0):
    """A bounded variable and a heavy-tailed one, in units of very different sizes."""
    u, v = model.simulate(theta, seed, m=n, margins="uniform")[0].T
    return pd.DataFrame({"wave": stats.genpareto.ppf(u, -0.2), "surge": stats.genpareto.ppf(v, 0.2, -5000, 1000)})


DATA = sample(HW(), THETA, 2000)
MARGINS = ParetoMargins(DATA)


@pytest.mark.parametrize("model", MODELS, ids=lambda model: model.name)
def test_probabilities_and_curves_agree_with_monte_carlo(model):
    n = 50_000
    for theta in model.prior(2, 1):
        Z = sample(model, theta, n)
        margins = ParetoMargins(Z)
        curve = returncurves(model, theta, margins, 0.01)["estimate"]
        table = jointexceedance(model, theta, margins, curve)
        counted = np.array([np.mean((Z.to_numpy() > point).all(axis=1)) for point in curve.to_numpy()])
        assert_allclose(table.empirical, counted)
        assert_allclose(table.probability, 0.01, rtol=0.01)
        assert_allclose(counted, 0.01, atol=4 * (0.01 / n) ** 0.5)


@pytest.mark.parametrize("rho", [-0.5, 0, 0.8])
def test_rare_probabilities_of_the_gaussian_copula(rho):
    def both_exceed(a, b):
        def density(z):
            return stats.norm.pdf(z) * stats.norm.sf(b, rho * z, (1 - rho**2) ** 0.5)

        return integrate.fixed_quad(density, a, a + 12, n=100)[0]

    points = returncurves(HW(), [0, rho], MARGINS, 1e-7)["estimate"][12:30:3]
    exact = [both_exceed(*z) for z in stats.norm.ppf(MARGINS.to_uniform(points))]
    assert_allclose(jointexceedance(HW(), [0, rho], MARGINS, points).probability, exact, rtol=2e-3)
    assert_allclose(exact, 1e-7, rtol=0.1)  # A margin moves in steps below its threshold.


@pytest.mark.parametrize("model", MODELS[:5], ids=lambda model: model.name)
def test_curves_end_at_return_levels_and_fall_at_the_edges_of_the_prior(model):
    for theta in np.transpose(model.bounds):
        curves = returncurves(model, theta, MARGINS, period=[100, 2], per_year=365)
        for period in (2, 100):
            wave, surge = curves.loc[period, "estimate"].to_numpy().T
            chances = 1 - MARGINS.to_uniform([wave[-1], surge[0]])
            assert_allclose(chances, 1 / (365 * period), rtol=2e-3)
            assert (np.diff(wave) > -1e-3).all() and (np.diff(surge) < 3e-4 * np.ptp(surge)).all()
    assert (
        list(curves.columns.unique(0)) == ["estimate", "empirical"] and curves.loc[100, "empirical"].isna().all().all()
    )


def test_levels_outside_the_data():
    levels = [[-np.inf, -np.inf], [2, -np.inf], [-1, 0], [np.inf, 0]]
    alone = 1 - MARGINS.to_uniform([2, 0])
    assert_allclose(jointexceedance(HW(), THETA, MARGINS, levels).probability, [1, *alone, 0])
    with pytest.warns(UserWarning, match="beyond the fitted end point .* 'wave'"):
        table = jointexceedance(HW(), THETA, MARGINS, [MARGINS.summary().end_point["wave"] + 0.01, 0], draws=[THETA])
    assert table.probability.item() == table.lower.item() == 0 < table.upper.item()


def test_an_interval_holds_the_uncertainty_of_the_margins_and_of_the_parameters():
    levels = [[DATA.wave.median(), -np.inf], DATA.quantile(0.9).to_numpy()]
    fixed = jointexceedance(HW(), THETA, MARGINS, levels, draws=[THETA], probs=(0.1, 0.9))
    assert_allclose(fixed[["lower", "upper"]].iloc[0], stats.beta.ppf([0.1, 0.9], 1001, 1000), atol=3e-3)
    apart = [[0.2, 0], [0.9, 0.8]]
    wide = jointexceedance(HW(), THETA, MARGINS, levels, draws=apart, probs=(0.25, 0.75))
    assert_allclose(wide[["lower", "upper"]].iloc[1], 0.1 * HW().chi(apart, 0.9), rtol=0.04)


def test_a_band_is_where_the_interval_holds_the_probability_of_the_curve():
    Z = DATA.assign(wave=np.maximum(DATA.wave - 0.5, 0))  # Two in five are dry days.
    Z.iloc[:30, 1] = np.nan
    margins, draws = ParetoMargins(Z), np.random.default_rng(1).normal(THETA, 0.04, (20, 2))
    curves = returncurves(HW(), THETA, margins, 0.005, draws=draws)

    def at(part):
        levels = curves[part].mask(curves[part] == Z.min(), -np.inf)  # An end of a curve leaves one variable free.
        return jointexceedance(HW(), THETA, margins, levels, draws=draws)

    assert_allclose([at("lower").lower, at("upper").upper], 0.005, rtol=0.03)
    assert_allclose(at("empirical").empirical, 0.005, atol=1 / 1970)
    with pytest.raises(ValueError, match="no return curve for the probability"):
        returncurves(HW(), THETA, margins, 0.7)


def test_labels_are_matched_and_kept():
    draws = np.array([THETA, [0.5, 0.1], [0.7, 0.2]])
    expected = jointexceedance(HW(), THETA, MARGINS, [[2, -3000], [3, -3000]], draws=draws)
    levels = pd.DataFrame({"surge": -3000, "wave": [2, 3]}, pd.Index(["pier", "wall"], name="site"))
    named = xr.DataArray(draws[:, ::-1], {"parameter": ["omega", "delta"]}, ("draw", "parameter"))
    for form in (named, named.to_pandas(), draws[None]):
        table = jointexceedance(HW(), {"omega": 0.3, "delta": 0.6}, MARGINS, levels, draws=form)
        assert_array_equal(table, expected)
    assert table.index.names == ["site", "wave", "surge"] and table.index[1] == ("wall", 3, -3000)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jointexceedance(HW, THETA, MARGINS, [1, 1]), "instance of a copula"),
        (lambda: jointexceedance(HW(), THETA, DATA, [1, 1]), "ParetoMargins"),
        (lambda: jointexceedance(HW(), [THETA] * 3, MARGINS, [1, 1]), "one parameter vector"),
        (lambda: jointexceedance(HW(), THETA, MARGINS, [1, 1], draws=[[0.5, 0], [1.1, 0]]), "delta of HW"),
        (lambda: jointexceedance(E2(), mle(W(), DATA, 0.9), MARGINS, [1, 1]), r"a fit of W\(\)"),
        (lambda: jointexceedance(HW(), THETA, MARGINS, [1, np.nan]), "no NaN"),
        (lambda: jointexceedance(HW(), THETA, MARGINS, {"wave": 1, "wind": 1}), "wind"),
        (lambda: jointexceedance(HW(), THETA, MARGINS, DATA[:2].T), "transpose it"),
        (lambda: returncurves(HW(), THETA, MARGINS, 100), "strictly between 0 and 1"),
        (lambda: returncurves(HW(), THETA, MARGINS, period=100), "both period and per_year"),
        (lambda: returncurves(HW(), THETA, MARGINS, 0.1, per_year=3), "either probability"),
        (lambda: returncurves(HW(), THETA, MARGINS, period=1, per_year=1), "longer than one observation"),
        (lambda: returncurves(HW(), THETA, MARGINS, 1e-12), "at least 1e-08"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
