"""A prior that is given as a dict of independent scipy distributions."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from .simulators import Bound, model_names
from .vectorised import NeedsNames


@dataclass(frozen=True)
class Distributions:
    """A sampler. It gives ``(K, d)`` in the order of the dict, or else a dict of columns."""

    each: Mapping[str, Any]
    by_name: bool = False

    def __post_init__(self) -> None:
        checks.names("the keys of sampler", self.each)
        for name, distribution in self.each.items():
            _check(name, distribution)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.each)

    @property
    def bounds(self) -> dict[str, tuple[float, float]]:
        return {name: tuple(map(float, own.support())) for name, own in self.each.items()}  # type: ignore[misc]

    def __call__(self, K: int, rng: np.random.Generator) -> Any:
        columns = {name: _draws(distribution, K, rng) for name, distribution in self.each.items()}
        return columns if self.by_name else np.column_stack(list(columns.values())).astype(np.float64)

    def suited_to(self, simulator: Bound, names: Sequence[str]) -> Distributions:
        """With draws in the form that ``simulator`` reads. ``names`` are those of the estimator."""
        is_other_model = model_names(simulator.function) not in (None, self.names)
        if is_other_model or _asks_by_name(simulator, self(2, np.random.default_rng(0))):
            return replace(self, by_name=True)
        if tuple(names) != self.names:
            raise ValueError(
                f"the sampler has the parameters {self.names}, but the estimator has {tuple(names)}. A simulator that "
                "reads them by position needs the same names in the same order; leave the estimator's out"
            )
        return self


def _draws(distribution: Any, K: int, rng: np.random.Generator) -> NDArray:
    """scipy has ``rvs`` for the likes of ``gamma(2)``, and ``sample`` for those of ``Normal()``."""
    if hasattr(distribution, "rvs"):
        return np.asarray(distribution.rvs(size=K, random_state=rng))
    return np.asarray(distribution.sample(K, rng=rng))


def _check(name: str, distribution: Any) -> None:
    try:
        ends = np.array(distribution.support(), dtype=float)
    except (AttributeError, TypeError):
        ends = np.empty(0)
    if ends.shape != (2,):
        raise TypeError(
            f"sampler[{name!r}] must be a scipy distribution of one number, such as stats.gamma(2); got "
            f"{distribution!r:.60}. A constant belongs in the simulator, and a joint prior in a function (K, rng)"
        )
    if not ends[0] < ends[1]:
        raise ValueError(f"sampler[{name!r}] has invalid arguments, or only one value: its support is {ends.tolist()}")


class _Watched(np.ndarray):
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            raise NeedsNames
        return super().__getitem__(key)


def _asks_by_name(simulator: Bound, theta: NDArray) -> bool:
    """Whether it writes ``theta["rate"]``. Any other failure is left to show when it is called in earnest."""
    with contextlib.suppress(Exception):
        try:
            simulator(theta.view(_Watched), np.random.default_rng(0))
        except NeedsNames:
            return True
    return False
