"""Parameters on their way to a user's simulator, and its answer on the way back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..seeds import SharedGenerators
from .arrays import indexed, is_dict_of_arrays, is_labelled, is_pandas, is_tensor, is_xarray, numbers
from .axes import is_count
from .tables import Given, as_array, parameters


@dataclass(frozen=True)
class Bound:
    """A sampler or simulator with its further arguments, in a form that pickles."""

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    shared: SharedGenerators = field(default_factory=SharedGenerators)

    def __call__(self, first: Any, rng: np.random.Generator) -> Any:
        with self.shared.following(rng):
            return self.function(first, rng, *self.args, **self.kwargs)


def for_simulator(theta: Any, name: str, names: Sequence[str] | None) -> Any:
    """Parameters in the user's own type, with a row for each data set first and the columns in the order of names."""
    if isinstance(theta, np.ndarray) or is_tensor(theta):
        return theta
    if is_dict_of_arrays(theta):
        return {name: theta[name] for name in names} if names and set(names) == set(theta) else dict(theta)
    value = as_array(theta, Given(theta, name, names))
    if not is_labelled(value):
        return numbers(value, name)
    found = parameters(value, name, names)
    if not found.rows.shape:
        return found.values
    if value.ndim == 1:
        return value

    if is_xarray(value):
        value = value.transpose(*found.rows.dims, ...).compute()
    elif not value.index.equals(found.rows.labels[0]):
        value = value.T
    columns = value.columns if is_pandas(value) else value.indexes.get(value.dims[1])
    if columns is None:
        return value
    order = columns.argsort() if found.names is None else columns.map(str).get_indexer(found.names)
    return indexed(value, order, 1)


def in_label_order(theta: Any) -> Any:
    """Rows whose labels are a shuffled count are sorted, since a simulator may either keep the labels or count anew."""
    if not is_labelled(theta):
        return theta
    labels = theta.index if is_pandas(theta) else theta.indexes.get(theta.dims[0])
    if labels is None or labels.dtype.kind not in "iu" or not is_count(labels.sort_values()):
        return theta
    return indexed(theta, labels.argsort(), 0)


def in_form_of(template: Any, values: NDArray, names: Sequence[str] | None) -> Any:
    """Parameters ``(K, d)`` in the type and the rank that ``template`` has."""
    template = for_simulator(template, "theta", names)
    if isinstance(template, dict):
        columns = zip(template.items(), values.T, strict=True)
        return {name: column.reshape(-1, *own.shape[1:]) for (name, own), column in columns}
    if template.ndim == 1:
        return values[:, 0]
    if is_pandas(template):
        return type(template)(values, columns=template.columns)
    if is_xarray(template):
        return type(template)(
            values, dims=template.dims, coords=template[0].drop_vars(template.dims[0], errors="ignore").coords
        )
    return values


def split_output(output: Any) -> tuple[Any, Any]:
    """The data and ``X`` from a simulator, which may return the data alone."""
    return output if isinstance(output, tuple) and len(output) == 2 else (output, None)


def model_names(function: Any) -> tuple[str, ...] | None:
    """If ``function`` is the method of a model, that model's parameters."""
    own = getattr(getattr(function, "__self__", None), "parameter_names", None)
    return None if own is None else tuple(own)


def model_order(function: Any, names: Sequence[str] | None) -> list[int] | None:
    """If ``function`` is the method of a model that has the parameters ``names`` in another order, that order."""
    own = model_names(function)
    if own is None or names is None or own == tuple(names) or sorted(own) != sorted(names):
        return None
    return [list(names).index(name) for name in own]


def for_model(function: Any, theta: NDArray, names: Sequence[str] | None) -> NDArray:
    """A copy of the estimates ``theta``, in the order that ``function`` takes them in."""
    order = model_order(function, names)
    return theta.copy() if order is None else theta[..., order]
