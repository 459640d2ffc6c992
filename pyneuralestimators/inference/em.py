"""Monte Carlo EM for incomplete data, with a neural or an analytic M-step."""

from __future__ import annotations

import functools
import hashlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import checks
from ..data import labelled
from ..data.gaps import gaps_as_nan, is_list_of_data_sets
from ..estimators.base import Ensemble, Estimator, PointEstimator, members_of
from ..evaluation import Options
from ..interop.inference import is_network, point_estimate, upstream_options
from ..progress import bar
from .estimate import estimate_completions

Array = NDArray[np.float64]
ConditionalSimulator = Callable[[Any, Array, np.random.Generator, int], ArrayLike]

_MIN_WINDOW = 6  # iterates needed before any judgement
_MIN_NOISY_WINDOW = 15  # and before their scatter can pass for Monte Carlo noise


@dataclass(frozen=True, eq=False)
class EMResult:
    """The result of `EM`. For a list of K data sets, each array gains a first axis K, and ``iterates`` is a list."""

    estimate: Array
    """``(d,)``: the mean of the iterates that came after the drift had ended."""
    standard_error: Array
    """``(d,)``: the Monte Carlo error of ``estimate``, not its sampling error. NaN if the run was too short to tell."""
    converged: bool | NDArray[np.bool_]
    iterates: Array | list[Array] = field(repr=False)
    """``(L + 1, d)``: ``theta_0`` and the L iterates."""
    parameter_names: tuple[str, ...] | None = None


def EM(
    Z: Any,
    estimator: Any,
    simulateconditional: ConditionalSimulator,
    theta_0: ArrayLike,
    *,
    nsims: int = 30,
    niterations: int = 100,
    tolerance: float = 0.01,
    nconsecutive: int = 3,
    burnin: int = 2,
    bounds: ArrayLike | None = None,
    replicate_ndim: int | None = None,
    verbose: bool = True,
    seed: int | np.random.Generator | None = None,
    **options: Unpack[Options],
) -> EMResult:
    """The MAP estimate from incomplete data, by iterating θ ← MAP(``nsims`` completions of Z drawn given θ).

    Args:
        Z: One data set, with NaN or masked gaps, or a list of data sets.
        estimator: A neural MAP estimator, or a function ``f(Z_completed, theta)`` that returns ``(d,)``.
        simulateconditional: ``simulateconditional(Z, theta, rng, nsims)`` is handed one data set as it was given, and
            ``theta`` as ``(d,)``. It returns ``(nsims, *replicate)`` for a bare replicate, and
            ``(nsims · m, *replicate)`` for m of them.
        theta_0: The start, ``(d,)``, or ``(K, d)`` for a start to each data set.
        nsims: The number of completions in an iteration. It may exceed the m that a network was trained on.
        niterations: The most iterations to run. A run that has not converged by then gives a warning.
        tolerance: A parameter is settled when it is within this relative distance of the limit of the iterates, or
            when its drift has ended and only Monte Carlo noise moves it. Zero runs every iteration.
        nconsecutive: A run stops once every parameter has been settled for this many iterations.
        burnin: How many of the first iterates to disregard at the least. Those that drift are left out in any case.
        bounds: A pair ``(lower, upper)`` for each parameter, to which the iterates are clipped. A network shrinks
            away from the edges of its prior, so train it on a wider one and pass the real one here.
        replicate_ndim: The number of axes of one replicate. It matters only for data without gaps, which reach the
            estimator as ``nsims`` copies and never the simulator. By default it is that of the other data sets'
            completions or of the neural estimator; failing those, an array of up to two axes is one replicate.
        seed: With one seed, a data set has the same result alone as anywhere in a list.
        **options: Those of ``estimate``, for a neural estimator.

    Examples:
        >>> def complete(Z, theta, rng, nsims):
        ...     return np.where(np.isnan(Z), rng.normal(theta, 1, (nsims, len(Z))), Z)
        >>> Z = np.array([4.0, 5.0, 6.0, np.nan])
        >>> result = EM(Z, lambda completed, theta: completed.mean(), complete, 0.0, nsims=1000, verbose=False, seed=1)
        >>> result.estimate.round(1), result.converged
        (array([5.]), True)
    """
    if is_network(estimator):
        estimator, options = functools.partial(_live_estimate, estimator, upstream_options(options)), {}
    if options and callable(estimator):
        raise TypeError(f"unexpected keyword {next(iter(options))!r} for EM with an analytic estimator")
    for name, count in {"nsims": nsims, "niterations": niterations, "nconsecutive": nconsecutive}.items():
        checks.integer(name, count)
    checks.integer("burnin", burnin, 0)
    if not 0 <= tolerance < np.inf:
        raise ValueError(f"tolerance must be finite and 0 or more; got {tolerance!r}")
    if not callable(simulateconditional):
        raise TypeError(f"simulateconditional must be a function (Z, theta, rng, nsims); got {simulateconditional!r}")
    if not callable(estimator) and not isinstance(estimator, Estimator | Ensemble):
        raise TypeError(f"estimator must be a neural estimator or a function (Z_completed, theta); got {estimator!r}")
    names = None if callable(estimator) else members_of(estimator, PointEstimator, function="EM")[0].names
    several = is_list_of_data_sets(Z)
    data_sets = list(Z) if several else [Z]
    if not data_sets:
        raise ValueError("Z is an empty list; EM needs at least one data set")
    if not callable(estimator):
        data_sets = [_in_trained_order(z, members_of(estimator)[0], options) for z in data_sets]
    entropy = None if seed is None else int(np.random.default_rng(seed).integers(2**63))
    runs = [
        _Run(z, f"data set {k}" if several else "Z", start, entropy)
        for k, (z, start) in enumerate(zip(data_sets, _starts(theta_0, len(data_sets), names), strict=True))
    ]

    d = len(runs[0].estimate)
    limits = np.transpose(checks.bounds([(None, None)] * d if bounds is None else bounds))
    if limits.shape != (2, d):
        raise ValueError(f"bounds must have a pair for each of the {d} parameters; got {bounds!r}")

    active = [run for run in runs if not run.observed.all()]
    with bar("EM", "iteration", niterations, shown=bool(verbose and active)) as progress:
        for iteration in range(1, niterations + 1):
            if not active:
                break
            _maximise(estimator, active, lambda run: run.complete(simulateconditional, nsims), limits, options)
            if tolerance > 0 or iteration > niterations - nconsecutive:
                for run in active:
                    run.judge(burnin, tolerance, nconsecutive)
            shown = {"unfinished": sum(not run.converged for run in active)} if several else {"θ": runs[0].path[-1]}
            active = [run for run in active if not (run.converged and tolerance > 0)]
            progress.set_postfix(shown, refresh=False)
            progress.update()
        progress.total = progress.n

    if whole := [run for run in runs if run.observed.all()]:
        if replicate_ndim is None:
            replicate_ndim = _replicate_ndim(estimator, runs)
        _maximise(estimator, whole, lambda run: run.copies(nsims, replicate_ndim), limits, options)
        for run in whole:
            run.converged, run.estimate, run.standard_error = True, run.path[-1], np.zeros_like(run.path[-1])

    if failed := [run.name for run in runs if not run.converged]:
        which = f" for {len(failed)} of {len(runs)} data sets, first {failed[0]}" if several else ""
        warnings.warn(
            f"EM did not converge in {niterations} iterations{which}. Look at the iterates: if they drift, raise "
            "niterations or start from the estimate; if they wander, raise nsims.",
            RuntimeWarning,
            stacklevel=2,
        )
    if not several:
        (run,) = runs
        return EMResult(run.estimate, run.standard_error, run.converged, np.array(run.path), names)
    return EMResult(
        np.array([run.estimate for run in runs]),
        np.array([run.standard_error for run in runs]),
        np.array([run.converged for run in runs]),
        [np.array(run.path) for run in runs],
        names,
    )


class _Run:
    """One data set, its stream of random numbers, and its iterates so far."""

    def __init__(self, Z: Any, name: str, start: Array, entropy: int | None) -> None:
        self.Z, self.name = Z, name
        self.values = np.array(gaps_as_nan(Z, name), dtype=np.float64)
        self.observed = ~np.isnan(self.values)
        if not self.observed.any():
            raise ValueError(f"{name} is wholly missing: none of its {self.values.size} cells is observed")
        # The stream depends on the data and not on their place in the list.
        digest = hashlib.sha256(self.observed.tobytes() + self.values[self.observed].tobytes()).digest()
        self.rng = np.random.default_rng(None if entropy is None else [entropy, int.from_bytes(digest[:8])])
        self.path = [start]
        self.estimate, self.standard_error = start, np.full_like(start, np.nan)
        self.streak, self.converged = 0, False
        self.replicate_ndim: int | None = None

    def complete(self, simulateconditional: ConditionalSimulator, nsims: int) -> Array:
        """The E-step, with checks of what the simulator returns."""
        where = f"for {self.name} at theta = {self.path[-1]}"
        try:
            drawn = simulateconditional(self.Z, self.path[-1].copy(), self.rng, nsims)
        except Exception as error:
            error.add_note(f"raised by simulateconditional {where}")
            raise
        if len(self.path) == 1 and not np.array_equal(gaps_as_nan(self.Z, self.name), self.values, equal_nan=True):
            raise ValueError(f"simulateconditional wrote into {self.name}; it must fill the gaps of a copy")
        completed = gaps_as_nan(drawn, f"the result of simulateconditional {where}")

        shape = self.values.shape
        bare, stacked = (nsims, *shape), (nsims * shape[0], *shape[1:])
        if completed.shape not in (bare, stacked):
            raise ValueError(
                f"simulateconditional returned shape {completed.shape} {where}; with nsims = {nsims} it must be "
                f"{bare} if the data are one replicate, or {stacked} if they are {shape[0]} replicates"
            )
        if count := np.count_nonzero(np.isnan(completed)):
            raise ValueError(f"simulateconditional returned NaN in {count} cells {where}; it must fill every gap")

        # Completions may come data set by data set, or replicate by replicate. Single precision is not a change.
        known = self.values[self.observed]
        slack = 1e-6 * np.abs(known).max()
        layouts = (completed.reshape(bare), completed.reshape(shape[0], nsims, *shape[1:]).swapaxes(0, 1))
        if all(np.abs(layout[:, self.observed] - known).max() > slack for layout in layouts):
            draw, *cell = np.argwhere(np.abs(layouts[0] - self.values) > slack)[0].tolist()
            raise ValueError(
                f"simulateconditional changed observed cells {where}: cell {tuple(cell)} went from "
                f"{self.values[*cell]} to {layouts[0][draw, *cell]}"
            )
        self.replicate_ndim = completed.ndim - 1
        return np.asarray(completed, dtype=np.float64)

    def copies(self, nsims: int, replicate_ndim: int | None) -> Array:
        """The E-step for data without gaps."""
        ndim = self.values.ndim
        if replicate_ndim not in (None, ndim, ndim - 1):
            raise ValueError(
                f"{self.name}, shaped {self.values.shape}, cannot have replicates of {replicate_ndim} axes"
            )
        bare = ndim <= 2 if replicate_ndim is None else ndim == replicate_ndim
        return np.concatenate([self.values[None] if bare else self.values] * nsims)

    def judge(self, burnin: int, tolerance: float, nconsecutive: int) -> None:
        self.estimate, self.standard_error, settled = _examine(np.array(self.path), burnin, tolerance)
        self.streak = self.streak + 1 if settled else 0
        self.converged = self.streak >= nconsecutive


def _maximise(
    estimator: Any, runs: list[_Run], complete: Callable[[_Run], Array], limits: Array, options: Options
) -> None:
    """The M-step: add an iterate to each run. A network takes all the data sets at once."""
    if callable(estimator):
        estimates: Any = (estimator(complete(run), run.path[-1].copy()) for run in runs)
    else:
        estimates = estimate_completions(estimator, [complete(run) for run in runs], **options)
    for run, estimate in zip(runs, estimates, strict=True):
        theta = np.array(estimate, dtype=np.float64).ravel()
        if theta.shape != run.path[0].shape or not np.isfinite(theta).all():
            raise ValueError(
                f"the estimator must return {len(run.path[0])} finite values, as theta_0 has; got {estimate!r} "
                f"for {run.name} in iteration {len(run.path)}"
            )
        run.path.append(np.clip(theta, *limits))


class _Verdict(NamedTuple):
    estimate: Array
    standard_error: Array
    settled: bool


def _examine(path: Array, burnin: int, tolerance: float) -> _Verdict:
    """Judge the iterates ``(L + 1, d)``, by the later half of them.

    Near its limit θ*, a parameter follows θ' − θ* = rate · (θ − θ*) + noise. A small step proves nothing, since noise
    can make one and a rate near 1 makes many. So that line is fitted. A parameter is settled if its rate is
    clearly under 1 and it is

    - *close*: its distance to θ*, with two standard errors to spare, is within the tolerance; or
    - *stationary*: the window shows no more trend than the noise explains, and the start has been forgotten.
    """
    L = len(path) - 1
    window = path[max(burnin, L // 2) + 1 :]
    if len(window) < _MIN_WINDOW:
        return _Verdict(path[-1], np.full_like(path[-1], np.nan), False)

    fitted = path[max(burnin, L // 4) :]
    n = len(fitted) - 1
    x, y = fitted[:-1] - fitted[:-1].mean(axis=0), fitted[1:] - fitted[1:].mean(axis=0)
    rounding = 1e-14 * np.abs(fitted).max(axis=0) + 1e-150
    spread = (x**2).sum(axis=0) + rounding**2
    rate = (x * y).sum(axis=0) / spread
    noise = np.sqrt(((y - rate * x) ** 2).sum(axis=0) / (n - 2))
    rate_error = noise / np.sqrt(spread)
    # Least squares puts the rate of a short noisy series too low, by about (1 + 3 rate) / n.
    pull = np.clip(1 - rate - np.clip((1 + 3 * rate) / n, 0, rate_error), 1 / n, 2)

    def mean_error(count: int) -> Array:
        return noise / pull / np.sqrt(np.maximum(count, 2 / pull - 1))

    def drifts(iterates: Array) -> NDArray[np.bool_]:
        half = len(iterates) // 2
        change = iterates[-half:].mean(axis=0) - iterates[:half].mean(axis=0)
        return np.abs(change) > 2 * np.sqrt(2) * mean_error(half) + rounding

    averaged = window
    while len(averaged) > 1 and drifts(averaged).any():
        averaged = averaged[len(averaged) // 2 :]
    estimate, drifting = averaged.mean(axis=0), drifts(window)

    # The Dickey–Fuller test that the rate is under 1. It is repeated every iteration, so early passes must be clearer.
    reverting = 1 - rate > (2.3 + 55 / n) * rate_error
    limit = fitted[:-1].mean(axis=0) + (fitted[-1] - fitted[0]) / n / np.maximum(1 - rate, 1e-12)
    limit_error = noise / np.sqrt(n) / np.maximum(1 - rate - 2 * rate_error, 1e-12)
    distance = np.abs(estimate - limit) + 2 * limit_error
    # A slow drift can hide behind a fast one, so any trend that remains must itself be dying out.
    third = len(window) // 3
    levels = window[-3 * third :].reshape(3, third, -1).mean(axis=1)
    early, late = np.abs(np.diff(levels, axis=0))
    to_come = late**2 / np.maximum(early - late, rounding) - np.abs(estimate - levels[-1])
    distance = np.where(drifting, np.maximum(distance, to_come), distance)

    # Nothing is relatively close to zero, so a parameter bound for there is measured against where it has been.
    vanishing = np.abs(limit) <= 2 * limit_error + 0.01 * np.abs(estimate)
    scale = np.maximum(np.abs(estimate), vanishing * 0.01 * np.abs(path[burnin:]).max(axis=0))
    allowed = tolerance * scale + rounding
    cycling = (rate < -0.9) & (np.ptp(window, axis=0) > allowed)

    # What the fitted line says is left of the start in the window's mean; too little to see is not yet negligible.
    ages = np.arange(len(fitted) - len(window), len(fitted))[:, None]
    lean = np.abs(fitted[0] - limit) * (np.clip(rate, 0, 1) ** ages).mean(axis=0)
    stationary = (len(window) >= _MIN_NOISY_WINDOW) & ~drifting & (lean <= mean_error(len(window)) / 4)
    settled = reverting & ~cycling & ((distance <= allowed) | stationary)
    return _Verdict(estimate, mean_error(len(averaged)), bool(settled.all()))


def _live_estimate(estimator: Any, options: dict[str, Any], completed: NDArray, theta: NDArray) -> NDArray:
    """The M-step by a Julia estimator from ``jl``."""
    return point_estimate(estimator, [completed], None, **options)[0]


def _in_trained_order(Z: Any, estimator: Estimator, options: Options) -> Any:
    """Completions are plain arrays, so labelled data are first put in the order that the network reads."""
    if not labelled.is_labelled(Z):
        return Z
    inputs = estimator.trained.inputs
    return Z.transpose(..., *labelled.data_dims(Z, inputs.replicate, inputs.dims, options.get("dims")))


def _replicate_ndim(estimator: Any, runs: list[_Run]) -> int | None:
    """The number of axes of a replicate, if the simulator has shown it or the estimator knows it."""
    shape = None if callable(estimator) else members_of(estimator)[0].trained.inputs.replicate
    shown = (run.replicate_ndim for run in runs if run.replicate_ndim is not None)
    return next(shown, None if shape is None else len(shape))


def _starts(theta_0: ArrayLike, K: int, names: tuple[str, ...] | None) -> Array:
    starts = np.array(theta_0, dtype=np.float64, ndmin=2)
    if starts.ndim != 2 or len(starts) not in (1, K) or starts.size == 0 or not np.isfinite(starts).all():
        raise ValueError(f"theta_0 must be finite, and shaped (d,) or ({K}, d); got {theta_0!r}")
    if names and starts.shape[1] != len(names):
        raise ValueError(f"theta_0 must have a value for each of {names}; got {theta_0!r}")
    return np.repeat(starts, K // len(starts), axis=0)
