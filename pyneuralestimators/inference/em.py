"""Monte Carlo EM for incomplete data, with a neural or an analytic M-step."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Unpack, cast

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.aliases import AnyData, Array, Bounds, Seed, Table
from ..data.arrays import ShapeError, is_list_of_data_sets
from ..data.bounds import read_bounds
from ..data.simulators import for_model
from ..data.single import as_trained
from ..data.tables import Given, Rows, table, vector
from ..estimators import Ensemble, Estimator
from ..evaluation import Options
from ..progress import bar
from .completion import Completer, ConditionalSimulator
from .convergence import Chain, Settings, Step
from .maximisation import Maximiser, maximiser


@dataclass(frozen=True, eq=False)
class EMResult:
    """The result of `EM`. For a list of K data sets, each array gains a first axis K, and ``iterates`` is a list."""

    estimate: Array
    """``(d,)``: the limit of the iterates, from those that came after the drift had ended. Otherwise the last."""
    standard_error: Array
    """``(d,)``: the Monte Carlo error of ``estimate``, not its sampling error. NaN if the drift had not ended."""
    converged: bool | NDArray[np.bool_]
    """Whether the drift had ended, and ``standard_error`` is below half the sampling error."""
    iterates: Array | list[Array] = field(repr=False)
    """``(L + 1, d)``: ``theta_0`` and the L iterates."""
    parameter_names: tuple[str, ...] | None = None
    """The names of the d parameters, if the estimator or ``theta_0`` had any."""


def EM(
    Z: AnyData,
    estimator: Estimator | Ensemble | Callable[[Array, Array], Table],
    simulateconditional: ConditionalSimulator,
    theta_0: Table,
    *,
    nsims: int = 30,
    niterations: int = 100,
    tolerance: float = 0.1,
    nconsecutive: int = 3,
    burnin: int = 2,
    bounds: Bounds | None = None,
    replicate_ndim: int | None = None,
    verbose: bool = True,
    seed: Seed = None,
    **options: Unpack[Options],
) -> EMResult:
    """The posterior mode from incomplete data, by the Monte Carlo EM algorithm.

    Each iteration fills the gaps of the data ``nsims`` times, with simulations that are conditional on the observed
    values and on the present θ. The next θ is the posterior mode, or MAP estimate, from all those completions together.
    The iterates first drift towards a limit, and then wander around it.

    Args:
        Z: One data set ``(m, *replicate)`` or one bare replicate, with NaN or masked gaps, or a list of K of them.
        estimator: A point estimator for complete data that was trained under ``tanhloss``, so that it gives the mode.
            Or a function ``f(Z_completed, theta)`` that returns the next θ as ``(d,)``.
        simulateconditional: A function ``simulateconditional(Z, theta, rng, nsims)`` that fills the gaps. It is handed
            one data set as it was given, and ``theta`` as ``(d,)``. It returns ``(nsims, *replicate)`` for a bare
            replicate, and ``(nsims · m, *replicate)`` for m of them.
        theta_0: The start ``(d,)``, or ``(K, d)`` to give each data set its own.
        nsims: The number of completions in an iteration. It may exceed the m that a network was trained on.
        niterations: The most iterations to run. A run that has not converged by then gives a warning.
        tolerance: A run stops once its drift has ended and its Monte Carlo error is below this share of the sampling
            error. Zero runs every iteration, with no jumps ahead.
        nconsecutive: A run has converged once it has shown no drift for this many iterations.
        burnin: How many of the first iterates to disregard at the least. Those that drift are left out in any case.
        bounds: A pair ``(lower, upper)`` for each parameter, to which the iterates are clipped. A network shrinks away
            from the edges of its prior, so train it on a wider one and pass the real one here.
        replicate_ndim: The number of axes of one replicate. It matters only for data without gaps, which reach the
            estimator as ``nsims`` copies and never the simulator. By default it is that of the other data sets'
            completions or of the neural estimator; failing those, an array of up to two axes is one replicate.
        verbose: Show a progress bar.
        seed: An integer or a numpy generator. With one seed, a data set has the same result alone as anywhere in a
            list.
        **options: Those of ``estimate``, for a neural estimator.

    Returns:
        An ``EMResult``, with the ``estimate`` ``(d,)``, its Monte Carlo ``standard_error`` ``(d,)``, whether the run
        ``converged``, and the ``iterates``. For a list of data sets, each of these has K entries.

    Examples:
        The estimate of a normal mean, under a flat prior, is the average of the observed values.

        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def complete(Z, theta, rng, nsims):
        ...     return np.where(np.isnan(Z), rng.normal(theta, 1, (nsims, len(Z))), Z)
        >>> def mode(completed, theta):
        ...     return completed.mean()
        >>> result = ne.EM(np.array([4.0, 5.0, 6.0, np.nan]), mode, complete, 0.0, nsims=1000, verbose=False, seed=1)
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
    data_sets = list(cast(Sequence[Any], Z)) if several else [Z]
    if not data_sets:
        raise ValueError("Z is an empty list; EM needs at least one data set")
    starts, names = _starts(theta_0, len(data_sets), step.names)
    entropy = int(np.random.default_rng(seed).integers(2**63))
    limits = _limits(bounds, names, starts.shape[1])
    settings = Settings(nsims, niterations, tolerance, nconsecutive, burnin)
    runs = []
    for k, (z, start) in enumerate(zip(data_sets, starts, strict=True)):
        name = f"data set {k}" if several else "Z"
        z = as_trained(z, step.geometry, options.get("dims"), name, checked=not options.get("extrapolate"))
        runs.append(_Run(Completer(z, name, entropy), Chain(start, limits, settings)))
        step.check_data(runs[-1].data.values, name)

    def completed(run: _Run, asked: Step) -> Array:
        theta = for_model(simulateconditional, asked.theta, names)
        return run.data.complete(simulateconditional, theta, asked.iteration, nsims)

    if incomplete := [run for run in runs if not run.data.observed.all()]:
        with bar("EM", "iteration", niterations, shown=bool(verbose)) as progress:
            for iteration, unfinished in _iterate(step, incomplete, completed, names):
                shown = {"unfinished": unfinished} if several else {"theta": runs[0].chain.path[-1]}
                progress.set_postfix(shown, refresh=False)
                progress.update(iteration - progress.n)
            progress.total = progress.n

    if whole := [run for run in runs if run.data.observed.all()]:
        ndim = _replicate_ndim(step, runs) if replicate_ndim is None else replicate_ndim
        asked = [(run, Step(run.chain.path[0], 1)) for run in whole]
        for run, theta in zip(
            whole, _maximise(step, asked, lambda run, _: run.data.copies(nsims, ndim), names), strict=True
        ):
            run.chain.end_at(theta)

    chains = [run.chain for run in runs]
    step.check_results(np.array([chain.estimate for chain in chains]))
    if failed := [run.data.name for run in runs if not run.chain.converged]:
        which = f" for {len(failed)} of {len(runs)} data sets, first {failed[0]}" if several else ""
        warnings.warn(
            f"EM did not converge in {niterations} iterations{which}. Look at the iterates: if they drift, raise "
            "niterations or start from the estimate; if they wander, raise nsims.",
            RuntimeWarning,
            stacklevel=2,
        )
    if not several:
        (chain,) = chains
        return EMResult(chain.estimate, chain.standard_error, chain.converged, np.array(chain.path), names)
    return EMResult(
        np.array([chain.estimate for chain in chains]),
        np.array([chain.standard_error for chain in chains]),
        np.array([chain.converged for chain in chains]),
        [np.array(chain.path) for chain in chains],
        names,
    )


@dataclass(frozen=True, eq=False)
class _Run:
    data: Completer
    chain: Chain


Asked = list[tuple[_Run, Step]]
EStep = Callable[[_Run, Step], Array]


def _iterate(step: Maximiser, runs: list[_Run], completed: EStep, names: Any) -> Iterator[tuple[int, int]]:
    """Take the steps that the chains ask for, all at once. Yield the iteration reached and the number still running."""
    steps = {run: run.chain.steps() for run in runs}
    asked = [(run, next(steps[run])) for run in runs]
    while asked:
        answered = zip(asked, _answers(step, asked, completed, names), strict=True)
        iteration, asked = min(one.iteration for _, one in asked), []
        for (run, _), theta in answered:
            with suppress(StopIteration):
                asked.append((run, steps[run].send(theta)))
        yield iteration, len(asked)


def _answers(step: Maximiser, asked: Asked, completed: EStep, names: Any) -> Sequence[Array | None]:
    """A tentative θ may be one that the user's functions cannot take, such as a negative variance."""
    if not any(one.tentative for _, one in asked):
        return _maximise(step, asked, completed, names)
    try:
        with np.errstate(all="ignore"):
            return _maximise(step, asked, completed, names)
    except Exception:
        return [None] if len(asked) == 1 else [_answers(step, [one], completed, names)[0] for one in asked]


def _maximise(step: Maximiser, asked: Asked, completed: EStep, names: Any) -> list[Array]:
    estimates = step((completed(*pair) for pair in asked), [one.theta.copy() for _, one in asked])
    result = []
    for (run, one), estimate in zip(asked, estimates, strict=True):
        theta = vector(estimate, "the estimator's result", names)
        if theta.shape != one.theta.shape or not np.isfinite(theta).all():
            raise ValueError(
                f"the estimator must return {len(one.theta)} finite values, as theta_0 has; got {estimate!r} "
                f"for {run.data.name} in iteration {one.iteration}"
            )
        result.append(np.clip(theta, *run.chain.limits))
    return result


def _replicate_ndim(step: Maximiser, runs: list[_Run]) -> int | None:
    """The number of axes of a replicate, if the simulator has shown it or the estimator knows it."""
    shown = (run.data.replicate_ndim for run in runs if run.data.replicate_ndim is not None)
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
