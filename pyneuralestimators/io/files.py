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
from ..estimators.build import Architecture, built_to_evaluate
from ..estimators.families import GaussianMixture, NormalisingFlow
from ..estimators.fit import HISTORY, Calibration, Fit
from ..estimators.link import Link
from ..nn.deepset import STATISTICS
from ..nn.modules import TorchModule
from . import archive
from .archive import StrPath

TYPES: list[type] = [
    *(getattr(nn, name) for name in nn.__all__),
    *kinds(),
    *(JuliaNetwork, TorchModule),
    *(Masking, Standardising, Transforming, Censoring, GaussianMixture, NormalisingFlow, Ensemble),
    *(Fit, Calibration, Inputs, Axis, Affine, Link, Support, Probe, Typical, Reach, Baseline, Residuals),
]
MAX_PARTS = 1000
"""The most parameters, levels, components and coupling layers in a file."""
MAX_AXES = 30


def save(estimator: Estimator | Ensemble, path: StrPath) -> None:
    """Write an estimator to one file, with its network, weights, encoding and names.

    The file holds arrays and text. Of a torch module it holds the weights, and not the code.

    Args:
        estimator: An estimator or an ensemble, trained or not.
        path: The file, to which no suffix is added. One that is already there is replaced only by a whole new one.

    Examples:
        >>> import tempfile
        >>> import pyneuralestimators as ne
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ne.save(ne.PointEstimator(ne.nn.mlp()), f"{folder}/rate.npz")
    """
    _check(accepted(estimator, "save"))
    archive.write(path, estimator, TYPES)


def load(path: StrPath, *, network: Any = None, trust: bool = False) -> Estimator | Ensemble:
    """Read an estimator that ``save`` wrote. It needs no simulator, and loading it runs no code from the file.

    Args:
        path: The file.
        network: For an estimator that was made with torch modules: a network that is built as that one was, or the
            module alone if there was only one. Its own weights are not used. For an ensemble it may be a list, with
            one for each member. It is refused unless it gives the answer that the file holds for a test input.
        trust: A network from ``juliaeval`` is code, which runs when the estimator is used. Such a file opens only if
            this is true.

    Returns:
        The estimator or the ensemble, as it was saved.

    Examples:
        >>> import tempfile
        >>> import pyneuralestimators as ne
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     ne.save(ne.PointEstimator(ne.nn.mlp(), parameter_names=["rate"]), f"{folder}/rate.npz")
        ...     ne.load(f"{folder}/rate.npz").parameter_names
        ('rate',)
    """
    group, name = read(path), repr(os.fspath(path))
    networks = [member.network for member in group.members]
    if not trust and any(own.is_code for own in networks):
        raise ValueError(
            f"the network in {name} is Julia source, which runs when it is used; if you trust the file, pass trust=True"
        )
    lacking = next((own for own in networks if own.lacks_modules), None)
    if lacking and network is None:
        raise ValueError(f"{name} holds the weights of {lacking}, but no code; build it again and pass it as network=")
    if network is not None and not lacking:
        raise ValueError(f"network= is for a file that was made with torch modules, and {name} holds its own network")
    return _with_modules(group, network) if lacking else group


def read(path: StrPath) -> Any:
    """What a file holds, which may lack its torch modules."""
    group = archive.read(path, TYPES)
    try:
        _check(accepted(group, "load"))
    except Exception as error:  # The fields of a damaged file can have any type.
        raise archive.unreadable(path, error) from error
    return group


def _with_modules(group: Any, network: Any) -> Any:
    networks = network if isinstance(network, list | tuple) else [network] * len(group.members)
    if len(networks) != len(group.members):
        raise ValueError(f"network has {len(networks)} entries for the {len(group.members)} members in the file")
    members = []
    for member, given in zip(group.members, networks, strict=True):
        if member.network.lacks_modules:
            member = dataclasses.replace(member, network=member.network.with_modules(given))
            _check(member)
            if member.fit:
                built_to_evaluate(member, "torch", use_gpu=False)  # That checks its answers.
        members.append(member)
    return members[0] if group is group.first else dataclasses.replace(group, members=members)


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
    yield "shape", inputs.needed_m is None or estimator.network.only_engine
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
        one_replicate = dataclasses.replace(inputs, needed_m=None)
        yield "baseline", baseline.factor.shape == (d, d) and (baseline.factor.diagonal() > 0).all()
        yield "baseline", baseline.coefficients.shape == (predictors(one_replicate.blank()).shape[1], d)
    conditions = 2 + inputs.q + len(inputs.size_names)
    yield "ranges", support is None or (support.ranges.shape == (2, conditions) and support.count > 0)
    yield "ranges", support is None or len(support.size_names) == len(inputs.size_names)
    yield "summaries", support is None or support.typical is None or support.typical.shape == (3, 3)
    yield "ranges", support is None or support.atoms is None or support.atoms.ndim == 1
    yield "ranges", support is None or support.x_quantiles is None or support.x_quantiles.shape == (3, inputs.q)
    yield "history", fit.history is None or (fit.history.shape[1:] == (len(HISTORY),) and len(fit.history))
    yield "count of failures", len(fit.dropped) in (0, 2)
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
    if not (estimator.network.is_code or estimator.network.lacks_modules):  # Sizing those would run them.
        yield "weights", Architecture.of(estimator, inputs).size == fit.weights.size
