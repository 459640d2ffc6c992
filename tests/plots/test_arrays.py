from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import pyneuralestimators as ne
from pyneuralestimators.estimators.fit import Fit
from pyneuralestimators.inference.em import EMResult

FIELDS = np.arange(12.0).reshape(2, 2, 3)
MAP = xr.DataArray(FIELDS, {"parameter": ["a", "b"], "lat": [60, 50], "lon": [0.0, 10, 20]})


def drawn(ax, gid):
    return [line.get_xydata() for line in ax.lines if line.get_gid() == gid]


def trained(history):
    fit = Fit(
        np.zeros(1, np.float32),
        SimpleNamespace(labels=None, geometry=SimpleNamespace(shown="()")),
        None,
        history=None if history is None else np.array(history),
    )
    return ne.PointEstimator(ne.nn.mlp(), fit=fit)


class Linear:
    def chi(self, theta, u):
        return np.asarray(theta) * (1 - u)


@pytest.mark.parametrize("Z", [FIELDS, FIELDS[:, None], FIELDS[..., None], list(FIELDS), FIELDS.tolist()])
def test_fields_share_one_scale(Z):
    *panels, _bar = ne.plotfields(Z).axes
    assert_allclose([ax.collections[0].get_array() for ax in panels], FIELDS)
    assert [ax.collections[0].get_clim() for ax in panels] == [(0, 11)] * 2


def test_gaps_are_grey():
    (mesh,) = ne.plotfields(np.ma.masked_equal(FIELDS[0], 5)).axes[0].collections
    assert_allclose(mesh.to_rgba(mesh.get_array())[1, 2], [0.75, 0.75, 0.75, 1])
    assert mesh.get_clim() == (0, 4)
    ne.plotfields(np.full((2, 2), np.nan)).canvas.draw()
    ne.plotmap(MAP * np.nan).canvas.draw()


@pytest.mark.parametrize("plot", [ne.plotmap, ne.plotfields])
def test_north_is_up_whatever_the_order_of_storage(plot):
    ax = plot(MAP.transpose("lon", "parameter", "lat")).axes[1]
    assert (ax.get_xlabel(), ax.get_xlim(), ax.get_ylabel(), ax.get_ylim()) == ("lon", (-5, 25), "lat", (45, 65))
    assert_allclose(ax.collections[0].get_array(), [[9, 10, 11], [6, 7, 8]])


def test_maps_of_one_row_of_one_dimension_and_of_models():
    assert ne.plotmap(MAP[:, :1]).axes[0].get_ylim() == (59.5, 60.5)
    assert_allclose(ne.plotmap(MAP[:, 0]).axes[1].lines[0].get_data(), [[0, 10, 20], [6, 7, 8]])
    assert ne.plotmap(MAP.rename(parameter="model") / 20).axes[0].collections[0].get_clim() == (0, 1)


def test_fields_are_titled_by_their_dates():
    Z = MAP.rename(parameter="time").assign_coords(time=np.array(["2020-01-01", "2020-01-02"], "M8[ns]"))
    assert ne.plotfields(Z).axes[1].get_title() == "time = 2020-01-02"


def test_corner():
    draws = xr.DataArray([[1.0, 2, 3], [6, 5, 4]], {"parameter": ["a", "b"], "draw": range(3)})
    _, above, below, last = ne.plotcorner(draws, truth=[2, 7]).axes
    assert not above.get_visible()
    assert (below.get_xlabel(), below.get_ylabel()) == ("a", "b")
    assert sorted(below.collections[0].get_offsets().tolist()) == [[1, 6], [2, 5], [3, 4]]
    assert_allclose(drawn(below, "truth"), [[[2, 7]]])
    assert drawn(last, "truth")[0][0, 0] == 7
    x, height = ne.plotcorner(np.arange(50.0)[:, None]).axes[0].patches[0].get_xy().T
    assert (x.min(), x.max(), abs(np.trapezoid(height, x))) == pytest.approx((0, 49, 1))


def test_risk_marks_each_members_lowest():
    first = trained([[np.nan, 9, 0, 0], [3, 2, 0, 0], [1, 4, 0, 0]])
    (ax,) = ne.plotrisk(ne.Ensemble([first, trained([[np.nan, 9, 0, 0], [3, 2, 0, 0], [1, -1, 0, 0]])])).axes
    assert_allclose(drawn(ax, "lowest"), [[[1, 2]], [[2, -1]]])
    assert_allclose(drawn(ax, "training")[0][1:], [[1, 3], [2, 1]])
    assert ax.get_yscale() == "linear"


def test_iterates_have_a_column_for_each_result():
    one = EMResult(np.array([2.5, 25]), np.zeros(2), True, np.array([[1.0, 10], [2, 20]]), ("a", "b"))
    two = EMResult(np.array([[1.0, 80], [1, 90]]), np.zeros((2, 2)), True, [one.iterates * 5, one.iterates[:1]])
    *_, left, right = axes = ne.plotiterates({"x": one, "y": two}, truth=[3, 30]).axes
    assert (axes[1].get_title(), left.get_ylabel()) == ("y", "b")
    assert_allclose(drawn(left, "iterates"), [[[0, 10], [1, 20]]])
    assert [line[0, 1] for line in drawn(right, "estimate") + drawn(right, "truth")] == [80, 90, 30]
    assert left.get_ylim() == right.get_ylim()
    assert left.get_ylim()[1] >= 100


def test_chi():
    Z, draws = [[1, 10], [2, 30], [3, 20], [4, 40]], np.linspace(0, 1, 11)[:, None]
    (ax,) = ne.plotchi(Linear(), [0.4], Z, [0.5, 0.75], draws=draws, probs=(0.1, 0.9)).axes
    assert_allclose(drawn(ax, "model")[0], [[0.5, 0.2], [0.75, 0.1]])
    assert_allclose(drawn(ax, "empirical")[0][:, 1], [0.25 / 0.5, 0.25 / 0.25])
    corners = np.unique(ax.collections[0].get_paths()[0].vertices, axis=0)
    assert_allclose(corners, [[0.5, 0.05], [0.5, 0.45], [0.75, 0.025], [0.75, 0.225]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ne.plotfields(np.zeros((1000, 2, 2))), "64 fields at most; got 1000"),
        (lambda: ne.plotfields(np.zeros(4)), "must hold fields"),
        (lambda: ne.plotfields(FIELDS, ["a"]), "1 entries for 2 fields"),
        (lambda: ne.plotmap(FIELDS), "result of estimatemap"),
        (lambda: ne.plotmap(MAP.expand_dims(time=40)), "64 panels at most; select some"),
        (lambda: ne.plotcorner(FIELDS), "one data set"),
        (lambda: ne.plotcorner(np.zeros((2, 1000))), "12 parameters at most"),
        (lambda: ne.plotcorner(FIELDS[0], truth=[1]), "each of the 3"),
        (lambda: ne.plotrisk(trained(None)), "no history"),
        (lambda: ne.plotrisk(ne.PointEstimator(ne.nn.mlp())), "untrained"),
        (lambda: ne.plotiterates(FIELDS), "result of EM"),
        (lambda: ne.plotchi("HW", [1]), "method chi"),
        (lambda: ne.plotchi(Linear(), FIELDS[0]), "one parameter vector"),
        (lambda: ne.plotchi(Linear(), [1], draws=FIELDS[0]), r"\(B, 1\)"),
    ],
)
def test_wrong_input_is_explained_and_leaves_no_figure(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    assert not plt.get_fignums()


def test_a_map_has_a_row_of_panels_on_one_scale_for_each_parameter():
    days = xr.concat([MAP, MAP + 100], xr.DataArray(np.array(["2020-01-01", "2020-01-02"], "M8[ns]"), dims="time"))
    days = days.assign_coords(vague=days.isel(time=0, drop=True) == 7)
    panels = ne.plotmap(days.T).axes[:4]
    assert [ax.get_title().split("\n")[1] for ax in panels] == ["time = 2020-01-01", "time = 2020-01-02"] * 2
    assert [ax.collections[0].get_clim() for ax in panels] == [(0, 105)] * 2 + [(6, 111)] * 2
    assert [[one.get_gid() for one in ax.collections[1:]] for ax in panels] == [[], [], ["vague"], ["vague"]]
    (band,) = (
        ne.plotmap(xr.concat([MAP[:, 0], MAP[:, 0] + 1], xr.DataArray([0.1, 0.9], dims="prob"))).axes[0].collections
    )
    assert band.get_paths()[0].get_extents().bounds == (0, 0, 20, 3)


@pytest.mark.parametrize("curved", [False, True])
def test_a_map_is_drawn_on_longitudes_and_latitudes_where_its_dimensions_only_count(curved):
    i, j = np.indices((2, 3))
    lat, lon = 60.0 + i + 0.1 * j * curved, 10.0 + 2 * j
    coords = (
        {"lat": (("j", "i"), lat.T), "lon": (("i", "j"), lon)}
        if curved
        else {"lat": ("i", lat[:, 0]), "lon": ("j", lon[0])}
    )
    result = xr.DataArray(np.ones((1, 3, 2)), {"parameter": ["a"], **coords}, ("parameter", "j", "i"))
    ax = ne.plotmap(result).axes[0]
    corners = ax.collections[0].get_coordinates()
    middles = (corners[1:, 1:] + corners[:-1, :-1]) / 2
    assert_allclose(sorted(middles.reshape(-1, 2).tolist()), sorted(np.c_[lon.ravel(), lat.ravel()].tolist()))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("lon", "lat") and ax.get_aspect() == pytest.approx(2.04, abs=0.02)
