"""The engine on NeuralEstimators.jl and Flux."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import checks
from ...data.layout import Batch
from ..base import Objective, Plan, Rule
from .codegen import estimator_text
from .runtime import JuliaError, call, in_project

STEPS = "PYNEURALESTIMATORS_JULIA_STEPS"
PIECE = {"cpu": (2**11, 2**14), "cuda": (2**20, 2**23)}
"""The most vectors, or cells of grids, that go through the network at once in training."""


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

    runs_beside_python = False

    def __init__(self, plan: Plan, weights: NDArray[np.float32], use_gpu: bool | None) -> None:
        self.plan = plan
        self.device, move = find_device(use_gpu)
        steps = os.environ.get(STEPS) or ("fast" if self.device == "cpu" else "upstream")
        fast = checks.choice(STEPS, steps, ("fast", "upstream")) == "fast"
        self._net = call("Network", upstream_estimator(plan, weights), move, fast)
        self.size = int(call("gradient_size", self._net))

    def threads(self, most: int) -> contextlib.AbstractContextManager:
        """Julia's are fixed at its start."""
        return contextlib.nullcontext()

    @property
    def fast(self) -> bool:
        """Whether it takes our own steps, and not upstream's forward pass and Zygote."""
        return bool(call("is_fast", self._net))

    def weights(self) -> NDArray[np.float32]:
        return np.array(call("weights", self._net))

    def set_weights(self, weights: NDArray[np.float32]) -> None:
        call("set_weights!", self._net, weights)

    def evaluate(self, batch: Batch, pooled: bool = False) -> NDArray[np.float32]:
        return np.array(call("evaluate", self._net, batch.rows, batch.m, batch.X, pooled)).T

    def conditional(self, summaries: NDArray[np.float32], values: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.array(call("conditional", self._net, summaries, values)).T

    def density(self, summaries: NDArray[np.float32], values: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.array(call("density", self._net, summaries, values))

    def _block(self, batch: Batch, target: NDArray, objective: Objective, seed: int) -> Any:
        loss = objective.kind, objective.table, objective.source
        return call("block", self._net, batch.rows, batch.m, batch.X, target, *loss, seed)

    def _steps(self, batch: Batch, size: int, objective: Objective) -> Iterator[list[tuple[slice, slice]]]:
        """Pieces need a network that treats each data set alone, and a loss that is known to be a mean over them."""
        separable = call("is_separable", self._net) and not objective.source
        return batch.steps(size, batch.rows_that_fit(*PIECE[self.device]) if separable else math.inf)

    def risk(self, batch: Batch, target: NDArray[np.float32], objective: Objective, batchsize: int) -> NDArray:
        block = self._block(batch, target, objective, 0)
        for sets, rows in itertools.chain.from_iterable(self._steps(batch, batchsize, objective)):
            call("add_risk!", self._net, block, sets.start, sets.stop, rows.start)
        return np.array(call("total", block))

    def train(
        self, batch: Batch, target: NDArray[np.float32], objective: Objective, batchsize: int, rule: Rule, seed: int
    ) -> NDArray:
        block = self._block(batch, target, objective, seed)
        for pieces in self._steps(batch, batchsize, objective):
            count = sum(sets.stop - sets.start for sets, _ in pieces)
            for sets, rows in pieces:
                call("add_gradient!", self._net, block, sets.start, sets.stop, rows.start, objective.factor / count)
            gradient = np.zeros(self.size, np.float32)
            call("take_gradient!", self._net, gradient)
            call("subtract!", self._net, rule(gradient))
        return np.array(call("total", block))
