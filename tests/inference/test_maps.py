import tracemalloc

import dask.array
import numpy as np
import pytest
import xarray as xr
from toys import quick

import pyneuralestimators as ne
from pyneuralestimators import nn
from pyneuralestimators.data import sets as data

pytestmark = pytest.mark.filterwarnings("ignore::pyneuralestimators.ExtrapolationWarning")

H, W = 4, 6


def train(shape=(H, W), gaps=False, X=False):
    def simulator(theta, rng):
        Z = rng.normal(size=(len(theta), 1, *shape)) + theta.reshape(-1, 1, *[1] * len(shape))
        Z = np.where(gaps & (rng.random(Z.shape) < 0.1), np.nan, Z)
        return (Z, theta) if X else Z

    encoding = ne.Masking() if gaps else None
    estimator = ne.PointEstimator(nn.cnn(channels=4), parameter_names=["level"], encoding=encoding)
    return quick(estimator, sampler=lambda K, rng: rng.normal(size=K), simulator=simulator)


@pytest.fixture(scope="module")
def estimator():
    return train()


@pytest.fixture
def field():
    coords = {"lat": ("lat", np.linspace(60, 48, 13), {"units": "degrees_north"}), "lon": np.arange(20) * 2}
    return xr.DataArray(np.random.default_rng(1).normal(size=(13, 20)), coords, ("lat", "lon"))


def by_hand(estimator, values, stride=(H, W), rows_run=1):
    """The latitudes of ``field`` fall, so each of its windows is upside down, which ``rows_run=-1`` undoes."""
    rows, columns = (range(0, n - size + 1, s) for n, size, s in zip(values.shape, (H, W), stride, strict=False))
    return np.array([[ne.estimate(estimator, values[i : i + H, j : j + W][::rows_run]) for j in columns] for i in rows])


@pytest.mark.parametrize(("stride", "steps"), [(None, (H, W)), (1, (1, 1)), ((3, 7), (3, 7)), (50, (50, 50))])
def test_each_window_is_its_own_estimate(estimator, field, stride, steps, engine):
    result = ne.estimatemap(estimator, field, stride)
    assert result.dims == ("lat", "lon", "parameter") and result.parameter.values.tolist() == ["level"]
    np.testing.assert_allclose(result, by_hand(estimator, field.values, steps, -1), atol=1e-5)


def test_coordinates_are_the_centres_in_either_direction(estimator, field):
    result = ne.estimatemap(estimator, field)
    assert result.lat.values.tolist() == [58.5, 54.5, 50.5] and result.lat.attrs == {"units": "degrees_north"}
    assert result.lon.values.tolist() == [5, 17, 29]
    flipped = field.assign_coords(lon=field.lon.astype(np.uint8))[::-1, ::-1]
    result = ne.estimatemap(estimator, flipped)
    assert result.lat.values.tolist() == [49.5, 53.5, 57.5] and result.lon.values.tolist() == [33, 21, 9]


def test_dimensions_come_in_any_order_and_others_are_looped_over(estimator, field):
    days = xr.concat([field, field + 1], xr.DataArray(["mon", "tue"], dims="day", name="day"))
    result = ne.estimatemap(estimator, days.transpose("lon", "day", "lat"))
    assert result.dims == ("lon", "day", "lat", "parameter")
    np.testing.assert_allclose(
        result.sel(day="tue").transpose("lat", ...), by_hand(estimator, field.values + 1, rows_run=-1), 1e-4
    )


def test_other_names_need_dims(estimator, field):
    field = field.rename(lat="a", lon="b").T
    with pytest.raises(ValueError, match="name them with dims"):
        ne.estimatemap(estimator, field)
    result = ne.estimatemap(estimator, field, dims=("a", "b")).transpose("a", ...)
    np.testing.assert_allclose(result, by_hand(estimator, field.values.T, rows_run=-1), atol=1e-5)


def test_a_plain_array_has_cells_for_coordinates(estimator, field):
    result = ne.estimatemap(estimator, field.values)
    assert result.y.values.tolist() == [1.5, 5.5, 9.5] and result.x.values.tolist() == [2.5, 8.5, 14.5]
    np.testing.assert_allclose(result, by_hand(estimator, field.values), atol=1e-5)


def test_channels_are_not_looped_over():
    estimator, values = train((H, W, 2)), np.random.default_rng(1).normal(size=(9, 12, 2))
    for field in (values, xr.DataArray(values, dims=("y", "x", "band")).transpose("band", ...)):
        np.testing.assert_allclose(ne.estimatemap(estimator, field), by_hand(estimator, values), atol=1e-5)


def test_X_may_differ_between_windows(field):
    estimator, X = train(X=True), np.linspace(-1, 1, 9).reshape(3, 3)
    expected = ne.estimate(estimator, field.values[4:8, 12:18][::-1], X[1, 2])
    np.testing.assert_allclose(ne.estimatemap(estimator, field, X=X)[1, 2], expected, atol=1e-5)


def test_gaps_and_fill_values_spoil_only_their_windows(estimator, field, capsys):
    expected = by_hand(estimator, field.values, rows_run=-1)
    field[0, 0], field[5, 7], field[9, 0], field[9, 13] = np.nan, -9999, 9.97e36, np.inf
    result = ne.estimatemap(estimator, field)
    assert result.status.values.tolist() == [[1, 0, 0], [0, 2, 0], [2, 0, 2]]
    assert result.attrs == {"too_little_data": 1, "out_of_range": 3, "misfit": 0}
    assert "9 windows: 1 have too little data, and 3 are unlike" in capsys.readouterr().out
    np.testing.assert_allclose(result, np.where(result.status.values[..., None], np.nan, expected), atol=1e-5)


def test_a_declared_fill_value_is_a_gap(estimator, field):
    field[0, 0] = -9999
    result = ne.estimatemap(estimator, field.assign_attrs(_FillValue=-9999))
    assert result.attrs == {"too_little_data": 1, "out_of_range": 0, "misfit": 0}


def test_masking_takes_as_many_gaps_as_it_was_trained_on(field):
    estimator = train(gaps=True)
    field[0, 0] = field[4:7, 6:12] = field[8:, 12:] = np.nan
    result = ne.estimatemap(estimator, np.ma.masked_invalid(field.values))
    assert result.status.values.tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 1]]
    np.testing.assert_allclose(result[0, 0], ne.estimate(estimator, field.values[:H, :W]), atol=1e-5)
    assert ne.estimatemap(estimator, field, extrapolate=True).too_little_data == 1


def test_overlapping_windows_are_not_all_copied(estimator, monkeypatch):
    monkeypatch.setattr(data, "BLOCK_VALUES", 2**16)
    values = np.random.default_rng(1).normal(size=(320, 320))
    corner = ne.estimatemap(estimator, values[-10:, -10:], 1)
    tracemalloc.start()
    try:
        result = ne.estimatemap(estimator, values, 1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 0.7 * H * W * values.nbytes
    np.testing.assert_allclose(result[-7:, -5:], corner, atol=1e-5)


def refuse(*_, **__):
    raise AssertionError("something was computed")


@pytest.mark.parametrize("stride", [None, 1, (9, 13)])
@pytest.mark.parametrize("chunks", [{"day": 1}, {"lat": 3, "lon": 11}])
def test_maps_on_dask_are_lazy(estimator, field, chunks, stride):
    field[0, 0] = np.nan
    days = xr.concat([field, -field], "day")
    with dask.config.set(scheduler=refuse):
        lazy = ne.estimatemap(estimator, days.chunk(chunks), stride)
    xr.testing.assert_allclose(lazy.compute(), ne.estimatemap(estimator, days, stride), atol=1e-5)


def test_a_map_keeps_the_chunks_of_its_field_unless_their_windows_are_too_many(estimator):
    field = dask.array.zeros((4000, 6000), chunks=(2000, 3000))
    assert ne.estimatemap(estimator, field).data.numblocks == (2, 2, 1)
    assert np.prod(ne.estimatemap(estimator, field, 1).data.chunksize) * H * W <= 8 * data.BLOCK_VALUES


def test_a_bare_dask_array_stays_lazy(estimator, field, engine):
    with dask.config.set(scheduler=refuse):
        lazy = ne.estimatemap(estimator, field.chunk(7).data)
    np.testing.assert_allclose(lazy, by_hand(estimator, field.values), atol=1e-5)


def test_bad_input(estimator, field):
    for change, message in [
        ({"stride": 0}, "stride must be an integer of at least 1"),
        ({"stride": (1, 2, 3)}, "one for each of the grid's 2 axes"),
        ({"field": field[:3]}, "3 cells along 'lat', fewer than a window's 4"),
        ({"field": field.values[None]}, "must have the axes of a replicate"),
    ]:
        with pytest.raises(ValueError, match=message):
            ne.estimatemap(estimator, **{"field": field} | change)
    with pytest.raises(TypeError, match="convolves over a grid"):
        ne.estimatemap(quick(), field)


def test_quantiles_of_windows_and_where_they_are_the_prior(field):
    """The data fix the first parameter, and say nothing of the second."""

    def simulator(theta, rng):
        return rng.normal(theta[:, :1, None, None], 1, (len(theta), 1, H, W))

    data = {"sampler": lambda K, rng: rng.uniform(-2, 2, (K, 2)), "simulator": simulator, "K": 3000, "epochs": 4}
    for kind, probs in ((ne.IntervalEstimator, None), (ne.PosteriorEstimator, (0.025, 0.975))):
        estimator = quick(kind(nn.cnn(channels=4), bounds=[(-2, 2)] * 2), **data)
        result = ne.estimatemap(estimator, field.values, probs=probs)
        assert result.dims == ("y", "x", "parameter", "prob") and result.prob.values.tolist() == [0.025, 0.975]
        np.testing.assert_allclose(
            result[1, 2], ne.interval(estimator, field.values[H : 2 * H, 2 * W : 3 * W]), atol=1e-4
        )
        assert not result.vague[..., 0].any() and result.vague[..., 1].all()
        lazy = ne.estimatemap(estimator, dask.array.from_array(field.values, 8), probs=probs)
        xr.testing.assert_allclose(lazy.compute(), result, atol=1e-4)
