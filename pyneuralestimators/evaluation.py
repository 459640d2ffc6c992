"""What every function that applies a trained estimator shares: reading the data, checking them, running the network."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypedDict, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from . import checks, engines
from .data import results
from .data.collection import Collection
from .data.inputs import Prepared
from .data.layout import Batch
from .data.read import Data, read
from .data.sets import Sets, Status, block_values
from .data.support import Objection, far_sets, fill_values
from .data.tables import Given
from .engines.base import Forward
from .estimators.base import Estimator, Group, accepted
from .estimators.build import built_to_evaluate
from .estimators.findings import Findings

T = TypeVar("T")

ACTIVATIONS = 64
"""About how many times the size of its data a network's activations take."""
ROWS = 2**11
"""The most pairs of a data set and a parameter vector that go through a network at once."""


class Options(TypedDict, total=False):
    """The keywords that ``estimate`` and every other function that applies an estimator take."""

    tau: Any
    """The censoring level, or one for each data set, where the estimator was trained on a range of them."""
    dims: Sequence[str] | None
    """For xarray: the dimensions that hold a replicate, in the order of training."""
    extrapolate: bool
    """Turn off the checks against the training data, with their errors and their warnings."""
    batchsize: int | None
    """The most data sets that go through the network at once. It changes memory use, not results."""
    use_gpu: bool | None
    engine: str | None


_networks: WeakKeyDictionary[Estimator, dict[tuple[str, bool | None], Forward]] = WeakKeyDictionary()
_lock = threading.Lock()
_inherited: list[Forward] = []


def _after_fork() -> None:
    """A forked child builds its own networks. Those of its parent may be on a GPU, and it must not even free them."""
    global _lock
    _lock = threading.Lock()
    _inherited.extend(network for networks in _networks.values() for network in networks.values())
    _networks.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _shrinkage(device: str) -> int:
    """How many pieces a block of data goes through a network in. On the CPU, activations should fit in its cache."""
    return ACTIVATIONS if device == "cpu" else 2


def outputs_of(network: Forward, batch: Batch, pooled: bool = False) -> NDArray[np.float32]:
    """``network.evaluate``, a piece at a time."""
    most_rows = max(block_values() // _shrinkage(network.device) // batch.rows[0].size, 1)
    (pieces,) = batch.steps(len(batch.m), most_rows)
    parts = (Batch(batch.rows[rows], batch.m[own], batch.X[own]) for own, rows in pieces)
    return np.concatenate([network.evaluate(part, pooled) for part in parts])


@dataclass
class Evaluator:
    """Runs networks under one call's options. It is the ``Run`` that estimators are given."""

    engine: str
    use_gpu: bool | None = None
    batchsize: int | None = None
    extrapolate: bool = False
    findings: Findings | None = None

    def unchecked(self) -> Evaluator:
        return replace(self, extrapolate=True, findings=None)

    def one_by_one(self) -> Evaluator:
        return replace(self, batchsize=1)

    def network(self, estimator: Estimator) -> Forward:
        with _lock:
            networks, key = _networks.setdefault(estimator, {}), (self.engine, self.use_gpu)
            if key not in networks:
                networks[key] = built_to_evaluate(estimator, self.engine, self.use_gpu)
            return networks[key]

    def prepared(self, estimator: Estimator, sets: Sets, block: NDArray[np.int64]) -> Prepared:
        """The data sets as the network takes them, after the checks that need no score."""
        inputs, support = estimator.trained.inputs, estimator.trained.support
        if not self.extrapolate:
            for step in inputs.encoding:
                step.check_range(sets)
            if support and support.size_names:
                self._heed(support.of_sizes(sets, inputs), sets, block)
            self._heed(fill_values(sets, inputs, support), sets, block)
        are_copies = sets.simulated and self.extrapolate  # As in EM, whose completions may outnumber any trained m.
        prepared = inputs.prepare(sets, support.largest_m if support and are_copies else np.inf)
        if support and not self.extrapolate:
            self._heed(support.objections(prepared), sets, block)
        return prepared

    def screen(self, estimator: Estimator, sets: Sets) -> None:
        """Refuse the data sets that running the estimator would, without running it."""
        block = np.arange(len(sets.m))
        prepared, support = self.prepared(estimator, sets, block), estimator.trained.support
        if support and not self.extrapolate:
            self._heed(far_sets(sets, support.scores(prepared)), sets, block)

    def _heed(self, objections: Iterable[Objection], sets: Sets, block: NDArray[np.int64]) -> None:
        for objection in objections:
            if objection.status != Status.MISFIT and not (self.findings and self.findings.lenient):
                sets.refuse(*objection)
            elif self.findings:
                self.findings.flag(block, objection.bad, objection.problem, objection.status != Status.MISFIT)

    def blocks(self, data: Collection, device: str = "cpu") -> Iterator[tuple[NDArray[np.int64], Sets]]:
        """Each after the positions of its data sets."""
        return data.placed_blocks(self.batchsize, _shrinkage(device))

    def __call__(self, estimator: Estimator, data: Collection, pooled: bool = False) -> NDArray:
        """``Forward.evaluate`` on all of ``data``, ``with_predicted``. Of an ensemble, the first member scores them."""
        results, blocks, network = [], [], self.network(estimator)
        for block, sets in self.blocks(data, network.device):
            prepared = self.prepared(estimator, sets, block)
            outputs = network.evaluate(prepared.batch, pooled)
            if np.count_nonzero(np.isfinite(outputs)) < outputs.size:
                replace(self, findings=None).screen(estimator, sets)  # That says more, if it has an objection.
                overflows = ~np.isfinite(outputs).all(axis=1)
                sets.refuse(overflows, "makes the network overflow; are its units right?", Status.OUT_OF_RANGE)
            if self.findings and self.findings.fit is estimator.fit:
                scores = self.findings.score(block, prepared, network.evaluate(prepared.batch) if pooled else outputs)
                self._heed(far_sets(sets, scores), sets, block)
            results.append(outputs if pooled else estimator.with_predicted(outputs, prepared.batch))
            blocks.append(block)
        return results[0] if len(results) == 1 else np.concatenate(results)[np.concatenate(blocks).argsort()]

    def conditional(self, estimator: Estimator, summaries: NDArray, values: NDArray) -> NDArray[np.float32]:
        return _at_each(self.network(estimator).conditional, summaries, values)

    def density(self, estimator: Estimator, summaries: NDArray, values: NDArray) -> NDArray[np.float32]:
        return _at_each(self.network(estimator).density, summaries, values)


def _at_each(head: Callable[[NDArray, NDArray], NDArray], summaries: NDArray, values: NDArray) -> NDArray[np.float32]:
    values = values.astype(np.float32)
    parts = (values[start : start + ROWS] for start in range(0, len(values), ROWS))
    return np.concatenate([head(np.tile(summaries, (len(part), 1)), part) for part in parts])


def check_options(options: Options) -> None:
    unknown = options.keys() - Options.__annotations__.keys()
    if unknown:
        raise TypeError(f"unexpected keyword {unknown.pop()!r}; the options are {', '.join(Options.__annotations__)}")


class Call:
    """One call of the public ``function`` with an estimator and ``options``."""

    def __init__(self, function: str, estimator: Any, options: Options, verbose: bool = True) -> None:
        check_options(options)
        self.group: Group = accepted(estimator, function)
        self.first, self.options = self.group.first, options
        self.geometry = self.first.trained.geometry
        batchsize = options.get("batchsize")
        self.run = Evaluator(
            engines.choose(options.get("engine"), [member.network for member in self.group.members], verbose),
            options.get("use_gpu"),
            None if batchsize is None else checks.integer("batchsize", batchsize),
            options.get("extrapolate", False),
        )

    @property
    def estimates_axis(self) -> results.Labels:
        return {self.first.axis: self.first.names}

    def read(self, Z: Any, X: Any = None, theta: Given | None = None) -> Data:
        dims, tau = self.options.get("dims"), self.options.get("tau")
        return read(Z, self.geometry, theta=theta, dims=dims, checked=not self.run.extrapolate, X=X, tau=tau)

    def check_size(self, data: Data) -> None:
        """Labelled data sets share their m, so a wrong one is an error at once, and not NaN for each."""
        seen = self.first.trained.support
        if seen and data.source is not None and not self.run.extrapolate and not data.geometry.at_sites:
            seen.check_size(data.values.shape[len(data.rows.shape)], data.name)

    def watching(self, data: Collection, lenient: bool = False) -> Evaluator:
        """The run, with new findings for ``data``, unless the checks are off."""
        if self.run.extrapolate:
            return self.run
        run, findings = self.run, Findings(self.first.trained, self.first.names, len(data), lenient)
        return Evaluator(run.engine, run.use_gpu, run.batchsize, findings=findings)

    def screen(self, sets: Sets) -> None:
        """Refuse the data sets that running the estimator would."""
        for member in self.group.members:
            self.run.screen(member, sets)

    def checked(self, function: Callable[..., T], data: Collection, *rng: np.random.Generator) -> T:
        """``function(run, data, *rng)``, with a warning of whatever is doubtful about the data or the result."""
        run = self.watching(data)
        result = function(run, data, *rng)
        if run.findings:
            run.findings.warn_of_data(data.chosen)
            run.findings.warn_of_results()
        return result

    def apply(
        self, function: results.Function, data: Data, labels: results.Labels, rng: np.random.Generator | None = None
    ) -> Any:
        """``checked``, in the shape and with the labels of the data."""
        self.check_size(data)
        return results.apply(data, functools.partial(self.checked, function), labels, self.screen, rng)

    def on_simulations(
        self, function: Callable[[Evaluator, Collection], T], data: Collection
    ) -> tuple[T, dict[int, str]]:
        """``function(run, data)``, and why each data set that was flagged was so.

        A few simulations in thousands are extreme by chance, so they are refused only if most of them would be.
        """
        run = self.watching(data, lenient=True)
        if run.findings is None:
            return function(run, data), {}
        result = function(run, replace(data, simulated=True))
        if 2 * len(run.findings.refused) > len(data):
            for sets in data.blocks():
                self.screen(sets)
        run.findings.warn_of_data()
        return result, dict(sorted(run.findings.reasons.items()))
