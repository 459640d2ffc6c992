"""Series and fields of many sizes, beside the exact posterior: python benchmarks/sizes.py [parts...]."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from common import header, main, row, seconds, trained
from exact_models.base import Model, by_quadrature
from exact_models.series import short_memory
from numpy.typing import NDArray
from scipy.linalg import cholesky, solve_triangular
from scipy.spatial.distance import cdist

import pyneuralestimators as ne
from pyneuralestimators import models, nn

CASES = 2000
LEVELS = (0.025, 0.5, 0.975)


def listed(values: NDArray, digits: int = 2) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


def compare(name: str, simulator: Any, at_size: Callable[[int], Model], sizes: tuple[int, ...]) -> None:
    model = at_size(sizes[0])
    options = {"sampler": model.sampler, "simulator": simulator}
    point, ends = (
        trained(f"{name}-{kind.__name__}", kind(nn.cnn(), bounds=model.bounds), **options)
        for kind in (ne.PointEstimator, ne.IntervalEstimator)
    )
    header("Size", "Error over exact", "Coverage of 95% intervals", "Their mean length", "Over the exact length")
    for size in sizes:
        model, rng = at_size(size), np.random.default_rng(size)
        theta = model.sampler(CASES, rng)
        Z = model.simulator(theta, rng)
        exact, (low, high) = model.quantiles(Z), np.moveaxis(ne.interval(ends, Z, extrapolate=True), -1, 0)
        errors = np.abs(ne.estimate(point, Z, extrapolate=True) - theta).mean(0) / np.abs(exact[..., 1] - theta).mean(0)
        covered, length = ((low <= theta) & (theta <= high)).mean(axis=0), (high - low).mean(axis=0)
        exact_length = (exact[..., 2] - exact[..., 0]).mean(axis=0)
        row([size, listed(errors), listed(covered, 3), listed(length, 3), listed(length / exact_length)])
    for estimator in (point, ends):
        kind = type(estimator).__name__
        print(f"\nThe {kind} took {len(estimator.history) - 1} epochs and {seconds[f'{name}-{kind}']:.0f} s.")


def series() -> None:
    """An autoregression of 50 to 1000 steps, with its coefficient and standard deviation."""
    longest = short_memory(1000).simulator

    def simulator(theta: NDArray, rng: np.random.Generator) -> list[NDArray]:
        return [z[:, : rng.integers(50, 1001)] for z in longest(theta, rng)]

    compare("sizes-series", simulator, lambda n: short_memory(n, LEVELS), (50, 300, 1000))


def square_field(side: int) -> Model:
    def loglikelihood(Z: NDArray, ranges: NDArray) -> NDArray:
        cells = np.indices((side, side)).reshape(2, -1).T / 15
        distances, result = cdist(cells, cells), []
        for value in ranges:
            factor = cholesky(np.exp(-distances / value), lower=True)
            white = solve_triangular(factor, Z.reshape(len(Z), -1).T, lower=True)
            result.append(-np.log(factor.diagonal()).sum() - np.square(white).sum(axis=0) / 2)
        return np.transpose(result)

    simulator = models.GaussianProcess((side, side), spacing=1 / 15).simulate
    return by_quadrature("", {"range": (0, 0.4)}, simulator, loglikelihood, 100, LEVELS, on_grid=True)


def fields() -> None:
    """The range of an exponential field, whose sides each have 16 to 48 cells."""
    compare("sizes-fields", models.GaussianProcess(((16, 48), (16, 48))).simulate, square_field, (16, 33, 48))


if __name__ == "__main__":
    main(__doc__, {"series": series, "fields": fields})
