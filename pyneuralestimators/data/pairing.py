"""Pairing by label: the rows of a table with the data sets, and one array with another."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import ShapeError, indexed, is_pandas, is_xarray
from .axes import shortened
from .tables import Given, Rows, Table, check_count

Order = NDArray[np.int64] | None


def positions(wanted: Any, labels: Any, names: tuple[str, str], tentative: bool = False) -> Order:
    """Where each of ``wanted`` is among ``labels``, or ``None`` if they are to be paired as they stand.

    ``names`` says whose they are. If ``tentative``, one of the two is a mere count, which gives way to other labels.
    """
    if wanted is None or labels is None or wanted.equals(labels):
        return None
    if tentative and set(wanted) != set(labels):
        return None
    if tentative:
        raise ValueError(
            f"{names[0]} and {names[1]} have the same labels in different orders, but one has only pandas' default "
            "index. To pair them by label, name that index with rename_axis; by position, pass a plain array"
        )
    if not (wanted.is_unique and labels.is_unique):
        raise ValueError(f"{names[0]} and {names[1]} have different labels, and some repeat, so cannot be paired")
    found = labels.get_indexer(wanted)
    if (found < 0).any():
        raise ValueError(
            f"{names[0]} has the labels {shortened(wanted[found < 0].tolist())} along {wanted.name or 'its rows'}, "
            f"which {names[1]} lacks; to pair them by position, pass one as a plain array"
        )
    return found


def _laid_over(table: Table, given: Given, sets: Rows) -> Table:
    """The table with an axis for each of ``sets``. Along one that it lacks, it has one row."""
    rows, rank = table.rows, len(sets.shape)
    if rows.shape and all(dim is not None and dim in sets.dims for dim in rows.dims):
        places = [sets.dims.index(dim) for dim in rows.dims]
    elif len(rows.shape) > 1:
        raise ShapeError(f"{given.name} has the dimensions {rows.dims}, but the data sets run over {sets.dims}")
    elif rows.count == 1 and (given.shared or sets.count == 1):
        return replace(table, values=table.values.reshape(*[1] * rank, -1), rows=Rows.plain(*[1] * rank))
    elif rank == 1 and rows.shape:
        return table
    elif rank > 1 and any(labels is not None for labels in rows.labels) and not rows.tentative:
        raise ShapeError(f"{given.name} runs over {rows.dims[0] or 'an index'}, but the data sets run over {sets.dims}")
    else:
        check_count(table, given, sets.count)
        return replace(table, values=table.values.reshape(*sets.shape, -1), rows=Rows.plain(*sets.shape))

    values = table.values.transpose(*np.argsort(places).tolist(), len(places))
    values = values[tuple(slice(None) if axis in places else None for axis in range(rank))]
    labels = tuple(rows.labels[places.index(axis)] if axis in places else None for axis in range(rank))
    dims = tuple(dim if dim in rows.dims else None for dim in sets.dims)
    return replace(table, values=values, rows=Rows(values.shape[:-1], dims, labels))


def paired(
    sets: Rows, name: str, tables: Mapping[str, tuple[Given, Table]], lead: str
) -> tuple[list[Order], dict[str, Any]]:
    """The order to take the data sets in along each axis, and each table's values, which broadcast over them.

    The data sets follow the table ``lead``, if there is one, and the other tables follow the data sets.
    """
    laid = {key: _laid_over(table, given, sets) for key, (given, table) in tables.items()}
    values = {key: table.values for key, table in laid.items()}
    names = {key: given.name for key, (given, _) in tables.items()}
    orders: list[Order] = []

    for axis, labels in enumerate(sets.labels):
        along = {key: table.rows for key, table in laid.items() if _runs_along(table.rows, axis)}
        if labels is None:
            _check_agreement({names[key]: rows for key, rows in along.items()}, axis, name)

        order = None
        for key, rows in along.items():
            tentative = rows.tentative or sets.tentative
            if key == lead:
                order = positions(rows.labels[axis], labels, (names[key], name), tentative)
                continue
            found = positions(labels, rows.labels[axis], (name, names[key]), tentative)
            if found is not None:
                values[key] = indexed(values[key], found, axis)

        for key, rows in along.items():
            wanted = len(order) if key == lead and order is not None else sets.shape[axis]
            check_count(Table(None, Rows.plain(values[key].shape[axis])), Given(None, names[key]), wanted)
            if order is None or key == lead:
                continue
            if rows.labels[axis] is None or (rows.tentative and not rows.labels[axis].equals(labels)):
                raise ValueError(
                    f"{names[lead]} and {name} are labelled in different orders, and {names[key]} has no labels to "
                    "say which of them it follows; label it too"
                )
            values[key] = indexed(values[key], order, axis)
        orders.append(order)
    return orders, values


def _runs_along(rows: Rows, axis: int) -> bool:
    return rows.shape[axis] != 1 or rows.dims[axis] is not None or rows.labels[axis] is not None


def _check_agreement(tables: Mapping[str, Rows], axis: int, name: str) -> None:
    """Data with no labels are paired by position, which needs the tables to agree among themselves."""
    labelled = [(key, rows) for key, rows in tables.items() if rows.labels[axis] is not None]
    for i, (first, one) in enumerate(labelled):
        for second, other in labelled[:i]:
            own, theirs = one.labels[axis], other.labels[axis]
            if own.equals(theirs) or ((one.tentative or other.tentative) and set(own) != set(theirs)):
                continue
            raise ValueError(
                f"{second} and {first} are labelled differently, and {name} has no labels to say which of them it "
                "follows; label it too, or put them in one order"
            )


def like(value: Any, template: Any, names: tuple[str, str]) -> Any:
    """``value`` with the axes that it shares with ``template`` last, and in its order. A plain one is left."""
    if is_xarray(value) and is_xarray(template):
        shared = [dim for dim in template.dims if value.sizes.get(dim) == template.sizes[dim]]
        value = value.transpose(..., *shared)
        pairs = [(value.get_axis_num(dim), value.indexes.get(dim), template.indexes.get(dim)) for dim in shared]
    elif is_pandas(value) and is_pandas(template):
        last_first = zip(range(value.ndim)[::-1], value.axes[::-1], template.axes[::-1], strict=False)
        pairs = [pair for pair in last_first if len(pair[1]) == len(pair[2]) and not _is_default(*pair[1:])]
    else:
        return value
    for axis, labels, wanted in pairs:
        order = positions(wanted, labels, names[::-1])
        if order is not None:
            value = indexed(value, order, axis)
    return value


def _is_default(labels: Any, others: Any) -> bool:
    tentative = Rows.of_index(labels).tentative or Rows.of_index(others).tentative
    return tentative and set(labels) != set(others)
