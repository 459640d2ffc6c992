"""Ready-made networks. Each becomes a ``DeepSet`` once the data and the size of the output are known."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from .. import checks
from ..data.inputs import Inputs
from ..data.residuals import Residuals
from ..data.sets import Sets
from .base import Network, Shape
from .deepset import DeepSet
from .gaps import FillGaps, Observed
from .layers import Activation, Chain, Conv, Dense, Flatten, GlobalMeanPool, Layer, Logarithms, Parallel

FEWEST_CELLS = 9
"""A pyramid ends before it would have fewer cells than this."""


def perceptron(outputs: int, width: int, depth: int, activation: str = "relu") -> Chain:
    return Chain(*[Dense(width, activation)] * depth, Dense(outputs))


def with_linear_path(outputs: int, hidden: Sequence[Layer], linear: int) -> Chain:
    """A network that is linear in ``linear`` directions, beside whatever its ``hidden`` layers add."""
    return Chain(Parallel(Chain(*hidden), Dense(linear)), Dense(outputs))


class _ReadyMade(Network):
    is_ready_made = True

    @property
    def takes_replicates(self) -> bool:
        return True

    @property
    def statistics(self) -> tuple[str, ...]:
        return ("logsamplesize",)


@dataclass(frozen=True)
class cnn(_ReadyMade):
    """A ready-made convolutional network, for fields on a grid and for series.

    It takes data sets of m fields, ``(m, H, W)``, or of m series, ``(m, n)``. Any further axes are channels, which are
    several variables in each cell. The estimator sets the size of its output. If the size of the grid varies in
    training, the network is told it, and takes any size in that range.

    Linear filters act on the data, and again and again on their own output at half the resolution. The squares at each
    level of this pyramid are averaged over the grid and the replicates, which gives the second moments that determine a
    Gaussian field. A nonlinear pyramid beside it sees everything else. With ``Masking()``, the gaps are first filled by
    ``FillGaps``. All the averages go through two dense layers, with log m where m varies in training.

    Args:
        ndim: The number of axes of the grid: 1, 2 or 3. By default it is two; one for data sets that are a single
            series; and three for an xarray with dimensions named like time, rows and columns.
        channels: The number of filters at each level.
        width: The number of units in each dense layer.

    Examples:
        >>> import pyneuralestimators as ne
        >>> model = ne.models.GaussianProcess((8, 8))
        >>> estimator = ne.train(
        ...     ne.nn.cnn(), sampler=model.prior, simulator=model.simulate, K=1000, epochs=2, seed=1, verbose=False)
        >>> Z = model.simulate([0.1, 0.2, 0.3], rng=2)
        >>> Z.shape, ne.estimate(estimator, Z).shape
        ((3, 1, 8, 8), (3, 1))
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

    @property
    def may_take_cube(self) -> bool:
        return self.ndim is None

    def expand(self, inputs: Inputs, outputs: int, largest_m: int) -> DeepSet:
        grid, variables = inputs.shape[:-1], inputs.shape[-1] // 2
        width = 5 if sum(n > 1 for n in grid) == 1 else 3
        kernel = tuple(width if n > 1 else 1 for n in grid)
        halvings = _halvings(grid)

        def conv(activation: str = "identity", stride: int = 1, init: str | None = None) -> Conv:
            return Conv(kernel, self.channels, activation, stride, "same", init=init)

        mean = Chain(GlobalMeanPool(), Flatten())
        mean_square = Chain(Activation("abs2"), mean)
        filters = conv(init="contrast")
        coarser = _pyramid(conv(stride=2), mean_square, halvings)
        nonlinear = Chain(Activation("logsquare"), Parallel(mean, _pyramid(conv("swish", 2), mean, halvings)))
        if inputs.takes_gaps:
            correction = Chain(conv("swish"), Conv(kernel, variables, pad="same", init="zeros"))
            at_observed = Chain(Observed(filters), Parallel(mean_square, nonlinear))
            psi = Chain(FillGaps(correction), Parallel(Chain(filters, coarser), at_observed))
        else:
            within_grid = Observed(filters) if inputs.masked else filters  # Grids of several sizes are padded.
            psi = Chain(within_grid, Parallel(coarser, mean_square, nonlinear))

        positive = Logarithms((halvings + 2) * self.channels)
        return DeepSet(psi, Chain(positive, perceptron(outputs, self.width, 2, "swish")), "mean", self.statistics)


def _halvings(grid: Shape) -> int:
    count = 1
    while math.prod(-(-n // 2 ** (count + 1)) for n in grid) >= FEWEST_CELLS:
        count += 1
    return count


def _pyramid(step: Layer, summary: Layer, levels: int) -> Layer:
    """``step`` again and again, with the ``summary`` of each result."""
    return Chain(step, summary if levels == 1 else Parallel(summary, _pyramid(step, summary, levels - 1)))


@dataclass(frozen=True)
class mlp(_ReadyMade):
    """A ready-made network of dense layers, for replicates that are numbers or vectors.

    It takes data sets ``(m,)`` or ``(m, n)``, and its result does not depend on the order of the m replicates. The
    estimator sets the size of its output.

    Three paths act on each replicate: dense layers, of which the last is squared; the squares of linear combinations,
    which give second moments; and linear combinations themselves. Their averages, the first two as logarithms, go
    through three dense layers and a linear path, with log m where m varies in training. The layers grow with the number
    of parameters and the size of a replicate.

    Where every data set in training is a single replicate, there are no moments to pool. One wide layer then takes the
    place of the first two paths, and ``width`` and ``depth`` play no part.

    Args:
        width: The number of units in each layer of the first path.
        depth: The number of layers in that path.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.PointEstimator(ne.nn.mlp(width=16, depth=2))
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=1000, epochs=2, seed=1, verbose=False)
        >>> Z = np.linspace(-1, 3, 20)
        >>> np.allclose(ne.estimate(estimator, Z), ne.estimate(estimator, Z[::-1]), atol=1e-4)
        True
    """

    width: int = 32
    depth: int = 3

    def __post_init__(self) -> None:
        checks.set_fields(self, width=checks.integer("width", self.width), depth=checks.integer("depth", self.depth))

    def expand(self, inputs: Inputs, outputs: int, largest_m: int) -> DeepSet:
        (size,) = inputs.shape
        hidden = Dense(min(max(128, outputs), 256), "swish")
        linear = Dense(min(size, max(outputs, 64)), init="orthogonal")
        phi = with_linear_path(outputs, [hidden] * (3 if largest_m > 1 else 2), outputs)
        if largest_m == 1:
            psi = Parallel(Dense(hidden.width // 2, "logsquare"), Dense(hidden.width // 2, "swish"), linear)
            return DeepSet(psi, phi, "mean", self.statistics)

        deep = Chain(*[Dense(self.width, "relu")] * (self.depth - 1), Dense(self.width, "abs2"))
        squares = Dense(min(size * (size + 3) // 2, 64), "abs2")
        psi = Parallel(deep, squares, linear)
        return DeepSet(psi, Chain(Logarithms(self.width + squares.width), phi), "mean", self.statistics)


@dataclass(frozen=True)
class gnn(mlp):
    """A ready-made network for data at irregular sites, in any layout and of any number.

    It takes the result of ``spatialgraph(S, Z)``, for n sites ``(n, 2)`` and m replicates at them ``(m, n)``. The
    estimator sets the size of its output. Missing stations are left out, so they need no ``Masking()``.

    Each site is joined to its ten nearest neighbours among those before it, in an order that is spread over the region.
    Its value is predicted from theirs under 15 fixed covariances. The residuals, the value itself, and the values and
    distances of three neighbours go through the layers of ``mlp()``, which are averaged over the sites and the
    replicates. The last layers are also told the likelihood under each covariance, m, and the number, spacing and
    extent of the sites.

    Args:
        width: The number of units in each dense layer that acts on a site.
        depth: The number of those layers.
        directions: By default the network sees only distances, so turning the sites changes nothing. Pass ``True`` for
            a model whose dependence differs with direction. That adds covariances that are stretched in four
            directions.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> sites = np.random.default_rng(1).random((40, 2))
        >>> model = ne.models.GaussianProcess(sites=sites)
        >>> estimator = ne.train(
        ...     ne.nn.gnn(), sampler=model.prior, simulator=model.simulate, K=1000, epochs=2, seed=1, verbose=False)
        >>> Z = model.simulate([0.1, 0.2, 0.3], rng=2)  # A spatialgraph of three data sets.
        >>> ne.estimate(estimator, Z).shape
        (3, 1)
    """

    directions: bool = False

    takes_sites = True

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.set_fields(self, directions=bool(self.directions))

    def prepared_for(self, inputs: Inputs, sample: Sequence[Sets]) -> Inputs:
        data_sets = [one for sets in sample for one in sets.sites]
        return replace(inputs, residuals=Residuals.suited_to(data_sets, self.directions))

    def expand(self, inputs: Inputs, outputs: int, largest_m: int) -> DeepSet:
        return super().expand(inputs, outputs, largest_m=2)  # The values of one replicate are pooled too.
