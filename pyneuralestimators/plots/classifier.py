"""A classifier's choices, and how far its probabilities can be trusted."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import binomtest

from .. import checks
from ..assessment.metrics import confusion
from .canvas import REFERENCE, Canvas, literal, marker
from .tables import table_of


def plotconfusion(assessment: Any, *, ax: Any = None) -> Figure:
    """The share of each true model's data sets that went to each model, with a panel for each classifier."""
    table = table_of(assessment, "plotconfusion", classifier=True)
    groups = table.groupby("estimator", sort=False, observed=True)
    side = max(3.0, 1 + 0.45 * table["model"].nunique())
    canvas = Canvas(ax, len(groups), size=(side + 0.1, side))
    for panel, (name, rows) in zip(canvas.axes, groups, strict=True):
        shares = confusion(rows.drop(columns="estimator"))
        panel.imshow(shares.to_numpy(float), cmap="Blues", vmin=0, vmax=1, origin="upper")
        for (row, column), share in np.ndenumerate(shares.to_numpy(float)):
            text = "–" if np.isnan(share) else f"{share:.2f}"
            panel.text(column, row, text, ha="center", va="center", color="white" if share > 0.6 else "black")
        models = [literal(model) for model in shares.columns]
        slant: dict[str, Any] = {"rotation": 35, "ha": "right"} if len(models) * max(map(len, models)) > 26 else {}
        panel.set_xticks(range(len(models)), models, **slant)
        panel.set_yticks(range(len(models)), models)
        panel.set_title(literal(name))
        panel.grid(False)
    canvas.label("Chosen model", "True model")
    return canvas.figure


def plotreliability(assessment: Any, bins: int = 10, *, ax: Any = None) -> Figure:
    """How often each model was the true one, against its mean predicted probability within ``bins`` equal bins.

    The bars are 95% Wilson intervals. There is a panel for each classifier.
    """
    table, bins = table_of(assessment, "plotreliability", classifier=True), checks.integer("bins", bins)
    groups, models = table.groupby("estimator", sort=False, observed=True), list(table["model"].unique())
    canvas, key = Canvas(ax, len(groups)), {}
    for panel, (name, rows) in zip(canvas.axes, groups, strict=True):
        rows = rows.assign(
            hit=rows["model"] == rows["truth"], bin=np.floor(rows["probability"] * bins).clip(0, bins - 1)
        )
        for model, part in rows.groupby("model", sort=False, observed=True):
            cells = part.groupby("bin").agg(x=("probability", "mean"), hits=("hit", "sum"), n=("hit", "size"))
            ends = [
                binomtest(k, n).proportion_ci(method="wilson") for k, n in zip(cells["hits"], cells["n"], strict=True)
            ]
            frequency = (cells["hits"] / cells["n"]).to_numpy()
            style: dict[str, Any] = marker(models.index(model)) | {
                "linestyle": "-",
                "linewidth": 1,
                "markersize": 4,
                "elinewidth": 0.7,
            }
            key[model] = panel.errorbar(cells["x"], frequency, np.abs(np.transpose(ends) - frequency), **style)[0]
        panel.plot([0, 1], [0, 1], **REFERENCE, gid="identity")
        panel.set(title=literal(name), xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), box_aspect=1)
    canvas.label("Predicted probability", "Observed frequency")
    canvas.legend((handle, literal(model)) for model, handle in key.items())
    return canvas.figure
