"""The E-step of EM: completions of one data set by the user's conditional simulator."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..data.arrays import gaps_as_nan
from ..data.single import completions
from ..seeds import SharedGenerators

Array = NDArray[np.float64]
ConditionalSimulator = Callable[[Any, Array, np.random.Generator, int], ArrayLike]


class Completer:
    """One data set. Its random numbers depend on its values and on the iteration, and not on its place in a list."""

    def __init__(self, Z: Any, name: str, entropy: int) -> None:
        self.Z, self.name = Z, name
        self.values = np.array(gaps_as_nan(Z, name), dtype=np.float64)
        self.observed = ~np.isnan(self.values)
        if not self.observed.any():
            raise ValueError(f"{name} is wholly missing: none of its {self.values.size} cells is observed")
        digest = hashlib.sha256(self.observed.tobytes() + self.values[self.observed].tobytes()).digest()
        self._entropy, self._shared = (entropy, int.from_bytes(digest[:8])), SharedGenerators()
        self.replicate_ndim: int | None = None

    def complete(self, simulateconditional: ConditionalSimulator, theta: Array, iteration: int, nsims: int) -> Array:
        """The E-step, with checks of what the simulator returns."""
        where = f"for {self.name} at theta = {theta}"
        rng = np.random.default_rng([*self._entropy, iteration])
        try:
            with self._shared.following(rng):
                drawn = simulateconditional(self.Z, theta, rng, nsims)
        except Exception as error:
            error.add_note(f"raised by simulateconditional {where}")
            raise
        if iteration == 1 and not np.array_equal(gaps_as_nan(self.Z, self.name), self.values, equal_nan=True):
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
