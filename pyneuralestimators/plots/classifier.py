"""A classifier's choices, and how far its probabilities can be trusted."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import binomtest

from .. import checks
from ..assessment.contents import AssessmentOrTable
from ..assessment.metrics import confusion
from .canvas import REFERENCE, Canvas, Panels, literal, marker
from .tables import table_of


def plotconfusion(assessment: AssessmentOrTable, *, ax: Panels = None) -> Figure:
    """Plot how often a classifier chooses each model, for data from each model.

    This is the table of ``confusion``, with a row for each true model. A perfect classifier has ones on the diagonal.

    Args:
        assessment: The result of ``assess`` for one ``ModelClassifier`` or several, or its table ``estimates``.
        ax: One matplotlib Axes for each classifier, to draw on. By default a new figure is made.

    Returns:
        The matplotlib figure, with a panel for each classifier.

    Examples:
        >>> import matplotlib.pyplot as plt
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
        >>> assessment = ne.assess(estimator, theta, Z, verbose=False)
        >>> figure = ne.plotconfusion(assessment)
        >>> [label.get_text() for label in figure.axes[0].get_xticklabels()]
        ['narrow', 'wide']
        >>> plt.show()  # doctest: +SKIP
        >>> plt.close(figure)
    """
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


def plotreliability(assessment: AssessmentOrTable, bins: int = 10, *, ax: Panels = None) -> Figure:
    """Plot how often each model was the true one, against the probability that a classifier gave it.

    The data sets are put in bins by that probability. Points on the diagonal mean that the probabilities can be
    trusted. The bars are 95% Wilson intervals for a binomial proportion.

    Args:
        assessment: The result of ``assess`` for one ``ModelClassifier`` or several, or its table ``estimates``.
        bins: The number of equal bins between 0 and 1.
        ax: One matplotlib Axes for each classifier, to draw on. By default a new figure is made.

    Returns:
        The matplotlib figure, with a panel for each classifier and a colour for each model.

    Examples:
        >>> import matplotlib.pyplot as plt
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
        >>> assessment = ne.assess(estimator, theta, Z, verbose=False)
        >>> figure = ne.plotreliability(assessment, bins=5)
        >>> figure.axes[0].get_xlabel()
        'Predicted probability'
        >>> plt.show()  # doctest: +SKIP
        >>> plt.close(figure)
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
