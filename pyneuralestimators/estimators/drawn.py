"""What the kinds of estimator that give posterior draws make of them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..data.collection import Collection
from ..seeds import common_numbers
from .base import Columns, Estimator, Group, Run, Trial, interval_columns

SUMMARY_DRAWS = 4000
"""The number of draws behind a posterior mean, quantile or interval."""


@dataclass(frozen=True, eq=False, repr=False)
class Drawn(Estimator):
    """A kind that has a ``sampler``."""

    def _draws(self, group: Group, run: Run, data: Collection) -> Iterator[NDArray[np.float64]]:
        return noted(self.sampler(group, None, None)(run, data, SUMMARY_DRAWS, common_numbers()), run)

    def point_of(self, group: Group, run: Run, data: Collection) -> NDArray[np.float64]:
        return np.array([draws.mean(axis=0) for draws in self._draws(group, run, data)])

    def quantiles_of(self, group: Group, run: Run, data: Collection, probs: Sequence[float]) -> NDArray[np.float64]:
        return np.array([np.quantile(draws, probs, axis=0).T for draws in self._draws(group, run, data)])

    def plausible(self, group: Group, run: Run, data: Collection, N: int, rng: np.random.Generator) -> NDArray:
        (draws,) = self.sampler(group, None, None)(run, data, N, itertools.repeat(rng))
        return draws

    def assessed(self, group: Group, run: Run, trial: Trial) -> tuple[Columns, NDArray | None]:
        sampler = self.sampler(group, None, None)
        draws = np.array(list(sampler(run, trial.data, trial.N, itertools.repeat(trial.rng))))
        columns = {"parameter": trial.names, "estimate": draws.mean(axis=1), "truth": trial.theta}
        if trial.probs is not None:
            levels = self.interval_levels(trial.probs)
            columns |= interval_columns(np.moveaxis(np.quantile(draws, levels, axis=1), 0, -1), levels)
        return columns, draws


def noted(each: Iterator[NDArray[np.float64]], run: Run) -> Iterator[NDArray[np.float64]]:
    """The draws of each data set. At the end, the run's findings are given their deciles."""
    deciles = []
    for draws in each:
        yield draws
        if run.findings and len(draws) >= 100:
            ordered = np.sort(draws[:1000].T)
            deciles.append(ordered[:, ordered.shape[1] * np.array([1, 5, 9]) // 10])
    if run.findings and deciles:
        run.findings.of_quantiles(np.array(deciles), (0.1, 0.5, 0.9))


def summaries_of(group: Group, run: Run, data: Collection) -> Iterator[tuple[NDArray, ...]]:
    """For each data set, each member's summaries of it."""
    return zip(*(run(member, data) for member in group.members), strict=True)


def resample(weights: NDArray, N: int, rng: np.random.Generator) -> NDArray:
    return rng.choice(len(weights), N, p=weights / weights.sum())
