"""What an assessment holds, for functions that also take a bare table from one."""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias

import pandas as pd


class HasEstimates(Protocol):
    """An ``Assessment``, for the modules that it is built on."""

    @property
    def estimates(self) -> pd.DataFrame: ...


AssessmentOrTable: TypeAlias = HasEstimates | pd.DataFrame


def table_of(assessment: Any, function: str = "this function") -> pd.DataFrame:
    table = getattr(assessment, "estimates", assessment)
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"{function} takes the result of assess, or its table; got {type(assessment).__name__}")
    return table


def is_of_classifier(assessment: Any) -> bool:
    """An assessment knows its kind. A bare table shows it only by its columns."""
    if isinstance(assessment, pd.DataFrame):
        return "probability" in assessment
    return bool(assessment.kind == "classifier")
