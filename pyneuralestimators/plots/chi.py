"""A model's tail dependence beside that of the data."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .. import checks
from ..data.tables import parameters, vector
from ..models.extremes.pairs import empirical_chi, probabilities
from .canvas import Canvas, colour


def plotchi(
    model: Any,
    theta: Any,
    Z: Any = None,
    u: Any = None,
    *,
    draws: Any = None,
    probs: Any = (0.025, 0.975),
    ax: Any = None,
) -> Figure:
    """The model's χ(u) at the vector ``theta``, and the empirical χ(u) of the pairs ``Z`` ``(n, 2)``.

    ``u`` runs from 0.5 to 0.99 by default. Bootstrap or posterior ``draws`` ``(B, d)`` add a pointwise band between
    the quantiles ``probs`` of their χ(u).
    """
    if not callable(getattr(model, "chi", None)):
        raise TypeError(f"plotchi takes a model with a method chi(theta, u), such as models.HW(); got {model!r:.80}")
    u = np.sort(probabilities(np.linspace(0.5, 0.99, 50) if u is None else u), axis=None)
    low, high = checks.levels(probs, 2)
    names = getattr(model, "parameter_names", None)
    if np.squeeze(theta).ndim > 1:
        raise ValueError(f"theta must be one parameter vector, (d,); got {np.shape(theta)}. Pass several as draws=")
    theta = vector(theta, "theta", names)
    if draws is not None:
        if np.ndim(draws) != 2 or len(theta) not in np.shape(draws) or not np.size(draws):
            raise ValueError(f"draws must be shaped (B, {len(theta)}); got {np.shape(draws)}")
        draws = parameters(draws, "draws", names, d=len(theta)).values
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
