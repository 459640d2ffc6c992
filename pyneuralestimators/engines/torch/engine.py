"""The embedded engine."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ...data.layout import Batch
from ...nn.base import holds
from ..base import Objective, Plan, Rule
from .layers import Interpreter
from .losses import of_outputs
from .settings import has_cuda, in_float32, keep_freed_memory, threads

PIECE = {"cpu": (2**13, 2**16), "cuda": (2**20, 2**23)}
"""The most vectors, or cells of grids, that a GPU or each thread of the CPU takes at once in training."""


class Tensors(NamedTuple):
    """A ``Batch`` on the device."""

    rows: Tensor
    m: Tensor
    X: Tensor
    equal_m: bool


class TorchNetwork:
    """Implements ``base.Trainable``. All the weights are views of one vector, and so is their gradient.

    What makes or changes that vector leaves any ``inference_mode`` of the caller's, whose tensors take no gradients.
    """

    runs_beside_python = True
    threads = staticmethod(threads)

    @torch.inference_mode(False)
    def __init__(self, plan: Plan, weights: NDArray[np.float32], use_gpu: bool | None) -> None:
        cuda = use_gpu is not False and has_cuda()
        if use_gpu and not cuda:
            raise RuntimeError("use_gpu=True, but torch has no CUDA device to use; leave use_gpu out to run on the CPU")
        self.plan, self.device = plan, "cuda" if cuda else "cpu"
        self._vector = torch.from_numpy(weights.copy()).to(self.device)
        self.size = len(weights)
        keep_freed_memory()
        self._separable = not holds(plan.summary, "BatchNorm")
        self._weights_changed()

    def _weights_changed(self) -> None:
        self._still = Interpreter(self._views(self._vector))

    def _tensor(self, array: NDArray) -> Tensor:
        return torch.from_numpy(array).to(self._vector.device)

    def _views(self, vector: Tensor) -> list[Tensor]:
        pieces = zip(vector.split([math.prod(shape) for shape in self.plan.shapes]), self.plan.shapes, strict=True)
        return [piece.view(shape[::-1]) if len(shape) > 1 else piece for piece, shape in pieces]

    def weights(self) -> NDArray[np.float32]:
        return self._vector.cpu().numpy().copy()

    @torch.inference_mode(False)
    def set_weights(self, weights: NDArray[np.float32]) -> None:
        self._vector.copy_(self._tensor(weights.copy()))
        self._weights_changed()

    def _summaries(self, run: Interpreter, sets: Tensors, pooled: bool = False) -> Tensor:
        rows, m, X, equal = sets
        node = self.plan.summary
        if node["type"] != "DeepSet":
            return run(node, rows)
        t = run.pool(node, rows, m, equal)
        return t if pooled else run(node["phi"], torch.cat([t, X], dim=1) if X.shape[1] else t)

    def _outputs(self, run: Interpreter, sets: Tensors) -> Tensor:
        t = self._summaries(run, sets)
        head = self.plan.head
        if head and self.plan.kind == "gaussians":
            return run(head["network"], t)
        return run.quantiles(head, t) if head and self.plan.kind in ("interval", "quantile") else t

    def _sent(self, batch: Batch) -> Tensors:
        equal_m = bool(batch.m.min() == batch.m.max())
        return Tensors(self._tensor(batch.rows), self._tensor(batch.m), self._tensor(batch.X), equal_m)

    def _steps(self, batch: Batch, size: int) -> Iterator[list[tuple[Tensors, slice]]]:
        """The pieces of each step, each with its data sets."""
        rows, m, X, equal_m = self._sent(batch)
        workers = torch.get_num_threads() if self.device == "cpu" else 1
        most = workers * batch.rows_that_fit(*PIECE[self.device]) if self._separable else math.inf
        for pieces in batch.steps(size, most):
            yield [(Tensors(rows[span], m[sets], X[sets], equal_m), sets) for sets, span in pieces]

    def evaluate(self, batch: Batch, pooled: bool = False) -> NDArray[np.float32]:
        with torch.inference_mode(), in_float32(self.device):
            sets = self._sent(batch)
            result = self._summaries(self._still, sets, True) if pooled else self._outputs(self._still, sets)
            return result.cpu().numpy()

    def conditional(self, summaries: NDArray[np.float32], values: NDArray[np.float32]) -> NDArray[np.float32]:
        assert self.plan.head is not None
        with torch.inference_mode(), in_float32(self.device):
            run, head, t, x = self._still, self.plan.head, self._tensor(summaries), self._tensor(values)
            if self.plan.kind == "mixture":
                log_weight, mean, sd = run.mixture(head, t)
                return torch.cat([log_weight.exp(), mean.flatten(1), sd.flatten(1)], dim=1).cpu().numpy()
            return (run.flow_inverse if self.plan.kind == "flow" else run.ratio)(head, t, x).cpu().numpy()

    def density(self, summaries: NDArray[np.float32], values: NDArray[np.float32]) -> NDArray[np.float32]:
        with torch.inference_mode(), in_float32(self.device):
            return self._density(self._still, self._tensor(summaries), self._tensor(values)).cpu().numpy()

    def _density(self, run: Interpreter, t: Tensor, theta: Tensor) -> Tensor:
        return (run.flow_density if self.plan.kind == "flow" else run.mixture_density)(self.plan.head or {}, t, theta)

    def _loss(self, run: Interpreter, sets: Tensors, y: Tensor, objective: Objective, table: Tensor) -> Tensor:
        """``(K, n)``: the loss of each data set."""
        v = self._outputs(run, sets)
        if objective.kind == "density":
            return -self._density(run, v, y)[:, None]
        if objective.kind == "contrast":
            own, other = run.ratio(self.plan.head or {}, v.repeat(2, 1), torch.cat(y.chunk(2, dim=1))).chunk(2)
            return (F.softplus(-own) + F.softplus(other)) / 2
        return of_outputs(v, y, objective, table)

    def risk(self, batch: Batch, target: NDArray[np.float32], objective: Objective, batchsize: int) -> NDArray:
        with torch.inference_mode(), in_float32(self.device):
            y, table = self._tensor(target), self._tensor(objective.table)
            spans = itertools.chain.from_iterable(self._steps(batch, batchsize))
            return _total([self._loss(self._still, sets, y[span], objective, table) for sets, span in spans])

    @torch.inference_mode(False)
    def train(
        self, batch: Batch, target: NDArray[np.float32], objective: Objective, batchsize: int, rule: Rule, seed: int
    ) -> NDArray:
        y, table = self._tensor(target), self._tensor(objective.table)
        generator = torch.Generator(self._vector.device).manual_seed(seed)
        vector, losses = self._vector.detach().requires_grad_(), []
        with torch.enable_grad(), in_float32(self.device):
            for pieces in self._steps(batch, batchsize):
                count = sum(len(sets.m) for sets, _ in pieces)
                for sets, span in pieces:
                    loss = self._loss(Interpreter(self._views(vector), generator), sets, y[span], objective, table)
                    (loss.sum() / (count * loss.shape[1])).backward()
                    losses.append(loss.detach())
                assert vector.grad is not None
                self._vector -= self._tensor(rule(vector.grad.cpu().numpy()))
                vector.grad = None
        self._weights_changed()
        return _total(losses)


def _total(losses: list[Tensor]) -> NDArray:
    return torch.cat(losses).cpu().numpy().sum(axis=0, dtype=np.float64)
