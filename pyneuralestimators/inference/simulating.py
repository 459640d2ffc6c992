"""Simulations that are like one data set, in its sample size and its gaps, from the simulator that ``train`` took."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.read import read
from ..data.sets import Collection, Sets
from ..data.simulators import Bound, for_model, split_output
from ..data.tables import PARAMETER
from ..evaluation import Call

ATTEMPTS = 200
"""The most simulations for each one that is kept."""


class Lookalikes:
    """A simulator that takes ``m`` is passed that of the data set, and complete simulations are given its gaps.

    From a simulator that draws its own m or its own gaps, those are kept that come close to the data set's.
    """

    def __init__(
        self, call: Call, simulator: Callable[..., Any], args: Sequence[Any] | None, kwargs: Mapping[str, Any] | None
    ) -> None:
        if not callable(simulator):
            raise TypeError(f"simulator must be a function (theta, rng); got {simulator!r:.80}")
        self.geometry, self.estimator = call.geometry, call.first
        self.simulator = Bound(simulator, checks.arguments(args), kwargs or {})
        self.takes_m = "m" in list(inspect.signature(simulator).parameters)[2 + len(self.simulator.args) :]

    def __call__(self, one: Sets, theta: NDArray, rng: np.random.Generator) -> Collection:
        """A data set like ``one`` for each row of ``theta``."""
        m, gaps = len(one.rows), np.isnan(one.rows)
        kept: dict[int, tuple[NDArray, NDArray]] = {}
        sizes: set[int] = set()
        waiting, tried = np.arange(len(theta)), 0
        while len(waiting) and tried < ATTEMPTS * max(len(theta), 50):
            rows = np.resize(waiting, max(len(waiting), min(tried, len(theta))))
            sets = self._simulated(theta[rows], m, rng).take(np.arange(len(rows)))
            has_gaps, has_X = np.isnan(sets.rows).any(), "X" in sets.per_set
            for k, z, x in zip(rows.tolist(), sets.split(), sets.X, strict=True):
                if m <= len(z) <= (1.1 * m if has_X else np.inf):  # Its X is of all the replicates.
                    if not has_gaps:
                        kept.setdefault(k, (np.where(gaps, np.nan, z[:m]), x))
                    elif abs(np.isnan(z[:m]).mean() - gaps.mean()) <= 0.05:
                        kept.setdefault(k, (z[:m], x))
            sizes.update(sets.m.tolist())
            waiting, tried = np.setdiff1d(waiting, list(kept)), tried + len(rows)
            if len(sizes) == 1 and tried > 20 and m not in sizes:  # It has one m, and another.
                kept, waiting = {}, np.arange(len(theta))
                break
        if len(waiting):
            raise ValueError(
                f"the simulator must give data sets of m = {m} replicates, like Z, with no gaps or with about "
                f"{gaps.mean():.0%} missing; {len(kept)} of {tried} were so, with m from {min(sizes)} to {max(sizes)}"
            )
        Z, X = zip(*(kept[k] for k in range(len(theta))), strict=True)
        return Collection.of(np.array(Z), sets.name, per_set={"X": np.array(X)} if has_X else {}, simulated=True)

    def _simulated(self, theta: NDArray, m: int, rng: np.random.Generator) -> Collection:
        simulator = self.simulator
        if self.takes_m:
            simulator = replace(simulator, kwargs={**simulator.kwargs, "m": m})
        errors = []
        for given in self._forms(theta):
            try:
                Z, X = split_output(simulator(given, rng))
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
            yield xr.DataArray(theta.copy(), {PARAMETER: names}, ("dataset", PARAMETER))
        if torch := sys.modules.get("torch"):
            yield torch.tensor(theta, dtype=torch.float32)
