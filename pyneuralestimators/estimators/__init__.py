"""The kinds of estimator, each in a file with its formula, its last layers, its loss and its results."""

from .base import Estimator
from .classifier import ModelClassifier
from .ensemble import Ensemble
from .point import PointEstimator
from .posterior import PosteriorEstimator
from .quantile import IntervalEstimator, QuantileEstimator
from .ratio import RatioEstimator

__all__ = [
    "Ensemble",
    "Estimator",
    "IntervalEstimator",
    "ModelClassifier",
    "PointEstimator",
    "PosteriorEstimator",
    "QuantileEstimator",
    "RatioEstimator",
]
