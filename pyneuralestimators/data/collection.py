"""All the data sets of a call, which are read a block at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import sizes
from .arrays import is_dask, numbers
from .netcdf import without_default_fill
from .sets import SITE_VALUES, Sets, block_values
from .stations import Observations

ONLY = np.zeros(1, np.int64)
ONLY.flags.writeable = False


@dataclass
class Collection:
    """K data sets as an array ``(K, m, *replicate)``, which may be on disk, or a list. It is read a block at a time."""

    Z: Any
    m: NDArray[np.int64]
    replicate: tuple[int, ...]
    """Their shape, or the least that holds them all."""
    name: str = "Z"
    per_set: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    simulated: bool = False
    chosen: NDArray[np.int64] | None = None
    """The positions in ``Z`` of the data sets, if they are not all of them."""
    shapes: NDArray[np.int64] | None = None
    """The shape of the replicates of each, if that varies."""

    @classmethod
    def of(cls, Z: Any, name: str = "Z", **fields: Any) -> Collection:
        """From an array or a list that has been read."""
        shapes = None
        if len(Z) and _are_at_sites(Z):
            Z, replicate, m = list(Z), (), np.array([one.m or 1 for one in Z])
        elif isinstance(Z, list):
            replicate = Z[0].shape[1:]
            m = np.array([len(z) if z.ndim and z.size else 0 for z in Z])
            if any(z.shape[1:] != replicate for z in Z):
                shapes = np.array([z.shape[1:] for z in Z])
                replicate = tuple(shapes.max(axis=0).tolist())
        else:
            replicate = Z.shape[2:]
            m = np.array([Z.shape[1] if Z.size else 0]).repeat(len(Z))
        if not len(m):
            raise ValueError(f"{name} is empty: it holds no data set")
        if np.count_nonzero(m) < len(m):
            raise ValueError(f"data set {m.argmin()} of {name} is empty")
        return cls(Z, m, replicate, name, shapes=shapes, **fields)

    def __len__(self) -> int:
        return len(self.m)

    @cached_property
    def mean_values(self) -> float:
        """The number of values in a data set."""
        if _are_at_sites(self.Z):
            return SITE_VALUES * float(np.mean([one.values.size for one in self.Z]))
        if self.shapes is not None:
            return float(np.mean(self.m * self.shapes.prod(axis=1)))
        return int(np.add.reduce(self.m)) * math.prod(self.replicate) / len(self.m)

    @property
    def sets_per_block(self) -> int:
        return max(block_values() // int(self.mean_values), 1)

    def alike(self, index: NDArray[np.int64]) -> list[NDArray[np.int64]]:
        """``index`` in groups that can go through a network together."""
        return [index] if self.shapes is None else [index[own] for own in sizes.alike(self.shapes[index])]

    def take(self, index: NDArray[np.int64]) -> Sets:
        positions = index if self.chosen is None else self.chosen[index]
        m, shapes = self.m[index], None
        listed = [self.Z[k] for k in positions.tolist()] if isinstance(self.Z, list) else []
        sites = tuple(listed) if _are_at_sites(self.Z) else ()
        if sites:
            rows = np.concatenate([one.values.ravel() for one in sites])
            m = np.array([one.values.size for one in sites])
        elif self.shapes is not None:
            shapes = self.shapes[index]
            rows = sizes.end_to_end(listed, shapes.max(axis=0))
        elif listed:
            rows = np.concatenate(listed, dtype=np.float64)
        else:
            rows = np.asarray(numbers(self.Z[positions], self.name), dtype=np.float64).reshape(-1, *self.replicate)
        rows, per_set = without_default_fill(rows), self._inputs(index)
        return Sets(rows, m, per_set, positions, self.name, self.simulated, shapes=shapes, sites=sites)

    def _inputs(self, index: NDArray[np.int64]) -> dict[str, NDArray]:
        return {name: values[index] for name, values in self.per_set.items()}

    def subset(self, index: NDArray[np.int64]) -> Collection:
        """Some of the data sets, with no copy of them."""
        chosen = index if self.chosen is None else self.chosen[index]
        shapes = None if self.shapes is None else self.shapes[index]
        return replace(self, m=self.m[index], per_set=self._inputs(index), chosen=chosen, shapes=shapes)

    def runs(self) -> list[NDArray[np.int64]] | None:
        """On Dask, the data sets to load together: those of a chunk, or fewer if they span several chunks."""
        if not is_dask(self.Z):
            return None
        chunks = np.split(np.arange(len(self)), np.cumsum(self.Z.chunks[0])[:-1])
        most = max(4 * self.sets_per_block, self.Z.chunksize[0] // math.prod(self.Z.numblocks[1:]))
        return [run for chunk in chunks if len(chunk) for run in np.array_split(chunk, -(-len(chunk) // most))]

    def loaded(self, runs: Sequence[NDArray[np.int64]]) -> Collection:
        """Some of ``runs``, in memory."""
        Z: Any = np.concatenate([self.Z[run[0] : run[-1] + 1] for run in runs])
        index = np.concatenate(runs)
        return replace(self, Z=Z.compute(), m=self.m[index], per_set=self._inputs(index))

    def placed_blocks(self, most: int | None = None, pieces: int = 1) -> Iterator[tuple[NDArray[np.int64], Sets]]:
        """Blocks of data sets that are ``alike``, each after their positions here.

        A block has ``most`` data sets, or else is cut into so many ``pieces``.
        """
        if len(self.m) == 1:  # The commonest call is spared the sizing of blocks.
            yield ONLY, self.take(ONLY)
            return
        most = most or max(self.sets_per_block // pieces, 1)
        if runs := self.runs():  # A chunk is computed once, and not for each block in it.
            for run in runs:
                for places, sets in self.loaded([run]).placed_blocks(most):
                    yield run[places], replace(sets, index=run[places])
            return
        size = min(self.sets_per_block, most)
        for group in self.alike(np.arange(len(self))):
            for start in range(0, len(group), size):
                yield group[start : start + size], self.take(group[start : start + size])

    def blocks(self) -> Iterator[Sets]:
        return (sets for _, sets in self.placed_blocks())

    def map(self, function: Callable[[Any], Any]) -> list[Any]:
        """``function`` of each data set ``as_given``, in their order."""
        results: dict[int, Any] = {}
        for places, sets in self.placed_blocks():
            results.update(zip(places.tolist(), map(function, sets.as_given()), strict=True))
        return [results[k] for k in range(len(self))]


def _are_at_sites(Z: Any) -> bool:
    return (isinstance(Z, list) or Z.dtype == object) and isinstance(Z[0], Observations)


def in_a_row(values: Any, shape: tuple[int, ...], per_set: Mapping[str, Any], name: str) -> Collection:
    """The data sets along the leading axes ``shape`` of ``values``. Each of ``per_set`` broadcasts over those."""
    K, inputs = math.prod(shape), {}
    for key, table in per_set.items():
        table = np.asarray(numbers(table, key), dtype=np.float64)
        if table.shape[:-1] != shape:
            table = np.broadcast_to(table, (*shape, table.shape[-1]))
        inputs[key] = table.reshape(K, table.shape[-1])
    if len(shape) == 1:
        return Collection.of(values, name, per_set=inputs)

    one = values.shape[len(shape) :]
    if not shape or values.size <= block_values() or is_dask(values):
        return Collection.of(values.reshape(K, *one), name, per_set=inputs)
    # Reshaping would copy a view, and overlapping windows many times over.
    return Collection(_Unravelled(values, shape), np.full(K, one[0]), one[1:], name, inputs)


@dataclass(frozen=True)
class _Unravelled:
    values: NDArray
    shape: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def __getitem__(self, index: NDArray) -> NDArray:
        return self.values[np.unravel_index(index, self.shape)]
