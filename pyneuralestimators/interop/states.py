"""Reading the states that R and Flux save, and checking that a network is the one that a state was made for."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.layout import split_weights
from ..engines.julia.runtime import JuliaError, call
from ..io import archive
from ..io.archive import StrPath


@dataclass(frozen=True)
class State:
    """A ``Flux.state``, of which only plain numbers are read, so that no code runs."""

    arrays: list[tuple[str, NDArray]]
    """Each array, with the name of its field."""
    settings: list[str]
    """A line for each convolution, pooling layer and ``LayerNorm``."""
    flux: str
    """The version of Flux that wrote it, if that is known."""

    @classmethod
    def read(cls, filename: StrPath, flux: str | None) -> State:
        if flux is not None and not re.fullmatch(r"\d+\.\d+\.\d+", str(flux)):
            raise ValueError(f"flux must be a version, such as '0.16.9'; got {flux!r}")
        if os.path.getsize(filename) > archive.MAX_BYTES:
            raise ValueError(f"{os.fspath(filename)!r} is larger than the limit of {archive.MAX_BYTES} bytes")
        try:
            return cls._parsed(call("read_state", os.fspath(filename)), flux)
        except (JuliaError, ValueError) as error:
            raise ValueError(f"{os.fspath(filename)!r} is no BSON state of a Flux network ({error})") from None

    @classmethod
    def of(cls, estimator: Any) -> State:
        """The state of a live Julia object."""
        return cls._parsed(call("own_state", estimator), None)

    @classmethod
    def _parsed(cls, parsed: Any, told: str | None) -> State:
        fields, values, settings, recorded = parsed
        lines = [line.split() for line in fields.splitlines()]
        arrays = split_weights(np.array(values), [tuple(map(int, line[1:])) for line in lines])
        named = [(line[0], array) for line, array in zip(lines, arrays, strict=True)]
        return cls(named, settings.splitlines(), recorded or told or "")

    def check_arrays(self, network: State) -> None:
        theirs, ours = ([array.shape for _, array in state.arrays] for state in (self, network))
        if not same_shapes(theirs, ours):
            raise ValueError(f"the state has the arrays {theirs}, but the network has {ours}")

    def check_settings(self, network: State) -> None:
        """Refuse a network that has the state's shapes, but would compute something else with its arrays."""
        if len(self.settings) != len(network.settings):
            raise ValueError(
                f"the state has {len(self.settings)} convolution, pooling and LayerNorm layers, "
                f"and the network has {len(network.settings)}"
            )
        for theirs, ours in zip(self.settings, network.settings, strict=True):
            if theirs.startswith("LayerNorm") and ours.startswith("LayerNorm"):
                wanted, found = self._added(theirs), network._added(ours)
                if not math.isclose(wanted, found, rel_tol=1e-3):
                    in_julia = math.sqrt(wanted) if network._squares_eps() else wanted
                    raise ValueError(
                        f"a LayerNorm adds {wanted:.3g} to the variance in the state, and {found:.3g} in the network; "
                        f"use nn.LayerNorm(eps={wanted:.3g}), or eps = {in_julia:.3g} in Julia source"
                    )
            elif theirs != ours:
                raise ValueError(
                    f"a layer has {theirs} in the state, and {ours} in the network; give it the state's settings. "
                    "(SamePad() puts an odd cell at the start, and from Flux 0.16.12 at the end.)"
                )

    def _added(self, layer: str) -> float:
        eps = float(layer.split()[1])
        return eps**2 if self._squares_eps() else eps

    def _squares_eps(self) -> bool:
        if not self.flux:
            raise ValueError(
                "the state has a LayerNorm, which adds the square of its eps to the variance before Flux 0.16.11, and "
                "eps itself since. Pass the version of Flux that it was trained with, as in flux='0.16.9'"
            )
        return tuple(map(int, re.findall(r"\d+", self.flux)[:3])) < (0, 16, 11)


def same_shapes(first: Sequence[tuple[int, ...]], second: Sequence[tuple[int, ...]]) -> bool:
    """Whether two lists of arrays fit. A flow's vectors are columns from NeuralEstimators.jl 0.3."""
    return len(first) == len(second) and all(
        a in (b, (*b, 1)) or (*a, 1) == b for a, b in zip(first, second, strict=True)
    )
