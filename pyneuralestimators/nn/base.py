"""What the package asks of a network, whatever it is made from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ..data.inputs import Inputs
from ..data.scaling import Affine
from ..data.sets import Sets

Shape = tuple[int, ...]
"""One replicate as Flux sees it: ``(features,)``, or ``(*grid, channels)``."""

Node = dict[str, Any]
"""A layer with its sizes filled in, which is what an engine builds from."""


def nodes_of(node: Any, kind: str) -> Iterator[Node]:
    """The layers of this type that are anywhere in ``node``."""
    if isinstance(node, dict) and node.get("type") == kind:
        yield node
    elif isinstance(node, dict | list):
        for part in node.values() if isinstance(node, dict) else node:
            yield from nodes_of(part, kind)


@dataclass
class Slots:
    """The arrays of a network, in the order of Flux's fields: a shape and a rule for the initial values each."""

    arrays: list[tuple[Shape, str]] = field(default_factory=list)
    given: dict[int, NDArray] = field(default_factory=dict, compare=False)
    """The initial values of those that have the rule ``"given"``."""

    def add(self, shape: Shape, rule: str) -> int:
        self.arrays.append((shape, rule))
        return len(self.arrays) - 1

    def add_given(self, values: NDArray) -> int:
        self.given[len(self.arrays)] = values
        return self.add(values.shape, "given")

    def start_from(self, index: int, rule: str) -> None:
        """Give an array another rule."""
        self.arrays[index] = self.arrays[index][0], rule


class Network:
    """A description of a network, which holds no weights."""

    is_code: ClassVar[bool] = False
    """Whether using it runs code that it holds."""
    is_ready_made: ClassVar[bool] = False
    """Whether training may choose its inputs and layers to suit the data."""
    takes_sites: ClassVar[bool] = False
    """Whether its data come from ``spatialgraph``."""

    @property
    def only_engine(self) -> str | None:
        """The engine that it needs, if it does not run on all."""
        return None

    @property
    def lacks_modules(self) -> bool:
        """Whether it was read from a file, and must be given its torch modules again."""
        return False

    def with_modules(self, given: Any) -> Network:
        """With the torch modules that it lacks, from a network that is built in the same way."""
        return self

    def grid_rank(self, replicate: Shape | None = None, largest_m: int = 1) -> int:
        """How many axes of a replicate it convolves over; before the data are known, how many it is likely to."""
        return 0

    @property
    def may_take_cube(self) -> bool:
        """Whether data with a dimension of time beside their rows and columns may decide its number of axes."""
        return False

    def check_any_size(self, inputs: Inputs) -> None:
        """Refuse grids of several sizes, unless the same weights serve for all."""
        raise ValueError(
            "the grids differ in size, which a network from Julia source cannot be told; use layers from nn, or "
            "ne.jl.train"
        )

    def prepared_for(self, inputs: Inputs, sample: Sequence[Sets]) -> Inputs:
        """``inputs`` with whatever it must learn from a ``sample`` of the training data before they can be encoded."""
        return inputs

    @property
    def takes_replicates(self) -> bool:
        """Whether it takes any number of replicates, and set-level inputs."""
        return False

    @property
    def statistics(self) -> tuple[str, ...]:
        """The fixed statistics that are to be computed for it."""
        return ()

    def with_sample_size(self, is_followed: bool) -> Network:
        """A network that is told m, if it can be and would not otherwise know it. A head may follow it."""
        return self

    def after_pooling(self) -> Network:
        """The network that takes its pooled summaries as the one replicate of a data set."""
        raise ValueError(
            "freeze_summary_network needs cnn(), mlp() or an nn.DeepSet, whose psi may be a torch module; for Julia "
            "source, use ne.jl.train"
        )

    @property
    def has_head(self) -> bool:
        """Whether it includes the layers that an estimator would put after the summaries."""
        return False

    @property
    def last_activation(self) -> str:
        """What constrains its outputs: ``"identity"``, an activation, or ``"unknown"``."""
        return "unknown"

    def scaled(self, inputs: Inputs, sample: Sequence[Sets], rng: np.random.Generator) -> Inputs:
        """``inputs`` in the layout and on the scale that suit it, given a ``sample`` of the training data."""
        return inputs.scaled_to(sample, rng)

    def output_scale(self, scale: Affine) -> Affine:
        """As much of the parameters' standardising ``scale`` as suits it."""
        return scale

    def expand(self, inputs: Inputs, outputs: int, largest_m: int) -> Network:
        """The network for these inputs. One that leaves the size of its output open is given ``outputs``."""
        return self

    def describe(self, inputs: Inputs, slots: Slots) -> tuple[Node, Shape]:
        """What an engine builds from, and the shape of the output. The arrays are added to ``slots``."""
        raise NotImplementedError

    def own_weights(self, rng: np.random.Generator) -> list[NDArray]:
        """The initial values of the arrays that it added with the rule ``"own"``."""
        return []

    def check_without_probe(self) -> None:
        """Refuse to run, if weights that came with no probe may since have changed their meaning."""


class Layer(Network):
    """A part of a network."""

    needs_masks: ClassVar[bool] = False
    passes_on: ClassVar[bool] = False
    """Whether a trained one leaves the values as they are."""
    may_end: ClassVar[bool] = False
    """Whether its ``activation`` is all that constrains its outputs."""

    @property
    def window(self) -> Shape:
        """The cells that it takes at a time, if it slides over a grid."""
        return getattr(self, "kernel", ())

    def resolve(self, shape: Shape, slots: Slots) -> tuple[Node, Shape]:
        """The layer for inputs of ``shape``, and the shape of its output. Its arrays are added to ``slots``."""
        raise NotImplementedError

    def resolve_as_phi(self, size: int, q: int, slots: Slots) -> tuple[Node, Shape]:
        """The same for a vector that ends in a DeepSet's statistics and then ``q`` columns of X."""
        return self.resolve((size,), slots)

    def passing_size(self) -> Layer:
        """As a ``phi`` that is given log m unasked. One whose input has a fixed size passes that on to the head."""
        return self

    def parts(self) -> Iterator[Layer]:
        """The layer and all those inside it, in order."""
        yield self

    def grid_rank(self, replicate: Shape | None = None, largest_m: int = 1) -> int:
        return next((len(part.window) for part in self.parts() if part.window), 0)

    @property
    def last_activation(self) -> str:
        acting = [part for part in self.parts() if not part.passes_on]
        return getattr(acting[-1], "activation", "unknown") if acting and acting[-1].may_end else "unknown"

    def settled(self, node: Node) -> Layer:
        """With whatever it is to keep of the ``node`` that it resolved to."""
        return self

    def expand(self, inputs: Inputs, outputs: int, largest_m: int) -> Network:
        for part in self.parts():
            if part.needs_masks and not inputs.masked:
                name = type(part).__name__
                raise ValueError(f"{name} needs the masks that encoding=Masking() gives; pass the gaps as NaN")
        return self

    def check_any_size(self, inputs: Inputs) -> None:
        larger = tuple(2 * n if axis in inputs.free_axes else n for axis, n in enumerate(inputs.replicate))
        own, other = Slots(), Slots()
        self.describe(inputs, own)
        self.describe(replace(inputs, replicate=larger), other)
        if own != other:
            raise ValueError(
                "the grids differ in size, but the network's weights depend on it; put GlobalMeanPool() before "
                "Flatten(), or use cnn()"
            )
        if {"samplecovariance", "samplecorrelation"} & set(self.statistics):
            raise ValueError("the grids differ in size, so they have no one sample covariance or correlation")

    def describe(self, inputs: Inputs, slots: Slots) -> tuple[Node, Shape]:
        return self.resolve(inputs.shape, slots)

    def _grid(self, shape: Shape, kernel: Shape | None = None) -> Shape:
        if len(shape) == 1 or len(shape) != len(kernel or shape[1:]) + 1:
            raise ValueError(f"{self} cannot follow a layer whose output has the shape {shape} (grid, then channels)")
        return shape[:-1]

    def _slide(self, shape: Shape, kernel: Shape, stride: Shape, pad: Sequence[int] = (0, 0, 0)) -> Shape:
        grid = self._grid(shape, kernel)
        result = tuple((n + p - k) // s + 1 for n, k, s, p in zip(grid, kernel, stride, pad, strict=False))
        if min(result) < 1:
            raise ValueError(f"{self} does not fit the grid of {grid} that reaches it; use larger data or fewer layers")
        return result
