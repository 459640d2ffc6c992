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
    """Estimators of one kind whose results are averaged; posterior draws are pooled.

    ``train`` gives each member its own seed, so ``Ensemble([estimator] * 5)`` makes five different networks.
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
    def bounds(self) -> Any:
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
        "names": member.names,
        "bounds": member.bounds,
        "levels": member.levels,
        "encoding": member.encodings,
        "trained replicate shape": inputs and inputs.geometry.shown,
        "labels": inputs and inputs.labels,
    }
