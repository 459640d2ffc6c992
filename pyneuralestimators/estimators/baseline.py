"""A linear regression of the parameters on the data, which leaves the network only the residuals to learn.

A network resolves about a hundredth of the prior's range, and the data may fix a level, or a combination of collinear
coefficients, far more closely. A shift by a function of the data moves the posterior's median, mean, mode and
quantiles alike, so each loss still estimates what it did.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..data.layout import Batch

MOST_COLUMNS = 1000
"""The mean of the replicates is a predictor if they are vectors of at most this size."""
SHARP = 0.05
"""A parameter is sharp if the regression leaves less than this share of its standard deviation."""
USEFUL = 0.3
"""The share of variance that the regression must explain, in some direction, to serve a whole posterior."""


def predictors(batch: Batch) -> NDArray[np.float64]:
    """A constant, the set-level inputs, and the mean of the replicates."""
    columns: list[NDArray] = [np.ones((len(batch.m), 1)), batch.X]
    if batch.rows.ndim == 2 and batch.rows.shape[1] <= MOST_COLUMNS:
        sums = np.add.reduceat(batch.rows, np.cumsum(batch.m) - batch.m, dtype=np.float64)
        columns.append(sums / batch.m[:, None])
    return np.hstack(columns)


@dataclass(frozen=True, eq=False)
class Baseline:
    """What goes into the link is ``predictors @ coefficients + residual @ factor``."""

    coefficients: NDArray[np.float64]
    factor: NDArray[np.float64]
    """``(d, d)``, upper triangular."""

    @classmethod
    def fitted(cls, x: NDArray, y: NDArray) -> Baseline:
        """By least squares, with residuals that are uncorrelated and of unit variance."""
        coefficients, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-6)
        residuals = y - x @ coefficients
        covariance = residuals.T @ residuals / (len(x) - rank)
        jitter = np.diag(1e-8 * covariance.diagonal() + 1e-10)  # Parameters may be tied, or follow from the data.
        return cls(coefficients, np.linalg.cholesky(covariance + jitter).T)

    @property
    def spreads(self) -> NDArray[np.float64]:
        """The standard deviation that is left of each parameter."""
        return np.linalg.norm(self.factor, axis=0)

    def is_useful(self, y: NDArray) -> bool:
        """For the values that it was fitted to."""
        whitened = (y - y.mean(axis=0)) @ self._inverse
        return bool(np.linalg.norm(whitened, 2) ** 2 / len(y) > 1 / (1 - USEFUL))

    def only(self, chosen: NDArray[np.bool_]) -> Baseline:
        """A shift of some parameters, which leaves the scales and the others as they are."""
        return Baseline(self.coefficients * chosen, np.eye(len(chosen)))

    def predicted(self, batch: Batch) -> NDArray[np.float64]:
        return np.einsum("kp,pd->kd", predictors(batch), self.coefficients)  # Not by BLAS, whose threads would spin.

    @cached_property
    def _inverse(self) -> NDArray:
        return np.linalg.inv(self.factor)

    def residual(self, values: NDArray, predicted: NDArray) -> NDArray[np.float64]:
        return (values - predicted) @ self._inverse

    def restored(self, residuals: NDArray, predicted: NDArray) -> NDArray[np.float64]:
        return predicted + residuals @ self.factor

    @property
    def log_determinant(self) -> float:
        return float(np.log(self.factor.diagonal()).sum())
