"""Averages over an assessment. Each function also takes the table ``assessment.estimates``, or a part of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .. import checks
from ..data.aliases import Array
from .contents import AssessmentOrTable, is_of_classifier, table_of


def risk(
    assessment: AssessmentOrTable,
    loss: Callable[[Array, Array], ArrayLike] = lambda estimate, truth: abs(estimate - truth),
    average_over_parameters: bool = False,
    average_over_sample_sizes: bool = True,
) -> pd.DataFrame:
    """The average loss of the estimates, ``(1 / K) Σ loss(θ̂ₖ, θₖ)`` over the K data sets.

    If the true values θₖ came from the prior, this estimates the Bayes risk, which training minimises.

    Args:
        assessment: The result of ``assess``, or its table ``estimates``, or some rows of that table.
        loss: A function of two arrays of one length, the estimates and the true values, that gives the loss of each
            entry. By default it is the absolute error.
        average_over_parameters: Give one figure for all the parameters together, and not a row for each.
        average_over_sample_sizes: With ``False``, each number of replicates m has a row of its own.

    Returns:
        A table with the column ``risk``, and a row for each estimator and parameter.

    Examples:
        >>> import pandas as pd
        >>> import pyneuralestimators as ne
        >>> table = pd.DataFrame({"parameter": "mu", "estimate": [1.0, 9.0], "truth": 2.0})
        >>> ne.risk(table)
          parameter  risk
        0        mu   4.0
    """
    table = point_estimates(assessment)
    values = {"risk": loss(table["estimate"].to_numpy(), table["truth"].to_numpy())}
    return _average(table, values, average_over_parameters, average_over_sample_sizes)


def bias(
    assessment: AssessmentOrTable, average_over_parameters: bool = False, average_over_sample_sizes: bool = True
) -> pd.DataFrame:
    """The average of the estimate minus the truth, ``(1 / K) Σ (θ̂ₖ − θₖ)`` over the K data sets.

    Args:
        assessment: The result of ``assess``, or its table ``estimates``, or some rows of that table.
        average_over_parameters: Give one figure for all the parameters together, and not a row for each.
        average_over_sample_sizes: With ``False``, each number of replicates m has a row of its own.

    Returns:
        A table with the column ``bias``, and a row for each estimator and parameter.

    Examples:
        >>> import pandas as pd
        >>> import pyneuralestimators as ne
        >>> table = pd.DataFrame({"parameter": "mu", "estimate": [1.0, 9.0], "truth": 2.0})
        >>> ne.bias(table)
          parameter  bias
        0        mu   3.0
    """
    table = risk(assessment, np.subtract, average_over_parameters, average_over_sample_sizes)
    return table.rename(columns={"risk": "bias"})


def rmse(
    assessment: AssessmentOrTable, average_over_parameters: bool = False, average_over_sample_sizes: bool = True
) -> pd.DataFrame:
    """The root mean squared error, ``√((1 / K) Σ (θ̂ₖ − θₖ)²)`` over the K data sets.

    Args:
        assessment: The result of ``assess``, or its table ``estimates``, or some rows of that table.
        average_over_parameters: Give one figure for all the parameters together, and not a row for each.
        average_over_sample_sizes: With ``False``, each number of replicates m has a row of its own.

    Returns:
        A table with the column ``rmse``, and a row for each estimator and parameter.

    Examples:
        >>> import pandas as pd
        >>> import pyneuralestimators as ne
        >>> table = pd.DataFrame({"parameter": "mu", "estimate": [1.0, 9.0], "truth": 2.0})
        >>> ne.rmse(table)
          parameter  rmse
        0        mu   5.0
    """
    table = risk(assessment, lambda x, y: (x - y) ** 2, average_over_parameters, average_over_sample_sizes)
    return table.assign(rmse=np.sqrt(table.pop("risk")))


def coverage(
    assessment: AssessmentOrTable,
    probs: ArrayLike | None = None,
    average_over_parameters: bool = False,
    average_over_sample_sizes: bool = True,
) -> pd.DataFrame:
    """How often the intervals hold the true value, and how long they are.

    Args:
        assessment: The result of ``assess`` for an estimator that has intervals, quantiles or draws. Its table
            ``estimates`` will do for intervals and quantiles.
        probs: The levels of the two ends of the interval. By default the interval is the one that was assessed; or else
            that between the outer quantiles, or the central 95% of posterior draws.
        average_over_parameters: Give one figure for all the parameters together, and not a row for each.
        average_over_sample_sizes: With ``False``, each number of replicates m has a row of its own.

    Returns:
        A table with a row for each estimator and parameter. The columns ``coverage``, ``below_lower`` and
        ``above_upper`` are the shares of true values within, below and above their intervals, and ``length`` is the
        mean length.

    Examples:
        >>> import pandas as pd
        >>> import pyneuralestimators as ne
        >>> table = pd.DataFrame({"parameter": "mu", "lower": [0.0, 3.0], "upper": [4.0, 5.0], "truth": 2.0, "α": 0.1})
        >>> ne.coverage(table)
          parameter  coverage  below_lower  above_upper  length
        0        mu       0.5          0.5          0.0     3.0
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
    assessment: AssessmentOrTable,
    probs: ArrayLike | None = None,
    average_over_parameters: bool = False,
    average_over_sample_sizes: bool = True,
) -> pd.DataFrame:
    """The mean interval score, which is low for intervals that are short and seldom miss.

    An interval from l to u of level 1 − α has the score ``(u − l) + (2 / α) · max(l − θ, θ − u, 0)``, where θ is the
    true value. The posterior quantiles at α / 2 and 1 − α / 2 give the lowest expected score.

    Args:
        assessment: The result of ``assess`` for an estimator that has intervals, quantiles or draws. Its table
            ``estimates`` will do for intervals and quantiles.
        probs: The levels of the two ends of the interval. By default the interval is the one that was assessed; or else
            that between the outer quantiles, or the central 95% of posterior draws.
        average_over_parameters: Give one figure for all the parameters together, and not a row for each.
        average_over_sample_sizes: With ``False``, each number of replicates m has a row of its own.

    Returns:
        A table with the column ``interval_score``, and a row for each estimator and parameter.

    Examples:
        >>> import pandas as pd
        >>> import pyneuralestimators as ne
        >>> table = pd.DataFrame({"parameter": "mu", "lower": [0.0, 3.0], "upper": [4.0, 5.0], "truth": 2.0, "α": 0.1})
        >>> ne.intervalscore(table)  # The mean of 4 and 2 + 20 × 1.
          parameter  interval_score
        0        mu            13.0
    """
    table = intervals(assessment, probs)
    miss = (table["lower"] - table["truth"]).clip(lower=0) + (table["truth"] - table["upper"]).clip(lower=0)
    values = {"interval_score": table["upper"] - table["lower"] + 2 / table["α"] * miss}
    return _average(table, values, average_over_parameters, average_over_sample_sizes)


def confusion(assessment: AssessmentOrTable) -> pd.DataFrame:
    """How often a classifier chooses each model, for data from each model.

    The chosen model is the one with the highest probability.

    Args:
        assessment: The result of ``assess`` for a ``ModelClassifier`` of M models, or its table ``estimates``.

    Returns:
        An M × M table with a row for each true model and a column for each chosen model. A row holds shares that sum to
        one, or NaN if no data set came from that model. Named classifiers have M rows each.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.integers(2, size=K)
        >>> def simulator(labels, rng):
        ...     return rng.normal(0, 1 + labels.reshape(-1, 1), (len(labels), 20))
        >>> estimator = ne.ModelClassifier(ne.nn.mlp(), models=["narrow", "wide"])
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=200, epochs=1, seed=1, verbose=False)
        >>> rng = np.random.default_rng(2)
        >>> theta = sampler(100, rng)
        >>> Z = simulator(theta, rng)
        >>> shares = ne.confusion(ne.assess(estimator, theta, Z, verbose=False))
        >>> list(shares.columns), shares.sum(axis=1).round(6).tolist()
        (['narrow', 'wide'], [1.0, 1.0])
    """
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
