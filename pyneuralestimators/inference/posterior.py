"""Draws from a posterior or ratio estimator, and log ratios."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.sets import Collection, is_a
from ..estimators.base import Ensemble, Estimator, PosteriorEstimator, RatioEstimator, members_of
from ..estimators.losses import truths
from ..evaluation import Evaluator, Options, over

if TYPE_CHECKING:
    import xarray as xr

ROWS = 2**15
"""The most pairs of a data set and a parameter vector that go through a network at once."""

SUMMARY_DRAWS = 4000
"""The number of draws behind a posterior mean, quantile or interval."""


def sampleposterior(
    estimator: Estimator | Ensemble,
    Z: Any,
    N: int = 1000,
    X: Any = None,
    *,
    grid: Any = None,
    logprior: Callable[[NDArray], NDArray] | None = None,
    seed: Any = None,
    **options: Unpack[Options],
) -> Any:
    """``N`` posterior draws for each data set, ``(K, N, d)``. None leaves the estimator's bounds.

    A ratio estimator resamples the prior draws that it kept from training, with the ratios as weights. Given a
    ``grid`` ``(G, d)``, it resamples those points, each weighted also by the prior mass of its cell: that of the
    training prior, or ``exp(logprior(grid))`` times the cell's volume, for which the grid must be a product of axes.
    """
    members = members_of(estimator, PosteriorEstimator, RatioEstimator, function="sampleposterior")
    evaluator, N = Evaluator.of(members, options), checks.integer("N", N)
    if isinstance(members[0], PosteriorEstimator) and (grid is not None or logprior is not None):
        raise ValueError("grid and logprior are for a RatioEstimator; a PosteriorEstimator draws directly")
    candidates = _candidates(members[0], grid, logprior) if isinstance(members[0], RatioEstimator) else None
    rng = np.random.default_rng(seed)

    def function(data: Collection) -> NDArray:
        return draws(estimator, evaluator, data, N, rng, candidates)

    return over(members[0], Z, X, options, function, {"draw": range(N), "parameter": members[0].names})


def logratio(estimator: Estimator | Ensemble, Z: Any, grid: Any, X: Any = None, **options: Unpack[Options]) -> Any:
    """``log p(Z | θ) − log p(Z)`` for each data set and each row of ``grid`` ``(G, d)``, as ``(K, G)``."""
    members = members_of(estimator, RatioEstimator, function="logratio")
    evaluator = Evaluator.of(members, options)
    points = truths(members[0], grid, "grid", None, bounded=not evaluator.extrapolate)

    def function(data: Collection) -> NDArray:
        summaries = [evaluator(member, data) for member in members]
        return np.array([_logratio(members, evaluator, t, points) for t in zip(*summaries, strict=True)])

    return over(members[0], Z, X, options, function, {"point": range(len(points))})


def todatatree(draws: Any, parameter_names: Any = None) -> xr.DataTree:
    """Draws from ``sampleposterior`` as the ``posterior`` group of a tree, with one chain, which ArviZ reads.

    Before ArviZ 1.0, pass the tree through ``arviz.from_datatree``.

    Each parameter is a variable. The draws for several data sets have the dimension ``dataset``, or those of the
    xarray that they came from.
    """
    import xarray as xr

    if not is_a(draws, "xarray", "DataArray"):
        draws = np.asarray(draws)
        if draws.ndim not in (2, 3):
            raise ValueError(f"draws must be shaped (N, d) or (K, N, d); got {draws.shape}")
        names = [f"θ{j + 1}" for j in range(draws.shape[-1])]
        coords = {"draw": np.arange(draws.shape[-2]), "parameter": names}
        draws = xr.DataArray(draws, dims=("dataset", "draw", "parameter")[-draws.ndim :], coords=coords)
    if parameter_names is not None:
        draws = draws.assign_coords(parameter=list(checks.names("parameter_names", parameter_names)))
    posterior = draws.expand_dims(chain=[0]).transpose("chain", "draw", ...).to_dataset("parameter")
    return xr.DataTree.from_dict({"posterior": posterior})


@dataclass(frozen=True)
class Candidates:
    """The points among which a ratio estimator draws, with their log prior masses."""

    points: NDArray[np.float64]
    log_mass: NDArray[np.float64]


def _candidates(estimator: Estimator, grid: Any, logprior: Callable[[NDArray], NDArray] | None) -> Candidates:
    prior = estimator.trained.prior
    if (logprior is not None and grid is None) or (logprior is None and prior is None):
        raise ValueError("pass both grid and logprior: logprior needs a grid, and a loaded state knows no prior")
    if grid is None:
        assert prior is not None
        return Candidates(prior, np.zeros(len(prior)))
    points = truths(estimator, grid, "grid", None)
    with np.errstate(divide="ignore"):
        if logprior is None:
            assert prior is not None
            log_mass = np.log(_nearest_counts(points, prior))
        else:
            density = np.asarray(logprior(points.copy()), dtype=float)
            if density.size not in (1, len(points)):
                raise ValueError(f"logprior must map the grid {points.shape} to one value a row; got {density.shape}")
            log_mass = density.ravel() + _log_volumes(points)
    if not np.isfinite(log_mass.max()):
        raise ValueError("the prior gives the grid no mass, or logprior gives NaN or infinity")
    return Candidates(points, log_mass)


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


def _logratio(members: tuple[Estimator, ...], evaluator: Evaluator, summaries: Any, points: NDArray) -> NDArray:
    """``(G,)`` for one data set, from each member's summaries of it."""
    results = [
        _conditional(member, evaluator, t, member.trained.link.standard(points))[:, 0]
        for member, t in zip(members, summaries, strict=True)
    ]
    return np.array(results, dtype=np.float64).mean(axis=0)


def _conditional(estimator: Estimator, evaluator: Evaluator, t: NDArray, values: NDArray) -> NDArray:
    network, values = evaluator.network(estimator), values.astype(np.float32)
    parts = (values[start : start + ROWS] for start in range(0, len(values), ROWS))
    return np.concatenate([network.conditional(np.tile(t, (len(part), 1)), part) for part in parts])


def _one_posterior(estimator: Any, evaluator: Evaluator, t: NDArray, N: int, rng: np.random.Generator) -> NDArray:
    noise = rng.standard_normal((N, len(estimator.names)))
    if estimator.q == "NormalisingFlow":
        return estimator.trained.link(_conditional(estimator, evaluator, t, noise))
    (row,) = _conditional(estimator, evaluator, t, noise[:1]).astype(np.float64)
    J = len(row) // (1 + 2 * noise.shape[1])
    (mean, sd), component = row[J:].reshape(2, J, -1), _resample(row[:J], N, rng)
    return estimator.trained.link(mean[component] + sd[component] * noise)


def _resample(weights: NDArray, N: int, rng: np.random.Generator) -> NDArray:
    return rng.choice(len(weights), N, p=weights / weights.sum())


def draws(
    estimator: Estimator | Ensemble,
    evaluator: Evaluator,
    data: Collection,
    N: int,
    rng: np.random.Generator | None,
    candidates: Candidates | None = None,
    reduce: Callable[[NDArray], NDArray] = np.asarray,
) -> NDArray[np.float64]:
    """``reduce`` of each data set's ``(N, d)`` draws.

    With no ``rng``, each data set gets the same random numbers, so its result does not depend on the others.
    """
    members, results = members_of(estimator), []
    if isinstance(members[0], RatioEstimator):
        candidates = candidates or _candidates(members[0], None, None)
    for summaries in zip(*(evaluator(member, data) for member in members), strict=True):
        source = rng or np.random.default_rng(0)
        if candidates:
            log_weight = _logratio(members, evaluator, summaries, candidates.points) + candidates.log_mass
            values = candidates.points[_resample(np.exp(log_weight - log_weight.max()), N, source)]
        else:
            each = -(-N // len(members))
            parts = [_one_posterior(e, evaluator, t, each, source) for e, t in zip(members, summaries, strict=True)]
            values = parts[0] if len(parts) == 1 else source.permutation(np.concatenate(parts))[:N]
        results.append(reduce(values))
    return np.array(results)


def posterior_mean(estimator: Estimator, evaluator: Evaluator, data: Collection) -> NDArray[np.float64]:
    return draws(estimator, evaluator, data, SUMMARY_DRAWS, None, reduce=lambda values: values.mean(axis=0))
