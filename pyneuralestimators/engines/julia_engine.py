"""The engine on NeuralEstimators.jl and Flux."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..nn.layers import Shape
from .base import CLIP, Batch, Objective, Plan
from .julia_runtime import JuliaError, call
from .julia_text import estimator_text


def upstream(plan: Plan, weights: NDArray[np.float32], statistics: bool = False) -> Any:
    """Upstream's estimator with these weights."""
    return call("estimator_from", estimator_text(plan, statistics), plan.summary.get("source", ""), weights)


@functools.cache
def has_cuda() -> bool:
    return bool(call("cuda"))


class FluxNetwork:
    """Implements ``base.Network``. Each step returns to Python, where Ctrl-C is noticed."""

    def __init__(self, plan: Plan, weights: NDArray[np.float32], use_gpu: bool | None) -> None:
        cuda = use_gpu is not False and has_cuda()
        if use_gpu and not cuda:
            raise RuntimeError(
                "use_gpu=True, but CUDA.jl is not installed or finds no device; run `pyneuralestimators setup --cuda`, "
                "or leave use_gpu out to run on the CPU"
            )
        self.device = "cuda" if cuda else "cpu"
        self._net = call("Network", upstream(plan, weights), cuda)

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


def inspect(source: str, shape: Shape, extra: int, m: int) -> tuple[Shape, list[Shape]]:
    """The shape of the output of a network from source, and the shapes of its arrays."""
    rows = np.random.default_rng(0).uniform(0.1, 0.9, (m, *shape[::-1])).astype(np.float32)
    try:
        lines = call("inspect", source, rows, np.array([m], np.int64), np.zeros((1, extra), np.float32))
    except JuliaError as error:
        raise ValueError(
            f"the Julia network fails on replicates of size {shape} with {extra} set-level inputs, {error}"
        ) from None
    result, *shapes = (tuple(map(int, line.split())) for line in lines.split("\n"))
    return result, shapes


def initial_weights(source: str, seed: int) -> NDArray[np.float32]:
    return np.array(call("initial_weights", source, seed))
