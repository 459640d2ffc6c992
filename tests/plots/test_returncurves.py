"""The plot of return curves draws its table."""

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import pyneuralestimators as ne
from pyneuralestimators import models

MODEL, THETA = models.HW(), [0.6, 0.3]
DATA = pd.DataFrame(MODEL.simulate(THETA, 1, m=500, margins="model")[0] * [1, 50], columns=["$ lost $", "_rain"])
MARGINS = models.ParetoMargins(DATA)


def drawn(ax, gid):
    return [artist for artist in ax.get_children() if artist.get_gid() == gid]


def test_curves_bands_and_data_are_where_the_table_says():
    curves = models.returncurves(MODEL, THETA, MARGINS, period=[1, 50], per_year=100, draws=[THETA], probs=(0.1, 0.9))
    figure = ne.plotreturncurves(curves, DATA.iloc[:, ::-1])
    (ax,) = figure.axes
    for i, period in enumerate((1, 50)):
        assert_array_equal(drawn(ax, "model")[i].get_xydata(), curves.loc[period, "estimate"])
        assert_array_equal(drawn(ax, "empirical")[i].get_xydata(), curves.loc[period, "empirical"])
        assert_array_equal(drawn(ax, "band")[i].get_xy()[:41], curves.loc[period, "lower"])
        assert_array_equal(drawn(ax, "band")[i].get_xy()[81:40:-1], curves.loc[period, "upper"])
    assert_array_equal(drawn(ax, "data")[0].get_offsets(), DATA)
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "1-year",
        "50-year",
        "80% band",
        "Empirical",
        "Data",
    ]
    assert (ax.get_xlabel(), ax.get_ylabel()) == (r"\$ lost \$", "_rain")


def test_a_very_wide_band_leaves_room_for_the_data():
    curves = models.returncurves(MODEL, THETA, models.ParetoMargins(DATA, 0.975), 1e-5, draws=[THETA])
    (ax,) = ne.plotreturncurves(curves, DATA).axes
    assert (DATA.max() < ax.viewLim.max).all() and (curves["upper"].max() > ax.viewLim.max).all()


def test_a_bare_curve_on_the_users_axes_and_bad_input():
    curves = models.returncurves(MODEL, THETA, models.ParetoMargins(DATA.to_numpy()), 1e-4)
    figure, ax = plt.subplots()
    assert ne.plotreturncurves(curves, ax=ax) is figure
    assert [text.get_text() for text in ax.get_legend().texts] == ["p = 0.0001"]
    for wrong in (DATA, MODEL, curves.loc[1e-4], DATA.to_numpy()):
        with pytest.raises(TypeError, match=r"models\.returncurves"):
            ne.plotreturncurves(wrong)
