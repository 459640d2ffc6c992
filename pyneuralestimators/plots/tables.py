"""An assessment's table, read for plotting."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from matplotlib.lines import Line2D

from ..assessment import contents
from .canvas import labels, marker

Labels = Mapping[str, str] | None
LINES: dict[str, Any] = {"marker": "", "linestyle": "-"}


def table_of(assessment: Any, function: str, classifier: bool | None = False) -> pd.DataFrame:
    """The table of estimates, with an ``estimator`` column: an empty name, where it had none."""
    table = contents.table_of(assessment, function)
    of_classifier = contents.is_of_classifier(assessment)
    if classifier and not of_classifier:
        raise TypeError(f"{function} takes the assessment of a ModelClassifier; for others, see plotdiagnostics")
    if classifier is False and of_classifier:
        raise TypeError(f"{function} is not for a ModelClassifier; see plotconfusion and plotreliability")
    needed = {"truth", "model", "estimate"} if of_classifier else {"parameter", "truth"}
    if not needed <= set(table) or not ("estimate" in table or {"lower", "upper"} <= set(table)):
        raise ValueError(f"{function} needs the columns {sorted(needed | {'estimate'})}; got {list(table)}")
    if table.empty:
        raise ValueError(f"{function} got a table with no rows")
    return named(table)


def named(table: pd.DataFrame) -> pd.DataFrame:
    return table if "estimator" in table else table.assign(estimator="")


class Series:
    """The rows of a table by panel, one for each parameter, and by colour, one for each estimator."""

    def __init__(self, table: pd.DataFrame, estimator_labels: Labels = None, parameter_labels: Labels = None) -> None:
        self.table = table
        self.estimators = labels(table["estimator"].unique(), estimator_labels, "estimator_labels")
        self.parameters = labels(table["parameter"].unique(), parameter_labels, "parameter_labels")

    def of(self, parameter: str, table: pd.DataFrame | None = None) -> Iterator[tuple[int, pd.DataFrame]]:
        """Each estimator's number and rows, without the columns that only the other estimators fill."""
        table = self.table if table is None else table
        table = table[table["parameter"] == parameter]
        for i, name in enumerate(self.estimators):
            rows = table[table["estimator"] == name]
            if len(rows):
                yield i, rows.dropna(axis="columns", how="all")

    def key(self, table: pd.DataFrame | None = None, **style: Any) -> list[tuple[Line2D, str]]:
        """Legend entries for the named estimators that ``table`` holds."""
        shown = set((self.table if table is None else table)["estimator"].unique())
        return [
            (Line2D([], [], **(marker(i) | style)), text)
            for i, (name, text) in enumerate(self.estimators.items())
            if text and name in shown
        ]
