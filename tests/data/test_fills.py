"""Fill values are gaps where they are declared, and errors where they are not, under every encoding."""

import functools

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from toys import quick

import pyneuralestimators as ne
from pyneuralestimators import models, nn
from pyneuralestimators.data.arrays import gaps_as_nan

pytestmark = pytest.mark.filterwarnings("ignore::pyneuralestimators.ExtrapolationWarning")

CODES = np.arange(64).reshape(8, 8) + 10
GAPS = CODES % 7 == 0
FILES = {  # The type in the file, what stands in the gaps, and the attributes.
    "default float": ("f4", None, {}),
    "default double": ("f8", None, {}),
    "default short": ("i2", None, {}),
    "default short, packed": ("i2", None, {"scale_factor": 0.1, "add_offset": 200.0}),
    "default int": ("i4", None, {}),
    "valid_range": ("f4", -5, {"valid_range": np.float32([0, 100])}),
    "valid_min": ("f8", 9.5, {"valid_min": 10.0}),
    "valid_max": ("i2", 74, {"valid_max": np.int16(73)}),
    "packed range": ("u1", 254, {"valid_range": np.uint8([10, 73]), "scale_factor": np.float32(0.01)}),
    "negative scale": ("i2", 74, {"valid_max": np.int16(73), "scale_factor": -0.5}),
    "unpacked range": ("i2", 900, {"valid_range": np.float32([101, 107.3]), "scale_factor": 0.1, "add_offset": 100.0}),
    "flags": ("f4", 253, {"flag_values": np.float32([252, 253])}),
    "packed flags": ("u1", 253, {"flag_values": np.uint8([252, 253]), "scale_factor": np.float32(0.01)}),
    "unsigned": ("i1", -3, {"flag_values": np.int8([-3]), "valid_max": np.int8(-56), "_Unsigned": "true"}),
}


def written(path, name):
    dtype, fill, attributes = FILES[name]
    with netCDF4.Dataset(path, "w") as file:
        variable = file.createVariable("z", dtype, [file.createDimension(dim, 8) for dim in "yx"])
        variable.setncatts(attributes)
        variable.set_auto_maskandscale(False)
        variable[:] = np.where(GAPS, netCDF4.default_fillvals[dtype] if fill is None else fill, CODES)
    return np.where(GAPS, np.nan, CODES * attributes.get("scale_factor", 1) + attributes.get("add_offset", 0))


@pytest.mark.parametrize("options", [{}, {"chunks": 3}, {"mask_and_scale": False}], ids=str)
@pytest.mark.parametrize("name", FILES)
def test_what_a_file_marks_as_no_datum_is_a_gap(tmp_path, name, options):
    expected = written(tmp_path / "z.nc", name)
    with xr.open_dataarray(tmp_path / "z.nc", **options) as field:
        assert_allclose(gaps_as_nan(field), expected, rtol=1e-6)
        assert_allclose(gaps_as_nan(ne.removedata(field.T, 0.0)), expected.T, rtol=1e-6)


def test_attributes_that_arithmetic_has_outdated_lose_no_data(tmp_path):
    expected = written(tmp_path / "z.nc", "valid_range")
    field = xr.load_dataarray(tmp_path / "z.nc")
    for shift in (40, 500):
        with pytest.raises(ValueError, match=r"outside the valid range of 0 to 100.*drop_attrs"):
            gaps_as_nan((field - shift).assign_attrs(field.attrs))
    assert_array_equal(gaps_as_nan(xr.DataArray(field.values, attrs=field.attrs)), expected)

    expected = written(tmp_path / "z.nc", "packed flags")
    field = xr.load_dataarray(tmp_path / "z.nc")
    with pytest.raises(ValueError, match=r"hold 2.53, which seems to be one of their flag_values"):
        gaps_as_nan(xr.DataArray(field.values, attrs=field.attrs))
    assert_allclose(gaps_as_nan(field.where(field < 1).assign_attrs(field.attrs)), expected, rtol=1e-6)


ENCODINGS = {
    "none": (),
    "standardised": (ne.Standardising(),),
    "ranks": (ne.Censoring(tau=0.5),),
    "limit": (ne.Censoring(threshold=-0.5),),
}


def pairs(theta, rng, gaps=False):
    Z = rng.normal(theta[:, None] / 4, [1, 1], (len(theta), 100, 2))
    return np.where(gaps & (rng.random(Z.shape) < rng.uniform(0, 0.3, (len(theta), 1, 1))), np.nan, Z)


@functools.cache
def trained(encoding, gaps=False):
    estimator = ne.PointEstimator(nn.mlp(8, 1), encoding=ENCODINGS[encoding] + (ne.Masking(),) * gaps)
    return quick(estimator, simulator_args=[gaps], sampler=lambda K, rng: rng.normal(size=(K, 1)), simulator=pairs)


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(("fill", "count"), [(-9999, 1), (9999, 3), (np.float32(-999.9), 60), (777, 5), (1e20, 2)])
def test_an_undeclared_fill_value_is_an_error_that_names_it(encoding, gaps, fill, count):
    Z = pairs(np.zeros((3, 1)), np.random.default_rng(0), gaps)
    Z[1, :count, 1] = fill
    for function in (ne.estimate, ne.bootstrap, ne.summarystatistics):
        with pytest.raises(ValueError, match=f"data set . of Z .*holds {fill:g}, far".replace("+", r"\+")):
            function(trained(encoding, gaps), Z[1] if function is ne.bootstrap else [Z[0][:95], Z[1], Z[2]])


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_default_fill_is_a_gap_in_a_plain_array_too(encoding):
    Z = pairs(np.zeros((3, 1)), np.random.default_rng(0), True)
    filled = np.nan_to_num(Z, nan=netCDF4.default_fillvals["f8"])
    assert_array_equal(ne.estimate(trained(encoding, True), filled), ne.estimate(trained(encoding, True), Z))


def test_several_fills_at_both_ends_and_beside_a_larger_variable_are_found():
    Z = np.random.default_rng(0).normal([0, 1e5], [1, 1e4], (100, 2))
    Z[:9, 0] = [-9999, 9998, 9999] * 3
    for function in (functools.partial(ne.estimate, trained("ranks")), functools.partial(models.mle, models.W())):
        with pytest.raises(ValueError, match=r"holds -?999., far"):
            function(Z)


@pytest.mark.parametrize(
    "simulator",
    [
        lambda t, rng: rng.normal(100 + t, 1, (len(t), 40)) * (rng.random((len(t), 40)) < 0.7),
        lambda t, rng: np.where(rng.random((len(t), 40)) < 0.2, -9999, rng.normal(t, 1, (len(t), 40))),
        lambda t, rng: rng.poisson(np.exp(t + 2 * rng.normal(size=(len(t), 40)))),
        lambda t, rng: rng.random((len(t), 40)) < 0.05 * np.exp(t),
        lambda t, rng: np.round(t + rng.standard_cauchy((len(t), 40)), 1),
    ],
    ids=["zero-inflated", "its own code", "counts", "indicators", "rounded Cauchy"],
)
def test_values_that_the_model_itself_repeats_are_no_fill(simulator):
    rng = np.random.default_rng(1)
    estimator = quick(sampler=lambda K, rng: rng.uniform(-1, 1, (K, 1)), simulator=simulator, K=2000, epochs=1)
    assert np.isfinite(ne.estimate(estimator, simulator(rng.uniform(-1, 1, (3000, 1)), rng))).all()


def test_the_gaussian_process_takes_the_default_fill_as_a_gap_and_refuses_others():
    model = models.GaussianProcess((8, 8))
    Z = np.where(GAPS, np.nan, model.simulate([0.2], 1)[0, 0])
    assert_array_equal(model.krige(np.nan_to_num(Z, nan=netCDF4.default_fillvals["f8"]), 0.2), model.krige(Z, 0.2))
    with pytest.raises(ValueError, match="Z holds -9999, far"):
        model.loglikelihood([0.2], np.nan_to_num(Z, nan=-9999))
