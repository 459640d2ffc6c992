"""The layers and operations that torch has its own kernels for."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...nn.base import Node
from ..base import Plan
from ..interpreter import Arrays, Interpreter
from . import modules


class _Square(torch.autograd.Function):
    """These two act on the largest arrays of ``cnn()``, and torch's own gradients would make many passes over them."""

    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        context.save_for_backward(x)
        return x * x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        (x,) = context.saved_tensors
        return torch.addcmul(x.new_zeros(()), x, gradient, value=2)


class _LogSquare(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor) -> Tensor:
        inner = torch.addcmul(x.new_ones(()), x, x)
        context.save_for_backward(x, inner)
        return inner.log()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        x, inner = context.saved_tensors
        return torch.addcmul(x.new_zeros(()), x, gradient, value=2).div_(inner)


ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "identity": lambda x: x,
    "relu": torch.relu_,
    "leakyrelu": F.leaky_relu,
    "elu": F.elu,
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "swish": F.silu,
    "softplus": F.softplus,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "abs2": lambda x: _Square.apply(x) if x.requires_grad else x * x,
    "logsquare": _LogSquare.apply,
}


class TorchInterpreter(Interpreter):
    """It is in training if it has a generator for dropout."""

    xp = torch
    activations = ACTIVATIONS

    def __init__(self, plan: Plan, arrays: Sequence[Tensor], generator: torch.Generator | None = None) -> None:
        super().__init__(plan, arrays)
        self.generator = generator

    def constant(self, values: Any, like: Tensor) -> Tensor:
        return torch.as_tensor(values, dtype=like.dtype, device=like.device)

    def split(self, x: Tensor, count: int) -> Sequence[Tensor]:
        return x.split([count, x.shape[1] - count], dim=1)

    def detached(self, x: Tensor) -> Tensor:
        return x.detach()

    def logsumexp(self, x: Tensor) -> Tensor:
        return x.logsumexp(1)

    def kernel(self, weight: Tensor, bias: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """Flux has true convolutions, and torch has cross-correlations.

        On the CPU these are several times as quick with the channels last in memory, and a result follows its kernel.
        """
        kernel = weight.flip(tuple(range(2, weight.ndim)))
        if kernel.ndim == 3:
            kernel = kernel.unsqueeze(2)
        if kernel.is_cpu:
            kernel = kernel.clone(memory_format=torch.channels_last if kernel.ndim == 4 else torch.channels_last_3d)
        return kernel, bias

    def convolve(self, x: Tensor, kernel: Any, stride: Sequence[int], pad: Sequence[Sequence[int]]) -> Tensor:
        if any(start != end for start, end in pad):
            x = F.pad(x, [end - min(ends) for ends in pad for end in ends])
        filters, bias = kernel
        return _correlate(x, filters, bias, stride[::-1], [min(ends) for ends in pad[::-1]])

    def convolve_each(self, x: Tensor, window: Tensor) -> Tensor:
        filters = window.expand(x.shape[1], 1, *window.shape)
        return _correlate(x, filters, None, [1] * window.ndim, [n // 2 for n in window.shape], groups=x.shape[1])

    def reduce_uneven(self, y: Tensor, m: Tensor, maximum: bool) -> Tensor:
        owner = torch.repeat_interleave(m, output_size=len(y))
        empty = y.new_zeros(len(m), y.shape[1])
        if maximum:
            return empty.scatter_reduce(0, owner[:, None].expand_as(y), y, "amax", include_self=False)
        # On a GPU, index_add sums in no fixed order. On the CPU it is index_put that does.
        return empty.index_add(0, owner, y) if y.is_cpu else empty.index_put((owner,), y, True)

    def whole(self, node: Node, sets: Arrays) -> Tensor:
        if node["type"] == "Module":
            return modules.on_sets(node, self.arrays, sets, self.generator)
        return super().whole(node, sets)

    def Module(self, node: Node, x: Tensor) -> Tensor:
        if "passed" not in node:
            return modules.on_rows(node, self.arrays, x, self.generator)
        before, passed, after = x.tensor_split([node["passed"], node["passed"] + 1], dim=1)
        return self.joined([modules.on_rows(node, self.arrays, self.joined([before, after]), self.generator), passed])

    def Dense(self, node: Node, x: Tensor) -> Tensor:
        return torch.addmm(self.arrays[node["bias"]], x, self.arrays[node["weight"]])

    def MaxPool(self, node: Node, x: Tensor) -> Tensor:
        return getattr(F, f"max_pool{x.ndim - 2}d")(x, node["kernel"][::-1], node["stride"][::-1])

    def MeanPool(self, node: Node, x: Tensor) -> Tensor:
        return getattr(F, f"avg_pool{x.ndim - 2}d")(x, node["kernel"][::-1], node["stride"][::-1])

    def GlobalMeanPool(self, node: Node, x: Tensor) -> Tensor:
        # The gradient of a sum is a view, and that of a mean is a new array.
        return x.sum(dim=tuple(range(2, x.ndim)), keepdim=True) / math.prod(x.shape[2:])

    def BatchNorm(self, node: Node, x: Tensor) -> Tensor:
        mean, variance, scale, bias = (self.arrays[node[name]] for name in ("mean", "variance", "scale", "bias"))
        return F.batch_norm(x, mean.data, variance.data, scale, bias, self.generator is not None, 0.1, 1e-5)

    def LayerNorm(self, node: Node, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[1:], self.arrays[node["scale"]], self.arrays[node["bias"]], node["eps"])

    def Dropout(self, node: Node, x: Tensor) -> Tensor:
        if self.generator is None:
            return x
        uniform = torch.rand(x.shape, generator=self.generator, dtype=x.dtype, device=x.device)
        return x * (uniform >= node["p"]) / (1 - node["p"])


def _correlate(
    x: Tensor, kernel: Tensor, bias: Tensor | None, stride: Sequence[int], padding: Sequence[int], groups: int = 1
) -> Tensor:
    """A series is taken as a grid of one row, since ``conv1d`` would put its channels first again."""
    if x.ndim == 3:
        kernel = kernel.unsqueeze(2) if kernel.ndim == 3 else kernel
        return F.conv2d(x.unsqueeze(2), kernel, bias, (1, *stride), (0, *padding), groups=groups).squeeze(2)
    convolve = F.conv2d if x.ndim == 4 else F.conv3d
    return convolve(x, kernel, bias, tuple(stride), tuple(padding), groups=groups)
