"""The engine that only evaluates, so that a trained estimator needs neither Julia nor torch."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ...data.layout import Batch, split_weights
from ..base import Plan, keep_freed_memory
from ..interpreter import Arrays
from .layers import NumpyInterpreter, fused


class NumpyNetwork:
    """Implements ``base.Forward``. As on the other engines, an overflow is silent, and shows in the outputs."""

    device = "cpu"

    def __init__(self, plan: Plan, weights: NDArray[np.float32], use_gpu: bool | None) -> None:
        if use_gpu:
            raise RuntimeError("use_gpu=True, but the numpy engine runs on the CPU; use the torch or Julia engine")
        self.plan = plan
        keep_freed_memory()
        arrays = [array.T for array in split_weights(weights, plan.shapes)]
        self._run = NumpyInterpreter(replace(plan, summary=fused(plan.summary)), arrays)

    @np.errstate(all="ignore")
    def evaluate(self, batch: Batch, pooled: bool = False) -> NDArray[np.float32]:
        m = batch.m
        equal_m = len(m) == 1 or bool(m.min() == m.max())
        return self._run.outputs(Arrays(batch.rows, m, batch.X, equal_m), pooled)

    @np.errstate(all="ignore")
    def conditional(self, summaries: NDArray[np.float32], values: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._run.conditional(summaries, values)

    @np.errstate(all="ignore")
    def density(self, summaries: NDArray[np.float32], values: NDArray[np.float32]) -> NDArray[np.float32]:
        return self._run.density(summaries, values)
