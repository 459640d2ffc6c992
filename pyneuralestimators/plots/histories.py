"""The course of a training run, or of EM."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator

from ..data.aliases import Table
from ..data.single import renamed
from ..estimators import Ensemble, Estimator
from ..estimators.base import accepted
from ..inference.em import EMResult
from ..interop.datasets import record_of
from ..interop.inference import is_network
from .canvas import REFERENCE, Canvas, Panels, colour, literal, parameter_titles, true_values


def plotrisk(estimator: Estimator | Ensemble, *, ax: Panels = None) -> Figure:
    """Plot the course of training, as the training and validation risks after each epoch.

    The risk is the average loss. A dot marks the lowest validation risk. If the training risk goes on falling while the
    validation risk rises, the network is overfitting. The scale is logarithmic if the risks are positive and span a
    factor of ten.

    Args:
        estimator: An estimator from ``train`` or ``jl.train``, or an ensemble, whose members each get a colour.
        ax: One matplotlib Axes to draw on. By default a new figure is made.

    Returns:
        The matplotlib figure, with one panel.

    Examples:
        >>> import matplotlib.pyplot as plt
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.train(
        ...     ne.nn.mlp(), sampler=sampler, simulator=simulator, K=200, epochs=3, seed=1, verbose=False)
        >>> figure = ne.plotrisk(estimator)
        >>> figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()
        ('Epoch', 'Risk')
        >>> plt.show()  # doctest: +SKIP
        >>> plt.close(figure)
    """
    if is_network(estimator):
        histories = record_of(estimator).histories()
    else:
        histories = [member.history for member in accepted(estimator, "plotrisk").members]
    if not histories or any(history.empty for history in histories):
        raise ValueError("the estimator has no history: its weights were loaded, not found by train")
    canvas, alone = Canvas(ax, 1, size=(4.2, 2.7)), len(histories) == 1
    (panel,), key = canvas.axes, []
    dot: dict[str, Any] = {"marker": "o", "linestyle": "none", "markeredgecolor": "black", "zorder": 3}
    for i, history in enumerate(histories):
        validation = history["validation_risk"]
        panel.plot(
            history["training_risk"], color=colour(1 if alone else i), linestyle="--", linewidth=1, gid="training"
        )
        (line,) = panel.plot(validation, color=colour(i), gid="validation")
        panel.plot(validation.idxmin(), validation.min(), color=colour(i), gid="lowest", **dot)
        key += [] if alone else [(line, f"Member {i + 1}")]
    training, validating = (colour(1), colour(0)) if alone else ("0.3", "0.3")
    risks = np.concatenate([history[["training_risk", "validation_risk"]] for history in histories])
    if 0 < 10 * np.nanmin(risks) < np.nanmax(risks):
        panel.set_yscale("log")
        panel.yaxis.set_major_formatter("{x:g}")
        if np.nanmax(risks) < 100 * np.nanmin(risks):
            panel.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        panel.yaxis.set_minor_formatter("")
    panel.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    canvas.label("Epoch", "Risk")
    canvas.legend(
        [
            (Line2D([], [], color=training, linestyle="--", linewidth=1), "Training"),
            (Line2D([], [], color=validating), "Validation"),
            (Line2D([], [], color=validating, **dot), "Lowest"),
            *key,
        ]
    )
    return canvas.figure


def plotiterates(
    results: EMResult | Mapping[Any, EMResult],
    truth: Table | None = None,
    parameter_names: Sequence[str] | None = None,
    *,
    ax: Panels = None,
) -> Figure:
    """Plot the iterates of ``EM``, with a line at its estimate.

    The iterates of a run that has converged wander around the estimate, and no longer drift.

    Args:
        results: A result of ``EM``, or a dict from titles to results. A result for several data sets has a path for
            each.
        truth: The true values ``(d,)``, to be marked by dashed lines. They are the same for all the data sets.
        parameter_names: The d names, in place of those of the results.
        ax: One matplotlib Axes for each panel, row by row, to draw on. By default a new figure is made.

    Returns:
        The matplotlib figure, with a row for each parameter and a column for each result. A row has one y scale.

    Examples:
        >>> import matplotlib.pyplot as plt
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def complete(Z, theta, rng, nsims):
        ...     return np.where(np.isnan(Z), rng.normal(theta, 1, (nsims, len(Z))), Z)
        >>> def mode(completed, theta):
        ...     return completed.mean()
        >>> result = ne.EM(np.array([4.0, 5.0, 6.0, np.nan]), mode, complete, 0.0, verbose=False, seed=1)
        >>> figure = ne.plotiterates(result, parameter_names=["mu"])
        >>> figure.axes[0].get_ylabel()
        'mu'
        >>> plt.show()  # doctest: +SKIP
        >>> plt.close(figure)
    """
    columns = dict(results) if isinstance(results, Mapping) else {"": results}
    if not columns or not all(isinstance(result, EMResult) for result in columns.values()):
        raise TypeError(f"plotiterates takes a result of EM, or a dict from labels to them; got {results!r:.80}")
    counts = {result.estimate.shape[-1] for result in columns.values()}
    if len(counts) > 1:
        raise ValueError(f"the results must have the same parameters; they have {sorted(counts)} of them")
    (d,), first = counts, next(iter(columns.values()))
    own = first.parameter_names
    for result in columns.values():
        if own and result.parameter_names and result.parameter_names != own:
            raise ValueError(f"the results must have the same parameters; they have {own} and {result.parameter_names}")
    titles = parameter_titles(renamed(own, parameter_names), d)
    truth = None if truth is None else true_values(truth, d, own or parameter_names)
    canvas = Canvas(ax, d * len(columns), len(columns), (3.1 if len(columns) > 1 else 4.2, 2.6 if d < 3 else 1.7))
    grid = np.reshape(np.array(canvas.axes, dtype=object), (d, -1))
    path_style: dict[str, Any] = {"color": colour(0), "linewidth": 1, "marker": ".", "markersize": 4}
    for column, (label, result) in enumerate(columns.items()):
        paths = result.iterates if isinstance(result.iterates, list) else [result.iterates]
        for row, panel in enumerate(grid[:, column]):
            if column and canvas.own:
                panel.sharey(grid[row, 0])
                panel.tick_params(labelleft=False)
            alpha = max(len(paths) ** -0.5, 0.15)
            for path, estimate in zip(paths, np.atleast_2d(result.estimate), strict=True):
                panel.plot(path[:, row], **path_style, alpha=alpha, gid="iterates")
                panel.axhline(estimate[row], color=colour(1), linewidth=1.2, alpha=alpha, gid="estimate")
            if truth is not None:
                panel.axhline(truth[row], **REFERENCE, gid="truth")
            panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
            panel.set(xlabel="Iteration" if row == d - 1 else "", ylabel="" if column else titles[row])
        grid[0, column].set_title(literal(label))
    for row in grid:  # The user's own Axes may be shared already, so they get equal limits instead.
        limits = [panel.get_ylim() for panel in row]
        for panel in row:
            panel.set_ylim(np.min(limits), np.max(limits))
    key = [(Line2D([], [], **path_style), "Iterates"), (Line2D([], [], color=colour(1)), "Estimate")]
    canvas.legend(key if truth is None else [*key, (Line2D([], [], **REFERENCE), "Truth")])
    return canvas.figure
