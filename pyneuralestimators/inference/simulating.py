"""Simulations that are like one data set, in its size, its sites and its gaps, from a user's simulator."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.collection import Collection
from ..data.failures import Dropping
from ..data.read import read
from ..data.sets import Sets
from ..data.simulators import Bound, for_model, split_output
from ..data.sizes import cropped
from ..data.tables import PARAMETER
from ..evaluation import Call

ATTEMPTS = 200
"""The most simulations for each one that is kept."""


class Lookalikes:
    """A simulator that takes ``m``, ``shape`` or ``sites`` is passed those of the data set.

    Larger simulations are cut down to its size, and complete ones are given its gaps. From a simulator that draws its
    own gaps, or gives an X of the whole, those are kept that come close to the data set. Failures are simulated again,
    if training dropped some.
    """

    def __init__(
        self, call: Call, simulator: Callable[..., Any], args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
    ) -> None:
        if not callable(simulator):
            raise TypeError(f"simulator must be a function (theta, rng); got {simulator!r:.80}")
        self.geometry, self.estimator = call.geometry, call.first
        self.simulator = Bound(simulator, checks.arguments(args), kwargs or {})
        self.dropping = Dropping(bool(call.first.trained.dropped), call.first.encodings)
        self.takes = list(inspect.signature(simulator).parameters)[2 + len(self.simulator.args) :]

    def __call__(self, one: Sets, theta: NDArray, rng: np.random.Generator) -> Collection:
        """A data set like ``one`` for each row of ``theta``."""
        values = one.only_values()
        simulator, gaps = self._told(one, values.shape), np.isnan(values)
        kept: dict[int, tuple[NDArray, NDArray]] = {}
        shapes: set[tuple[int, ...]] = set()
        waiting, tried = np.arange(len(theta)), 0
        while len(waiting) and tried < ATTEMPTS * max(len(theta), 50):
            rows = np.resize(waiting, max(len(waiting), min(tried, len(theta))))
            tried += len(rows)
            simulated = self._simulated(simulator, theta[rows], rng)
            succeeded = np.flatnonzero(self.dropping.succeeded(simulated)) if simulated else ()
            if not simulated or not len(succeeded):
                continue
            rows, sets = rows[succeeded], simulated.take(np.asarray(succeeded))
            copies, has_X = _values(sets, one), "X" in sets.per_set
            has_gaps = any(np.isnan(z).any() for z in copies)
            for k, z, x in zip(rows.tolist(), copies, sets.X, strict=True):
                shapes.add(z.shape)
                if not _holds(z.shape, values.shape) or (has_X and z.size > 1.1 * values.size):
                    continue
                z = cropped(z, values.shape)
                if not has_gaps:
                    kept.setdefault(k, (np.where(gaps, np.nan, z), x))
                elif abs(np.isnan(z).mean() - gaps.mean()) <= 0.05:
                    kept.setdefault(k, (z, x))
            waiting = np.setdiff1d(waiting, list(kept))
            has_other_m = {shape[0] for shape in shapes} != {len(values)}
            if len(shapes) == 1 and tried > 20 and (has_other_m or not _holds(min(shapes), values.shape)):
                kept, waiting = {}, np.arange(len(theta))
                break
        if not shapes:
            raise self.dropping.nothing_left("the simulations")
        if len(waiting):
            has_other_grid = {shape[1:] for shape in shapes} != {values.shape[1:]}
            size = f"shape {values.shape[1:]} and " if has_other_grid else ""
            raise ValueError(
                f"the simulator must give data sets of {size}m = {len(values)} replicates, like Z, with no gaps or "
                f"with about {gaps.mean():.0%} missing; {len(kept)} of {tried} were so, with m from {min(shapes)[0]} "
                f"to {max(shapes)[0]}. If it takes the arguments m or shape, it is passed those of Z"
            )
        Z, X = zip(*(kept[k] for k in range(len(theta))), strict=True)
        per_set = {"X": np.array(X)} if has_X else {}
        return Collection.of(one.like(np.array(Z)), sets.name, per_set=per_set, simulated=True)

    def _told(self, one: Sets, shape: tuple[int, ...]) -> Bound:
        """The simulator, with as much as it takes of a data set of this ``shape``."""
        known: dict[str, Any] = {"m": shape[0]}
        if one.sites:
            known["sites"] = one.sites[0].layout.points.copy()
        elif None in (self.geometry.shape or ()):
            known["shape"] = shape[1 : 1 + self.geometry.ndim]
        told = {name: value for name, value in known.items() if name in self.takes}
        return replace(self.simulator, kwargs={**self.simulator.kwargs, **told})

    def _simulated(self, simulator: Bound, theta: NDArray, rng: np.random.Generator) -> Collection | None:
        errors = []
        for given in self._forms(theta):
            try:
                Z, X = split_output(simulator(given, rng))
                if self.dropping.is_all_blank(Z):
                    return None
                Z = self.dropping.without_blanks(Z, "the simulator's output")
                copies = read(Z, self.geometry, name="the simulator's output", several=True, simulated=True, X=X).sets
                if len(copies) != len(theta):
                    raise ValueError(f"the simulator gave {len(copies)} data sets for {len(theta)} parameter vectors")
                return copies
            except Exception as error:
                errors.append(error)
        raise errors[0]

    def _forms(self, theta: NDArray) -> Iterator[Any]:
        """In training a simulator gets whatever the sampler gives, so it may need any of these."""
        names = list(self.estimator.names)
        yield for_model(self.simulator.function, theta, names)
        if theta.shape[1] == 1:
            yield theta[:, 0].copy()
        if theta.shape[1] == len(names):
            import pandas as pd
            import xarray as xr

            yield pd.DataFrame(theta, columns=names, copy=True)
            yield dict(zip(names, theta.T.copy(), strict=True))
            yield xr.DataArray(theta.copy(), {PARAMETER: names}, ("dataset", PARAMETER))
        if torch := sys.modules.get("torch"):
            yield torch.tensor(theta, dtype=torch.float32)


def _values(copies: Sets, one: Sets) -> list[NDArray]:
    """Those of each of the ``copies``, which must be at the sites of ``one`` if it has any."""
    if not one.sites:
        return copies.as_given()
    if not all(np.array_equal(copy.layout.points, one.sites[0].layout.points) for copy in copies.sites):
        raise ValueError("the simulator must simulate at the sites of Z; give it an argument sites, to be passed them")
    return [copy.values for copy in copies.sites]


def _holds(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return all(own >= n for own, n in zip(shape, other, strict=True))
