"""The engine on NeuralEstimators.jl and Flux."""

from __future__ import annotations

import functools
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import checks
from ...data.layout import Batch
from ..base import CLIP, Objective, Plan
from .codegen import estimator_text
from .runtime import JuliaError, call, in_project

STEPS = "PYNEURALESTIMATORS_JULIA_STEPS"


def upstream_estimator(plan: Plan, weights: NDArray[np.float32], statistics: bool = False) -> Any:
    """Upstream's estimator with these weights."""
    source = plan.summary["network"].original() if "network" in plan.summary else None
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
    """Implements ``base.Trainable``. Each step returns to Python, where Ctrl-C is noticed."""

    def __init__(self, plan: Plan, weights: NDArray[np.float32], use_gpu: bool | None) -> None:
        self.plan = plan
        self.device, move = find_device(use_gpu)
        steps = os.environ.get(STEPS) or ("fast" if self.device == "cpu" else "upstream")
        fast = checks.choice(STEPS, steps, ("fast", "upstream")) == "fast"
        self._net = call("Network", upstream_estimator(plan, weights), move, fast)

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
