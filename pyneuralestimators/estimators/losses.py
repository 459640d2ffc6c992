"""Losses, and what each kind of estimator is trained to match."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import checks
from ..data.scaling import Affine, Link
from ..data.sets import numbers, parameters
from ..engines.base import Objective
from .base import Estimator, ModelClassifier, PointEstimator, QuantileEstimator, RatioEstimator


@dataclass(frozen=True)
class tanhloss:
    """The loss ``tanh(‖θ̂ − θ‖₁ / (k √d))``, which tends to the 0–1 loss, and so gives the MAP estimator, as k → 0.

    ``k`` is in the units of the parameters. The loss is flat far from the truth, so start from a trained estimator.
    Called on two arrays, it gives ``tanh(|θ̂ − θ| / k)`` for each entry, as ``risk`` needs.

    Examples:
        >>> round(float(tanhloss(0.1)(0.25, 0.2)), 4)
        0.4621
    """

    k: float

    def __post_init__(self) -> None:
        checks.settle(self, k=checks.positive("k", self.k))

    def __call__(self, estimate: ArrayLike, truth: ArrayLike) -> NDArray[np.float64]:
        return np.tanh(np.abs(np.subtract(estimate, truth)) / self.k)


def objective(estimator: Estimator, link: Link, loss: str | tanhloss | None) -> tuple[Objective, NDArray | float]:
    """The objective, and the factors that take its risks to the units of the parameters.

    Errors count in standard deviations of the prior, so that no parameter is neglected for its units. For a loss that
    is a sum over the parameters, that leaves the Bayes estimator as it is.
    """
    d, source = len(link.sd), ""
    level: NDArray = np.zeros(d)
    units: NDArray | float = 1.0
    if not isinstance(estimator, PointEstimator):
        if loss is not None:
            raise ValueError(f"a {type(estimator).__name__} has its own loss; loss= is for a PointEstimator")
        if isinstance(estimator, QuantileEstimator):
            kind, level, units = "quantile", np.repeat(estimator.probs, d), np.tile(link.sd, len(estimator.probs))
            # Quantiles follow any increasing map, so they are fitted before the link. Through it, the loss can drive
            # them to the bounds, where no gradient is left to bring them back.
            link = Link.onto(link.bounds, Affine.identity(d), squash=False)
        elif isinstance(estimator, ModelClassifier):
            kind = "crossentropy"
        else:
            kind = "contrast" if isinstance(estimator, RatioEstimator) else "density"
    elif isinstance(loss, tanhloss):
        kind, level = "tanh", link.sd / (loss.k * np.sqrt(d))
    elif loss is None or loss == "absolute-error":
        kind, units = "absolute", link.sd
    elif loss == "squared-error":
        kind, units = "squared", link.sd**2
    elif isinstance(loss, str):
        kind, source = "source", loss
    else:
        raise TypeError(f"loss must be 'absolute-error', 'squared-error', tanhloss(k) or Julia source; got {loss!r}")
    rows = [link.shift, link.gain, link.offset, link.linear, link.logistic, link.soft, link.mean, link.sd]
    table = np.vstack([np.tile(rows, len(level) // d), level]).astype(np.float32)
    return Objective(kind, table, source), units


def target(estimator: Estimator, link: Link, theta: NDArray, rng: np.random.Generator) -> NDArray[np.float32]:
    """The ``y`` of the objective, for parameters from ``truths``."""
    if isinstance(estimator, ModelClassifier):
        y = np.eye(len(estimator.models))[theta[:, 0].astype(int)]
    elif isinstance(estimator, PointEstimator):
        y = link.standard(theta)
    elif isinstance(estimator, RatioEstimator):
        y = np.hstack([link.standard(theta), link.standard(rng.permutation(theta))])
    else:
        y = np.tile(link.inverse(theta), len(getattr(estimator, "probs", [0])))
    return np.ascontiguousarray(y, dtype=np.float32)


def truths(estimator: Estimator, theta: Any, name: str, K: int | None, bounded: bool = True) -> NDArray[np.float64]:
    """Read the parameters or the labels that go with K data sets, as ``(K, d)``."""
    if isinstance(estimator, ModelClassifier):
        labels = parameters(numbers(theta, name), name, K, ["model"])
        bad = ~np.isin(labels[:, 0], range(len(estimator.models)))
        if bad.any():
            raise ValueError(
                f"{name} has the label {labels[bad][0, 0]:g} for data set {bad.argmax()}, but the labels of "
                f"{estimator.models} are the integers from 0 to {len(estimator.models) - 1}"
            )
        return labels
    values = parameters(theta, name, K, estimator.parameter_names)
    if bounded and estimator.bounds:
        low, high = ends = np.transpose(estimator.bounds)
        slack = 1e-7 * np.where(np.isfinite(ends), np.abs(ends), 0)  # Rounding to float32 may cross a bound.
        outside = (values < low - slack[0]) | (values > high + slack[1])
        if outside.any():
            k, j = np.argwhere(outside)[0]
            raise ValueError(
                f"{name} has {estimator.names[j]} = {values[k, j]:g} for data set {k}, "
                f"outside its bounds {estimator.bounds[j]}"
            )
    return values
