"""A simulator that is made from a function of one parameter vector."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import numpy as np

from .arrays import is_labelled, is_pandas, numbers
from .graphs import is_graph
from .simulators import split_output
from .tables import as_array, column_names, parameters

SIZES = ("m", "shape", "sites")
"""What the bootstrap passes to a simulator whose signature has it."""


class NeedsNames(TypeError):
    """A simulator reads its parameters by name, and they have none."""


def vectorise(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a simulator from a function that simulates one data set, and takes each parameter by its name.

    The simulator calls the function once for each row of ``theta``. That must carry names: it may be a dict of
    columns, a table or an xarray, and in ``train`` the names may also be those of the estimator.

    Args:
        function: It is called as ``function(**parameters, rng=rng)``, with any further keywords of the simulator, such
            as ``m``. It returns one data set ``(m, *replicate)``, a pair of that and its ``X``, or ``None`` if the
            simulation has failed. If it has no argument ``rng``, it is not passed one.

    Returns:
        A simulator ``(theta, rng)``. It gives ``(K, m, *replicate)``, or a list where the data sets differ in shape.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def waiting_times(rate, rng, m=20):
        ...     return rng.exponential(1 / rate, m)
        >>> simulator = ne.vectorise(waiting_times)
        >>> simulator({"rate": [0.5, 1, 2]}, np.random.default_rng(1), m=5).shape
        (3, 5)
    """
    return _Vectorised(function)


class _Vectorised:
    takes_names = True

    def __init__(self, function: Callable[..., Any]) -> None:
        own = inspect.signature(function).parameters
        self.function, self._takes_rng = function, "rng" in own
        first = [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in ("theta", "rng")]
        sizes = [Parameter(name, Parameter.KEYWORD_ONLY, default=None) for name in SIZES if name in own]
        self.__signature__ = inspect.Signature([*first, *sizes])

    def __call__(self, theta: Any, rng: np.random.Generator | int | None = None, **keywords: Any) -> Any:
        if self._takes_rng:
            keywords["rng"] = np.random.default_rng(rng)
        outputs = [split_output(self._one(row, keywords)) for row in _rows(theta)]
        Z = _joined([z for z, _ in outputs])
        some_X = next((x for _, x in outputs if x is not None), None)
        if some_X is None:
            return Z
        return Z, [np.full(np.shape(some_X), np.nan) if x is None else x for _, x in outputs]

    def _one(self, row: dict[str, Any], keywords: dict[str, Any]) -> Any:
        try:
            return self.function(**keywords | row)
        except Exception as error:
            error.add_note(f"The parameters were {row}")
            raise


def _rows(theta: Any) -> list[dict[str, Any]]:
    """Each as Python's own numbers. A column of integers stays one."""
    value = as_array(theta)
    if column_names(value) is None:
        raise NeedsNames(
            "a simulator from vectorise takes its parameters by name; pass a dict or a table, or in train give the "
            "estimator parameter_names"
        )
    if is_pandas(value) and value.ndim == 2:
        return value.rename(columns=str).to_dict("records")
    found = parameters(value, "theta", column_names(value))
    return [dict(zip(found.names or (), row, strict=True)) for row in found.values.tolist()]


def _joined(data_sets: list[Any]) -> Any:
    """One array where they are plain and of one shape, and otherwise a list. A number is a data set of one."""
    data_sets = [_tidied(z) for z in data_sets]
    if all(type(z) is np.ndarray and z.shape == data_sets[0].shape for z in data_sets):
        return np.array(data_sets)
    return data_sets


def _tidied(z: Any) -> Any:
    if z is None or is_labelled(z) or is_graph(z):
        return z
    values = numbers(z, "the function's output")
    return None if values.ndim == 0 and np.isnan(values) else np.atleast_1d(values)
