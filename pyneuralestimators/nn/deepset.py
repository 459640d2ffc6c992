"""The network for any number of exchangeable replicates."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .. import checks
from ..data.inputs import Inputs
from .base import Layer, Network, Node, Shape, Slots
from .layers import Activation, check_parts
from .modules import TorchModule, is_module

STATISTICS = ("samplesize", "logsamplesize", "invsqrtsamplesize", "samplecovariance", "samplecorrelation")


@dataclass(frozen=True)
class DeepSet(Layer):
    """A network for any number of exchangeable replicates: ``phi([aggregate_i psi(Z_i), S(Z), X])``.

    ``psi`` and ``phi`` are each a layer, a ``Chain`` of them, or a ``torch.nn.Module``.

    Args:
        psi: The inner network, which takes each replicate to a vector.
        phi: The outer network. It takes one vector for each data set: the aggregate, the statistics, and then any
            ``X``, which is how statistics of your own go in.
        aggregate: ``"mean"``, ``"sum"``, ``"maximum"`` or ``"logmean"``. The last is ``log(mean + 1e-4)``, and is for
            a ``psi`` that is never negative.
        S: The names of fixed statistics of a data set: ``"samplesize"``, ``"logsamplesize"``,
            ``"invsqrtsamplesize"``, ``"samplecovariance"`` or ``"samplecorrelation"``.

    Examples:
        >>> from pyneuralestimators import nn
        >>> nn.DeepSet(nn.Dense(32, "relu"), nn.Dense(1), S="logsamplesize").S
        ('logsamplesize',)
    """

    psi: Layer | Any  # A torch module becomes a layer.
    phi: Layer | Any
    aggregate: str = "mean"
    S: Sequence[str] = ()

    def __post_init__(self) -> None:
        checks.set_fields(self, psi=TorchModule.of(self.psi), phi=TorchModule.of(self.phi))
        check_parts(self, (self.psi, self.phi))
        checks.choice("aggregate", self.aggregate, ("mean", "sum", "maximum", "logmean"))
        names = (self.S,) if isinstance(self.S, str) else self.S
        checks.set_fields(self, S=tuple(checks.choice("S", name, STATISTICS) for name in names))

    def parts(self) -> Iterator[Layer]:
        yield self
        yield from self.psi.parts()
        yield from self.phi.parts()

    @property
    def takes_replicates(self) -> bool:
        return True

    @property
    def only_engine(self) -> str | None:
        return self.psi.only_engine or self.phi.only_engine

    @property
    def last_activation(self) -> str:
        return self.phi.last_activation

    def grid_rank(self, replicate: Shape | None = None, largest_m: int = 1) -> int:
        return self.psi.grid_rank(replicate, largest_m)

    def expand(self, inputs: Inputs, outputs: int, largest_m: int) -> Network:
        super().expand(inputs, outputs, largest_m)
        node, _ = self.describe(inputs, Slots())
        return replace(self, psi=self.psi.settled(node["psi"]), phi=self.phi.settled(node["phi"]))

    def with_modules(self, given: Any) -> Network:
        """Where only one of ``psi`` and ``phi`` is a module, that alone may be given."""
        parts = {"psi": self.psi, "phi": self.phi}
        wanted = [name for name, part in parts.items() if part.lacks_modules]
        is_alone = is_module(given) and len(wanted) == 1
        if not is_alone and not isinstance(given, DeepSet):
            raise TypeError(f"network must be a DeepSet with the torch modules of training as {' and '.join(wanted)}")
        changes: Any = {name: parts[name].with_modules(given if is_alone else getattr(given, name)) for name in wanted}
        return replace(self, **changes)

    @property
    def lacks_modules(self) -> bool:
        return self.psi.lacks_modules or self.phi.lacks_modules

    @property
    def statistics(self) -> tuple[str, ...]:
        return tuple(self.S)

    def with_sample_size(self, is_followed: bool) -> Network:
        if self.aggregate == "sum" or any(name.endswith("samplesize") for name in self.S):
            return self
        phi = self.phi.passing_size() if is_followed else self.phi
        return replace(self, phi=phi, S=(*self.S, "logsamplesize"))

    def after_pooling(self) -> Network:
        return replace(self, psi=Activation("identity"), aggregate="mean")

    def describe(self, inputs: Inputs, slots: Slots) -> tuple[Node, Shape]:
        return self.resolve(inputs.shape, slots, inputs.extra, inputs.q)

    def resolve(self, shape: Shape, slots: Slots, extra: int = 0, q: int = 0) -> tuple[Node, Shape]:
        """``extra`` is the number of set-level inputs, of which the last ``q`` are X."""
        psi, pooled = self.psi.resolve(shape, slots)
        if len(pooled) > 1:
            raise ValueError(f"psi ends in a grid of shape {pooled}; end it with Flatten()")
        phi, result = self.phi.resolve_as_phi(pooled[0] + extra, q, slots)
        node = {"type": "DeepSet", "psi": psi, "phi": phi, "aggregate": self.aggregate, "S": self.S}
        return node | {"pooled": pooled[0]}, result
