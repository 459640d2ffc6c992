"""A function of data sets, applied to what was read. Its result is shaped and labelled like the input.

In a call that loops over labelled data, a data set that cannot be used gets NaN, and the others go on.
"""

from __future__ import annotations

import copy
import functools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from .arrays import is_dask, is_xarray
from .collection import Collection, in_a_row
from .read import Data
from .sets import Sets, Status, Unusable, block_values

Function = Callable[..., NDArray]
"""Takes a ``Collection``, and a generator if it is random, and gives a row for each data set."""

Screen = Callable[[Sets], Any]
"""Raises ``Unusable`` where the function would, and is quicker."""

Labels = Mapping[str, Sequence[Any]]
"""The name and the coordinates of each axis that a function adds."""


class UnusableWarning(UserWarning):
    """Some data sets of a looped call could not be used, and their results are NaN."""


class Failures:
    """Which data sets of a collection cannot be used, and why."""

    def __init__(self, data: Collection) -> None:
        self.data = data
        self.status = np.zeros(len(data), np.int8)
        self.reasons: Counter[str] = Counter()

    def _note(self, error: Unusable) -> None:
        self.status[error.index] = error.status
        self.reasons[error.reason] += len(error.index)

    def _attempt(self, action: Callable[[Collection], Any], index: NDArray) -> tuple[NDArray, Any]:
        """``action`` on as many of the data sets ``index`` as it takes."""
        while len(index := index[self.status[index] == Status.ESTIMATED]):
            try:
                return index, action(self.data.subset(index))
            except Unusable as error:
                self._note(error)
        return index, np.nan

    def screen(self, screen: Screen) -> None:
        size = self.data.sets_per_block
        for start in range(0, len(self.data), size):
            index = np.arange(start, min(start + size, len(self.data)))
            self._attempt(lambda part: screen(part.take(np.arange(len(part)))), index)

    def apply(self, function: Function, shape: Sequence[int]) -> NDArray:
        result = np.full((len(self.data), *shape), np.nan)
        index, values = self._attempt(function, np.arange(len(self.data)))
        result[index] = values
        return result

    def __str__(self) -> str:
        return "; ".join(f"{count} × “{reason}”" for reason, count in self.reasons.most_common())


def counts(status: NDArray) -> dict[str, int]:
    """The number of data sets with each kind of failure."""
    return {code.name.lower(): int((status == code).sum()) for code in (Status.TOO_LITTLE_DATA, Status.OUT_OF_RANGE)}


def apply(
    data: Data, function: Function, labels: Labels, screen: Screen, rng: np.random.Generator | None = None
) -> Any:
    """``function`` of the data sets: with no K axis for one, labelled like them, and lazy for xarray on Dask."""
    if data.source is not None:
        return _apply_to_labelled(data, function, labels, screen, rng)
    result = function(data.sets) if rng is None else function(data.sets, rng)
    return result.reshape(data.rows.shape + result.shape[1:])[()]


def _apply_to_labelled(
    data: Data, function: Function, labels: Labels, screen: Screen, rng: np.random.Generator | None
) -> Any:
    shape = [len(values) for values in labels.values()]
    attrs: dict[str, int] = {}

    def looped(sets: Collection, *generator: np.random.Generator) -> NDArray:
        states = [rng.bit_generator.state for rng in generator]

        def rewind() -> None:
            """What a failed attempt has drawn would depend on the chunks."""
            for rng, state in zip(generator, states, strict=True):
                rng.bit_generator.state = state

        def again(good: Collection) -> NDArray:
            rewind()
            return function(good, *generator)

        try:
            return function(sets, *generator)
        except Unusable:
            failures = Failures(sets)
            failures.screen(screen)
            result = failures.apply(again, shape)
            if failures.status.all():
                rewind()
            if not data.rows.shape or (failures.status.all() and not is_dask(data.values)):
                raise
        failed = np.count_nonzero(failures.status)
        checks.warn(f"{failed} of {len(sets)} data sets cannot be used, and get NaN: {failures}", UnusableWarning)
        attrs.update(counts(failures.status))
        return result

    result = labelled(data, over_sets(data, looped, shape, rng), labels)
    return in_own_type(data, result.assign_attrs(attrs))


def in_own_type(data: Data, result: Any) -> Any:
    """A table gives a table, if the result has few enough axes."""
    return result if is_xarray(data.source) or result.ndim > 2 else result.to_pandas()


def labelled(data: Data, values: Any, labels: Labels) -> Any:
    """``values`` as an xarray, with every coordinate of the data that runs over data sets alone."""
    import xarray as xr

    if is_xarray(data.source):
        dims = data.rows.dims
        coords = {name: values for name, values in data.source.coords.items() if set(values.dims) <= set(dims)}
    else:
        dims = (data.rows.dims[0] or "column",)
        coords = {dims[0]: data.rows.labels[0]}
    if set(dims) & set(labels):
        raise ValueError(f"the result has the dimensions {list(labels)}; rename those of the data, {list(dims)}")
    result = xr.DataArray(
        values, {name: values for name, values in coords.items() if name not in labels}, (*dims, *labels)
    )
    return result.assign_coords({name: list(values) for name, values in labels.items()}).rename(None)


def over_sets(data: Data, function: Function, shape: Sequence[int], rng: np.random.Generator | None = None) -> Any:
    """``(*data.rows.shape, *shape)``, which is a Dask array if the data are one."""
    if not is_dask(data.values):
        result = function(data.sets) if rng is None else function(data.sets, rng)
    elif rng is None:
        return _in_parallel(data, function, shape)
    else:
        result = _in_turn(data, function, shape, rng)
    return result.reshape((*data.rows.shape, *shape))


def _in_parallel(data: Data, function: Function, shape: Sequence[int]) -> Any:
    import dask.array as da

    values, outer = data.values, len(data.rows.shape)
    inner = range(outer, values.ndim)
    if any(values.numblocks[axis] > 1 for axis in inner):  # Joining these alone could take all the data.
        joined = math.prod(values.chunksize[:outer]) * math.prod(values.shape[outer:])
        smaller = dict.fromkeys(range(outer) if joined > 8 * block_values() else (), "auto")
        values = values.rechunk(smaller | dict.fromkeys(inner, -1))

    sizes = {f"out{i}": size for i, size in enumerate(shape)}
    inputs = [[f"in{axis}" for axis in inner], *([key] for key in data.per_set)]
    signature = ",".join(f"({','.join(names)})" for names in inputs) + f"->({','.join(sizes)})"
    block = functools.partial(_block, function, list(data.per_set), outer, shape, data.name)
    tables = [da.asarray(table).rechunk({-1: -1}) for table in data.per_set.values()]
    return da.apply_gufunc(
        block, signature, values, *tables, output_dtypes=np.float64, output_sizes=sizes, allow_rechunk=True
    )


def _block(
    function: Function, keys: list[str], outer: int, shape: Sequence[int], name: str, values: NDArray, *tables: NDArray
) -> NDArray:
    sets = in_a_row(values, values.shape[:outer], dict(zip(keys, tables, strict=True)), name)
    return function(sets).reshape((*values.shape[:outer], *shape))


def _in_turn(data: Data, function: Function, shape: Sequence[int], rng: np.random.Generator) -> Any:
    """Each chunk takes the generator as the one before left it, so the draws are those of the data in memory."""
    import dask.array as da
    from dask import delayed

    state, parts, sets = copy.deepcopy(rng), [], data.sets
    rng.bit_generator.state = type(rng.bit_generator)(rng.integers(2**63)).state  # A later call must draw anew.
    for run in sets.runs() or ():
        per_set = {key: table[run] for key, table in sets.per_set.items()}
        values, state = delayed(_turn, nout=2)(function, sets.Z[run[0] : run[-1] + 1], per_set, sets.name, state)
        parts.append(da.from_delayed(values, (len(run), *shape), np.float64))
    return da.concatenate(parts)


def _turn(function: Function, values: NDArray, per_set: Any, name: str, rng: np.random.Generator) -> tuple[Any, Any]:
    rng = copy.deepcopy(rng)
    return function(Collection.of(values, name, per_set=per_set), rng), rng
