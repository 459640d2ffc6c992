"""The time of each public function, through numpy, pandas and xarray: python benchmarks/functions.py.

The estimators are ``mlp()`` for the mean and the standard deviation of 50 normal values, trained briefly.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from common import header, main, row, timed, trained

import pyneuralestimators as ne
from pyneuralestimators import models, nn

BOUNDS = {"mean": (-3, 3), "sd": (0.5, 2)}
MANY = 1000
FORMS = {
    "numpy": np.asarray,
    "pandas": lambda Z: pd.DataFrame(Z.T),
    "xarray": lambda Z: xr.DataArray(Z, dims=("site", "replicate")),
}


def sampler(K: int, rng: np.random.Generator) -> Any:
    return rng.uniform([-3, 0.5], [3, 2], (K, 2))


def simulator(theta: Any, rng: np.random.Generator) -> Any:
    return rng.normal(theta[:, :1], theta[:, 1:], (len(theta), 50))


def briefly(kind: Any) -> Any:
    estimator = kind(nn.mlp(), bounds=BOUNDS)
    return trained(f"functions-{kind.__name__}", estimator, sampler=sampler, simulator=simulator, epochs=3)


def calls() -> dict[str, Callable[[Any], Any]]:
    kinds = ne.PointEstimator, ne.IntervalEstimator, ne.PosteriorEstimator, ne.RatioEstimator
    point, interval, posterior, ratio = map(briefly, kinds)
    grid = sampler(100, np.random.default_rng(0))
    return {
        "`estimate`, point": lambda Z: ne.estimate(point, Z),
        "`outlierscore`": lambda Z: ne.outlierscore(point, Z),
        "`summarystatistics`": lambda Z: ne.summarystatistics(point, Z),
        "`interval`, of an interval estimator": lambda Z: ne.interval(interval, Z),
        "`interval`, of a posterior": lambda Z: ne.interval(posterior, Z),
        "`sampleposterior`, 1000 draws": lambda Z: ne.sampleposterior(posterior, Z, seed=1),
        "`logposterior`, 100 points": lambda Z: ne.logposterior(posterior, Z, grid),
        "`logratio`, 100 points": lambda Z: ne.logratio(ratio, Z, grid),
        "`sampleposterior` of a ratio, 1000 draws": lambda Z: ne.sampleposterior(ratio, Z, seed=1),
        "`encodedata`": ne.encodedata,
        "`removedata`": lambda Z: ne.removedata(Z, 0.2, 1),
    }


def milliseconds(call: Callable[[Any], Any], Z: Any, repeats: int) -> float:
    return 1000 * np.median([timed(lambda: call(Z))[1] for _ in range(repeats)])


def functions() -> None:
    """In milliseconds a data set: alone, and among many."""
    rng = np.random.default_rng(1)
    values = simulator(sampler(MANY, rng), rng)
    header("Function", *(f"{size}, {name}" for size in ("One", f"Of {MANY}") for name in FORMS))
    for name, call in calls().items():
        count = MANY // 20 if "of a ratio" in name else MANY
        alone = [milliseconds(call, form(values[:1]), 21) for form in FORMS.values()]
        among = [milliseconds(call, form(values[:count]), 3) / count for form in FORMS.values()]
        row([name, *(f"{value:.2g}" for value in alone + among)])


def whole_calls() -> None:
    """The functions that are not a loop over data sets, in milliseconds a call, on a small input and a large one."""
    rng, model = np.random.default_rng(1), models.GaussianProcess((16, 16))
    point = briefly(ne.PointEstimator)
    field = ne.PointEstimator(nn.cnn(), bounds=model.bounds)
    field = trained("functions-cnn", field, sampler=model.prior, simulator=model.simulate, epochs=3)
    theta = sampler(10_000, rng)
    Z, scene = simulator(theta, rng), model.simulate(np.full(4096, 0.2), rng).reshape(64, 64, 16, 16)
    scene = scene.swapaxes(1, 2).reshape(1024, 1024)
    gappy = ne.removedata(scene[:16, :16], 0.3, rng)
    grids = {"numpy": np.asarray, "pandas": pd.DataFrame, "xarray": lambda Z: xr.DataArray(Z, dims=("y", "x"))}

    def em(z: Any, n: int) -> Any:
        return ne.EM(z, field, model.simulateconditional, 0.2, nsims=n, seed=1, verbose=False)

    cases: dict[str, tuple[Any, Any, Any, Any]] = {
        "`assess`, K": (FORMS, lambda n: Z[:n], lambda z, n: ne.assess(point, theta[:n], z), (100, 10_000)),
        "`calibrate`, K": (FORMS, lambda n: Z[:n], lambda z, n: ne.calibrate(point, theta[:n], z), (100, 1000)),
        "`bootstrap`, B": (FORMS, lambda n: Z[:1], lambda z, n: ne.bootstrap(point, z, n, seed=1), (100, 10_000)),
        "`checkmodel`, B": (
            FORMS,
            lambda n: Z[:1],
            lambda z, n: ne.checkmodel(point, z, simulator, B=n, seed=1, plot=False),
            (100, 10_000),
        ),
        "`EM`, nsims": (grids, lambda n: gappy, em, (10, 100)),
        "`estimatemap`, side": (
            grids,
            lambda n: scene[:n, :n],
            lambda z, n: ne.estimatemap(field, z, verbose=False),
            (64, 1024),
        ),
    }
    header("Function and size", *FORMS)
    for name, (forms, data, call, sizes) in cases.items():
        for n in sizes:
            times = [milliseconds(partial(call, n=n), form(data(n)), 3) for form in forms.values()]
            row([f"{name} = {n:,}", *(f"{value:.3g}" for value in times)])


if __name__ == "__main__":
    warnings.simplefilter("ignore", ne.ExtrapolationWarning)
    main(__doc__, {"functions": functions, "whole_calls": whole_calls})
