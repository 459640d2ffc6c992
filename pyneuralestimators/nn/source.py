"""A Flux network that is known by its Julia source."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from .. import checks


@dataclass(frozen=True, repr=False)
class JuliaNetwork:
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

    def __repr__(self) -> str:
        return f"JuliaNetwork({len(self.source.strip().splitlines())} lines of source)"
