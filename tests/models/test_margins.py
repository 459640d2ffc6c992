"""Margins with generalised Pareto tails, against scipy, counts and closed forms."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from pyneuralestimators.models import ParetoMargins
from pyneuralestimators.models.extremes.tails import Excesses

NORMAL = np.random.default_rng(0).normal([3, 100], [1, 20], (1000, 2))
TABLE = pd.DataFrame(NORMAL, columns=["wave", "surge"])


@pytest.mark.parametrize("shape", [-0.4, 0, 0.3, 1.5])
def test_the_tail_is_scipys_fit_in_any_unit(shape):
    x = stats.genpareto(shape).rvs(1000, np.random.default_rng(1))
    margins = ParetoMargins(np.column_stack([x, 1e-9 * (x - 50)]), tau=0.8)
    fit, small = (row for _, row in margins.summary().iterrows())
    c, _, scale = stats.genpareto.fit(x[x > fit.threshold] - fit.threshold, floc=0)
    assert fit.exceedances == 200
    assert_allclose([fit["shape"], fit.scale, small["shape"], 1e9 * small.scale], [c, scale] * 2, rtol=2e-3, atol=2e-4)
    repeats = [Excesses(y).fit() for y in stats.genpareto(c, 0, scale).rvs((100, 200), np.random.default_rng(2))]
    assert_allclose([fit.scale_se, fit.shape_se], np.std(repeats, axis=0), rtol=0.25)
    level = x.max() + 0.01
    beyond = 201 / 1001 * stats.genpareto.sf(level, c, fit.threshold, scale)
    assert 1 - margins.to_uniform([level, 0])[0] == pytest.approx(beyond, rel=0.02)


@pytest.mark.parametrize("shape", [-0.8, -0.2, 0.5])
def test_the_posterior_of_a_tail_is_that_of_a_grid(shape):
    y = stats.genpareto(shape).rvs(30, np.random.default_rng(2))
    c, log_scale = np.meshgrid(np.linspace(-1, 2.5, 200), np.linspace(-2, 2, 200))
    weights = np.exp(stats.genpareto.logpdf(y[:, None, None], c, 0, np.exp(log_scale)).sum(axis=0))
    scales, shapes = Excesses(y).posterior(np.random.default_rng(3).random((8000, 2)))
    for draws, grid in ((shapes, c), (np.log(scales), log_scale)):
        mean = np.average(grid, weights=weights)
        deviation = np.average((grid - mean) ** 2, weights=weights) ** 0.5
        assert_allclose([draws.mean(), draws.std()], [mean, deviation], atol=0.06 * deviation)
    assert shapes.min() >= -1


def test_ties_and_gaps_are_counted_and_values_come_back():
    Z = np.column_stack([NORMAL[:, 0].round(1), np.maximum(NORMAL[:, 1] - 105, 0)])  # Rounded, and mostly dry.
    Z[:50, 0] = Z[40:60, 1] = np.nan
    margins = ParetoMargins(Z)
    U = margins.to_uniform(Z)
    assert_array_equal(np.isnan(U), np.isnan(Z))
    ranks = stats.rankdata(Z, "max", axis=0, nan_policy="omit") / [951, 981]
    body = margins.summary().threshold.to_numpy() >= Z
    assert_allclose(U[body], ranks[body])
    assert_allclose(U, ranks, atol=0.015)
    assert_allclose(margins.from_uniform(U), Z, rtol=1e-7)


def test_rounding_does_not_bias_the_tail():
    x = np.random.default_rng(4).exponential(size=100_000)
    fits = ParetoMargins(np.column_stack([x, (4 * x).round() / 4]), threshold=2).summary()
    assert_allclose(fits[["threshold", "scale", "shape"]], [[2, 1, 0], [2.125, 1, 0]], atol=0.04)


@pytest.mark.parametrize("shape", [-0.3, -1, -2])
def test_a_bounded_tail_ends_beyond_the_data(shape):
    Z = stats.genpareto(shape).rvs((2000, 2), np.random.default_rng(5))
    margins = ParetoMargins(Z, 0.7)
    end = margins.summary().end_point.to_numpy()
    assert (end > Z.max(axis=0)).all() and (margins.summary()["shape"] >= -1).all()
    assert_allclose(end, -1 / shape, rtol=0.2)
    assert_allclose(margins.from_uniform([[0, 0], [1, 1]]), [Z.min(axis=0), end])
    assert_allclose(margins.to_uniform([end, end + 1, [np.inf] * 2, [-1, -np.inf]]), [[1, 1]] * 3 + [[0, 0]])


def test_labels_are_matched_and_kept():
    margins = pickle.loads(pickle.dumps(ParetoMargins(TABLE, {"surge": 0.95, "wave": 0.8})))
    assert margins.summary().exceedances.to_dict() == {"wave": 200, "surge": 50}
    expected = margins.to_uniform(NORMAL)
    turned = TABLE.iloc[::-1, ::-1]
    pd.testing.assert_frame_equal(
        margins.to_uniform(turned), pd.DataFrame(expected, columns=TABLE.columns).iloc[::-1, ::-1]
    )
    array = xr.DataArray(NORMAL.T[::-1], {"variable": ["surge", "wave"]}, ("variable", "day"))
    xr.testing.assert_equal(margins.to_uniform(array), array.copy(data=expected.T[::-1]))
    assert ParetoMargins(array).summary().index.tolist() == ["surge", "wave"]
    assert margins.to_uniform({"surge": NORMAL[0, 1], "wave": NORMAL[0, 0]})["wave"] == expected[0, 0]
    assert_array_equal(margins.to_uniform(pd.DataFrame(NORMAL)), expected)


def test_drawn_margins_have_the_spread_and_the_dependence_of_counts():
    x = NORMAL[:, 0]
    for other, correlation in ((x, 1), (NORMAL[:, 1], 0)):
        margins = ParetoMargins(np.column_stack([x, other]))
        levels = margins.from_uniform([[0.5, 0.5], [0.999, 0.999]]).T
        drawn = np.array(
            [[m.survivor(own) for m, own in zip(both, levels, strict=True)] for both in margins._draws(400)]
        )
        assert drawn[:, 0, 0].std() == pytest.approx(0.5 / 1000**0.5, rel=0.12)
        for place in range(2):
            assert stats.spearmanr(drawn[..., place]).statistic == pytest.approx(correlation, abs=0.2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ParetoMargins(TABLE, 0.995), "column 'wave' of Z has 5 values above"),
        (lambda: ParetoMargins(TABLE.round(), 0.6), "are distinct"),
        (lambda: ParetoMargins(TABLE, threshold=4), "column 'surge' of Z has no value at or below"),
        (lambda: ParetoMargins(TABLE, threshold=[4, np.nan]), "no value at or below its threshold nan"),
        (lambda: ParetoMargins(TABLE, 0.9, threshold=4), "either tau"),
        (lambda: ParetoMargins(TABLE, 90), "strictly between 0 and 1"),
        (lambda: ParetoMargins(TABLE, {"wave": 0.9}), "one for each of the two columns"),
        (lambda: ParetoMargins(TABLE.assign(wave=np.nan)), "has 0 values"),
        (lambda: ParetoMargins(np.vstack([NORMAL, [np.inf, 1]])), "infinite"),
        (lambda: ParetoMargins(np.vstack([NORMAL, [9999, 100]])), "fill value"),
        (lambda: ParetoMargins(NORMAL.T), r"shaped \(n, 2\)"),
        (lambda: ParetoMargins(TABLE.set_axis(["a", "a"], axis=1)), "two columns called 'a'"),
        (lambda: ParetoMargins(TABLE).to_uniform({"wave": 1, "wind": 2}), "wind"),
        (lambda: ParetoMargins(pd.DataFrame(NORMAL)[[1, 0]]), "numbered out of order"),
        (lambda: ParetoMargins(NORMAL).to_uniform(TABLE), "data with no names"),
        (lambda: ParetoMargins(NORMAL).from_uniform([0.5, 95]), "between 0 and 1; got 95"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
