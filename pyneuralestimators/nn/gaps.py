"""Layers for grids with gaps. They take the channels ``z``, zero in the gaps, and then their masks ``w``."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from .. import checks
from .base import Node, Shape, Slots
from .layers import Layer, check_parts, sizes


class _Masked(Layer):
    needs_masks = True

    def _masked_grid(self, shape: Shape, kernel: Shape | None = None) -> Shape:
        grid = self._grid(shape, kernel)
        if shape[-1] % 2:
            raise ValueError(f"{self} needs data and their masks, as from Masking(); got {shape[-1]} channels")
        return grid


@dataclass(frozen=True)
class NormalisedConv(_Masked):
    """The squared difference between each observed cell and a learned weighted mean of its observed neighbours.

    It takes a grid with C channels of data ``z`` and then their masks ``w``, as ``Masking()`` gives them, and maps
    ``(*grid, 2 C)`` to ``(*grid, channels · C)``. Each output is

        w · (z − (k ∗ z) / (k ∗ w + c))² · (k ∗ w) / (k ∗ w + 1)

    Here ``∗`` is convolution, ``k = exp(weight)`` is a kernel with an empty centre, and ``c = exp(bias)`` is a
    constant. The last factor discounts cells with few observed neighbours.

    Args:
        kernel: The size of the neighbourhood along each axis of the grid. Each size must be odd.
        channels: The number of kernels, each of which acts on every channel of the data.

    Examples:
        >>> from pyneuralestimators import nn
        >>> psi = nn.Chain(nn.NormalisedConv((3, 3), 8), nn.GlobalMeanPool(), nn.Flatten())
    """

    kernel: Shape
    channels: int

    def __post_init__(self) -> None:
        checks.set_fields(self, kernel=sizes("kernel", self.kernel), channels=checks.integer("channels", self.channels))
        if not all(k % 2 for k in self.kernel):
            raise ValueError(f"the kernel of NormalisedConv must have odd sizes; got {self.kernel}")

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        grid = self._masked_grid(shape, self.kernel)
        node = {"type": "NormalisedConv", "kernel": self.kernel, "outputs": self.channels}
        node["weight"] = slots.add((*self.kernel, 1, self.channels), "decay")
        node["bias"] = slots.add((self.channels,), "shrinkage")
        return node, (*grid, self.channels * shape[-1] // 2)


@dataclass(frozen=True)
class _Around(_Masked):
    layer: Layer

    def __post_init__(self) -> None:
        check_parts(self, [self.layer])

    def parts(self) -> Iterator[Layer]:
        yield self
        yield from self.layer.parts()

    def _inner(self, shape: Shape, slots: Slots) -> tuple[Node, int]:
        """The node, and the number of channels that ``layer`` gives."""
        grid = self._masked_grid(shape)
        inner, result = self.layer.resolve(shape, slots)
        if result[:-1] != grid:
            raise ValueError(f"the layer in {type(self).__name__} must keep the grid {grid}; it gives {result[:-1]}")
        return {"type": type(self).__name__, "layer": inner}, result[-1]


class FillGaps(_Around):
    """A layer that fills the gaps of a grid, and passes on the data and their masks.

    It takes C channels of data ``z`` and then their masks ``w``, as ``Masking()`` gives them, and keeps the shape
    ``(*grid, 2 C)``. A gap first gets the weighted mean of the observed cells nearby, ``(k ∗ z) / (k ∗ w + 0.02)``,
    where ``∗`` is convolution. The weights are ``k = exp(1.5 (1 − distance))``, within three cells along each axis.

    Args:
        layer: A layer from the filled data and their masks, ``(*grid, 2 C)``, to a correction ``(*grid, C)``, which is
            added in the gaps.

    Examples:
        >>> from pyneuralestimators import nn
        >>> layer = nn.FillGaps(nn.Conv((3, 3), 1, pad="same"))
    """

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        node, channels = self._inner(shape, slots)
        if 2 * channels != shape[-1]:
            raise ValueError(f"the layer in FillGaps must give {shape[-1] // 2} channels; it gives {channels}")
        return node, shape


class Observed(_Around):
    """The output of a layer, times the share of the channels that were observed in each cell.

    It takes C channels of data and then their masks, as ``Masking()`` gives them. Its output is zero in the gaps, so
    they add nothing to a sum or a mean over the grid.

    Args:
        layer: A layer that keeps the grid, from ``(*grid, 2 C)`` to ``(*grid, channels)``.

    Examples:
        >>> from pyneuralestimators import nn
        >>> layer = nn.Observed(nn.Conv((3, 3), 16, "relu", pad="same"))
    """

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        node, channels = self._inner(shape, slots)
        return node, (*shape[:-1], channels)
