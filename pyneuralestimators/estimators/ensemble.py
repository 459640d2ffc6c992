"""Several estimators of one kind, used as one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from .. import checks
from .base import Estimator, Group
from .fit import Calibration


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble(Group):
    """Several estimators of one kind, used as one.

    Training is random, so networks that are trained alike make different errors, and their average makes smaller ones.
    Estimates, probabilities, quantiles and log ratios are averaged over the members, and posterior draws are pooled.
    ``train`` gives each member its own seed, so ``Ensemble([estimator] * 5)`` makes five different networks.

    Args:
        members: A list of estimators, either all trained or all untrained. They must agree in their kind, names,
            bounds, levels and encoding, and in the shape of a replicate. Their networks may differ.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.Ensemble([ne.PointEstimator(ne.nn.mlp())] * 2)
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=1000, epochs=2, seed=1, verbose=False)
        >>> Z = np.linspace(-1, 3, 20)
        >>> first, second = (ne.estimate(member, Z) for member in estimator.members)
        >>> np.allclose(ne.estimate(estimator, Z), (first + second) / 2)
        True
    """

    members: Sequence[Estimator]
    _: KW_ONLY
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        members = tuple(self.members) if isinstance(self.members, Sequence) else ()
        if not members or not all(isinstance(member, Estimator) for member in members):
            raise TypeError(f"Ensemble takes a list of estimators; got {self.members!r}")
        first = _shared(members[0])
        for k, member in enumerate(members):
            for what, value in _shared(member).items():
                if value != first[what]:
                    raise ValueError(
                        f"members 0 and {k} of the ensemble differ in their {what}: {first[what]} and {value}"
                    )
        checks.set_fields(self, members=members)

    @property
    def parameter_names(self) -> Sequence[str] | None:
        return self.first.parameter_names

    @property
    def bounds(self) -> Sequence[tuple[float, float]] | None:
        return self.first.bounds

    def rows(self) -> dict[str, str]:
        rows = {name: text for name, text in self.first.rows().items() if name not in ("weights", "training")}
        trained = "" if self.first.fit else ", untrained"
        return {"members": f"{len(self.members)} × {type(self.first).__name__}{trained}"} | rows


def _shared(member: Estimator) -> dict[str, Any]:
    """What the members must have in common. The data are read once, for all of them."""
    inputs = member.fit and member.fit.inputs
    return {
        "kind": type(member).__name__,
        "state": "trained" if member.fit else "untrained",
        "names": member.names,
        "bounds": member.bounds,
        "levels": member.levels,
        "encoding": member.encodings,
        "trained replicate shape": inputs and inputs.geometry.shown,
        "labels": inputs and inputs.labels,
    }
