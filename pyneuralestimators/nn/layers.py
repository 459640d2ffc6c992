"""Layers: descriptions that hold no weights and infer their input sizes. Names and conventions are Flux's."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from .. import checks
from .base import Layer, Node, Shape, Slots
from .modules import is_module

ACTIVATIONS = (
    *("identity", "relu", "leakyrelu", "elu", "gelu", "swish", "softplus", "sigmoid", "tanh"),
    *("abs2", "logsquare"),  # x² and log(1 + x²)
)


def sizes(name: str, value: Any, ndim: int | None = None) -> Shape:
    found = tuple(value) if isinstance(value, Sequence) else (value,) * (ndim or 1)
    if not 1 <= len(found) <= 3 or len(found) != (ndim or len(found)):
        raise ValueError(f"{name} must give a size for each of {ndim or 'one to three'} axes; got {value!r}")
    return tuple(checks.integer(name, size) for size in found)


def _padding(pad: Any, ndim: int) -> int | str | Shape:
    if pad == "same":
        return "same"
    if isinstance(pad, tuple | list) and len(pad) == 2 * ndim:
        return tuple(checks.integer("pad", end, 0) for end in pad)
    return checks.integer(f"pad, unless it is 'same' or has {2 * ndim} entries,", pad, 0)


def _activation(name: str | None) -> str:
    return checks.choice("activation", "identity" if name is None else name, ACTIVATIONS)


@dataclass(frozen=True)
class Dense(Layer):
    """A fully connected layer, ``activation(W x + b)``, from a vector of any length to one of ``width`` entries.

    Args:
        width: The number of outputs.
        activation: The name of a function that is applied to each output. ``Activation`` lists them.
        init: How ``W`` starts: ``"glorot"`` (uniform, scaled to the layer), ``"orthogonal"`` or ``"zeros"``.

    Examples:
        >>> from pyneuralestimators import nn
        >>> nn.Dense(64, "relu")
        Dense(width=64, activation='relu')
    """

    width: int
    activation: str = "identity"
    init: str = field(default="glorot", metadata=checks.OPTIONAL, repr=False)

    may_end = True

    def __post_init__(self) -> None:
        checks.set_fields(self, width=checks.integer("width", self.width), activation=_activation(self.activation))
        checks.choice("init", self.init, ("glorot", "orthogonal", "zeros"))

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        if len(shape) > 1:
            raise ValueError(f"{self} receives a grid of shape {shape}; put Flatten() before it")
        node = {"type": "Dense", "inputs": shape[0], "outputs": self.width, "activation": self.activation}
        node |= {"weight": slots.add((self.width, shape[0]), self.init), "bias": slots.add((self.width,), "zeros")}
        return node, (self.width,)


@dataclass(frozen=True)
class Conv(Layer):
    """A convolution, which slides learned filters over a grid: ``(*grid, inputs)`` to ``(*new grid, channels)``.

    Args:
        kernel: The size of a filter along each axis of the grid, of which there may be one to three.
        channels: The number of filters.
        activation: The name of a function that is applied to each output. ``Activation`` lists them.
        stride: The number of cells that a filter moves at a time, for all the axes or for each.
        pad: The number of zeros at each end of each axis, or a number for each end of each axis in turn. ``"same"``
            keeps the size of the grid, and puts the odd cell of an even kernel at the start.
        bias: Whether each filter adds a learned constant.
        init: How the filters start: ``"glorot"``, ``"zeros"`` or ``"contrast"``. The last starts them as
            differences, and is the default where they are squared.

    Examples:
        >>> from pyneuralestimators import nn
        >>> layer = nn.Conv((3, 3), 32, "relu", pad="same")
    """

    kernel: Shape
    channels: int
    activation: str = "identity"
    stride: int | Shape = 1
    pad: int | str | Shape = 0
    bias: bool = True
    init: str | None = field(default=None, metadata=checks.OPTIONAL, repr=False)

    def __post_init__(self) -> None:
        kernel = sizes("kernel", self.kernel)
        checks.set_fields(
            self,
            kernel=kernel,
            channels=checks.integer("channels", self.channels),
            activation=_activation(self.activation),
            stride=sizes("stride", self.stride, len(kernel)),
            pad=_padding(self.pad, len(kernel)),
        )
        checks.choice("init", self.init or "glorot", ("glorot", "contrast", "zeros"))

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        stride = sizes("stride", self.stride)
        if isinstance(self.pad, str):
            pad = [(k // 2, (k - 1) // 2) for k in self.kernel]
        elif isinstance(self.pad, tuple):
            pad = list(zip(self.pad[::2], self.pad[1::2], strict=True))
        else:
            pad = [(self.pad, self.pad)] * len(self.kernel)
        grid = self._slide(shape, self.kernel, stride, [sum(ends) for ends in pad])
        node = {"type": "Conv", "inputs": shape[-1], "outputs": self.channels, "activation": self.activation}
        node |= {"kernel": self.kernel, "stride": stride, "pad": pad}
        rule = self.init or ("contrast" if self.activation == "abs2" else "glorot")
        node["weight"] = slots.add((*self.kernel, shape[-1], self.channels), rule)
        node["bias"] = slots.add((self.channels,), "zeros") if self.bias else None
        return node, (*grid, self.channels)


@dataclass(frozen=True)
class Activation(Layer):
    """A function that is applied to each value alone. It has no weights, and keeps the shape.

    Args:
        activation: ``"relu"``, ``"leakyrelu"``, ``"elu"``, ``"gelu"``, ``"swish"``, ``"softplus"``, ``"sigmoid"``,
            ``"tanh"``, ``"identity"``, ``"abs2"`` for x², or ``"logsquare"`` for log(1 + x²).

    Examples:
        >>> from pyneuralestimators import nn
        >>> mean_square = nn.Chain(nn.Activation("abs2"), nn.GlobalMeanPool(), nn.Flatten())
    """

    activation: str

    may_end = True

    def __post_init__(self) -> None:
        checks.set_fields(self, activation=_activation(self.activation))

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        return {"type": "Activation", "activation": self.activation}, shape


@dataclass(frozen=True)
class Logarithms(Layer):
    """``log(x + 1e-4)`` of the first entries of a vector. The others pass on unchanged.

    Args:
        count: The number of entries to take logarithms of. They must not be negative.

    Examples:
        >>> from pyneuralestimators import nn
        >>> network = nn.DeepSet(nn.Dense(8, "abs2"), nn.Chain(nn.Logarithms(8), nn.Dense(1)))
    """

    count: int

    def __post_init__(self) -> None:
        checks.set_fields(self, count=checks.integer("count", self.count))

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        if len(shape) > 1 or shape[0] < self.count:
            raise ValueError(f"{self} needs a vector of at least {self.count}; it receives the shape {shape}")
        return {"type": "Logarithms", "count": self.count}, shape


@dataclass(frozen=True)
class _Pool(Layer):
    kernel: Shape
    stride: int | Shape | None = None

    def __post_init__(self) -> None:
        kernel = sizes("kernel", self.kernel)
        stride = kernel if self.stride is None else sizes("stride", self.stride, len(kernel))
        checks.set_fields(self, kernel=kernel, stride=stride)

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        grid = self._slide(shape, self.kernel, sizes("stride", self.stride))
        return {"type": type(self).__name__, "kernel": self.kernel, "stride": self.stride}, (*grid, shape[-1])


class MaxPool(_Pool):
    """The maximum of each channel over small windows, which makes the grid coarser.

    Args:
        kernel: The size of a window along each axis of the grid.
        stride: The number of cells between one window and the next. By default the windows do not overlap.

    Examples:
        >>> from pyneuralestimators import nn
        >>> nn.MaxPool((2, 2))
        MaxPool(kernel=(2, 2), stride=(2, 2))
    """


class MeanPool(_Pool):
    """The mean of each channel over small windows, which makes the grid coarser.

    Args:
        kernel: The size of a window along each axis of the grid.
        stride: The number of cells between one window and the next. By default the windows do not overlap.

    Examples:
        >>> from pyneuralestimators import nn
        >>> layer = nn.MeanPool((3, 3), stride=1)
    """


@dataclass(frozen=True)
class _GlobalPool(Layer):
    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        return {"type": type(self).__name__}, (*(1 for _ in self._grid(shape)), shape[-1])


class GlobalMeanPool(_GlobalPool):
    """The mean of each channel over the whole grid. With ``Flatten`` after it, that gives ``(channels,)``.

    Examples:
        >>> from pyneuralestimators import nn
        >>> psi = nn.Chain(nn.Conv((3, 3), 16, "relu"), nn.GlobalMeanPool(), nn.Flatten())
    """


class GlobalMaxPool(_GlobalPool):
    """The maximum of each channel over the whole grid. With ``Flatten`` after it, that gives ``(channels,)``.

    Examples:
        >>> from pyneuralestimators import nn
        >>> psi = nn.Chain(nn.Conv((3, 3), 16, "relu"), nn.GlobalMaxPool(), nn.Flatten())
    """


@dataclass(frozen=True)
class Flatten(Layer):
    """A grid ``(*grid, channels)`` as one vector, in column-major order.

    Examples:
        >>> from pyneuralestimators import nn
        >>> network = nn.Chain(nn.Conv((3, 3), 4, "relu"), nn.Flatten(), nn.Dense(1))
    """

    passes_on = True

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        return {"type": "Flatten"}, (math.prod(shape),)


@dataclass(frozen=True)
class BatchNorm(Layer):
    """Standardises each channel, and gives it a learned scale and shift. It keeps the shape.

    Training uses the mean and variance of each batch, and later use takes their running averages.

    Args:
        activation: The name of a function that is applied to each output. ``Activation`` lists them.

    Examples:
        >>> from pyneuralestimators import nn
        >>> block = nn.Chain(nn.Conv((3, 3), 16, bias=False), nn.BatchNorm("relu"))
    """

    activation: str = "identity"

    def __post_init__(self) -> None:
        checks.set_fields(self, activation=_activation(self.activation))

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        rules = {"bias": "zeros", "scale": "ones", "mean": "zeros", "variance": "ones"}
        node = {"type": "BatchNorm", "inputs": shape[-1], "activation": self.activation}
        return node | {name: slots.add(shape[-1:], rule) for name, rule in rules.items()}, shape


@dataclass(frozen=True)
class LayerNorm(Layer):
    """Standardises each replicate over all its values, and gives each a learned scale and shift. It keeps the shape.

    Args:
        activation: The name of a function that is applied to each output. ``Activation`` lists them.
        eps: What is added to the variance.

    Examples:
        >>> from pyneuralestimators import nn
        >>> block = nn.Chain(nn.Dense(64), nn.LayerNorm("relu"))
    """

    activation: str = "identity"
    eps: float = field(default=1e-10, metadata=checks.OPTIONAL)

    def __post_init__(self) -> None:
        checks.set_fields(self, activation=_activation(self.activation), eps=checks.positive("eps", self.eps))

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        node = {"type": "LayerNorm", "shape": shape, "activation": self.activation, "eps": self.eps}
        return node | {"scale": slots.add(shape, "ones"), "bias": slots.add(shape, "zeros")}, shape


@dataclass(frozen=True)
class Dropout(Layer):
    """Sets values to zero at random, and scales up the others to keep their mean. It acts only in training.

    Args:
        p: The probability that a value is set to zero.

    Examples:
        >>> from pyneuralestimators import nn
        >>> phi = nn.Chain(nn.Dense(64, "relu"), nn.Dropout(0.1), nn.Dense(1))
    """

    p: float

    passes_on = True

    def __post_init__(self) -> None:
        if not 0 <= self.p < 1:
            raise ValueError(f"p must lie in [0, 1); got {self.p!r}")
        checks.set_fields(self, p=float(self.p))

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        return {"type": "Dropout", "p": self.p}, shape


@dataclass(frozen=True)
class ResidualBlock(Layer):
    """``relu(x + f(x))``, where ``f`` is two convolutions with batch normalisation, as in NeuralEstimators.jl.

    It takes ``(*grid, inputs)`` to ``(*grid / stride, channels)``. Where that changes the shape, ``x`` goes through a
    1 × 1 convolution.

    Args:
        kernel: The size of the filters along each axis of the grid.
        channels: The number of filters.
        stride: The factor by which the grid is made coarser.

    Examples:
        >>> from pyneuralestimators import nn
        >>> psi = nn.Chain(nn.ResidualBlock((3, 3), 16, stride=2), nn.GlobalMeanPool(), nn.Flatten())
    """

    kernel: Shape
    channels: int
    stride: int = 1

    def __post_init__(self) -> None:
        checks.set_fields(
            self,
            kernel=sizes("kernel", self.kernel),
            channels=checks.integer("channels", self.channels),
            stride=checks.integer("stride", self.stride),
        )

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        def conv(kernel: Shape, stride: int) -> Conv:
            return Conv(kernel, self.channels, stride=stride, pad="same", bias=False)

        layers = Chain(conv(self.kernel, self.stride), BatchNorm("relu"), conv(self.kernel, 1), BatchNorm())
        body, result = layers.resolve(shape, slots)
        shortcut = None
        if self.stride > 1 or shape[-1] != self.channels:
            shortcut, _ = Chain(conv((1,) * len(self.kernel), self.stride), BatchNorm()).resolve(shape, slots)
        return {"type": "ResidualBlock", "body": body, "shortcut": shortcut}, result


def check_parts(container: Layer, layers: Sequence[Any]) -> None:
    if not layers or not all(isinstance(layer, Layer) and not layer.takes_replicates for layer in layers):
        advice = ". A torch module may be psi, phi or the whole network" if any(map(is_module, layers)) else ""
        raise TypeError(
            f"{type(container).__name__} takes one or more layers other than DeepSet; got {layers!r}{advice}"
        )


@dataclass(frozen=True, init=False, repr=False)
class _Container(Layer):
    layers: tuple[Layer, ...]

    def __init__(self, *layers: Layer) -> None:
        check_parts(self, layers)
        checks.set_fields(self, layers=layers)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.layers))})"

    def parts(self) -> Iterator[Layer]:
        yield self
        for layer in self.layers:
            yield from layer.parts()


class Chain(_Container):
    """Layers that are applied one after another. Alone, it is a network for data sets of one replicate.

    Args:
        *layers: One or more layers. Each finds the size of its input from the one before.

    Examples:
        >>> from pyneuralestimators import nn
        >>> phi = nn.Chain(nn.Dense(64, "relu"), nn.Dense(1))
    """

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        nodes = []
        for layer in self.layers:
            node, shape = layer.resolve(shape, slots)
            nodes.append(node)
        return {"type": "Chain", "layers": nodes}, shape


class Parallel(_Container):
    """Layers that are applied side by side to one input. Their outputs are joined end to end.

    Args:
        *layers: One or more layers, each of which gives a vector.

    Examples:
        >>> from pyneuralestimators import nn
        >>> moments = nn.Parallel(nn.Dense(2), nn.Dense(3, "abs2"))
    """

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        nodes, shapes = zip(*(layer.resolve(shape, slots) for layer in self.layers), strict=True)
        if any(len(result) > 1 for result in shapes):
            raise ValueError(f"each branch of Parallel must end in a vector, as after Flatten(); got {shapes}")
        return {"type": "Parallel", "layers": list(nodes)}, (sum(result[0] for result in shapes),)
