"""The embedded engine."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ...data.layout import Batch
from ...nn.base import nodes_of
from ..base import Objective, Plan, Rule, keep_freed_memory
from ..interpreter import Arrays
from . import modules
from .layers import TorchInterpreter
from .losses import of_outputs
from .settings import has_cuda, in_float32, threads

PIECE = {"cpu": (2**13, 2**16), "cuda": (2**20, 2**23)}
"""The most vectors, or cells of grids, that a GPU or each thread of the CPU takes at once in training."""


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

        own = list(nodes_of(plan.summary, "Module"))
        self._separable = not any(nodes_of(plan.summary, "BatchNorm")) and not any(map(modules.uses_the_batch, own))
        fixed = [place for node in own for place in modules.fixed_places(node)]
        sizes = [math.prod(shape) for shape in plan.shapes]
        self._fixed = np.flatnonzero(np.repeat(np.isin(range(len(sizes)), fixed), sizes))
        for node in own:
            node["trial"].module.to(self.device)
        self._weights_changed()

    def _weights_changed(self) -> None:
        self._still = TorchInterpreter(self.plan, self._views(self._vector))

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

    def _sent(self, batch: Batch) -> Arrays:
        equal_m = bool(batch.m.min() == batch.m.max())
        return Arrays(self._tensor(batch.rows), self._tensor(batch.m), self._tensor(batch.X), equal_m)

    def _steps(self, batch: Batch, size: int, objective: Objective) -> Iterator[list[tuple[Arrays, slice]]]:
        """The pieces of each step, each with its data sets."""
        rows, m, X, equal_m = self._sent(batch)
        workers = torch.get_num_threads() if self.device == "cpu" else 1
        separable = self._separable and objective.function is None
        most = workers * batch.rows_that_fit(*PIECE[self.device]) if separable else math.inf
        for pieces in batch.steps(size, most):
            yield [(Arrays(rows[span], m[sets], X[sets], equal_m), sets) for sets, span in pieces]

    def evaluate(self, batch: Batch, pooled: bool = False) -> NDArray[np.float32]:
        with torch.inference_mode(), in_float32(self.device):
            return self._still.outputs(self._sent(batch), pooled).cpu().numpy()

    def conditional(self, summaries: NDArray[np.float32], values: NDArray[np.float32]) -> NDArray[np.float32]:
        with torch.inference_mode(), in_float32(self.device):
            return self._still.conditional(self._tensor(summaries), self._tensor(values)).cpu().numpy()

    def density(self, summaries: NDArray[np.float32], values: NDArray[np.float32]) -> NDArray[np.float32]:
        with torch.inference_mode(), in_float32(self.device):
            return self._still.density(self._tensor(summaries), self._tensor(values)).cpu().numpy()

    def _loss(self, run: TorchInterpreter, sets: Arrays, y: Tensor, objective: Objective, table: Tensor) -> Tensor:
        """``(K, n)``: the loss of each data set."""
        v = run.outputs(sets)
        if objective.kind == "density":
            return -run.density(v, y)[:, None]
        if objective.kind == "contrast":
            own, other = run.conditional(v.repeat(2, 1), torch.cat(y.chunk(2, dim=1))).chunk(2)
            return (F.softplus(-own) + F.softplus(other)) / 2
        return of_outputs(v, y, objective, table)

    def risk(self, batch: Batch, target: NDArray[np.float32], objective: Objective, batchsize: int) -> NDArray:
        with torch.inference_mode(), in_float32(self.device):
            y, table = self._tensor(target), self._tensor(objective.table)
            spans = itertools.chain.from_iterable(self._steps(batch, batchsize, objective))
            return _total([self._loss(self._still, sets, y[span], objective, table) for sets, span in spans])

    @torch.inference_mode(False)
    def train(
        self, batch: Batch, target: NDArray[np.float32], objective: Objective, batchsize: int, rule: Rule, seed: int
    ) -> NDArray:
        y, table = self._tensor(target), self._tensor(objective.table)
        generator = torch.Generator(self._vector.device).manual_seed(seed)
        vector, losses = self._vector.detach().requires_grad_(), []
        with torch.enable_grad(), in_float32(self.device):
            for pieces in self._steps(batch, batchsize, objective):
                count = sum(len(sets.m) for sets, _ in pieces)
                for sets, span in pieces:
                    run = TorchInterpreter(self.plan, self._views(vector), generator)
                    loss = self._loss(run, sets, y[span], objective, table)
                    (loss.sum() * (objective.factor / (count * loss.shape[1]))).backward()
                    losses.append(loss.detach())
                assert vector.grad is not None
                change = rule(vector.grad.cpu().numpy())
                change[self._fixed] = 0  # An optimiser may mix the gradients of neighbouring arrays.
                self._vector -= self._tensor(change)
                vector.grad = None
        self._weights_changed()
        return _total(losses)


def _total(losses: list[Tensor]) -> NDArray:
    return torch.cat(losses).cpu().numpy().sum(axis=0, dtype=np.float64)
