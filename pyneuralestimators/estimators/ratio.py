"""Estimators of the likelihood-to-evidence ratio ``r(Z, θ) = p(Z | θ) / p(Z)``.

A classifier is trained to tell a data set with the θ that made it from one with another θ. Its logit is then ``log r``.
The posterior is r times the prior, so draws come from weighting points by r.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.collection import Collection
from ..data.sets import Status
from ..data.tables import parameters
from ..engines.base import Objective
from ..nn.base import Node, Slots
from ..seeds import Generators
from .base import Group, Run, Sampler, dense_head
from .drawn import Drawn, resample, summaries_of
from .importance import SmoothPrior, Weighted, effective_size

PRIOR_DRAWS = 20_000
"""The most draws from the prior that it keeps."""
PILOT, PILOT_SIZE = 2048, 15
"""So many of those are weighted first. With this effective size, new points can be aimed from them alone."""


@dataclass(frozen=True, eq=False, repr=False)
class RatioEstimator(Drawn):
    """An estimator of the likelihood-to-evidence ratio ``r(Z, θ) = p(Z | θ) / p(Z)``.

    A network is trained to tell a data set with the θ that made it from one with another θ, and its log odds are then
    ``log r``. ``logratio`` gives them. The posterior is r times the prior, so ``sampleposterior``, ``estimate``,
    ``interval`` and ``quantiles`` work too, and ``sampleposterior`` can take another prior without new training.

    Args:
        network: The network that reduces a data set to summaries, such as ``nn.mlp()`` or ``nn.cnn()``.
        bounds: A pair ``(lower, upper)`` for each of the d parameters, or a dict of pairs by name, with ``None`` for an
            open end. No result leaves them.
        parameter_names: The d names. By default they are those of ``bounds``, or of the parameters in training.
        encoding: What is done to the raw data before the network sees them, such as ``Masking()``, or a tuple of
            encodings.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.RatioEstimator(ne.nn.mlp(), parameter_names=["mu"])
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=200, epochs=1, seed=1, verbose=False)
        >>> ne.logratio(estimator, np.linspace(-1, 3, 20), {"mu": [0.5, 1.0, 1.5]}).shape
        (3,)
    """

    kind = "ratio"
    functions = ("interval", "logratio", "quantiles", "sampleposterior")
    takes_baseline = False

    def head(self, summaries: int, slots: Slots) -> Node | None:
        d = len(self.names)
        theta = dense_head(d, 2 * d, slots)
        return {"d": d, "summaries": summaries, "theta": theta, "inference": dense_head(summaries + 2 * d, 1, slots)}

    def squashes(self, activation: str) -> bool:
        return False

    def own_objective(self) -> tuple[Objective, NDArray | float]:
        return self.trained.link.objective("contrast"), 1.0

    def target(self, theta: NDArray, rng: np.random.Generator, predicted: NDArray | float = 0.0) -> NDArray:
        link = self.trained.link
        return np.hstack([link.standard(theta), link.standard(rng.permutation(theta))])

    def of_prior(self, theta: NDArray, draw: Callable[[int], NDArray]) -> dict[str, Any]:
        return super().of_prior(theta, draw) | {"prior": draw(PRIOR_DRAWS)}

    def sampler(self, group: Group, grid: Any, logprior: Any) -> Sampler:
        points, log_mass = self._grid_points(grid, logprior)

        def draws(run: Run, data: Collection, N: int, generators: Generators) -> Iterator[NDArray[np.float64]]:
            too_narrow = np.zeros(len(data), bool)
            each = summaries_of(group, run.one_by_one(), data)  # A change in the last digit could change a draw.
            for k, (summaries, rng) in enumerate(zip(each, generators, strict=False)):
                log_ratio = partial(_log_ratio, group, run, summaries)
                if grid is None:
                    (candidates, weights), too_narrow[k] = self._candidates_for(log_ratio, N, rng)
                else:
                    candidates, weights = _weighted(points, log_ratio(points) + log_mass)
                yield candidates[resample(weights, N, rng)]
            if too_narrow.any():
                _refuse(run, data, too_narrow)

        return draws

    @cached_property
    def _smooth_prior(self) -> SmoothPrior:
        return SmoothPrior(np.asarray(self.trained.prior))

    def _candidates_for(
        self, log_ratio: Callable[[NDArray], NDArray], N: int, rng: np.random.Generator
    ) -> tuple[Weighted, bool]:
        """Weighted points to take N draws from, and whether they are too few.

        They are the prior's draws if those will do, or else new ones.
        """
        prior, wanted = np.asarray(self.trained.prior), min(2 * N, max(2000, N // 2))
        log_weight = log_ratio(prior[:PILOT])
        size = effective_size(log_weight)
        # The first draws may show both where the posterior is and that all of them would be far too few.
        if not (PILOT_SIZE <= size < 0.7 * wanted * PILOT / len(prior) and self._smooth_prior.fits):
            log_weight = np.append(log_weight, log_ratio(prior[PILOT:]) if len(prior) > PILOT else [])
            size = effective_size(log_weight)
        of_prior = _weighted(prior[: len(log_weight)], log_weight)
        if size >= wanted:
            return of_prior, False
        if not self._smooth_prior.fits:
            return of_prior, size < min(wanted, len(prior)) / 8
        new = self._smooth_prior.weighted(log_ratio, log_weight, wanted, rng)
        return new or of_prior, new is None

    def _grid_points(self, grid: Any, logprior: Callable[[NDArray], NDArray] | None) -> tuple[NDArray, NDArray]:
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


def _weighted(points: NDArray, log_weight: NDArray) -> Weighted:
    return points, np.exp(log_weight - log_weight.max())


def _refuse(run: Run, data: Collection, too_narrow: NDArray[np.bool_]) -> None:
    problem = "has a posterior that too few of the prior's draws fall in"
    if run.findings and run.findings.lenient:
        run.findings.flag(np.arange(len(data)), too_narrow, problem, refused=True)
    elif run.findings:
        sets = data.take(np.flatnonzero(too_narrow))
        remedy = "Pass a grid around it, with its logprior, or use a PosteriorEstimator"
        sets.refuse(sets.m > 0, problem, Status.OUT_OF_RANGE, f"{problem}, and more cannot be made. {remedy}")


def log_ratios(group: Group, run: Run, data: Collection, points: NDArray) -> Iterator[NDArray[np.float64]]:
    """``(G,)`` for each data set in turn, averaged over the members."""
    return (_log_ratio(group, run, summaries, points) for summaries in summaries_of(group, run, data))


def _log_ratio(group: Group, run: Run, summaries: Sequence[NDArray], points: NDArray) -> NDArray[np.float64]:
    members = zip(group.members, summaries, strict=True)
    results = [run.conditional(member, own, member.trained.link.standard(points))[:, 0] for member, own in members]
    return np.array(results, dtype=np.float64).mean(axis=0)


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
