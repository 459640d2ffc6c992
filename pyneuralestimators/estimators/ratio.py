"""Estimators of the likelihood-to-evidence ratio ``r(Z, θ) = p(Z | θ) / p(Z)``.

A classifier is trained to tell a data set with the θ that made it from one with another θ. Its logit is then ``log r``.
The posterior is r times the prior, so draws come from weighting points by r.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.sets import Collection
from ..data.tables import parameters
from ..engines.base import Objective
from ..nn.base import Node, Slots
from ..seeds import Generators
from .base import Group, Run, Sampler, dense_head
from .drawn import Drawn, resample, summaries_of

PRIOR_DRAWS = 20_000
"""The most draws from the prior that it keeps."""


@dataclass(frozen=True, eq=False, repr=False)
class RatioEstimator(Drawn):
    """The likelihood-to-evidence ratio ``p(Z | θ) / p(Z)``, from θ and the summaries that ``network`` gives."""

    kind = "ratio"
    functions = ("interval", "logratio", "quantiles", "sampleposterior")

    def head(self, summaries: int, slots: Slots) -> Node | None:
        d = len(self.names)
        theta = dense_head(d, 2 * d, slots)
        return {"d": d, "summaries": summaries, "theta": theta, "inference": dense_head(summaries + 2 * d, 1, slots)}

    def squashes(self, activation: str) -> bool:
        return False

    def own_objective(self) -> tuple[Objective, NDArray | float]:
        return self.trained.link.objective("contrast"), 1.0

    def target(self, theta: NDArray, rng: np.random.Generator) -> NDArray:
        link = self.trained.link
        return np.hstack([link.standard(theta), link.standard(rng.permutation(theta))])

    def of_prior(self, theta: NDArray, draw: Callable[[int], NDArray]) -> dict[str, Any]:
        return super().of_prior(theta, draw) | {"prior": draw(PRIOR_DRAWS)}

    def sampler(self, group: Group, grid: Any, logprior: Any) -> Sampler:
        points, log_mass = self._candidates(grid, logprior)

        def draws(run: Run, data: Collection, N: int, generators: Generators) -> Iterator[NDArray[np.float64]]:
            for log_ratio, rng in zip(log_ratios(group, run, data, points), generators, strict=False):
                log_weight = log_ratio + log_mass
                yield points[resample(np.exp(log_weight - log_weight.max()), N, rng)]

        return draws

    def _candidates(self, grid: Any, logprior: Callable[[NDArray], NDArray] | None) -> tuple[NDArray, NDArray]:
        """The points to draw among, and the logarithms of their prior masses."""
        prior = self.trained.prior
        if grid is None and logprior is None and prior is not None:
            return prior, np.zeros(len(prior))
        if grid is None or (logprior is None and prior is None):
            raise ValueError("pass both grid and logprior: logprior needs a grid, and a loaded state knows no prior")

        points = parameters(grid, "grid", self.names).values
        self.check_truth(points, "grid")
        with np.errstate(divide="ignore"):
            if logprior is None:
                log_mass = np.log(_nearest_counts(points, np.asarray(prior)))
            else:
                density = np.asarray(logprior(points.copy()), dtype=float)
                if density.size not in (1, len(points)):
                    raise ValueError(
                        f"logprior must map the grid {points.shape} to one value a row; got {density.shape}"
                    )
                log_mass = density.ravel() + _log_volumes(points)
        if not np.isfinite(log_mass.max()):
            raise ValueError("the prior gives the grid no mass, or logprior gives NaN or infinity")
        return points, log_mass


def log_ratios(group: Group, run: Run, data: Collection, points: NDArray) -> Iterator[NDArray[np.float64]]:
    """``(G,)`` for each data set in turn, averaged over the members."""
    standard: Sequence[NDArray] = [member.trained.link.standard(points) for member in group.members]
    for summaries in summaries_of(group, run, data):
        results = [run.conditional(*each)[:, 0] for each in zip(group.members, summaries, standard, strict=True)]
        yield np.array(results, dtype=np.float64).mean(axis=0)


def _nearest_counts(points: NDArray, prior: NDArray) -> NDArray:
    """For each point, the number of prior draws within the grid's box that are nearer to it than to any other."""
    from scipy.spatial import KDTree

    low, high = points.min(axis=0), points.max(axis=0)
    if (low == high).any():
        raise ValueError("a grid that holds a parameter fixed needs logprior")
    inside = prior[((prior >= low) & (prior <= high)).all(axis=1)]
    return np.bincount(KDTree(points / (high - low)).query(inside / (high - low))[1], minlength=len(points))


def _log_volumes(points: NDArray) -> NDArray:
    result, size = np.zeros(len(points)), 1
    for column in points.T:
        axis, position = np.unique(column, return_inverse=True)
        size *= len(axis)
        if len(axis) > 1:
            result += np.log(np.diff([axis[0], *(axis[1:] + axis[:-1]) / 2, axis[-1]]))[position]
    if size != len(points) or len(np.unique(points, axis=0)) != size:
        raise ValueError("with logprior, the grid must hold each combination of the values of its columns once")
    return result
