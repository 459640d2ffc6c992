"""Ready-made networks. Each becomes a ``DeepSet`` once the data and the size of the output are known."""

from __future__ import annotations

from dataclasses import dataclass

from .. import checks
from ..data.inputs import Inputs
from .base import Network, Shape
from .layers import Chain, Conv, DeepSet, Dense, Flatten, GlobalMeanPool, Layer, NormalisedConv, Parallel


def perceptron(outputs: int, width: int, depth: int, activation: str = "relu") -> Chain:
    return Chain(*[Dense(width, activation)] * depth, Dense(outputs))


class _ReadyMade(Network):
    @property
    def takes_replicates(self) -> bool:
        return True

    @property
    def statistics(self) -> tuple[str, ...]:
        return ("logsamplesize",)


@dataclass(frozen=True)
class cnn(_ReadyMade):
    """A network for fields on a grid, built on averages of local features over the grid and the replicates.

    One path squares the output of linear filters, which gives the second moments that determine a Gaussian field.
    An ordinary nonlinear path beside it sees everything else. With ``Masking()``, the first path compares each cell
    with its observed neighbours (``NormalisedConv``). The logarithms of the averages go through two dense layers,
    with log m where m varies in training.

    ``ndim`` is the number of axes of the grid: by default two, or one for data sets that are a single series.
    ``channels`` is the number of filters in each path and ``width`` that of the dense layers.
    """

    ndim: int | None = None
    channels: int = 16
    width: int = 64

    def __post_init__(self) -> None:
        checks.set_fields(self, channels=checks.integer("channels", self.channels, 2))
        checks.set_fields(self, width=checks.integer("width", self.width))
        if self.ndim not in (None, 1, 2, 3):
            raise ValueError(f"ndim must be 1, 2 or 3; got {self.ndim!r}")

    def grid_rank(self, replicate: Shape | None = None, largest_m: int = 1) -> int:
        is_one_series = replicate is not None and len(replicate) == 1 and largest_m == 1
        return self.ndim or (1 if is_one_series else 2)

    def expand(self, inputs: Inputs, outputs: int) -> DeepSet:
        shape = inputs.shape

        def kernel(size: int) -> Shape:
            return tuple(min(size, n) for n in shape[:-1])

        def averaged(*layers: Layer) -> Chain:
            return Chain(*layers, GlobalMeanPool(), Flatten())

        half = self.channels // 2
        if inputs.masked:
            moments = [averaged(NormalisedConv((5,) * len(shape[:-1]), half))]
        else:  # The padded filters also see the edges of the grid, which a likelihood weighs differently.
            moments = [averaged(Conv(kernel(2), half, "abs2")), averaged(Conv(kernel(3), half, "abs2", pad="same"))]
        psi = Parallel(*moments, averaged(*(Conv(kernel(size), self.channels, "relu") for size in (3, 1))))
        return DeepSet(psi, perceptron(outputs, self.width, 2, "swish"), "logmean", self.statistics)


@dataclass(frozen=True)
class mlp(_ReadyMade):
    """A network for replicates that are numbers or vectors.

    ``depth`` dense layers of ``width`` units act on each replicate, and the last is squared. The logarithms of
    their averages go through two dense layers of 128 units, with log m where m varies in training.
    """

    width: int = 32
    depth: int = 3

    def __post_init__(self) -> None:
        checks.set_fields(self, width=checks.integer("width", self.width), depth=checks.integer("depth", self.depth))

    def expand(self, inputs: Inputs, outputs: int) -> DeepSet:
        psi = Chain(*[Dense(self.width, "relu")] * (self.depth - 1), Dense(self.width, "abs2"))
        return DeepSet(psi, perceptron(outputs, 128, 2, "swish"), "logmean", self.statistics)
