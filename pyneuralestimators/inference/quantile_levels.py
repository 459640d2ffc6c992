"""The quantiles that an interval or quantile estimator was trained for."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..data.sets import Collection
from ..estimators.base import Ensemble, Estimator, QuantileEstimator, members_of
from ..evaluation import Evaluator


def unconstrained(estimator: Estimator | Ensemble, evaluator: Evaluator, data: Collection) -> NDArray[np.float64]:
    """``(K, levels, d)`` before the estimator's own calibration, on the scale of the first member's outputs."""
    if isinstance(estimator, Estimator):
        return evaluator(estimator, data).astype(np.float64).reshape(len(data), -1, len(estimator.names))
    mean = np.mean([_quantiles(member, evaluator, data) for member in estimator.members], axis=0)
    return estimator.members[0].trained.link.inverse(mean)


def _quantiles(estimator: Estimator | Ensemble, evaluator: Evaluator, data: Collection) -> NDArray[np.float64]:
    values = unconstrained(estimator, evaluator, data)
    if estimator.calibration:
        values = np.sort(values + estimator.calibration.values, axis=1)
    return members_of(estimator)[0].trained.link(values)


def fitted_quantiles(
    estimator: Estimator | Ensemble, evaluator: Evaluator, data: Collection, probs: Sequence[float], function: str
) -> NDArray[np.float64]:
    """``(K, d, len(probs))``, for levels among those of training."""
    first = members_of(estimator)[0]
    assert isinstance(first, QuantileEstimator)
    matches = np.isclose(np.reshape(probs, (-1, 1)), first.probs, rtol=0, atol=1e-9)
    if not matches.any(axis=1).all():
        raise ValueError(
            f"{function} needs the levels {tuple(probs)}, but this {type(first).__name__} was trained for "
            f"{first.probs}; call interval or quantiles for those, or use a PointEstimator or PosteriorEstimator"
        )
    return _quantiles(estimator, evaluator, data)[:, matches.argmax(axis=1)].transpose(0, 2, 1)
