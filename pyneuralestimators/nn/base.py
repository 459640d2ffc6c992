"""What the package asks of a network, whatever it is made from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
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


def holds(node: Any, kind: str) -> bool:
    """Whether a layer of this type is anywhere in ``node``."""
    if isinstance(node, dict):
        return node.get("type") == kind or holds(list(node.values()), kind)
    return isinstance(node, list) and any(holds(part, kind) for part in node)


@dataclass
class Slots:
    """The arrays of a network, in the order of Flux's fields: a shape and a rule for the initial values each."""

    arrays: list[tuple[Shape, str]] = field(default_factory=list)

    def add(self, shape: Shape, rule: str) -> int:
        self.arrays.append((shape, rule))
        return len(self.arrays) - 1

    def start_from(self, index: int, rule: str) -> None:
        """Give an array another rule."""
        self.arrays[index] = self.arrays[index][0], rule


class Network:
    """A description of a network, which holds no weights."""

    only_engine: ClassVar[str | None] = None
    """The engine that it needs, if it does not run on all."""
    is_code: ClassVar[bool] = False
    """Whether using it runs code that it holds."""
    is_ready_made: ClassVar[bool] = False
    """Whether training may choose its inputs and layers to suit the data."""
    takes_sites: ClassVar[bool] = False
    """Whether its data come from ``spatialgraph``."""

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

    def with_sample_size(self) -> Network:
        """A network that is told m, if it can be and would not otherwise know it."""
        return self

    def after_pooling(self) -> Network:
        """The network that takes its pooled summaries as the one replicate of a data set."""
        raise ValueError(
            "freeze_summary_network needs cnn(), mlp() or an nn.DeepSet; for Julia source, use ne.jl.train"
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
