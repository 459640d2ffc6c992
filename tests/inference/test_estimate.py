import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from toys import fixed, quick, small
from upstream import CASES, Case

import pyneuralestimators as ne
from pyneuralestimators import nn

MODEL = ne.models.GaussianProcess((6, 8))


@pytest.fixture(scope="module")
def gridded():
    estimator = ne.PointEstimator(nn.cnn(), bounds=MODEL.bounds, parameter_names=MODEL.parameter_names)
    return quick(estimator, sampler=MODEL.prior, simulator=MODEL.simulate)


@pytest.fixture(scope="module")
def fields():
    return MODEL.simulate(MODEL.prior(12, 0), 0)


def test_each_data_set_gets_the_estimate_it_gets_alone_in_any_order(engine):
    """Upstream cuts one data set of more than 32 replicates into pieces."""
    estimator = quick(nn.cnn(), sampler=MODEL.prior, simulator=MODEL.simulate, m=(1, 200), K=64, epochs=1)
    rng = np.random.default_rng(0)
    Z = [MODEL.simulate(0.1 * (i + 0.5), rng, m=m)[0] for i, m in enumerate((1, 5, 33, 200))]
    together = ne.estimate(estimator, Z, extrapolate=True)
    assert together.shape == (4, 1) and len(np.unique(together)) == 4
    for z, expected in zip(Z, together, strict=True):
        assert_allclose(ne.estimate(estimator, rng.permutation(z), extrapolate=True), expected, atol=1e-6)
    assert_allclose(ne.estimate(estimator, Z, batchsize=3, extrapolate=True), together, atol=1e-6)


def test_the_shape_of_the_result_follows_that_of_the_data(gridded, fields):
    several = ne.estimate(gridded, fields)
    assert several.shape == (12, 1) and several.dtype == np.float64
    assert ne.estimate(gridded, fields[:1]).shape == ne.estimate(gridded, [fields[0]]).shape == (1, 1)
    for one in (fields[0], fields[0, 0], fields[0, 0].tolist(), pd.DataFrame(fields[0, 0])):
        assert_allclose(ne.estimate(gridded, one), several[0], atol=1e-6, strict=True)


def test_data_as_users_hold_them_give_the_same_estimates(engine, gridded, fields):
    Z = np.round(fields)
    expected, locked = ne.estimate(gridded, Z), Z.copy()
    locked.flags.writeable = False
    forms = [Z.tolist(), list(Z), tuple(Z), Z.astype(np.int8), Z.astype("f2"), np.asfortranarray(Z), np.ma.array(Z)]
    for form in [*forms, locked, np.repeat(Z, 2, axis=-1)[..., ::2], [np.ma.array(z) for z in Z]]:
        assert_array_equal(ne.estimate(gridded, form), expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda Z: Z[:, 0], r"two readings.*12 data sets of one replicate.*one data set of 12 replicates"),
        (lambda Z: Z.swapaxes(2, 3), r"\(12, 1, 8, 6\).*\(6, 8\)"),
        (lambda Z: Z[:0], "empty"),
        (lambda Z: [Z[0], Z[0, :0]], "data set 1 of Z is empty"),
        (lambda Z: np.where(np.arange(12)[:, None, None, None] == 7, np.nan, Z), "data set 7 of Z has NaN"),
        (lambda Z: [Z[0], np.ma.masked_greater(Z[1], Z[1].mean())], "data set 1 of Z has NaN or masked"),
        (lambda Z: Z * 1e39, "overflows float32"),
        (lambda Z: xr.Dataset({"t": (("y", "x"), Z[0, 0])}), r"pick one of its variables \['t'\]"),
    ],
)
def test_bad_data(gridded, fields, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ne.estimate(gridded, change(fields))


def test_bad_calls(gridded, fields):
    with pytest.raises(ValueError, match="untrained"):
        ne.estimate(ne.PointEstimator(small()), fields)
    for function in (ne.estimate, ne.outlierscore, ne.summarystatistics, ne.bootstrap, ne.estimatemap, ne.interval):
        with pytest.raises(TypeError, match="unexpected keyword 'gpu'"):
            function(gridded, fields, gpu=True)
    with pytest.raises(ValueError, match="tau is for an estimator with the encoding Censoring"):
        ne.estimate(gridded, fields, tau=0.9)
    for function in (ne.sampleposterior, ne.interval, ne.quantiles):
        with pytest.raises(TypeError, match="PosteriorEstimator"):
            function(gridded, fields)
    with pytest.raises(TypeError, match="logratio takes a RatioEstimator"):
        ne.logratio(gridded, fields, [0.1])


def test_summaries_are_psi_averaged_over_the_replicates(engine):
    (estimator, (weight, bias, *_)), (Z, _, _) = CASES["interval"].build(), CASES["interval"].data()
    expected = [np.tanh(z @ weight.T + bias).mean(axis=0) for z in Z]
    assert_allclose(ne.summarystatistics(estimator, Z), expected, atol=1e-5)


# xarray


def labelled(fields, dims=("y", "x")):
    coords = {"day": pd.date_range("2020-01-01", periods=3), "site": list("abcd"), "height": ("site", [1, 2, 3, 4])}
    return xr.DataArray(fields.reshape(3, 4, *fields.shape[2:]), dims=("day", "site", *dims), coords=coords)


@pytest.mark.parametrize("order", [("day", "site", "y", "x"), ("x", "site", "y", "day")])
def test_further_dimensions_are_looped_over_and_keep_their_coordinates(gridded, fields, order):
    result = ne.estimate(gridded, labelled(fields).transpose(*order))
    assert result.dims[-1] == "parameter" and result["parameter"].values.tolist() == ["range"]
    assert result["height"].sel(site="c") == 3
    assert_allclose(result.transpose("day", "site", ...).values.reshape(12, 1), ne.estimate(gridded, fields), atol=1e-6)


@pytest.mark.parametrize("dims", [("y", "x"), ("lat", "lon"), ("y_fine", "x_fine"), ("row", "col")])
def test_a_square_grid_is_read_by_name_and_not_by_position(dims):
    case = Case(CASES["grid"].estimator, "", (11, 11))
    estimator, Z = case.build()[0], np.random.default_rng(0).normal(size=(12, 1, 11, 11))
    result = ne.estimate(estimator, labelled(Z, dims).transpose(dims[1], ...))
    assert_allclose(result.values.reshape(12, 2), ne.estimate(estimator, Z), atol=1e-6)
    with pytest.raises(ValueError, match="name them, in the order of training, with dims="):
        ne.estimate(estimator, labelled(Z, ("a", "b")))
    assert_allclose(
        ne.estimate(estimator, labelled(Z, ("a", "b")).T, dims=("a", "b")).T.transpose("day", ..., "parameter"),
        result,
        atol=1e-6,
    )


def test_an_estimator_trained_on_xarray_remembers_the_names():
    rng = np.random.default_rng(0)
    values, Z = rng.random((40, 2)), rng.normal(size=(40, 3, 5, 5))
    theta = xr.DataArray(values, {"run": np.arange(40), "parameter": ["a", "b"]})
    data = xr.DataArray(Z, dims=("run", "replicate", "u", "v"), coords={"run": np.arange(40)})
    shuffled = data[:30][::-1].transpose("u", "replicate", "run", "v")
    estimator = quick(nn.cnn(), theta_train=theta[:30].T, Z_train=shuffled, theta_val=theta[30:], Z_val=data[30:].T)
    assert estimator.parameter_names == ("a", "b")
    assert_array_equal(estimator.fit.weights, quick(nn.cnn(), **fixed(values, Z)).fit.weights)
    expected = ne.estimate(estimator, Z)
    assert_allclose(ne.estimate(estimator, data.T), expected, atol=1e-6)
    assert_allclose(ne.estimate(estimator, [z.T for z in data]), expected, atol=1e-6)
    table = ne.assess(estimator, theta, data[::-1].T).estimates
    assert_allclose(table["estimate"], expected.T.ravel(), atol=1e-6)


def test_replicates_under_another_name_are_not_looped_over():
    data = xr.DataArray(np.linspace(-1, 2, 10), dims="year")
    with pytest.raises(ValueError, match="is called 'replicate'"):
        ne.estimate(quick(), data)


def test_set_level_inputs_follow_the_dimensions_of_the_data():
    estimator = CASES["strides"].build()[0]
    rng = np.random.default_rng(0)
    Z, X = rng.normal(size=(12, 1, 7, 10, 2)), rng.normal(size=(4, 2))
    covariates = xr.DataArray(X, dims=("site", "covariate"), coords={"site": list("abcd")})
    result = ne.estimate(estimator, labelled(Z, ("y", "x", "band")).T, covariates.T).transpose("day", "site", ...)
    assert_allclose(result.values.reshape(12, 2), ne.estimate(estimator, Z, np.tile(X, (3, 1))), atol=1e-6)


def test_undecoded_netcdf_fill_values_are_gaps(fields, tmp_path):
    def simulator(theta, rng):
        return ne.removedata(MODEL.simulate(theta, rng), (0, 0.6), rng)

    estimator = quick(ne.PointEstimator(nn.cnn(), encoding=ne.Masking()), sampler=MODEL.prior, simulator=simulator)
    gappy = ne.removedata(fields, 0.3, 0)
    labelled(gappy).rename("t").to_netcdf(tmp_path / "t.nc", encoding={"t": {"_FillValue": -9999.0}})
    expected = ne.estimate(estimator, gappy)
    for decode in (True, False):
        with xr.open_dataarray(tmp_path / "t.nc", mask_and_scale=decode) as data:
            assert_allclose(ne.estimate(estimator, data).values.reshape(12, 1), expected, atol=1e-6)
    assert_allclose(ne.estimate(estimator, np.ma.masked_equal(np.nan_to_num(gappy, nan=-9999), -9999)), expected)
    assert np.isfinite(ne.estimate(estimator, fields)).all()
    with pytest.raises(ValueError, match="data set 1 of Z is wholly missing"):
        ne.estimate(estimator, [gappy[0], np.full((1, 6, 8), np.nan)])
