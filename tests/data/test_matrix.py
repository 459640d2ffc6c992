"""Function × kind × encoding × form of input: each result is that for the plain array.

Every form hides the same data in a way of its own, with its labels shuffled and its axes reversed. The estimators are
barely trained, so their weights have no symmetry, and any entry in the wrong place changes the result.
With SLOW_TESTS=1, every combination takes every form.
"""

import functools
import os
import zlib
from dataclasses import dataclass

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose

import pyneuralestimators as ne
from pyneuralestimators import nn

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:EM did not converge")

K, M = 6, 8
NAMES, X_NAMES, BANDS = ["a", "b"], ["height", "coast"], ["red", "green"]
COORDS = {"lat": 10 + 0.5 * np.arange(4), "lon": 2.0 * np.arange(4), "band": BANDS}
DIMS = ("set", "replicate", "lat", "lon", "band")

KINDS = {
    "point": lambda network, **more: ne.PointEstimator(network, parameter_names=NAMES, **more),
    "interval": lambda network, **more: ne.IntervalEstimator(network, parameter_names=NAMES, probs=(0.2, 0.8), **more),
    "quantile": lambda network, **more: ne.QuantileEstimator(
        network, parameter_names=NAMES, probs=(0.2, 0.5, 0.8), **more
    ),
    "posterior": lambda network, **more: ne.PosteriorEstimator(network, parameter_names=NAMES, **more),
    "ratio": lambda network, **more: ne.RatioEstimator(network, parameter_names=NAMES, **more),
    "classifier": lambda network, **more: ne.ModelClassifier(network, models=NAMES, **more),
    "ensemble": lambda network, **more: ne.Ensemble([ne.PointEstimator(network, parameter_names=NAMES, **more)] * 2),
}
ENCODINGS = {
    "none": None,
    "masked": ne.Masking(),
    "standardised and masked": (ne.Masking(), ne.Standardising()),
    "ranks": ne.Censoring((0.3, 0.7)),
    "limits and gaps": (ne.Censoring(threshold={"red": 0.0, "green": 0.5}), ne.Masking()),
}


@dataclass
class Case:
    theta: object
    Z: object
    X: object
    tau: object
    order: np.ndarray = None
    """That of the data sets in ``Z``."""
    theta_order: np.ndarray = None

    def take(self, order):
        if order is None:
            return self
        return Case(self.theta[order], self.Z[order], self.X[order], None if self.tau is None else self.tau[order])


def simulated(kind, encoding, count, seed):
    rng = np.random.default_rng(seed)
    theta = rng.random((count, 2))
    Z = rng.normal(theta[:, None, None, None], 1, (count, M, 4, 4, 2)).round(3)
    if "masked" in encoding or "gaps" in encoding:
        Z[rng.random(Z.shape) < 0.2] = np.nan
    tau = rng.uniform(0.3, 0.7, count) if encoding == "ranks" else None
    return Case(np.arange(count) % 2 if kind == "classifier" else theta, Z, rng.random((count, 2)), tau)


def labelled(case):
    sets = {"set": [f"run {k}" for k in range(len(case.Z))]}
    theta = xr.DataArray(case.theta, sets | ({"parameter": NAMES} if case.theta.ndim == 2 else {}))
    tau = None if case.tau is None else xr.DataArray(case.tau, sets)
    return Case(theta, xr.DataArray(case.Z, sets | COORDS, DIMS), xr.DataArray(case.X, sets | {"x": X_NAMES}), tau)


def scrambled(array, rng):
    """With each labelled axis reversed or shuffled, and the axes in another order."""
    if array is None:
        return None
    for dim in array.indexes:
        reverse = dim == "lat" or array.sizes[dim] == 2
        array = array.isel({dim: slice(None, None, -1) if reverse else rng.permutation(array.sizes[dim])})
    return array.transpose(*np.roll(array.dims, 1)[::-1] if array.ndim > 2 else array.dims[::-1])


def order_of(labels):
    return np.array([int(label.split()[1]) for label in labels])


def each(convert):
    """A form with no labels."""

    def form(case, rng):
        return Case(*(None if value is None else convert(value) for value in (case.theta, case.Z, case.X, case.tau)))

    return form


def as_xarray(case, rng):
    case = labelled(case)
    theta, Z, X, tau = (scrambled(array, rng) for array in (case.theta, case.Z, case.X, case.tau))
    return Case(theta, Z, X, tau, order_of(Z.set.values), order_of(theta.set.values))


def on_dask(case, rng):
    case = as_xarray(case, rng)
    case.Z, case.X = case.Z.chunk(set=4, lon=3), case.X.chunk(set=5, x=1)
    return case


def elsewhere(case, rng):
    """Other names for the grid, across the date line, and packed as netCDF has it."""
    case = as_xarray(case, rng)
    Z = case.Z.assign_coords(lat=case.Z.lat - 60, lon=(case.Z.lon + 357) % 360 - 180).rename(lat="y", lon="longitude")
    case.Z = (1000 * Z).round().fillna(-32768).astype("i2").assign_attrs(scale_factor=0.001, _FillValue=-32768)
    return case


def as_tables(case, rng):
    case = as_xarray(case, rng)
    tables = (None if a is None else a.transpose("set", ...).to_pandas() for a in (case.theta, case.X, case.tau))
    case.theta, case.X, case.tau = tables
    return case


def as_list_of_xarrays(case, rng):
    Z = [scrambled(z, rng) for z in labelled(case).Z]
    X = xr.Dataset({name: ("run", case.X[:, j]) for j, name in list(enumerate(X_NAMES))[::-1]})
    theta = {"b": case.theta[:, 1], "a": case.theta[:, 0]} if case.theta.ndim == 2 else case.theta.tolist()
    return Case(theta, Z, X, case.tau)


FORMS = {
    "lists": each(np.ndarray.tolist),
    "masked arrays": each(lambda array: np.ma.masked_equal(np.nan_to_num(array, nan=-999), -999)),
    "tensors": each(lambda array: torch.tensor(array, requires_grad=array.dtype == float)),
    "Dask": each(lambda array: da.from_array(array, chunks=4)),
    "xarray": as_xarray,
    "xarray on Dask": on_dask,
    "xarray from elsewhere": elsewhere,
    "tables": as_tables,
    "a list of xarrays": as_list_of_xarrays,
}


def train(estimator, training, validation, **options):
    data = {"theta_train": training.theta, "Z_train": training.Z, "X_train": training.X}
    data |= {"theta_val": validation.theta, "Z_val": validation.Z, "X_val": validation.X}
    return ne.train(estimator, **data, epochs=1, seed=1, verbose=False, **options)


@functools.cache
def trained(kind, encoding):
    estimator = KINDS[kind](nn.cnn(channels=2, width=8), encoding=ENCODINGS[encoding])
    estimator = train(estimator, *(labelled(simulated(kind, encoding, count, count)) for count in (64, 20)))
    if kind in ("point", "ensemble"):
        held = simulated(kind, encoding, 4, 4)
        estimator = ne.calibrate(estimator, held.theta, held.Z, held.X, B=3, tau=held.tau)
    return estimator


def calibration(estimator, case):
    return ne.calibrate(estimator, case.theta, case.Z, case.X, B=3, tau=case.tau).calibration.values


def assessment(estimator, case):
    table = ne.assess(estimator, case.theta, case.Z, case.X, tau=case.tau, N=3, seed=1).estimates
    return table.select_dtypes("number")


def trained_further(estimator, case):
    return np.concatenate([member.fit.weights for member in train(estimator, case, case, batchsize=3).members])


def of_data(function, **keywords):
    return lambda estimator, case: function(estimator, case.Z, X=case.X, tau=case.tau, **keywords)


GRID = pd.DataFrame({"b": [0.1, 0.5, 0.9], "a": [0.3, 0.2, 0.7]})
WITH_INTERVALS = set(KINDS) - {"classifier"}
FUNCTIONS = {
    "estimate": (of_data(ne.estimate), set(KINDS) - {"interval"}),
    "interval": (of_data(ne.interval, probs=(0.2, 0.8)), WITH_INTERVALS),
    "quantiles": (of_data(ne.quantiles, probs=(0.2,)), WITH_INTERVALS),
    "sampleposterior": (of_data(ne.sampleposterior, N=5, seed=1), {"posterior", "ratio"}),
    "logratio": (of_data(ne.logratio, grid=GRID), {"ratio"}),
    "logposterior": (of_data(ne.logposterior, theta=GRID), {"posterior"}),
    "summarystatistics": (of_data(ne.summarystatistics), set(KINDS) - {"ensemble"}),
    "outlierscore": (of_data(ne.outlierscore), set(KINDS)),
    "assess": (assessment, set(KINDS)),
    "calibrate": (calibration, {"point", "interval", "quantile", "ensemble"}),
    "train": (trained_further, set(KINDS)),
}
FOLLOW_THETA = {"assess", "calibrate", "train"}


def seeded(*words):
    return np.random.default_rng(zlib.crc32(" ".join(words).encode()))


def forms_for(name, kind, encoding):
    """A third of the forms, in rotation, so that each still meets every function, kind and encoding."""
    turn = len(name) + list(KINDS).index(kind) + list(ENCODINGS).index(encoding)
    return list(FORMS) if os.environ.get("SLOW_TESTS") else list(FORMS)[turn % 3 :: 3]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(("name", "kind"), [(name, kind) for name in FUNCTIONS for kind in sorted(FUNCTIONS[name][1])])
def test_several_data_sets(name, kind, encoding):
    function, estimator, plain = FUNCTIONS[name][0], trained(kind, encoding), simulated(kind, encoding, K, 0)
    for form in forms_for(name, kind, encoding):
        if name == "train" and "Dask" in form:  # Its shuffle follows the chunks.
            continue
        case = FORMS[form](plain, seeded(name, kind, encoding, form))
        expected = function(estimator, plain.take(case.theta_order if name in FOLLOW_THETA else case.order))
        found = function(estimator, case)
        assert np.ptp(np.asarray(expected)) > 0
        assert_allclose(np.asarray(found), expected, atol=2e-4, equal_nan=False, err_msg=form)
        if isinstance(case.Z, xr.DataArray) and name not in FOLLOW_THETA:
            assert found.set.values.tolist() == case.Z.set.values.tolist()


def one_set(form, plain, rng):
    """The first data set in that form, with its X."""
    case = FORMS[form](plain.take(np.array([0])), rng)
    if isinstance(case.Z, xr.DataArray):
        return case.Z.isel(set=0), case.X.isel(set=0) if isinstance(case.X, xr.DataArray) else case.X.iloc[0]
    return case.Z[0], case.X


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("kind", ["point", "classifier", "ensemble"])
def test_the_bootstrap(kind, encoding):
    estimator, plain = trained(kind, encoding), simulated(kind, encoding, K, 0)
    options = {"B": 4, "seed": 1, "tau": 0.5 if encoding == "ranks" else None}

    def simulator(theta, rng, form=None):
        copies = simulated(kind, "none", len(theta), 5)
        if form is None:
            return copies.Z, copies.X
        copies = FORMS[form](copies, rng)
        return (copies.Z, copies.X) if copies.order is None else (copies.Z.sortby("set"), copies.X)

    resampled = ne.bootstrap(estimator, plain.Z[0], X=plain.X[0], fixed_X=True, **options)
    parametric = ne.bootstrap(estimator, plain.Z[0], X=plain.X[0], simulator=simulator, **options)
    for form in forms_for("bootstrap", kind, encoding):
        Z, X = one_set(form, plain, seeded(kind, encoding, form))
        assert_allclose(ne.bootstrap(estimator, Z, X=X, fixed_X=True, **options), resampled, atol=2e-4, err_msg=form)
        found = ne.bootstrap(estimator, Z, X=X, simulator=functools.partial(simulator, form=form), **options)
        assert_allclose(found, parametric, atol=2e-4, err_msg=form)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("kind", sorted(set(KINDS) - {"interval"}))
def test_maps(kind, encoding):
    """The field is two data sets side by side, so its two windows are those."""
    estimator, plain = trained(kind, encoding), simulated(kind, encoding, 2, 0)
    tau = 0.5 if encoding == "ranks" else None
    expected = ne.estimate(estimator, plain.Z, plain.X[0], tau=tau)
    lon = (174 + 2.0 * np.arange(8) + 180) % 360 - 180
    field = xr.DataArray(np.concatenate(plain.Z, axis=2), COORDS | {"lon": lon}, DIMS[1:])
    X = pd.Series(plain.X[0], X_NAMES)[::-1]
    backwards = field.isel(lon=slice(None, None, -1))
    for form in (field, backwards, field.sortby("lon"), scrambled(field, seeded(kind)), backwards.chunk(lon=3)):
        found = ne.estimatemap(estimator, form, X=X, tau=tau, verbose=False).squeeze("lat")
        assert_allclose(found.sel(lon=[177, -175]), expected, atol=2e-4, equal_nan=False)


@pytest.mark.parametrize("encoding", ["none", "masked", "ranks"])
@pytest.mark.parametrize("members", [1, 2])
def test_em(members, encoding):
    training, validation = (labelled(simulated("point", encoding, count, count)) for count in (64, 20))
    training.X = validation.X = None
    estimator = KINDS["point" if members == 1 else "ensemble"](nn.cnn(channels=2), encoding=ENCODINGS[encoding])
    estimator, plain = train(estimator, training, validation), simulated("point", "masked", 1, 0)

    def complete(Z, theta, rng, nsims):
        values = Z.detach().numpy() if torch.is_tensor(Z) else np.ma.filled(np.ma.array(Z), np.nan)
        noise = rng.normal(theta, 1, np.shape(values))
        if isinstance(Z, xr.DataArray):
            return scrambled(Z.compute().fillna(Z.copy(data=noise)), seeded("completions"))
        return np.where(np.isnan(values), noise, values)

    options = {"nsims": 1, "niterations": 2, "seed": 1, "verbose": False, "extrapolate": True}
    options["tau"] = 0.5 if encoding == "ranks" else None
    expected = ne.EM(plain.Z[0], estimator, complete, [0.2, 0.7], **options).iterates
    for form in set(FORMS) - {"lists", "xarray from elsewhere"}:  # The seed follows the exact bits of the data.
        Z, _ = one_set(form, plain, seeded(encoding, form))
        found = ne.EM(Z, estimator, complete, {"b": 0.7, "a": 0.2}, **options).iterates
        assert_allclose(found, expected, atol=2e-4, err_msg=form)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_check_of_a_model(encoding):
    estimator, plain = trained("point", encoding), simulated("point", encoding, K, 0)
    options = {"B": 20, "seed": 1, "plot": False, "tau": 0.5 if encoding == "ranks" else None}

    def simulator(theta, rng):
        copies = simulated("point", "none", len(theta), 5)
        return copies.Z, copies.X

    expected = ne.checkmodel(estimator, plain.Z[0], simulator, plain.X[0], **options)
    for form in forms_for("bootstrap", "point", encoding):
        Z, X = one_set(form, plain, seeded("point", encoding, form))
        found = ne.checkmodel(estimator, Z, simulator, X, **options)
        assert_allclose(found[["observed", "median"]], expected[["observed", "median"]], atol=2e-4, err_msg=form)
