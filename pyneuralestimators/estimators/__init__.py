"""The kinds of estimator."""

from .base import Estimator

__all__ = ["Estimator"]
