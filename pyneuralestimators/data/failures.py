"""Data sets that hold nothing for a network to take. Among simulations they are failures, which training may drop."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import FLOAT32_MAX, is_labelled, numbers
from .collection import Collection
from .encodings import Encoding
from .graphs import is_graph
from .sets import Sets, Status, Unusable

INFINITE = "has an infinite value"
TOO_LARGE = f"has a value that overflows float32, whose largest is {FLOAT32_MAX:.2g}"
GAPS = "has NaN or masked values; for gaps, use encoding=Masking() or encodedata"
ALL_GAPS, EMPTY = "is wholly missing", "is empty"
NAN_X, LARGE_X = "has NaN in its X", "has an X that overflows float32"
FAILURES = (INFINITE, TOO_LARGE, GAPS, ALL_GAPS, EMPTY, NAN_X, LARGE_X)


def checked(sets: Sets, encodings: Sequence[Encoding]) -> Sets:
    """Refuse what no network can take, and note the share of each data set that is missing."""
    if "X" in sets.per_set:
        sets.refuse(np.isnan(sets.X).any(axis=1), NAN_X)
        sets.refuse((np.abs(sets.X) > FLOAT32_MAX).any(axis=1), LARGE_X, Status.OUT_OF_RANGE)
    limit = max(step.largest for step in encodings) if encodings else FLOAT32_MAX
    if -limit <= sets.rows.min() and sets.rows.max() <= limit:
        return sets
    largest = sets.total(np.abs(sets.rows), np.fmax)
    sets.refuse(np.isinf(largest), INFINITE, Status.OUT_OF_RANGE)
    sets.refuse(largest > limit, TOO_LARGE, Status.OUT_OF_RANGE)

    gaps, cells = sets.total(np.isnan(sets.rows)), math.prod(sets.rows.shape[1:])
    padding = 0 if sets.shapes is None else sets.m * (cells - sets.shapes.prod(axis=1))
    if not (sets.sites or any(step.takes_gaps for step in encodings)):
        sets.refuse(gaps > padding, GAPS)
    missing = gaps / (sets.m * cells)
    sets.refuse(missing == 1, ALL_GAPS)
    return replace(sets, missing=missing)


@contextlib.contextmanager
def advice_on_failures() -> Iterator[None]:
    """A context in which the error for a failed simulation names the way out."""
    try:
        yield
    except Unusable as error:
        if error.reason in FAILURES:
            error.args = (
                f"{error}. If such simulations have failed, pass drop_failed=True, which drops and counts them; the "
                "prior is then conditioned on success",
            )
        raise


@dataclass
class Dropping:
    """Finds the failures among the data of one run, if they are ``allowed``, and counts them."""

    allowed: bool
    encodings: Sequence[Encoding]
    failed: int = 0
    seen: int = 0

    def is_all_blank(self, Z: Any) -> bool:
        """Whether ``Z`` is a list of failures that do not even show the shape of a data set."""
        return self.allowed and isinstance(Z, list) and len(Z) > 0 and all(map(_is_blank, Z))

    def without_blanks(self, Z: Any, name: str) -> Any:
        """Any other ``Z`` in a form that can be read: a data set of NaN stands for each that is ``None`` or empty."""
        blanks = [k for k, z in enumerate(Z) if _is_blank(z)] if isinstance(Z, list) else []
        if not blanks:
            return Z
        if not self.allowed:
            raise Unusable(f"data set {blanks[0]} of {name} {EMPTY}", reason=EMPTY)
        blank = _all_missing(next(z for z in Z if not _is_blank(z)))
        return [blank if _is_blank(z) else z for z in Z]

    def succeeded(self, data: Collection) -> NDArray[np.bool_]:
        result = np.ones(len(data), bool)
        for places, sets in data.placed_blocks() if self.allowed else ():
            result[places] = self._succeeded(sets)
        self.count(result)
        return result

    def count(self, succeeded: NDArray[np.bool_]) -> None:
        self.failed += int(np.count_nonzero(~succeeded))
        self.seen += len(succeeded)

    @property
    def record(self) -> tuple[int, ...]:
        return (self.failed, self.seen) if self.failed else ()

    def _succeeded(self, sets: Sets) -> NDArray[np.bool_]:
        """Each pass finds one kind of failure."""
        result = np.ones(len(sets.m), bool)
        block = Collection.of(sets.as_given(), per_set=sets.per_set) if _fails(sets, self.encodings) else None
        while block and result.any() and (failed := _fails(block.take(np.flatnonzero(result)), self.encodings)):
            result[failed] = False
        return result

    def nothing_left(self, name: str) -> ValueError:
        return ValueError(f"all of {name} failed. NaN is a failure unless the estimator has encoding=Masking()")


def _fails(sets: Sets, encodings: Sequence[Encoding]) -> list[int]:
    """The index of the data sets that have the first kind of failure that any has."""
    try:
        checked(sets, encodings)
    except Unusable as error:
        return error.index.tolist()
    return []


def _is_blank(z: Any) -> bool:
    """``None``, a bare NaN, or an array with nothing in it."""
    if isinstance(z, float):
        return math.isnan(z)
    return z is None or getattr(z, "size", None) == 0 or (isinstance(z, list) and not z)


def _all_missing(z: Any) -> Any:
    """A data set like ``z``, with its labels or its sites."""
    if is_graph(z):
        data_sets = np.frompyfunc(lambda one: replace(one, values=one.values * np.nan), 1, 1)(z.data_sets)
        return replace(z, data_sets=np.asarray(data_sets, dtype=object))
    return (z if is_labelled(z) else numbers(z, "a data set")) * np.nan
