"""Averages over an assessment. Each function also takes the table ``assessment.estimates``, or a part of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from .. import checks
from .contents import is_of_classifier, table_of


def risk(
    assessment: Any,
    loss: Callable[[Any, Any], Any] = lambda estimate, truth: abs(estimate - truth),
    average_over_parameters: bool = False,
    average_over_sample_sizes: bool = True,
) -> pd.DataFrame:
    """The mean of ``loss(estimate, truth)``, by default the absolute error, for each estimator and parameter.

    Examples:
        >>> risk(pd.DataFrame({"parameter": "a", "estimate": [1.0, 4.0], "truth": 2.0}))
          parameter  risk
        0         a   1.5
    """
    table = point_estimates(assessment)
    values = {"risk": loss(table["estimate"].to_numpy(), table["truth"].to_numpy())}
    return _average(table, values, average_over_parameters, average_over_sample_sizes)


def bias(
    assessment: Any, average_over_parameters: bool = False, average_over_sample_sizes: bool = True
) -> pd.DataFrame:
    """The mean of the estimate minus the truth."""
    table = risk(assessment, np.subtract, average_over_parameters, average_over_sample_sizes)
    return table.rename(columns={"risk": "bias"})


def rmse(
    assessment: Any, average_over_parameters: bool = False, average_over_sample_sizes: bool = True
) -> pd.DataFrame:
    """The root of the mean squared error."""
    table = risk(assessment, lambda x, y: (x - y) ** 2, average_over_parameters, average_over_sample_sizes)
    return table.assign(rmse=np.sqrt(table.pop("risk")))


def coverage(
    assessment: Any, probs: Any = None, average_over_parameters: bool = False, average_over_sample_sizes: bool = True
) -> pd.DataFrame:
    """The shares of true values within, below and above their intervals, and the intervals' mean length.

    ``probs`` picks the interval from posterior draws (95% by default) or among quantiles (the outer ones).
    """
    table = intervals(assessment, probs)
    below, above = table["truth"] < table["lower"], table["truth"] > table["upper"]
    values = {
        "coverage": table["truth"].between(table["lower"], table["upper"]),
        "below_lower": below,
        "above_upper": above,
    }
    values["length"] = table["upper"] - table["lower"]
    return _average(table, values, average_over_parameters, average_over_sample_sizes)


def intervalscore(
    assessment: Any, probs: Any = None, average_over_parameters: bool = False, average_over_sample_sizes: bool = True
) -> pd.DataFrame:
    """The mean of ``(u − l) + (2 / α) · (the distance from the truth to [l, u])``, for intervals of level 1 − α."""
    table = intervals(assessment, probs)
    miss = (table["lower"] - table["truth"]).clip(lower=0) + (table["truth"] - table["upper"]).clip(lower=0)
    values = {"interval_score": table["upper"] - table["lower"] + 2 / table["α"] * miss}
    return _average(table, values, average_over_parameters, average_over_sample_sizes)


def confusion(assessment: Any) -> pd.DataFrame:
    """A classifier's choices: a row for each true model, with the share of its data sets given to each model."""
    table = table_of(assessment)
    if not is_of_classifier(assessment):
        raise TypeError("confusion takes the assessment of a ModelClassifier")
    chosen = (table["model"] == table["estimate"]).rename("share")
    keys = [table[name] for name in ("estimator", "truth", "model") if name in table]
    models = list(table["model"].unique())
    shares = chosen.groupby(keys, sort=False).mean().unstack("model")[models].rename_axis(columns="estimate")
    if "estimator" in table:
        return shares.reindex(
            pd.MultiIndex.from_product([table["estimator"].unique(), models], names=shares.index.names)
        )
    return shares.reindex(pd.Index(models, name="truth"))


def point_estimates(assessment: Any) -> pd.DataFrame:
    """The rows that hold a point estimate. A quantile estimator's is its median."""
    table = table_of(assessment)
    if is_of_classifier(assessment):
        raise TypeError("a ModelClassifier has no point estimates; see confusion")
    if "prob" in table:
        table = table[table["prob"].isna() | np.isclose(table["prob"], 0.5)].drop(columns="prob")
    if "estimate" not in table or table["estimate"].isna().all():
        raise TypeError("the assessment has no point estimates; for intervals, see coverage and intervalscore")
    return table[table["estimate"].notna() | table.get("lower", table["estimate"]).isna()]


def intervals(assessment: Any, probs: Any = None) -> pd.DataFrame:
    """A row with lower, upper, truth and α for each interval: those assessed, or else from quantiles or draws."""
    table, samples = table_of(assessment), getattr(assessment, "samples", None)
    keys = [name for name in ("estimator", "parameter", "k", "j") if name in table]
    levels = None if probs is None else checks.levels(probs, 2)
    parts = []
    for _, rows in table.groupby("estimator", sort=False) if "estimator" in table else [(None, table)]:
        rows = rows.dropna(axis="columns", how="all")
        drawn = samples
        if samples is not None and "estimator" in rows:
            drawn = samples[samples["estimator"] == rows["estimator"].iloc[0]]
        central = levels is None or ("α" in rows and np.allclose(rows["α"] / 2, [[levels[0]], [1 - levels[1]]]))
        if "lower" in rows and central:
            parts.append(rows)
        elif "prob" in rows:
            low, high = levels or (rows["prob"].min(), rows["prob"].max())
            ends = [rows[np.isclose(rows["prob"], p)].drop(columns="prob") for p in (low, high)]
            if low < high and len(ends[0]) and len(ends[1]):
                lower = ends[0].rename(columns={"estimate": "lower"})
                parts.append(lower.assign(upper=ends[1]["estimate"].to_numpy(), α=1 - high + low))
        elif drawn is not None and len(drawn):
            low, high = levels or (0.025, 0.975)
            values = drawn.groupby(keys, observed=True)["value"]
            ends = pd.DataFrame({"lower": values.quantile(low), "upper": values.quantile(high), "α": 1 - high + low})
            parts.append(rows.drop(columns=list(ends), errors="ignore").merge(ends.reset_index(), on=keys))
    if not parts:
        raise TypeError(
            f"the assessment has no intervals{f' at {levels}' if levels else ''}; they come from an interval, "
            "quantile, posterior or ratio estimator, or from a calibrated point estimator assessed with probs"
        )
    return pd.concat(parts, ignore_index=True)


def _average(table: pd.DataFrame, values: dict[str, Any], over_parameters: bool, over_sizes: bool) -> pd.DataFrame:
    wanted = {"estimator": True, "parameter": not over_parameters, "m": not over_sizes}
    keys = [name for name, kept in wanted.items() if kept and name in table]
    rows = table[keys].assign(**values)
    if not keys:
        return rows.mean(skipna=False).to_frame().T
    groups = rows.groupby(keys, sort=False, observed=True)
    return groups.mean().where(groups.count().eq(groups.size(), axis=0)).reset_index()


def summary(assessment: Any) -> pd.DataFrame:
    """The few figures that suit the kind of estimator."""
    table = table_of(assessment)
    if is_of_classifier(assessment):
        return confusion(table).reset_index().rename_axis(columns=None)
    parts = []
    for metric in (risk, bias, rmse, coverage):
        try:
            result = metric(assessment).drop(columns=["below_lower", "above_upper"], errors="ignore")
        except TypeError:  # This kind of estimator has no such figure.
            continue
        parts.append(result.set_index([name for name in ("estimator", "parameter") if name in result]))
    return pd.concat(parts, axis=1).reset_index() if parts else table.head()
