"""Whole estimators in files."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import nn
from ..data.axes import Axis
from ..data.censoring import Censoring
from ..data.encodings import Masking, Standardising, Transforming
from ..data.inputs import Inputs
from ..data.prior import LEVELS, Reach
from ..data.residuals import Residuals
from ..data.scaling import Affine
from ..data.support import Support
from ..data.typical import Typical
from ..engines import JuliaNetwork
from ..engines.probe import Probe
from ..estimators import Ensemble, Estimator
from ..estimators.base import Group, accepted, kinds
from ..estimators.baseline import Baseline, predictors
from ..estimators.build import Architecture
from ..estimators.families import GaussianMixture, NormalisingFlow
from ..estimators.fit import HISTORY, Calibration, Fit
from ..estimators.link import Link
from ..nn.layers import STATISTICS
from . import archive
from .archive import StrPath

TYPES: list[type] = [
    *(getattr(nn, name) for name in nn.__all__),
    *kinds(),
    *(JuliaNetwork, Masking, Standardising, Transforming, Censoring, GaussianMixture, NormalisingFlow, Ensemble),
    *(Fit, Calibration, Inputs, Axis, Affine, Link, Support, Probe, Typical, Reach, Baseline, Residuals),
]
MAX_PARTS = 1000
"""The most parameters, levels, components and coupling layers in a file."""
MAX_AXES = 30


def save(estimator: Estimator | Ensemble, path: StrPath) -> None:
    """Write an estimator, with its network, weights, encoding and names, to exactly ``path``."""
    _check(accepted(estimator, "save"))
    archive.write(path, estimator, TYPES)


def load(path: StrPath, *, trust: bool = False) -> Any:
    """Read an estimator that ``save`` wrote. It needs no simulator, and runs on either engine.

    Loading runs no code. A network from ``juliaeval`` is code, which runs when the estimator is used, so such a file
    opens only with ``trust=True``.
    """
    estimator = archive.read(path, TYPES)
    try:
        _check(accepted(estimator, "load"))
    except Exception as error:  # The fields of a damaged file can have any type.
        raise archive.unreadable(path, error) from error
    if not trust and any(member.network.is_code for member in estimator.members):
        raise ValueError(
            f"the network in {os.fspath(path)!r} is Julia source, which runs when it is used; "
            "if you trust the file, pass trust=True"
        )
    return estimator


def _check(group: Group) -> None:
    """That the estimator is within the limits, and that its arrays fit its description."""
    for member in group.members:
        if member.parts > MAX_PARTS:
            raise ValueError(f"a file holds at most {MAX_PARTS} parameters, levels, components or coupling layers")
        for part, fits in _parts(member):
            if not fits:
                raise ValueError(f"its {part} and its description do not fit")
    levels, d = group.first.levels, len(group.first.names)
    for calibration in filter(None, [group.calibration, *(member.calibration for member in group.members)]):
        if calibration.values.shape != (len(levels or calibration.values), d):
            raise ValueError("its calibration and its description do not fit")


def _arrays(value: Any) -> dict[str, Any]:
    arrays = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return {name: array for name, array in arrays.items() if array is not None}


def _fits_axis(axis: Axis | None, size: int | None) -> bool:
    if axis is None:
        return True
    size = size or len(axis.labels)
    if axis.positions is None:
        return len(axis.labels) == size
    return axis.names is None and axis.positions.shape == (size,) and axis.positions.dtype == np.float64


def _parts(estimator: Estimator) -> Iterator[tuple[str, Any]]:
    """Each check relies on those before it."""
    d, fit = len(estimator.names), estimator.fit
    if fit is None:
        return
    inputs, support = fit.inputs, fit.support
    yield "shape", inputs.ndim in range(4) and inputs.ndim <= len(inputs.replicate) <= MAX_AXES
    yield "shape", min(inputs.replicate, default=1) > 0 and 0 <= inputs.q <= inputs.set_scale.gain.size
    yield "shape", inputs.needed_m is None or estimator.network.is_code
    yield "shape", list(inputs.free_axes) == sorted(set(inputs.free_axes) & set(range(inputs.ndim)))
    if residuals := inputs.residuals:
        yield "sites", not inputs.replicate and 0 < residuals.spacing < residuals.extent < np.inf
    yield "dimensions", inputs.dims is None or len(inputs.dims) == len(inputs.replicate)
    yield "labels", inputs.axes is None or len(inputs.axes) == len(inputs.replicate)
    yield "labels", all(map(_fits_axis, inputs.axes or (), inputs.geometry.shape or ()))
    yield "labels", inputs.x_names is None or len(inputs.x_names) == inputs.q
    yield "encoding", inputs.encoding == estimator.encodings and set(inputs.statistics) <= set(STATISTICS)
    yield "link", all(a.shape == ((d, 2) if name == "bounds" else (d,)) for name, a in _arrays(fit.link).items())
    yield "scales", all(s.centre.shape == s.gain.shape == (s.gain.size,) for s in (inputs.data_scale, inputs.set_scale))
    channels = inputs.data_scale.gain.shape
    yield "scales", inputs.knees is None or inputs.knees.centre.shape == inputs.knees.gain.shape == channels
    yield "scales", inputs.floors is None or (inputs.floors.shape == channels and (inputs.floors > 0).all())
    yield "link", fit.link.logged is None or fit.link.logged.dtype == bool
    if baseline := fit.baseline:
        yield "baseline", baseline.factor.shape == (d, d) and (baseline.factor.diagonal() > 0).all()
        yield "baseline", baseline.coefficients.shape == (predictors(inputs.blank()).shape[1], d)
    conditions = 2 + inputs.q + len(inputs.size_names)
    yield "ranges", support is None or (support.ranges.shape == (2, conditions) and support.count > 0)
    yield "ranges", support is None or len(support.size_names) == len(inputs.size_names)
    yield "summaries", support is None or support.typical is None or support.typical.shape == (3, 3)
    yield "ranges", support is None or support.atoms is None or support.atoms.ndim == 1
    yield "ranges", support is None or support.x_quantiles is None or support.x_quantiles.shape == (3, inputs.q)
    yield "history", fit.history is None or (fit.history.shape[1:] == (len(HISTORY),) and len(fit.history))
    yield "prior", fit.edges is None or fit.edges.shape == (2, d)
    yield "prior", fit.prior is None or fit.prior.shape[1:] == (d,)
    if probe := fit.probe:
        yield "probe", all(array.dtype == np.float32 for array in _arrays(probe).values())
        yield "probe", probe.rows.shape[1:] == inputs.shape[::-1] and len(probe.rows) > 0
        yield "probe", probe.X.shape == (1, inputs.set_scale.gain.size) and probe.theta.shape == (1, d)
    if typical := fit.typical:
        yield "statistics", typical.basis.ndim == typical.means.ndim == 2 and typical.cutoff > 0
        clusters, size = typical.means.shape
        yield "statistics", clusters and typical.whitening.shape == (clusters, size, size)
        yield "statistics", size == len(fit.features.names) + typical.basis.shape[1]
    if reach := fit.reach:
        yield "prior", reach.quantiles.shape == (len(LEVELS), d) and reach.pinned.shape == (2, d)
        yield "prior", reach.vague.dtype == bool and reach.vague.shape == (len(typical.means) if typical else 1, d)
    yield "weights", fit.weights.dtype == np.float32 and fit.weights.ndim == 1 and np.isfinite(fit.weights).all()
    if not estimator.network.is_code:  # Sizing one would run it.
        yield "weights", Architecture.of(estimator, inputs).size == fit.weights.size
