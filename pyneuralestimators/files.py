"""Whole estimators in files."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from . import archive, encodings, estimators, nn
from .architecture import design
from .archive import StrPath
from .estimators import Ensemble, Estimator, members_of
from .inputs import Inputs
from .scaling import Affine, Link
from .support import Support

TYPES: list[type] = [
    *(getattr(nn, name) for name in nn.__all__),
    *(nn.JuliaNetwork, encodings.Masking, encodings.Standardising, encodings.Censoring),
    *(estimators.PointEstimator, estimators.IntervalEstimator, estimators.QuantileEstimator, Ensemble),
    *(estimators.PosteriorEstimator, estimators.RatioEstimator, estimators.ModelClassifier),
    *(estimators.Fit, estimators.Calibration, Inputs, Affine, Link, Support),
]
MAX_PARTS = 1000
"""The most parameters, levels and coupling layers in a file."""


def save(estimator: Estimator | Ensemble, path: StrPath) -> None:
    """Write an estimator, with its network, weights, encoding and names, to exactly ``path``."""
    for member in members_of(estimator, function="save"):
        _check(member)
    archive.write(path, estimator)


def load(path: StrPath, *, trust: bool = False) -> Any:
    """Read an estimator that ``save`` wrote. It needs no simulator, and runs on either engine.

    Loading runs no code. A network from ``juliaeval`` is code, which runs when the estimator is used, so such a file
    opens only with ``trust=True``.
    """
    estimator = archive.read(path, TYPES)
    try:
        members = members_of(estimator, function="load")
        for member in members:
            _check(member)
    except Exception as error:  # The fields of a damaged file can have any type.
        raise archive.unreadable(path, error) from error
    if not trust and any(isinstance(member.network, nn.JuliaNetwork) for member in members):
        raise ValueError(
            f"the network in {os.fspath(path)!r} is Julia source, which runs when it is used; "
            "if you trust the file, pass trust=True"
        )
    return estimator


def _check(estimator: Estimator) -> None:
    """That the arrays fit the description."""
    d, fit = len(estimator.names), estimator.fit
    if max(d, len(getattr(estimator, "probs", ())), getattr(estimator, "num_coupling_layers", 0)) > MAX_PARTS:
        raise ValueError(f"a file holds at most {MAX_PARTS} parameters, levels or coupling layers")
    if fit is None:
        return
    inputs = fit.inputs
    fitting = [
        fit.weights.dtype == np.float32 and fit.weights.ndim == 1 and np.isfinite(fit.weights).all(),
        all(len(array) == d for array in vars(fit.link).values()),
        all(scale.centre.shape == scale.gain.shape for scale in (inputs.data_scale, inputs.set_scale)),
        all(type(size) is int and size > 0 for size in inputs.replicate) and inputs.encoding == estimator.encodings,
        fit.support is None or fit.support.ranges.shape == (2, 2 + inputs.q),
        isinstance(estimator.network, nn.JuliaNetwork) or design(estimator, inputs).size == fit.weights.size,
    ]
    if not all(fitting):
        raise ValueError("its arrays do not fit its network")
