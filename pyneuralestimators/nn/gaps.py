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

    It gives, for each channel of the data ``z`` and each of ``channels`` kernels ``k = exp(weight)`` with an empty
    centre and constants ``c = exp(bias)``::

        w · (z − (k ∗ z) / (k ∗ w + c))² · (k ∗ w) / (k ∗ w + 1)

    Here ``w`` is the mask. The last factor discounts cells with few observed neighbours.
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
    """Fills the gaps, and passes on the data and their masks.

    A gap first gets the weighted mean of the observed cells nearby, ``(k ∗ z) / (k ∗ w + 0.02)``. The weights are
    ``k = exp(1.5 (1 − distance))``, within three cells along each axis. Then ``layer``, which is given the result and
    the masks, adds a correction in the gaps.
    """

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        node, channels = self._inner(shape, slots)
        if 2 * channels != shape[-1]:
            raise ValueError(f"the layer in FillGaps must give {shape[-1] // 2} channels; it gives {channels}")
        return node, shape


class Observed(_Around):
    """The output of ``layer``, times the share of the channels that were observed in each cell."""

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        node, channels = self._inner(shape, slots)
        return node, (*shape[:-1], channels)
