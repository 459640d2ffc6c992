"""Python's values as Julia's, and back. Arrays keep their axes here; ``datasets`` lays out data."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..data.arrays import numbers
from ..engines.julia.runtime import call, is_live
from .console import shown

if TYPE_CHECKING:
    from juliacall import AnyValue

    Value: TypeAlias = AnyValue | bool | int | float | str | tuple[Any, ...] | None
    """A Julia value as juliacall hands it over: a live object, unless Python has an immutable type like it."""


@dataclass(frozen=True)
class Export:
    """One of upstream's functions or types. It is called through ``convert``, and can be passed on as it is."""

    name: str
    convert: Callable[..., Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.convert(self.name, *arguments, **keywords)


def to_julia(value: Any) -> Any:
    """Lists become vectors, dicts named tuples, and arrays dense arrays of Float64 or Int."""
    if is_live(value) or value is None or isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, Export):
        return call("exported", value.name)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list):
        return call("vector_of", _items(value))
    if isinstance(value, tuple):
        return tuple(map(to_julia, value))
    if isinstance(value, Mapping):
        return call("named_tuple", " ".join(value), _items(value.values()))
    if callable(value):
        raise TypeError(f"upstream cannot call {value!r} here; write the function in Julia, with jl.eval")
    array = numbers(value, "an array for Julia")
    if not array.ndim:
        return array.item()
    if array.dtype.kind == "f":
        return call("float_array", array.T.astype(np.float64))
    return call("integer_array", array.T.astype(np.int64))


def _items(values: Iterable[Any]) -> Any:
    items = None
    for value in values:
        items = call("append", items, to_julia(value))
    return items


def callback(function: Callable[..., Any]) -> Any:
    """A Julia function that calls ``function``, which takes and gives Julia's values."""
    return call("callback", lambda box, *arguments: call("set_box!", box, function(*arguments)))


def upstream(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Call one of upstream's exports."""
    return shown("apply_to", call("exported", name), to_julia(arguments), to_julia(keywords))


def to_numpy(value: Any) -> NDArray[np.float64] | None:
    """A numeric result with its axes as they are, and those of a vector of arrays last. Otherwise ``None``."""
    array = call("numeric", value) if is_live(value) else None
    return None if array is None else np.array(array)


def to_pandas(table: Any) -> Any:
    """A Julia DataFrame as a pandas one."""
    import pandas as pd

    columns = {}
    for name in call("column_names", table).split("\n"):
        values, labels = call("column", table, name)
        values = np.array(values)
        if labels is not None:
            values = np.array(labels, dtype=object)[values]
        columns[name] = values.astype(np.float64) if values.dtype.kind == "f" else values
    return pd.DataFrame(columns)
