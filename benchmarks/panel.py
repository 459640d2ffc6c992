"""The default networks against the exact Bayes risk, on a panel of models: python benchmarks/panel.py [parts...].

``seen`` is for working on the defaults, and ``unseen`` for judging the finished result, so it runs only when it is
named. ``references`` checks the exact posteriors of both, and trains nothing.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence

import numpy as np
from common import header, main, row, seconds, trained
from exact_models import SEEN, UNSEEN, Model
from numpy.typing import NDArray

import pyneuralestimators as ne
from pyneuralestimators import nn

CASES = 2000


def cases(model: Model) -> tuple[NDArray, NDArray, NDArray]:
    """The truth, the data and the exact quantiles."""
    rng = np.random.default_rng(2024)
    theta = model.sampler(CASES, rng)
    Z = model.simulator(theta, rng)
    return theta, Z, model.quantiles(Z)


def listed(values: NDArray) -> str:
    if len(values) > 5:
        return f"{values.min():.2f} to {values.max():.2f}"
    return ", ".join(f"{value:.2f}" for value in values)


def references() -> None:
    """An exact posterior covers the truth at its own level, to within about 0.02 here."""
    header("Model", "Truth below the median", "Coverage of 90% intervals")
    for make in (*SEEN, *UNSEEN):
        theta, _, quantiles = cases(model := make())
        low, median, high = (theta[..., None] < quantiles).mean(axis=0).T
        row([model.description, listed(median), listed(high - low)])


def risks(panel: Sequence[Callable[[], Model]]) -> None:
    """Mean absolute errors over those of the exact posterior median, with the standard error of that ratio."""
    header("Model", "Parameters", "Error over exact", "Standard error, at most", "Epochs", "Seconds")
    worst = []
    for make in panel:
        model = make()
        encoding = ne.Masking() if model.has_gaps else None
        estimator = ne.PointEstimator(nn.cnn() if model.on_grid else nn.mlp(), bounds=model.bounds, encoding=encoding)
        estimator = trained(f"panel-{make.__name__}", estimator, sampler=model.sampler, simulator=model.simulator)

        theta, Z, quantiles = cases(model)
        ours, best = np.abs(ne.estimate(estimator, Z, extrapolate=True) - theta), np.abs(quantiles[..., 1] - theta)
        ratios = ours.mean(axis=0) / best.mean(axis=0)
        errors = (ours - ratios * best).std(axis=0) / best.mean(axis=0) / np.sqrt(CASES)
        names = ", ".join(model.bounds) if model.bounds else len(ratios)
        cost = len(estimator.history) - 1, round(seconds[f"panel-{make.__name__}"])
        row([model.description, names, listed(ratios), f"{errors.max():.2f}", *cost])
        worst.append(ratios.max())
    print(f"\nOf each model's worst parameter, the largest is {max(worst):.2f} and the median {np.median(worst):.2f}.")


if __name__ == "__main__":
    parts = {"seen": lambda: risks(SEEN), "references": references}
    main(__doc__, parts | ({"unseen": lambda: risks(UNSEEN)} if "unseen" in sys.argv else {}))
