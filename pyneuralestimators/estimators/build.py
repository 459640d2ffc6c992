"""An estimator's whole network: the user's part and the head, with initial weights, and built on an engine."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import engines
from ..data.dimensions import Geometry
from ..data.inputs import Inputs
from ..data.layout import join_weights
from ..data.scaling import Affine
from ..engines.base import Forward, Plan, Trainable
from ..engines.probe import Probe, made_up
from ..nn.base import Slots
from ..nn.initial import initial_arrays
from .base import Estimator

F = TypeVar("F", bound=Forward)


def inputs_for(estimator: Estimator, geometry: Geometry, largest_m: int, name: str = "Z") -> Inputs:
    """How data of this geometry reach the network of an untrained estimator, as yet with no scales."""
    network = estimator.network
    if geometry.at_sites != network.takes_sites:
        raise TypeError(
            f"{name} is a spatialgraph, which needs the network nn.gnn()"
            if geometry.at_sites
            else f"nn.gnn() takes data at irregular sites, so {name} must be spatialgraph(S, Z)"
        )
    replicate = tuple(size for size in geometry.shape or () if size)
    ndim = 3 if geometry.may_be_cube and geometry.ndim == 3 else network.grid_rank(replicate, largest_m)
    if len(replicate) < ndim:
        raise ValueError(
            f"the network convolves over {ndim} axes, but {name}, read as (K, m, *replicate), has replicates of "
            f"shape {replicate}. For one replicate in each data set, pass Z[:, None]"
        )
    return Inputs(
        replicate=replicate,
        dims=geometry.dims,
        ndim=ndim,
        q=geometry.q or 0,
        encoding=estimator.encodings,
        statistics=network.statistics,
        deepset=network.takes_replicates,
        data_scale=Affine.identity(0),
        set_scale=Affine.identity(0),
        axes=geometry.axes or (None,) * len(replicate),
        x_names=geometry.x_names,
    )


def with_layers(estimator: Estimator, inputs: Inputs, largest_m: int) -> Estimator:
    """With layers in place of a ready-made network."""
    return replace(estimator, network=estimator.network.expand(inputs, estimator.outputs(), largest_m))


@dataclass(frozen=True)
class Architecture:
    estimator: Estimator
    plan: Plan
    slots: Slots

    @classmethod
    def of(cls, estimator: Estimator, inputs: Inputs) -> Architecture:
        """That of an estimator ``with_layers``."""
        slots = Slots()
        summary, shape = estimator.network.describe(inputs, slots)
        if len(shape) > 1:
            raise ValueError(f"the network ends in a grid of shape {shape}; end it with Flatten() and Dense")
        kind = estimator.head_kind
        head = None if estimator.network.has_head else estimator.head(shape[0], slots)
        if head is None and estimator.expected_outputs() not in (None, shape[0]):
            names = estimator.names
            raise ValueError(f"the network has {shape[0]} outputs, which does not fit {len(names)} of {names}")
        if not slots.arrays:
            raise ValueError("the network has no weights to train")
        return cls(estimator, Plan(kind, summary, head, tuple(shape for shape, _ in slots.arrays)), slots)

    @property
    def rules(self) -> tuple[str, ...]:
        """How to initialise each array of the plan."""
        return tuple(rule for _, rule in self.slots.arrays)

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self.plan.shapes)

    def initial_weights(self, rng: np.random.Generator) -> NDArray[np.float32]:
        own = self.estimator.network.own_weights(rng)
        return join_weights([*own, *initial_arrays(self.slots, rng)])


def built(estimator: Estimator, engine: str, use_gpu: bool | None) -> Trainable:
    """The estimator's network on an engine that trains, checked to answer as it did when it was trained."""
    return _checked(engines.build, estimator, engine, use_gpu)


def built_to_evaluate(estimator: Estimator, engine: str, use_gpu: bool | None) -> Forward:
    """The same on any engine."""
    return _checked(engines.forward, estimator, engine, use_gpu)


def _checked(build: Callable[..., F], estimator: Estimator, engine: str, use_gpu: bool | None) -> F:
    fit = estimator.trained
    if fit.support and not fit.probe:
        estimator.network.check_without_probe()
    network = build(engine, Architecture.of(estimator, fit.inputs).plan, fit.weights, use_gpu)
    if fit.probe:
        fit.probe.check(network)
    return network


def with_probe(estimator: Estimator, network: Forward) -> Estimator:
    """With a record of the answers of ``network``, which has the estimator's weights."""
    fit = estimator.trained
    probe = Probe.of(network, made_up(fit.inputs), len(estimator.names))
    return replace(estimator, fit=replace(fit, probe=probe))
