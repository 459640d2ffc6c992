"""An estimator's whole network: the user's part, upstream's layers after it, and the initial weights."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import nn
from ..data.inputs import Inputs
from ..data.layout import grid_ranks, join_weights
from ..data.scaling import Affine
from ..data.sets import Collection, Sets
from ..engines import Network, build
from ..engines.base import Batch, Plan
from ..engines.julia import engine as julia_engine
from ..engines.probe import Probe, made_up
from ..nn.layers import Node, Shape, Slots
from ..nn.ready import perceptron
from .base import (
    Estimator,
    IntervalEstimator,
    ModelClassifier,
    PointEstimator,
    PosteriorEstimator,
    QuantileEstimator,
    RatioEstimator,
)

SUMMARIES = 32
"""The number of summaries that a ready-made network gives."""


def inputs_for(estimator: Estimator, data: Collection, dims: tuple[str, ...] | None) -> Inputs:
    """How ``data`` reach the network of an untrained estimator, as yet with no scales."""
    network = estimator.network
    if isinstance(network, nn.cnn):
        ndim = network.ndim or (1 if len(data.replicate) == 1 and data.m.max() == 1 else 2)
    elif isinstance(network, nn.JuliaNetwork) and not network.linear_input:  # It may reshape first.
        ndim = min(network.ndim, len(data.replicate))
    else:
        ndim = 0 if isinstance(network, nn.mlp) else network.ndim
    if len(data.replicate) < ndim:
        raise ValueError(
            f"the network convolves over {ndim} axes, but {data.name}, read as (K, m, *replicate), has replicates of "
            f"shape {data.replicate}. For one replicate in each data set, pass Z[:, None]"
        )
    ready = isinstance(network, nn.cnn | nn.mlp)
    statistics = ("logsamplesize",) if ready else tuple(getattr(network, "S", ()))
    deepset = ready or isinstance(network, nn.DeepSet) or getattr(network, "deepset", False)
    unscaled = Affine.identity(0)
    inputs = Inputs(
        data.replicate, dims, ndim, data.X.shape[1], estimator.encodings, statistics, deepset, unscaled, unscaled
    )
    if not deepset and (inputs.q or inputs.censoring):
        raise ValueError("X and Censoring give set-level inputs, which only a DeepSet takes")
    return inputs


def with_scales(estimator: Estimator, inputs: Inputs, sample: Sequence[Sets], rng: np.random.Generator) -> Inputs:
    """With the scales of ``sample``. A Julia network can do anything with its input, so it is tried on each layout."""
    network = estimator.network
    if not isinstance(network, nn.JuliaNetwork) or estimator.fit:
        return inputs.scaled_to(sample, rng)
    julia_engine.original(network)  # A failure here is not one of the layout.
    errors = []
    ranks = dict.fromkeys([inputs.ndim, *grid_ranks(len(inputs.replicate))])
    for ndim, m in itertools.product(ranks, (None, int(sample[0].m[0]))):
        scaled = replace(inputs, ndim=ndim, needed_m=m).scaled_to(sample, copy.deepcopy(rng))
        try:
            julia_engine.inspect(network, _made_up(scaled, K=2))
        except ValueError as error:
            errors.append(error)
            continue
        julia_engine.check_repeatable(network, _made_up(scaled, K=2))
        return scaled
    raise errors[0]


def _made_up(inputs: Inputs, K: int = 1) -> Batch:
    return made_up(inputs.shape, len(inputs.set_scale.gain), inputs.needed_m if inputs.deepset else 1, K)


def built(estimator: Estimator, engine: str, use_gpu: bool | None) -> Network:
    """The estimator's network on an engine, checked to answer as it did when it was trained."""
    fit = estimator.trained
    if isinstance(estimator.network, nn.JuliaNetwork) and fit.support and not fit.probe:
        julia_engine.check_padding(estimator.network)
    return build(engine, design(estimator, fit.inputs).plan, fit.weights, use_gpu, fit.probe)


def with_probe(estimator: Estimator, network: Network) -> Estimator:
    """With a record of what ``network`` answers, which is given the estimator's weights for that."""
    fit = estimator.trained
    network.set_weights(fit.weights)
    probe = Probe.of(network, design(estimator, fit.inputs).plan, _made_up(fit.inputs), len(estimator.names))
    return replace(estimator, fit=replace(fit, probe=probe))


def expanded(estimator: Estimator, inputs: Inputs) -> Estimator:
    """With layers in place of a ready-made network."""
    if not isinstance(estimator.network, nn.cnn | nn.mlp):
        return estimator
    direct = isinstance(estimator, PointEstimator | ModelClassifier)
    outputs = len(estimator.names) if direct else max(SUMMARIES, 2 * len(estimator.names))
    return replace(estimator, network=estimator.network.expand(inputs.shape, outputs, inputs.masked))


def output_activation(estimator: Estimator) -> str:
    """What constrains the outputs that stand for parameters: ``"identity"``, an activation, or ``"unknown"``."""
    network: Any = estimator.network
    if isinstance(network, nn.JuliaNetwork):
        headed = not network.whole and not isinstance(estimator, PointEstimator)
        return "identity" if headed or network.linear_output else "unknown"
    if not isinstance(estimator, PointEstimator):
        return "identity"
    last = [part for part in network.parts() if not isinstance(part, nn.Dropout | nn.Flatten)][-1]
    return last.activation if isinstance(last, nn.Dense) else "unknown"


@dataclass(frozen=True)
class Architecture:
    plan: Plan
    rules: tuple[str, ...]
    """How to initialise each array of the plan."""

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self.plan.shapes)

    def initial_weights(self, rng: np.random.Generator) -> NDArray[np.float32]:
        arrays: list[NDArray] = []
        if self.plan.summary["type"] == "Source":
            arrays.append(julia_engine.initial_weights(self.plan.summary["network"], int(rng.integers(2**63))))
        for shape, rule in zip(self.plan.shapes, self.rules, strict=True):
            if rule == "unorder":
                arrays.append(np.argsort(arrays[-1]) + 1)
            elif rule != "source":
                arrays.append(_initial(shape, rule, rng))
        return join_weights(arrays)


def _initial(shape: Shape, rule: str, rng: np.random.Generator) -> NDArray:
    if rule == "glorot":
        return rng.uniform(-1, 1, shape) * math.sqrt(6 / (math.prod(shape[:-2]) * sum(shape[-2:])))
    if rule == "decay":  # Kernels that fall off with distance, each at its own rate.
        distance = np.sqrt(sum((axis - axis.mean()) ** 2 for axis in np.indices(shape[:-2])))[..., None, None]
        return 2 - np.geomspace(0.7, 3, shape[-1]) * (distance - 1) + 0.1 * rng.normal(size=shape)
    if rule == "contrast":  # Filters to be squared start as differences, which is where they nearly end.
        weights = rng.normal(size=shape) / math.sqrt(math.prod(shape[:-1]))
        level = weights.mean(axis=tuple(range(len(shape) - 2))) * (math.prod(shape[:-2]) > 1)
        return weights - level * np.linspace(1, 0, shape[-1]) ** 0.25
    if rule == "shrinkage":
        return rng.permutation(np.linspace(-1, 3, shape[0]))
    if rule == "order":
        return rng.permutation(shape[0]) + 1
    return np.full(shape, {"zeros": 0.0, "ones": 1.0}[rule])


def design(estimator: Estimator, inputs: Inputs) -> Architecture:
    """The architecture of an ``expanded`` estimator."""
    network, d, extra, slots = estimator.network, len(estimator.names), len(inputs.set_scale.gain), Slots()
    if isinstance(network, nn.JuliaNetwork):
        result, own = julia_engine.inspect(network, _made_up(inputs, K=2))
        summary: Node = {"type": "Source", "network": network}
        slots.arrays += [(shape, "source") for shape in own]
    elif isinstance(network, nn.DeepSet):
        summary, result = network.resolve(inputs.shape, slots, extra)
    else:
        assert isinstance(network, nn.Layer)
        summary, result = network.resolve(inputs.shape, slots)
    if len(result) > 1:
        raise ValueError(f"the network ends in a grid of shape {result}; end it with Flatten() and Dense")
    kind, head = _kind(estimator), None
    if kind == "flow" and d == 1:
        raise ValueError("a NormalisingFlow of one parameter can only be Gaussian; use q='GaussianMixture'")
    if kind != "point" and not getattr(network, "whole", False):
        head = _head(estimator, result[0], d, slots)
    elif kind in ("point", "interval", "quantile") and result[0] != d * len(getattr(estimator, "probs", [0])):
        raise ValueError(f"the network has {result[0]} outputs, which does not fit {d} of {estimator.names}")
    shapes, rules = zip(*slots.arrays, strict=True)
    return Architecture(Plan(kind, summary, head, shapes), rules)


def _kind(estimator: Estimator) -> str:
    if isinstance(estimator, PosteriorEstimator):
        return "mixture" if estimator.q == "GaussianMixture" else "flow"
    if isinstance(estimator, QuantileEstimator):
        return "interval" if isinstance(estimator, IntervalEstimator) else "quantile"
    return "ratio" if isinstance(estimator, RatioEstimator) else "point"


def _head(estimator: Estimator, summaries: int, d: int, slots: Slots) -> Node:
    """Upstream's default layers, in the order of its fields, so that states carry over."""

    def mlp(inputs: int, outputs: int) -> Node:
        return perceptron(outputs, 128, 2).resolve((inputs,), slots)[0]

    def block(given: int, outputs: int) -> Node:
        return {part: mlp(given + summaries, outputs) for part in ("scale", "translate")} | {"sizes": (given, outputs)}

    head: Node = {"d": d, "summaries": summaries}
    if isinstance(estimator, QuantileEstimator):
        return head | {"probs": estimator.probs, "layers": [mlp(summaries, d) for _ in estimator.probs]}
    if not isinstance(estimator, PosteriorEstimator):
        return head | {"theta": mlp(d, 2 * d), "inference": mlp(summaries + 2 * d, 1)}
    if estimator.q == "GaussianMixture":
        J = estimator.num_components
        trunk = mlp(summaries, (2 * d + 1) * J)
        layers = (nn.Dense(J), nn.Dense(d * J), nn.Dense(d * J, "softplus"))
        return head | {"trunk": trunk, "layers": [layer.resolve(((2 * d + 1) * J,), slots)[0] for layer in layers]}
    rules = {"scale": "ones", "bias": "zeros", "order": "order", "unorder": "unorder"}
    couplings = [
        {"first": block(d - d // 2, d // 2), "second": block(d // 2, d - d // 2)}
        | {name: slots.add((d,), rule) for name, rule in rules.items()}
        for _ in range(estimator.num_coupling_layers)
    ]
    return head | {"layers": couplings}
