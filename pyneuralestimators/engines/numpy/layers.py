"""The layers and operations that numpy cannot share with torch. None of them is ever in training."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...nn.base import Node
from ..interpreter import Interpreter
from . import windows

ZERO = np.zeros((), np.float32)


def _sigmoid(x: NDArray) -> NDArray:
    return 1 / (1 + np.exp(-x))


def _swish(x: NDArray) -> NDArray:
    y = np.negative(x)
    np.exp(y, out=y)
    y += 1
    return np.divide(x, y, out=y)


def _logsquare(x: NDArray) -> NDArray:
    y = x * x
    y += 1
    return np.log(y, out=y)


ACTIVATIONS: dict[str, Callable[[NDArray], NDArray]] = {
    "identity": lambda x: x,
    "relu": lambda x: np.maximum(x, ZERO, out=x),
    "leakyrelu": lambda x: np.maximum(x, 0.01 * x),
    "elu": lambda x: np.where(x > 0, x, np.expm1(x)),
    "gelu": lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
    "swish": _swish,
    "softplus": lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "abs2": np.square,
    "logsquare": _logsquare,
}
INCREASING = {"identity", "relu", "leakyrelu", "elu", "softplus", "sigmoid", "tanh"}
"""These give the same after a maximum as before it."""


def fused(node: Any) -> Any:
    """The same network, in which a convolution and the max pooling that follows it are one ``PooledConv``."""
    if isinstance(node, list):
        return [fused(part) for part in node]
    if not isinstance(node, dict):
        return node
    node = {name: fused(part) for name, part in node.items()}
    if node.get("type") != "Chain":
        return node

    layers = node["layers"][:1]
    for layer in node["layers"][1:]:
        in_tiles = layer["type"] == "MaxPool" and layer["stride"] == layer["kernel"]
        if in_tiles and layers[-1]["type"] == "Conv" and layers[-1]["activation"] in INCREASING:
            layers[-1] |= {"type": "PooledConv", "tile": layer["kernel"]}
        else:
            layers.append(layer)
    return node | {"layers": layers}


class NumpyInterpreter(Interpreter):
    xp = np
    activations = ACTIVATIONS

    def constant(self, values: NDArray, like: NDArray) -> NDArray:
        return values.astype(np.float32)

    def logsumexp(self, x: NDArray) -> NDArray:
        return np.logaddexp.reduce(x, axis=1)

    def kernel(self, weight: NDArray, bias: NDArray | None = None) -> windows.Filters:
        return windows.Filters.of(weight, bias)

    def convolve(self, x: NDArray, kernel: Any, stride: Sequence[int], pad: Sequence[Sequence[int]]) -> NDArray:
        return windows.convolve(x, kernel, tuple(stride[::-1]), pad[::-1])

    def convolve_each(self, x: NDArray, window: NDArray) -> NDArray:
        each = x.reshape(-1, 1, *x.shape[2:])
        pad = [(n // 2, n // 2) for n in window.shape]
        return windows.convolve(each, self.kernel(window[None, None]), (1,) * window.ndim, pad).reshape(x.shape)

    def reduce_uneven(self, y: NDArray, m: NDArray, maximum: bool) -> NDArray:
        return (np.maximum if maximum else np.add).reduceat(y, np.cumsum(m) - m)

    def Dense(self, node: Node, x: NDArray) -> NDArray:
        y = x.dot(self.arrays[node["weight"]])
        y += self.arrays[node["bias"]]
        return y

    def PooledConv(self, node: Node, x: NDArray) -> NDArray:
        return windows.convolve(x, self.kernel_of(node), node["stride"][::-1], node["pad"][::-1], node["tile"][::-1])

    def MaxPool(self, node: Node, x: NDArray) -> NDArray:
        return windows.pooled(x, node["kernel"][::-1], node["stride"][::-1], np.maximum)

    def MeanPool(self, node: Node, x: NDArray) -> NDArray:
        return windows.pooled(x, node["kernel"][::-1], node["stride"][::-1], np.add) / math.prod(node["kernel"])

    def GlobalMeanPool(self, node: Node, x: NDArray) -> NDArray:
        """As a product, since numpy is slow to sum over axes that have the channels inside them."""
        cells = x.reshape(*x.shape[:2], -1)
        means = cells @ np.full(cells.shape[2], 1 / cells.shape[2], np.float32)
        return means.reshape(x.shape[:2] + (1,) * (x.ndim - 2))

    def BatchNorm(self, node: Node, x: NDArray) -> NDArray:
        arrays = (self.arrays[node[name]] for name in ("mean", "variance", "scale", "bias"))
        mean, variance, scale, bias = (array.reshape(-1, *[1] * (x.ndim - 2)) for array in arrays)
        return (x - mean) * (scale / np.sqrt(variance + 1e-5)) + bias

    def LayerNorm(self, node: Node, x: NDArray) -> NDArray:
        axes = tuple(range(1, x.ndim))
        centred = x - x.mean(axis=axes, keepdims=True)
        variance = np.square(centred).mean(axis=axes, keepdims=True)
        return centred / np.sqrt(variance + node["eps"]) * self.arrays[node["scale"]] + self.arrays[node["bias"]]

    def Dropout(self, node: Node, x: NDArray) -> NDArray:
        return x
