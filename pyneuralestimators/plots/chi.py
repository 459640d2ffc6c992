"""A model's tail dependence beside that of the data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike, NDArray

from .. import checks
from ..models.extremes.fitting import LikelihoodFit, Parameters, estimate_and_draws
from ..models.extremes.pairs import empirical_chi, probabilities
from .canvas import Canvas, colour


class HasChi(Protocol):
    def chi(self, theta: ArrayLike, u: ArrayLike) -> NDArray: ...


def plotchi(
    model: HasChi,
    theta: Parameters | LikelihoodFit,
    Z: ArrayLike | None = None,
    u: ArrayLike | None = None,
    *,
    draws: Parameters | None = None,
    probs: Sequence[float] = (0.025, 0.975),
    ax: Axes | None = None,
) -> Figure:
    """Plot a model's χ(u), the chance that one variable exceeds its u-quantile if the other does, beside the data's.

    Args:
        model: A copula model such as ``models.HW()``, or any object with a method ``chi(theta, u)``.
        theta: Its parameter vector ``(d,)``, or the result of ``models.mle``, which brings its own ``draws``.
        Z: Pairs ``(n, 2)`` in any units, whose empirical χ(u) is drawn as points.
        u: The levels ``(N,)``, by default 50 from 0.5 to 0.99.
        draws: Parameter vectors ``(B, d)`` from ``bootstrap`` or ``sampleposterior``, for a pointwise band.
        probs: The quantiles at which the band ends.
        ax: The Axes to draw on, in place of a new figure.

    Returns:
        The figure, which has one panel.

    Examples:
        >>> from pyneuralestimators import models
        >>> Z = models.W().simulate([3, 0.2], rng=1, m=500)[0]
        >>> plotchi(models.W(), [3, 0.2], Z).axes[0].get_ylabel()
        'χ(u)'
    """
    if not callable(getattr(model, "chi", None)):
        raise TypeError(f"plotchi takes a model with a method chi(theta, u), such as models.HW(); got {model!r:.80}")
    u = np.sort(probabilities(np.linspace(0.5, 0.99, 50) if u is None else u), axis=None)
    low, high = checks.levels(probs, 2)
    theta, draws = estimate_and_draws(model, theta, draws)
    fitted, empirical = model.chi(theta, u), None if Z is None else empirical_chi(Z, u)
    ends = None if draws is None else np.quantile(model.chi(draws, u), (low, high), axis=0)

    canvas = Canvas(ax, 1, size=(4.2, 2.7))
    (panel,) = canvas.axes
    key: list[tuple[Any, str]] = [(panel.plot(u, fitted, color=colour(0), gid="model")[0], "Model")]
    if ends is not None:
        band = panel.fill_between(u, ends[0], ends[1], color=colour(0), alpha=0.22, linewidth=0, gid="band")
        key.append((band, f"{100 * (high - low):.4g}% band"))
    if empirical is not None:
        key.append((panel.plot(u, empirical, "o", color="black", markersize=3, gid="empirical")[0], "Empirical"))
    panel.set_ylim(-0.02, max(1.02, panel.get_ylim()[1]))
    canvas.label("u", "χ(u)")
    canvas.legend(key)
    return canvas.figure
