"""A Flux network that is known by its Julia source."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import checks
from ...data.inputs import Inputs
from ...data.layout import grid_ranks
from ...data.scaling import Affine
from ...data.sets import Sets
from ...nn.base import Network, Node, Shape, Slots
from ..probe import made_up
from .runtime import JuliaError, call


@dataclass(frozen=True, repr=False)
class JuliaNetwork(Network):
    """What ``juliaeval`` makes of a Flux network. It runs on the Julia engine only."""

    source: str
    ndim: int
    """The number of axes that its first convolution runs over, which is the first guess at those of the grid."""
    deepset: bool
    whole: bool
    """Whether the source ends in an estimator, and so includes the layers that follow the summaries."""
    linear_input: bool
    """Whether the data meet a dense or convolutional layer first, so that they may be standardised."""
    linear_output: bool
    """Whether the outputs are unconstrained, so that the parameters may be standardised."""
    constants: NDArray[np.uint8] | None = field(default=None, compare=False, metadata=checks.OPTIONAL)
    """The values of the global variables that its functions use. ``julia/src/source.jl`` has the layout."""

    is_code = True

    def __post_init__(self) -> None:
        if self.constants is not None and (self.constants.dtype != np.uint8 or self.constants.ndim != 1):
            raise ValueError("its constants and its description do not fit")

    def __repr__(self) -> str:
        return f"JuliaNetwork({len(self.source.strip().splitlines())} lines of source)"

    def original(self) -> Any:
        """The Flux network, built out of reach of later Julia code."""
        constants = np.empty(0, np.uint8) if self.constants is None else self.constants
        try:
            return call("original", self.source, constants)
        except JuliaError as error:
            raise ValueError(f"the Julia network cannot be built from its source alone, {error}") from None

    def grid_rank(self, replicate: Shape | None = None, largest_m: int = 1) -> int:
        if replicate is None or self.linear_input:
            return self.ndim
        return min(self.ndim, len(replicate))  # It may reshape first.

    @property
    def only_engine(self) -> str | None:
        return "julia"

    @property
    def takes_replicates(self) -> bool:
        return self.deepset

    @property
    def has_head(self) -> bool:
        return self.whole

    @property
    def last_activation(self) -> str:
        return "identity" if self.linear_output else "unknown"

    def scaled(self, inputs: Inputs, sample: Sequence[Sets], rng: np.random.Generator) -> Inputs:
        inputs = self._laid_out(inputs, sample, rng)
        batch = made_up(inputs, K=2)
        call("check_repeatable", self.original(), batch.rows, batch.m, batch.X)
        if not self.linear_input:
            return inputs.unscaled()
        return replace(inputs, data_scale=inputs.data_scale.if_needed(), set_scale=inputs.set_scale.if_needed())

    def _laid_out(self, inputs: Inputs, sample: Sequence[Sets], rng: np.random.Generator) -> Inputs:
        """It can do anything with its input, so it is tried on each layout."""
        self.original()  # A failure here is not one of the layout.
        errors = []
        ranks = dict.fromkeys([inputs.ndim, *grid_ranks(len(inputs.replicate))])
        for ndim, m in itertools.product(ranks, (None, int(sample[0].m[0]))):
            scaled = replace(inputs, ndim=ndim, needed_m=m).scaled_to(sample, copy.deepcopy(rng))
            try:
                self.describe(scaled, Slots())
            except ValueError as error:
                errors.append(error)
            else:
                return scaled
        raise errors[0]

    def output_scale(self, scale: Affine) -> Affine:
        return scale.if_needed()

    def describe(self, inputs: Inputs, slots: Slots) -> tuple[Node, Shape]:
        batch = made_up(inputs, K=2)
        try:
            lines = call("inspect", self.original(), batch.rows, batch.m, batch.X)
        except JuliaError as error:
            raise ValueError(
                f"the Julia network fails on replicates of size {inputs.shape} with {inputs.extra} set-level inputs, "
                f"{error}"
            ) from None
        result, *shapes = (tuple(map(int, line.split())) for line in lines.split("\n"))
        for shape in shapes:
            slots.add(shape, "own")
        return {"type": "Source", "network": self}, result

    def own_weights(self, rng: np.random.Generator) -> list[NDArray]:
        return [np.array(call("initial_weights", self.source, int(rng.integers(2**63))))]

    def check_without_probe(self) -> None:
        """Such an estimator was trained before Flux moved the odd cell of ``SamePad()``."""
        if "SamePad" in self.source and call("has_moved_padding", self.original()):
            raise ValueError(
                "the network has SamePad() with an even window, which this Flux pads at the other end than the Flux "
                "that it was trained with; use Flux 0.16.11 or earlier, or train it again"
            )
