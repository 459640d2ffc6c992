"""Flux's layers and upstream's heads, written once for numpy and for torch.

Every array has Flux's axes in reverse order, so all the engines share their memory layout. The code here keeps to the
functions and operators that the two libraries have in common, and each supplies the rest in a subclass.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..nn.base import Node
from .base import Plan

Array = Any
"""An array of numpy or a tensor of torch."""

CLAMP = 1.9
"""The limit of a coupling block's log scale, as upstream has it."""


class Arrays(NamedTuple):
    """A ``Batch`` in the engine's arrays."""

    rows: Array
    m: Array
    X: Array
    equal_m: bool


class Interpreter:
    """Runs a network at one value of its weights. A layer is the method that is named after its type."""

    xp: Any
    """The library."""
    activations: Mapping[str, Callable[[Array], Array]]
    """They are given a fresh array, which they may overwrite."""

    def __init__(self, plan: Plan, arrays: Sequence[Array]) -> None:
        self.plan, self.arrays = plan, arrays
        self._kernels: dict[int, Any] = {}

    def __call__(self, node: Node, x: Array) -> Array:
        y = getattr(self, node["type"])(node, x)
        return self.activations[node["activation"]](y) if "activation" in node else y

    # What each library supplies, beside the layers that are not here

    def constant(self, values: NDArray, like: Array) -> Array:
        """``values`` in the type, and on the device, of ``like``."""
        raise NotImplementedError

    def split(self, x: Array, count: int) -> Sequence[Array]:
        """The first ``count`` columns or channels, and the rest."""
        return x[:, :count], x[:, count:]

    def detached(self, x: Array) -> Array:
        return x

    def logsumexp(self, x: Array) -> Array:
        """Along axis 1."""
        raise NotImplementedError

    def kernel(self, weight: Array, bias: Array | None = None) -> Any:
        """Filters ``(outputs, inputs, *window)`` in the form that ``convolve`` takes."""
        raise NotImplementedError

    def convolve(self, x: Array, kernel: Any, stride: Sequence[int], pad: Sequence[Sequence[int]]) -> Array:
        """A true convolution. ``stride`` and ``pad`` have Flux's order of the axes."""
        raise NotImplementedError

    def convolve_each(self, x: Array, window: Array) -> Array:
        """Each channel alone with one symmetric ``window``, on a grid of the same size."""
        raise NotImplementedError

    def reduce_uneven(self, y: Array, m: Array, maximum: bool) -> Array:
        """The sum or the maximum of each run of ``m`` rows."""
        raise NotImplementedError

    # Layers

    def joined(self, parts: Sequence[Array]) -> Array:
        return self.xp.concatenate(parts, axis=1)

    def Chain(self, node: Node, x: Array) -> Array:
        for layer in node["layers"]:
            x = self(layer, x)
        return x

    def Parallel(self, node: Node, x: Array) -> Array:
        return self.joined([self(layer, x) for layer in node["layers"]])

    def Activation(self, node: Node, x: Array) -> Array:
        return x * 1 if node["activation"] == "relu" else x  # Only relu overwrites its argument.

    def Logarithms(self, node: Node, x: Array) -> Array:
        positive, rest = self.split(x, node["count"])
        return self.joined([self.xp.log(positive + 1e-4), rest])

    def Conv(self, node: Node, x: Array) -> Array:
        return self.convolve(x, self.kernel_of(node), node["stride"], node["pad"])

    def kernel_of(self, node: Node) -> Any:
        if node["weight"] not in self._kernels:
            bias = None if node["bias"] is None else self.arrays[node["bias"]]
            self._kernels[node["weight"]] = self.kernel(self.arrays[node["weight"]], bias)
        return self._kernels[node["weight"]]

    def FillGaps(self, node: Node, x: Array) -> Array:
        channels = x.shape[1] // 2
        z, w = self.split(x, channels)
        distance = np.linalg.norm(np.indices([7] * (x.ndim - 2)) - 3, axis=0)
        window = self.constant(np.exp(1.5 * (1 - distance)), x)
        total, count = self.split(self.convolve_each(x, window), channels)
        z = z + (1 - w) * total / (count + 0.02)
        correction = self(node["layer"], self.joined([z, w]))
        return self.joined([z + (1 - w) * correction, w])

    def Observed(self, node: Node, x: Array) -> Array:
        _, masks = self.split(self.detached(x), x.shape[1] // 2)
        return self(node["layer"], x) * masks.mean(axis=1, keepdims=True)

    def NormalisedConv(self, node: Node, x: Array) -> Array:
        N, channels, *grid = x.shape
        z, w = (half.reshape(-1, 1, *grid) for half in self.split(x, channels // 2))
        off_centre = np.ones(node["kernel"][::-1])
        off_centre.flat[off_centre.size // 2] = 0
        kernel = self.kernel(self.xp.exp(self.arrays[node["weight"]]) * self.constant(off_centre, x))
        pad = [(size // 2, size // 2) for size in node["kernel"]]
        total, count = (self.convolve(part, kernel, [1] * len(grid), pad) for part in (z, w))
        shrinkage = self.xp.exp(self.arrays[node["bias"]]).reshape(-1, *[1] * len(grid))
        residual = z - total / (count + shrinkage)
        return (residual * residual * (w * count / (count + 1))).reshape(N, -1, *grid)

    def GlobalMaxPool(self, node: Node, x: Array) -> Array:
        return self.xp.amax(x, axis=tuple(range(2, x.ndim)), keepdims=True)

    def Flatten(self, node: Node, x: Array) -> Array:
        return x.reshape(len(x), -1)

    def ResidualBlock(self, node: Node, x: Array) -> Array:
        shortcut = self(node["shortcut"], x) if node["shortcut"] else x
        return self.activations["relu"](self(node["body"], x) + shortcut)

    # Whole networks

    def pool(self, node: Node, sets: Arrays) -> Array:
        """A DeepSet's ``psi``, aggregated over the replicates of each data set."""
        y, how, K = self(node["psi"], sets.rows), node["aggregate"], len(sets.m)
        if len(y) > K and sets.equal_m:
            y = y.reshape(K, -1, y.shape[1])
            y = self.xp.amax(y, axis=1) if how == "maximum" else y.sum(axis=1)
        elif len(y) > K:
            y = self.reduce_uneven(y, sets.m, how == "maximum")
        if len(sets.rows) > K and how in ("mean", "logmean"):
            y = y / self.constant(sets.m, y)[:, None]
        return self.xp.log(y + 1e-4) if how == "logmean" else y

    def whole(self, node: Node, sets: Arrays) -> Array:
        """A network that is no DeepSet."""
        return self(node, sets.rows)

    def summaries(self, sets: Arrays, pooled: bool = False) -> Array:
        node = self.plan.summary
        if node["type"] != "DeepSet":
            return self.whole(node, sets)
        t = self.pool(node, sets)
        if pooled:
            return t
        return self(node["phi"], self.joined([t, sets.X]) if sets.X.shape[1] else t)

    def outputs(self, sets: Arrays, pooled: bool = False) -> Array:
        """As ``Forward.evaluate``."""
        t, head = self.summaries(sets, pooled), self.plan.head
        if pooled or head is None:
            return t
        if self.plan.kind == "gaussians":
            return self(head["network"], t)
        return self.quantiles(head, t) if self.plan.kind in ("interval", "quantile") else t

    def conditional(self, t: Array, values: Array) -> Array:
        """As ``Forward.conditional``."""
        head = self.plan.head or {}
        if self.plan.kind == "flow":
            return self.flow_inverse(head, t, values)
        if self.plan.kind == "ratio":
            return self(head["inference"], self.joined([t, self(head["theta"], values)]))
        log_weight, mean, sd = self.mixture(head, t)
        return self.joined([self.xp.exp(log_weight), mean, sd])

    def density(self, t: Array, theta: Array) -> Array:
        """As ``Forward.density``."""
        head = self.plan.head or {}
        return self.flow_density(head, t, theta) if self.plan.kind == "flow" else self.mixture_density(head, t, theta)

    # Heads

    def quantiles(self, head: Node, t: Array) -> Array:
        """The first level, and each later one a positive step above the one before."""
        first, *steps = (self(layer, t) for layer in head["layers"])
        levels = self.xp.stack([first, *map(self.activations["softplus"], steps)], axis=1)
        return levels.cumsum(1).reshape(len(t), -1)

    def mixture(self, head: Node, t: Array) -> tuple[Array, Array, Array]:
        """The log weights ``(K, J)``, and the means and standard deviations ``(K, J · d)``."""
        hidden = self(head["trunk"], t)
        logits, mean, sd = (self(layer, hidden) for layer in head["layers"])
        return logits - self.logsumexp(logits)[:, None], mean, sd

    def mixture_density(self, head: Node, t: Array, theta: Array) -> Array:
        log_weight, mean, sd = self.mixture(head, t)
        mean = mean.reshape(*log_weight.shape, -1)
        sd = sd.reshape(mean.shape).clip(min=1e-6)  # That of an unused component may drift to zero.
        each = _normal((theta[:, None] - mean) / sd) - self.xp.log(sd)
        return self.logsumexp(log_weight + each.sum(axis=2))

    def _coupling(self, block: Node, given: Array, t: Array) -> tuple[Array, Array]:
        """The log scale and the shift."""
        x = self.joined([given, t])
        log_scale = 2 * CLAMP / math.pi * self.xp.arctan(self(block["scale"], x) / CLAMP)
        return log_scale, self(block["translate"], x)

    def _permuted(self, x: Array, slot: int) -> Array:
        order = self.xp.asarray(self.detached(self.arrays[slot]), dtype=self.xp.int64, device=x.device)
        return x[:, order - 1]

    def flow_density(self, head: Node, t: Array, theta: Array) -> Array:
        xp, log_jacobian = self.xp, 0
        for layer in head["layers"]:
            scale = self.arrays[layer["scale"]]
            theta = self._permuted(scale * theta + self.arrays[layer["bias"]], layer["order"])
            a, b = self.split(theta, theta.shape[1] // 2)
            log_a, shift = self._coupling(layer["first"], b, t)
            a = a * xp.exp(log_a) + shift
            log_b, shift = self._coupling(layer["second"], a, t)
            theta = self.joined([a, b * xp.exp(log_b) + shift])
            log_jacobian = log_jacobian + xp.log(abs(scale)).sum() + log_a.sum(axis=1) + log_b.sum(axis=1)
        return _normal(theta).sum(axis=1) + log_jacobian

    def flow_inverse(self, head: Node, t: Array, u: Array) -> Array:
        for layer in reversed(head["layers"]):
            a, b = self.split(u, u.shape[1] // 2)
            log_b, shift = self._coupling(layer["second"], a, t)
            b = (b - shift) * self.xp.exp(-log_b)
            log_a, shift = self._coupling(layer["first"], b, t)
            a = (a - shift) * self.xp.exp(-log_a)
            u = self._permuted(self.joined([a, b]), layer["unorder"])
            u = (u - self.arrays[layer["bias"]]) / self.arrays[layer["scale"]]
        return u


def _normal(x: Array) -> Array:
    return -0.5 * (x * x + math.log(2 * math.pi))
