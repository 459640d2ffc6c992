"""The embedded engine."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from ...data.layout import Batch
from ..base import CLIP, Objective, Plan
from .layers import Interpreter
from .settings import has_cuda, in_float32

BETA_1, BETA_2, EPSILON = 0.9, 0.999, 1e-8


class Tensors(NamedTuple):
    """A ``Batch`` on the device."""

    rows: Tensor
    m: Tensor
    X: Tensor
    equal_m: bool


class TorchNetwork:
    """Implements ``base.Trainable``. All the weights are views of one vector, so Adam is a few operations on it.

    What makes or changes that vector leaves any ``inference_mode`` of the caller's, whose tensors take no gradients.
    """

    @torch.inference_mode(False)
    def __init__(self, plan: Plan, weights: NDArray[np.float32], use_gpu: bool | None) -> None:
        cuda = use_gpu is not False and has_cuda()
        if use_gpu and not cuda:
            raise RuntimeError("use_gpu=True, but torch has no CUDA device to use; leave use_gpu out to run on the CPU")
        self.plan, self.device = plan, "cuda" if cuda else "cpu"
        self._vector = self._tensor(weights.copy())
        self._moments = self._vector.new_zeros(2, len(weights))
        self._steps = 0
        self._weights_changed()

    def _weights_changed(self) -> None:
        self._still = Interpreter(self._views(self._vector))

    def _tensor(self, array: NDArray) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _views(self, vector: Tensor) -> list[Tensor]:
        pieces = zip(vector.split([math.prod(shape) for shape in self.plan.shapes]), self.plan.shapes, strict=True)
        return [piece.view(shape[::-1]) if len(shape) > 1 else piece for piece, shape in pieces]

    def weights(self) -> NDArray[np.float32]:
        return self._vector.cpu().numpy().copy()

    @torch.inference_mode(False)
    def set_weights(self, weights: NDArray[np.float32]) -> None:
        self._vector.copy_(self._tensor(weights.copy()))
        self._weights_changed()

    def optimiser(self) -> NDArray[np.float32]:
        return np.append(self._moments.cpu().numpy(), np.float32(self._steps))

    @torch.inference_mode(False)
    def set_optimiser(self, state: NDArray[np.float32]) -> None:
        self._moments, self._steps = self._tensor(state[:-1].copy()).view(2, -1), int(state[-1])

    def _summaries(self, run: Interpreter, sets: Tensors, pooled: bool = False) -> Tensor:
        rows, m, X, equal = sets
        node = self.plan.summary
        if node["type"] != "DeepSet":
            return run(node, rows)
        t = run.pool(node, rows, m, equal)
        return t if pooled else run(node["phi"], torch.cat([t, X], dim=1) if X.shape[1] else t)

    def _outputs(self, run: Interpreter, sets: Tensors) -> Tensor:
        t = self._summaries(run, sets)
        return run.quantiles(self.plan.head, t) if self.plan.head and self.plan.kind in ("interval", "quantile") else t

    def _spans(self, batch: Batch, size: int) -> Iterator[tuple[Tensors, slice]]:
        rows, m, X = self._tensor(batch.rows), self._tensor(batch.m), self._tensor(batch.X)
        equal = bool(batch.m.min() == batch.m.max())
        for sets, span in batch.spans(size):
            yield Tensors(rows[span], m[sets], X[sets], equal), sets

    def evaluate(self, batch: Batch, pooled: bool = False) -> NDArray[np.float32]:
        with torch.inference_mode(), in_float32(self.device):
            ((sets, _),) = self._spans(batch, len(batch.m))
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

    def _loss(self, run: Interpreter, sets: Tensors, y: Tensor, objective: Objective, table: Tensor) -> Tensor:
        """``(K, n)``: the loss of each data set."""
        v, head, kind = self._outputs(run, sets), self.plan.head or {}, objective.kind
        if kind == "source":
            raise ValueError(
                f"loss={objective.source!r} is none of 'absolute-error', 'squared-error' and tanhloss(k). "
                "Other strings are Julia source, which needs engine='julia'"
            )
        if kind == "crossentropy":
            return -(y * v.log_softmax(1)).sum(1, keepdim=True)
        if kind == "density":
            return -(run.flow_density if self.plan.kind == "flow" else run.mixture_density)(head, v, y)[:, None]
        if kind == "contrast":
            own, other = run.ratio(head, v.repeat(2, 1), torch.cat(y.chunk(2, dim=1))).chunk(2)
            return (F.softplus(-own) + F.softplus(other)) / 2
        shift, gain, offset, linear, logistic, soft, _, _, level = table
        if not objective.row("linear").all():
            u = torch.addcmul(shift, gain, v)
            v = torch.addcmul(offset, logistic, u.sigmoid())
            if not objective.row("logistic").all():
                v = v + linear * u + soft * F.softplus(u)
        error = v - y
        if kind == "quantile":
            return error * ((error > 0).float() - level)
        if kind == "tanh":
            return (level * error.abs()).sum(1, keepdim=True).tanh()
        return error.abs() if kind == "absolute" else error * error

    def risk(self, batch: Batch, target: NDArray[np.float32], objective: Objective, batchsize: int) -> NDArray:
        with torch.inference_mode(), in_float32(self.device):
            y, table = self._tensor(target), self._tensor(objective.table)
            spans = self._spans(batch, batchsize)
            return _total([self._loss(self._still, sets, y[span], objective, table) for sets, span in spans])

    @torch.inference_mode(False)
    def train(
        self, batch: Batch, target: NDArray[np.float32], objective: Objective, batchsize: int, rate: float, seed: int
    ) -> NDArray:
        y, table = self._tensor(target), self._tensor(objective.table)
        generator = torch.Generator(self.device).manual_seed(seed)
        vector, losses = self._vector.detach().requires_grad_(), []
        for sets, span in self._spans(batch, batchsize):
            with torch.enable_grad(), in_float32(self.device):
                loss = self._loss(Interpreter(self._views(vector), generator), sets, y[span], objective, table)
                (gradient,) = torch.autograd.grad(loss.mean(), vector)
            self._adam(gradient, rate)
            losses.append(loss.detach())
        self._weights_changed()
        return _total(losses)

    def _adam(self, gradient: Tensor, rate: float) -> None:
        self._steps += 1
        first, second = self._moments
        gradient *= CLIP / gradient.norm().clamp_(min=CLIP)
        first.lerp_(gradient, 1 - BETA_1)
        second.mul_(BETA_2).addcmul_(gradient, gradient, value=1 - BETA_2)
        root = (second / (1 - BETA_2**self._steps)).sqrt_().add_(EPSILON)
        self._vector.addcdiv_(first, root, value=-rate / (1 - BETA_1**self._steps))


def _total(losses: list[Tensor]) -> NDArray:
    return torch.cat(losses).cpu().numpy().sum(axis=0, dtype=np.float64)
