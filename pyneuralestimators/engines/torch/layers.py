"""Flux's layers and upstream's heads as functions of torch tensors.

Every array has Flux's axes in reverse order, so the two engines share their memory layout.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...nn.base import Node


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
    "relu": torch.relu_,  # Always given a fresh tensor.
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
CLAMP = 1.9
"""The limit of a coupling block's log scale, as upstream has it."""


@dataclass
class Interpreter:
    """Runs a network at one value of its weights. It is in training if it has a generator for dropout."""

    arrays: Sequence[Tensor]
    generator: torch.Generator | None = None
    _kernels: dict[int, Tensor] = field(default_factory=dict)

    def __call__(self, node: Node, x: Tensor) -> Tensor:
        y = getattr(self, node["type"])(node, x)
        return ACTIVATIONS[node["activation"]](y) if "activation" in node else y

    def Chain(self, node: Node, x: Tensor) -> Tensor:
        for layer in node["layers"]:
            x = self(layer, x)
        return x

    def Parallel(self, node: Node, x: Tensor) -> Tensor:
        return torch.cat([self(layer, x) for layer in node["layers"]], dim=1)

    def Dense(self, node: Node, x: Tensor) -> Tensor:
        return torch.addmm(self.arrays[node["bias"]], x, self.arrays[node["weight"]])

    def Activation(self, node: Node, x: Tensor) -> Tensor:
        return x.clone() if node["activation"] == "relu" else x

    def Logarithms(self, node: Node, x: Tensor) -> Tensor:
        positive, rest = x.split([node["count"], x.shape[1] - node["count"]], dim=1)
        return torch.cat([(positive + 1e-4).log(), rest], dim=1)

    def Conv(self, node: Node, x: Tensor) -> Tensor:
        padding = [min(ends) for ends in node["pad"]]
        if any(start != end for start, end in node["pad"]):
            x = F.pad(x, [end - min(ends) for ends in node["pad"] for end in ends])
        bias = None if node["bias"] is None else self.arrays[node["bias"]]
        if node["weight"] not in self._kernels:
            self._kernels[node["weight"]] = _as_kernel(self.arrays[node["weight"]])
        return _correlate(x, self._kernels[node["weight"]], bias, node["stride"][::-1], padding[::-1])

    def FillGaps(self, node: Node, x: Tensor) -> Tensor:
        z, w = x.chunk(2, dim=1)
        rank = x.ndim - 2
        offsets = torch.meshgrid(*[torch.arange(-3.0, 4.0, dtype=x.dtype, device=x.device)] * rank, indexing="ij")
        kernel = (1.5 * (1 - torch.stack(offsets).norm(dim=0))).exp().expand(x.shape[1], 1, *[7] * rank)
        total, count = _correlate(x, kernel, None, [1] * rank, [3] * rank, groups=x.shape[1]).chunk(2, dim=1)
        z = z + (1 - w) * total / (count + 0.02)
        return torch.cat([z + (1 - w) * self(node["layer"], torch.cat([z, w], dim=1)), w], dim=1)

    def Observed(self, node: Node, x: Tensor) -> Tensor:
        return self(node["layer"], x) * x.detach().chunk(2, dim=1)[1].mean(dim=1, keepdim=True)

    def NormalisedConv(self, node: Node, x: Tensor) -> Tensor:
        N, _, *grid = x.shape
        z, w = (half.reshape(-1, 1, *grid) for half in x.chunk(2, dim=1))
        weight = self.arrays[node["weight"]]
        kernel = weight.exp() * (torch.arange(weight[0].numel(), device=x.device) != weight[0].numel() // 2).view_as(
            weight[0]
        )
        kernel, padding = _as_kernel(kernel), [size // 2 for size in weight.shape[2:]]
        total, count = (_correlate(part, kernel, None, [1] * len(grid), padding) for part in (z, w))
        residual = z - total / (count + self.arrays[node["bias"]].exp().view(-1, *[1] * len(grid)))
        return (residual * residual * (w * count / (count + 1))).reshape(N, -1, *grid)

    def MaxPool(self, node: Node, x: Tensor) -> Tensor:
        return getattr(F, f"max_pool{x.ndim - 2}d")(x, node["kernel"][::-1], node["stride"][::-1])

    def MeanPool(self, node: Node, x: Tensor) -> Tensor:
        return getattr(F, f"avg_pool{x.ndim - 2}d")(x, node["kernel"][::-1], node["stride"][::-1])

    def GlobalMeanPool(self, node: Node, x: Tensor) -> Tensor:
        # The gradient of a sum is a view, and that of a mean is a new array.
        return x.sum(dim=tuple(range(2, x.ndim)), keepdim=True) / math.prod(x.shape[2:])

    def GlobalMaxPool(self, node: Node, x: Tensor) -> Tensor:
        return x.amax(dim=tuple(range(2, x.ndim)), keepdim=True)

    def Flatten(self, node: Node, x: Tensor) -> Tensor:
        return x.flatten(1)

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

    def ResidualBlock(self, node: Node, x: Tensor) -> Tensor:
        return torch.relu(self(node["body"], x) + (self(node["shortcut"], x) if node["shortcut"] else x))

    def pool(self, node: Node, x: Tensor, m: Tensor, equal: bool) -> Tensor:
        """A DeepSet's ``psi``, aggregated over the replicates of each data set."""
        y, how = self(node["psi"], x), node["aggregate"]
        if equal:
            y = y.view(len(m), -1, y.shape[1])
            y = y.amax(1) if how == "maximum" else y.sum(1) / (1 if how == "sum" else y.shape[1])
        else:
            owner = torch.repeat_interleave(m, output_size=len(y))[:, None].expand_as(y)
            empty = y.new_zeros(len(m), y.shape[1])
            if how == "maximum":
                y = empty.scatter_reduce(0, owner, y, "amax", include_self=False)
            else:
                # On a GPU, index_add sums in no fixed order. On the CPU it is index_put that does.
                y = empty.index_add(0, owner[:, 0], y) if y.is_cpu else empty.index_put((owner[:, 0],), y, True)
                y = y / (1 if how == "sum" else m[:, None])
        return torch.log(y + 1e-4) if how == "logmean" else y

    def quantiles(self, head: Node, t: Tensor) -> Tensor:
        """The first level, and each later one a positive step above the one before."""
        first, *steps = (self(layer, t) for layer in head["layers"])
        return torch.stack([first, *map(F.softplus, steps)], dim=1).cumsum(1).flatten(1)

    def ratio(self, head: Node, t: Tensor, theta: Tensor) -> Tensor:
        return self(head["inference"], torch.cat([t, self(head["theta"], theta)], dim=1))

    def mixture(self, head: Node, t: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The log weights ``(K, J)``, and the means and standard deviations ``(K, J, d)``."""
        hidden = self(head["trunk"], t)
        logits, mean, sd = (self(layer, hidden) for layer in head["layers"])
        return logits.log_softmax(1), mean.view(*logits.shape, -1), sd.view(*logits.shape, -1)

    def mixture_density(self, head: Node, t: Tensor, theta: Tensor) -> Tensor:
        log_weight, mean, sd = self.mixture(head, t)
        sd = sd.clamp(min=1e-6)  # That of an unused component may drift to zero.
        return (log_weight + (_normal((theta[:, None] - mean) / sd) - sd.log()).sum(2)).logsumexp(1)

    def _coupling(self, block: Node, given: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        x = torch.cat([given, t], dim=1)
        return 2 * CLAMP / math.pi * torch.atan(self(block["scale"], x) / CLAMP), self(block["translate"], x)

    def flow_density(self, head: Node, t: Tensor, theta: Tensor) -> Tensor:
        log_jacobian: Any = 0
        for layer in head["layers"]:
            scale, order = self.arrays[layer["scale"]], self.arrays[layer["order"]].long() - 1
            a, b = (scale * theta + self.arrays[layer["bias"]])[:, order].tensor_split([len(order) // 2], dim=1)
            log_a, shift = self._coupling(layer["first"], b, t)
            a = a * log_a.exp() + shift
            log_b, shift = self._coupling(layer["second"], a, t)
            theta = torch.cat([a, b * log_b.exp() + shift], dim=1)
            log_jacobian = log_jacobian + scale.abs().log().sum() + log_a.sum(1) + log_b.sum(1)
        return _normal(theta).sum(1) + log_jacobian

    def flow_inverse(self, head: Node, t: Tensor, u: Tensor) -> Tensor:
        for layer in reversed(head["layers"]):
            a, b = u.tensor_split([u.shape[1] // 2], dim=1)
            log_b, shift = self._coupling(layer["second"], a, t)
            b = (b - shift) * (-log_b).exp()
            log_a, shift = self._coupling(layer["first"], b, t)
            u = torch.cat([(a - shift) * (-log_a).exp(), b], dim=1)[:, self.arrays[layer["unorder"]].long() - 1]
            u = (u - self.arrays[layer["bias"]]) / self.arrays[layer["scale"]]
        return u


def _as_kernel(weight: Tensor) -> Tensor:
    """Flux has true convolutions, and torch has cross-correlations.

    On the CPU these are several times as quick with the channels last in memory, and a result follows its kernel.
    """
    kernel = weight.flip(tuple(range(2, weight.ndim)))
    if kernel.ndim == 3:
        kernel = kernel.unsqueeze(2)
    if kernel.is_cpu:
        return kernel.clone(memory_format=torch.channels_last if kernel.ndim == 4 else torch.channels_last_3d)
    return kernel


def _correlate(
    x: Tensor, kernel: Tensor, bias: Tensor | None, stride: Sequence[int], padding: Sequence[int], groups: int = 1
) -> Tensor:
    """A series is taken as a grid of one row, since ``conv1d`` would put its channels first again."""
    if x.ndim == 3:
        kernel = kernel.unsqueeze(2) if kernel.ndim == 3 else kernel
        return F.conv2d(x.unsqueeze(2), kernel, bias, (1, *stride), (0, *padding), groups=groups).squeeze(2)
    convolve = F.conv2d if x.ndim == 4 else F.conv3d
    return convolve(x, kernel, bias, tuple(stride), tuple(padding), groups=groups)


def _normal(x: Tensor) -> Tensor:
    return -0.5 * (x * x + math.log(2 * math.pi))
