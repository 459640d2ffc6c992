"""The time of each public function, through numpy, pandas and xarray: python benchmarks/functions.py.

The estimators are ``mlp()`` for the mean and the standard deviation of 50 normal values, trained briefly.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from common import header, main, row, timed, trained

import pyneuralestimators as ne
from pyneuralestimators import nn

BOUNDS = {"mean": (-3, 3), "sd": (0.5, 2)}
MANY = 1000


def sampler(K: int, rng: np.random.Generator) -> Any:
    return rng.uniform([-3, 0.5], [3, 2], (K, 2))


def simulator(theta: Any, rng: np.random.Generator) -> Any:
    return rng.normal(theta[:, :1], theta[:, 1:], (len(theta), 50))


def calls() -> dict[str, Callable[[Any], Any]]:
    point, interval, posterior, ratio = (
        trained(
            f"functions-{kind.__name__}", kind(nn.mlp(), bounds=BOUNDS), sampler=sampler, simulator=simulator, epochs=3
        )
        for kind in (ne.PointEstimator, ne.IntervalEstimator, ne.PosteriorEstimator, ne.RatioEstimator)
    )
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
    forms = {
        "numpy": np.asarray,
        "pandas": lambda Z: pd.DataFrame(Z.T),
        "xarray": lambda Z: xr.DataArray(Z, dims=("site", "replicate")),
    }
    header("Function", *(f"{size}, {name}" for size in ("One", f"Of {MANY}") for name in forms))
    for name, call in calls().items():
        count = MANY // 20 if "of a ratio" in name else MANY
        alone = [milliseconds(call, form(values[:1]), 21) for form in forms.values()]
        among = [milliseconds(call, form(values[:count]), 3) / count for form in forms.values()]
        row([name, *(f"{value:.2g}" for value in alone + among)])


if __name__ == "__main__":
    warnings.simplefilter("ignore", ne.ExtrapolationWarning)
    main(__doc__, {"functions": functions})
