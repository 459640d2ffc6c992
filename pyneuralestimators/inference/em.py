"""Monte Carlo EM for incomplete data, with a neural or an analytic M-step."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import checks
from ..data.arrays import ShapeError, gaps_as_nan, is_list_of_data_sets
from ..data.bounds import read_bounds
from ..data.simulators import for_model
from ..data.single import as_trained, completions
from ..data.tables import Given, Rows, table, vector
from ..evaluation import Options
from ..progress import bar
from .convergence import examine
from .maximisation import Maximiser, maximiser

Array = NDArray[np.float64]
ConditionalSimulator = Callable[[Any, Array, np.random.Generator, int], ArrayLike]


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
    step = maximiser(estimator, options)
    for name, count in {"nsims": nsims, "niterations": niterations, "nconsecutive": nconsecutive}.items():
        checks.integer(name, count)
    checks.integer("burnin", burnin, 0)
    if not 0 <= tolerance < np.inf:
        raise ValueError(f"tolerance must be finite and 0 or more; got {tolerance!r}")
    if not callable(simulateconditional):
        raise TypeError(f"simulateconditional must be a function (Z, theta, rng, nsims); got {simulateconditional!r}")
    several = is_list_of_data_sets(Z)
    data_sets = list(Z) if several else [Z]
    if not data_sets:
        raise ValueError("Z is an empty list; EM needs at least one data set")
    starts, names = _starts(theta_0, len(data_sets), step.names)
    entropy = None if seed is None else int(np.random.default_rng(seed).integers(2**63))
    runs = []
    for k, (z, start) in enumerate(zip(data_sets, starts, strict=True)):
        name = f"data set {k}" if several else "Z"
        z = as_trained(z, step.geometry, options.get("dims"), name, checked=not options.get("extrapolate"))
        runs.append(_Run(z, name, start, entropy))
    limits = _limits(bounds, names, starts.shape[1])

    active = [run for run in runs if not run.observed.all()]
    with bar("EM", "iteration", niterations, shown=bool(verbose and active)) as progress:
        for iteration in range(1, niterations + 1):
            if not active:
                break
            _maximise(step, active, lambda run: run.complete(simulateconditional, nsims, names), limits, names)
            if tolerance > 0 or iteration > niterations - nconsecutive:
                for run in active:
                    run.judge(burnin, tolerance, nconsecutive)
            shown = {"unfinished": sum(not run.converged for run in active)} if several else {"theta": runs[0].path[-1]}
            active = [run for run in active if not (run.converged and tolerance > 0)]
            progress.set_postfix(shown, refresh=False)
            progress.update()
        progress.total = progress.n

    if whole := [run for run in runs if run.observed.all()]:
        if replicate_ndim is None:
            replicate_ndim = _replicate_ndim(step, runs)
        _maximise(step, whole, lambda run: run.copies(nsims, replicate_ndim), limits, names)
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

    def complete(self, simulateconditional: ConditionalSimulator, nsims: int, names: Any) -> Array:
        """The E-step, with checks of what the simulator returns."""
        where = f"for {self.name} at theta = {self.path[-1]}"
        try:
            drawn = simulateconditional(self.Z, for_model(simulateconditional, self.path[-1], names), self.rng, nsims)
        except Exception as error:
            error.add_note(f"raised by simulateconditional {where}")
            raise
        if len(self.path) == 1 and not np.array_equal(gaps_as_nan(self.Z, self.name), self.values, equal_nan=True):
            raise ValueError(f"simulateconditional wrote into {self.name}; it must fill the gaps of a copy")
        completed = completions(drawn, self.Z, f"the result of simulateconditional {where}")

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
        self.estimate, self.standard_error, settled = examine(np.array(self.path), burnin, tolerance)
        self.streak = self.streak + 1 if settled else 0
        self.converged = self.streak >= nconsecutive


def _maximise(step: Maximiser, runs: list[_Run], complete: Callable[[_Run], Array], limits: Array, names: Any) -> None:
    """The M-step: add an iterate to each run."""
    estimates = step((complete(run) for run in runs), [run.path[-1].copy() for run in runs])
    for run, estimate in zip(runs, estimates, strict=True):
        theta = vector(estimate, "the estimator's result", names)
        if theta.shape != run.path[0].shape or not np.isfinite(theta).all():
            raise ValueError(
                f"the estimator must return {len(run.path[0])} finite values, as theta_0 has; got {estimate!r} "
                f"for {run.name} in iteration {len(run.path)}"
            )
        run.path.append(np.clip(theta, *limits))


def _replicate_ndim(step: Maximiser, runs: list[_Run]) -> int | None:
    """The number of axes of a replicate, if the simulator has shown it or the estimator knows it."""
    shown = (run.replicate_ndim for run in runs if run.replicate_ndim is not None)
    return next(shown, step.geometry.rank if step.geometry else None)


def _starts(theta_0: Any, K: int, names: tuple[str, ...] | None) -> tuple[Array, tuple[str, ...] | None]:
    """``(K, d)``, and the names of the parameters, which ``theta_0`` can supply."""
    expected = f"a value for each of {names}, " if names else ""
    problem = f"theta_0 must have {expected}only finite values, and the shape (d,) or ({K}, d); got {theta_0!r}"
    try:
        found = table(Given(theta_0, "theta_0", names, shared=True), Rows.plain(K if np.ndim(theta_0) == 2 else 1))
    except ShapeError:
        raise ValueError(problem) from None
    starts = np.array(found.values, dtype=np.float64, ndmin=2)
    if starts.ndim != 2 or len(starts) not in (1, K) or not np.isfinite(starts).all():
        raise ValueError(problem)
    return np.repeat(starts, K // len(starts), axis=0), names or found.names


def _limits(bounds: Any, names: tuple[str, ...] | None, d: int) -> Array:
    """``(2, d)``"""
    pairs, _ = read_bounds([(None, None)] * d if bounds is None else bounds, names)
    limits = np.transpose(checks.bounds(pairs))
    if limits.shape != (2, d):
        raise ValueError(f"bounds must have a pair for each of the {d} parameters; got {bounds!r}")
    return limits
