"""Networks and weights to and from Julia and R."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.layout import join_weights
from ..data.scaling import Affine, Link
from ..data.sets import several
from ..engines.julia.engine import upstream
from ..engines.julia.runtime import call
from ..estimators.base import (
    Ensemble,
    Estimator,
    Fit,
    IntervalEstimator,
    PointEstimator,
    PosteriorEstimator,
    QuantileEstimator,
    RatioEstimator,
    members_of,
)
from ..estimators.build import built, design, expanded, inputs_for, with_probe, with_scales
from ..io import archive
from ..io.archive import StrPath
from ..nn import JuliaNetwork, Network
from ..training.setup import bounds_of, unscaled
from .folding import folded
from .states import State, same_shapes


def juliaeval(source: str) -> Any:
    """Run Julia source, with NeuralEstimators and Flux loaded, and return the value of its last line.

    One of upstream's estimators comes back as an untrained estimator of this package, and a Flux network as a
    ``network`` for one. Both keep the source, with the earlier statements that it depends on and the present values of
    the global variables in its functions, so later Julia code cannot change them. ``train`` runs the source again under
    its seed to draw the initial weights. Any other value comes back as juliacall converts it.
    """
    if not isinstance(source, str):
        raise TypeError(f"juliaeval takes Julia source as a string; got {type(source).__name__}")
    return _wrapped(*call("juliaeval", source))


def _wrapped(value: Any, source: str, variables: Any) -> Any:
    kind = call("kind", value)
    if not kind:
        return value
    if kind == "Ensemble":
        members = enumerate(value.estimators, start=1)
        return Ensemble([_wrapped(member, call("member_source", source, j), variables) for j, member in members])
    ndim, deepset, whole, linear_input, linear_output, probs = call("describe", value)
    constants = np.array(call("capture", value, source, variables))
    network = JuliaNetwork(
        source, ndim, deepset, whole, linear_input, linear_output, constants if constants.size else None
    )
    if kind in ("GaussianMixture", "NormalisingFlow"):
        return PosteriorEstimator(network, q=kind)
    if kind in ("IntervalEstimator", "QuantileEstimator"):
        levels = [float(p) for p in probs.split()]
        return (IntervalEstimator if kind == "IntervalEstimator" else QuantileEstimator)(network, probs=levels)
    return network if kind == "Network" else (PointEstimator if kind == "PointEstimator" else RatioEstimator)(network)


def juliaestimator(estimator: Estimator | Ensemble) -> Any:
    """A copy of a trained estimator as upstream's own Julia object, which takes raw data in Julia's layout.

    The changes of scale are folded into the weights, and finite bounds become a ``Compress`` layer. A conformal
    adjustment is left behind. An estimator that upstream cannot express is an error that says why.
    """
    members = []
    for member in members_of(estimator, function="juliaestimator"):
        built(member, "julia", use_gpu=False)  # This checks that it answers as it was trained to.
        plan = design(member, member.trained.inputs).plan
        weights, compress = folded(member, plan)
        value = upstream(plan, weights, statistics=True)
        members.append(call("compressed", value, member.trained.link.bounds.astype(np.float32)) if compress else value)
    return call("ensemble", *members) if isinstance(estimator, Ensemble) else members[0]


def savestate(estimator: Estimator | Ensemble, filename: StrPath) -> None:
    """Write the weights of ``juliaestimator(estimator)`` as BSON, for ``loadstate`` in R or ``Flux.loadmodel!``."""
    content = np.array(call("state_bytes", juliaestimator(estimator))).tobytes()
    archive.replace_file(filename, lambda file: file.write(content))


def loadstate(
    estimator: Any, filename: StrPath, replicate: Sequence[int] | None = None, q: int = 0, *, flux: str | None = None
) -> Any:
    """A copy of ``estimator`` with the weights of a state from R, from Julia, or from ``savestate``.

    A state holds no activations, so only shapes, strides and padding are checked. An untrained estimator must be told
    the shape of a ``replicate`` and the number ``q`` of columns of ``X``. For a ``LayerNorm`` from R or Julia, ``flux``
    is the version of Flux that trained it. Only numbers are read, so no code runs. With layers from ``nn``, the result
    runs on either engine.
    """
    estimator = PointEstimator(estimator) if isinstance(estimator, Network) else estimator
    members = members_of(estimator, function="loadstate")
    if members[0].encodings:
        raise ValueError(f"upstream has no counterpart of {members[0].encodings}; encode the data yourself instead")
    if members[0].fit is None and replicate is None:
        raise ValueError("a state does not record the shape of a replicate; pass it, as in replicate=(16, 16)")
    state = State.read(filename, flux)
    fields = state.arrays
    size = len(fields) // len(members)
    if len(fields) % len(members):
        raise ValueError(f"the state has {len(fields)} arrays, which {len(members)} like members cannot share")
    loaded = [_fitted(member, fields[j * size : (j + 1) * size], replicate, q) for j, member in enumerate(members)]
    networks = [upstream(design(member, member.trained.inputs).plan, member.trained.weights) for member in loaded]
    state.check_settings(State.of(tuple(networks)))
    loaded = [with_probe(member, built(member, "julia", use_gpu=False)) for member in loaded]
    return Ensemble(loaded) if isinstance(estimator, Ensemble) else loaded[0]


def _fitted(estimator: Estimator, fields: list[tuple[str, NDArray]], replicate: Any, q: int) -> Estimator:
    named = dict(fields)
    if "probs" in named and not np.array_equal(named["probs"], np.array(getattr(estimator, "probs", ()), "f4")):
        raise ValueError(f"the state is of an interval or quantile estimator with probs={named['probs'].tolist()}")
    fields = [field for field in fields if field[0] != "probs"]
    compress = [name for name, _ in fields[-3:]] == ["a", "b", "k"] and not getattr(estimator.network, "whole", False)
    if compress and (isinstance(estimator, IntervalEstimator) or not isinstance(estimator.network, JuliaNetwork)):
        fields, bounds = fields[:-3], np.column_stack([named["a"], named["b"]]).astype(float)
        if (named["k"] != 1).any() or not np.allclose(bounds, estimator.bounds or bounds):
            raise ValueError(f"the state ends in Compress with k={named['k']}; k=1 and bounds={bounds.tolist()} fit")
        estimator = replace(estimator, bounds=estimator.bounds or bounds)
    else:
        compress = False
    if replicate is None:
        inputs = estimator.trained.inputs
    else:
        example = np.random.default_rng(0).normal(size=(1, 2, *(checks.integer("replicate", n) for n in replicate)))
        data = several(example).with_inputs(np.zeros((1, checks.integer("q", q, 0))))
        inputs = inputs_for(estimator, data, None)
        data = data if inputs.deepset else replace(several(example[:, :1]), X=data.X)
        inputs = with_scales(estimator, inputs, list(data.blocks()), np.random.default_rng(0))
    inputs, shapes, problems = unscaled(inputs), [array.shape for _, array in fields], []
    known = len(estimator.names or estimator.bounds or ())
    for d in [known] if known else range(1, 65):  # With no names, the number of parameters is the one that fits.
        names = [f"θ{j + 1}" for j in range(d)]
        candidate = expanded(estimator if estimator.names else replace(estimator, parameter_names=names), inputs)
        try:
            wanted = list(design(candidate, inputs).plan.shapes)
        except ValueError as error:
            problems.append((math.inf, str(error)))
            continue
        if same_shapes(wanted, shapes):
            link = Link.onto(bounds_of(candidate), Affine.identity(d), compress)
            return replace(candidate, fit=Fit(join_weights([a for _, a in fields]), inputs, link), calibration=None)
        problems.append((-sum(map(operator.eq, wanted, shapes)), f"the network has the arrays {wanted}"))
    problem = min(problems, key=operator.itemgetter(0))[1]
    raise ValueError(f"the state does not fit: {problem}. A network that fits has the arrays {shapes}")
