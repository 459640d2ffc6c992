"""The engine on NeuralEstimators.jl and Flux."""

from __future__ import annotations

import functools
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import checks
from ...nn import JuliaNetwork
from ...nn.layers import Shape
from ..base import CLIP, Batch, Objective, Plan
from .codegen import estimator_text
from .runtime import JuliaError, call, in_project

STEPS = "PYNEURALESTIMATORS_JULIA_STEPS"


def original(network: JuliaNetwork) -> Any:
    """The Flux network, built out of reach of later Julia code."""
    constants = np.empty(0, np.uint8) if network.constants is None else network.constants
    try:
        return call("original", network.source, constants)
    except JuliaError as error:
        raise ValueError(f"the Julia network cannot be built from its source alone, {error}") from None


def upstream(plan: Plan, weights: NDArray[np.float32], statistics: bool = False) -> Any:
    """Upstream's estimator with these weights."""
    source = original(plan.summary["network"]) if "network" in plan.summary else None
    return call("estimator_from", estimator_text(plan, statistics), source, weights)


@functools.cache
def has_cuda() -> bool:
    try:
        return in_project("CUDA", "cuDNN") and bool(call("cuda"))
    except JuliaError as error:
        raise RuntimeError(
            f"CUDA.jl is installed but does not load; pass use_gpu=False to do without, {error}"
        ) from None


def find_device(use_gpu: bool | None) -> tuple[str, Any]:
    """The name of the device, and the Julia function that moves an array there."""
    cuda = use_gpu is not False and has_cuda()
    if use_gpu and not cuda:
        raise RuntimeError(
            "use_gpu=True, but CUDA.jl and cuDNN.jl are not installed or find no device; run "
            "`pyneuralestimators setup --cuda`, or leave use_gpu out to run on the CPU"
        )
    return "cuda" if cuda else "cpu", call("device", cuda)


class FluxNetwork:
    """Implements ``base.Network``. Each step returns to Python, where Ctrl-C is noticed."""

    def __init__(self, plan: Plan, weights: NDArray[np.float32], use_gpu: bool | None) -> None:
        self.device, move = find_device(use_gpu)
        steps = os.environ.get(STEPS) or ("fast" if self.device == "cpu" else "upstream")
        fast = checks.choice(STEPS, steps, ("fast", "upstream")) == "fast"
        self._net = call("Network", upstream(plan, weights), move, fast)

    @property
    def fast(self) -> bool:
        """Whether it takes our own steps, and not upstream's forward pass and Zygote."""
        return bool(call("is_fast", self._net))

    def weights(self) -> NDArray[np.float32]:
        return np.array(call("weights", self._net))

    def set_weights(self, weights: NDArray[np.float32]) -> None:
        call("set_weights!", self._net, weights)

    def optimiser(self) -> NDArray[np.float32]:
        return np.array(call("optimiser", self._net))

    def set_optimiser(self, state: NDArray[np.float32]) -> None:
        call("set_optimiser!", self._net, state)

    def evaluate(self, batch: Batch, pooled: bool = False) -> NDArray[np.float32]:
        return np.array(call("evaluate", self._net, batch.rows, batch.m, batch.X, pooled)).T

    def conditional(self, summaries: NDArray[np.float32], values: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.array(call("conditional", self._net, summaries, values)).T

    def _over(
        self, name: str, batch: Batch, target: NDArray, objective: Objective, size: int, seed: int, *more: float
    ) -> NDArray:
        loss = objective.kind, objective.table, objective.source
        block = call("block", self._net, batch.rows, batch.m, batch.X, target, *loss, seed)
        for sets, rows in batch.spans(size):
            call(name, self._net, block, sets.start, sets.stop, rows.start, *more)
        return np.array(call("total", block))

    def risk(self, batch: Batch, target: NDArray[np.float32], objective: Objective, batchsize: int) -> NDArray:
        return self._over("risk!", batch, target, objective, batchsize, 0)

    def train(
        self, batch: Batch, target: NDArray[np.float32], objective: Objective, batchsize: int, rate: float, seed: int
    ) -> NDArray:
        return self._over("step!", batch, target, objective, batchsize, seed, rate, objective.factor, CLIP)


def inspect(network: JuliaNetwork, batch: Batch) -> tuple[Shape, list[Shape]]:
    """The shape of the network's output for one data set of ``batch``, and the shapes of its arrays."""
    try:
        lines = call("inspect", original(network), batch.rows, batch.m, batch.X)
    except JuliaError as error:
        shape, extra = batch.rows.shape[:0:-1], batch.X.shape[1]
        raise ValueError(
            f"the Julia network fails on replicates of size {shape} with {extra} set-level inputs, {error}"
        ) from None
    result, *shapes = (tuple(map(int, line.split())) for line in lines.split("\n"))
    return result, shapes


def check_repeatable(network: JuliaNetwork, batch: Batch) -> None:
    """Refuse a network whose answers its weights do not fix. ``batch`` has two data sets."""
    call("check_repeatable", original(network), batch.rows, batch.m, batch.X)


def check_padding(network: JuliaNetwork) -> None:
    """An estimator with no probe was trained before Flux moved the odd cell of ``SamePad()``."""
    if "SamePad" in network.source and call("has_moved_padding", original(network)):
        raise ValueError(
            "the network has SamePad() with an even window, which this Flux pads at the other end than the Flux "
            "that it was trained with; use Flux 0.16.11 or earlier, or train it again"
        )


def initial_weights(network: JuliaNetwork, seed: int) -> NDArray[np.float32]:
    return np.array(call("initial_weights", network.source, seed))
