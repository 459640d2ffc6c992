"""A user's ``torch.nn.Module`` as ``psi``, as ``phi`` or as a whole network.

The description holds a copy of the module, which is never changed either: the weights are among the estimator's, and
are lent to a further copy for each call. A file holds all of the description but that copy.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from .. import checks
from ..data.inputs import Inputs
from ..data.sets import Sets
from .base import Layer, Network, Node, Shape, Slots


class Module(Protocol):
    """A ``torch.nn.Module``, to a type checker that may not have torch."""

    def named_parameters(self) -> Any: ...


def is_module(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ()))


@dataclass(frozen=True, repr=False)
class TorchModule(Layer):
    """What an estimator makes of a torch module. It runs on the torch engine only."""

    name: str
    """That of its class."""
    whole: bool = False
    """Whether it takes whole data sets, and any set-level inputs as a second argument."""
    arrays: tuple[str, ...] = ()
    """Once it has been fitted to data, the name and the shape of each of its arrays."""
    ending: str = "unknown"
    """Once it has been fitted to data, its ``last_activation``."""
    passes_size: bool = False
    """Whether the last input before X, which is log m or a censoring level, goes round it and follows its outputs."""
    module: Any = field(default=None, init=False, compare=False)

    @classmethod
    def of(cls, value: Any, whole: bool = False) -> Any:
        """The description of ``value`` if it is a module, and otherwise ``value``."""
        return cls(type(value).__name__, whole).holding(value) if is_module(value) else value

    def holding(self, module: Any, **changes: Any) -> TorchModule:
        """With a copy of ``module`` as it is now."""
        result = replace(self, **changes)
        checks.set_fields(result, module=copy.deepcopy(module).cpu().float())
        return result

    def __repr__(self) -> str:
        return f"the torch module {self.name}"

    @property
    def only_engine(self) -> str | None:
        return "torch"

    @property
    def lacks_modules(self) -> bool:
        return self.module is None

    @property
    def takes_replicates(self) -> bool:
        return self.whole

    @property
    def last_activation(self) -> str:
        return self.ending

    def grid_rank(self, replicate: Shape | None = None, largest_m: int = 1) -> int:
        """That of its first convolution. Without one, the last axis of a replicate is taken for its channels."""
        from .trials import first_convolution

        if convolution := first_convolution(self.module):
            return len(convolution.kernel_size)
        return min(max(len(replicate or ()) - 1, 0), 3)

    def prepared_for(self, inputs: Inputs, sample: Sequence[Sets]) -> Inputs:
        m = np.concatenate([sets.m for sets in sample])
        if np.ptp(m) and any(getattr(part, "track_running_stats", False) for part in self.module.modules()):
            raise ValueError(
                f"m varies, so {self} would get few data sets at a time, and its batch normalisation would erase what "
                "tells them apart; give its two halves to nn.DeepSet(psi, phi), or use LayerNorm"
            )
        return replace(inputs, needed_m=int(m.max()))

    def expand(self, inputs: Inputs, outputs: int, largest_m: int) -> Network:
        return self.settled(self.describe(inputs, Slots())[0])

    def settled(self, node: Node) -> Layer:
        return self.holding(self.module, arrays=node["trial"].signature, ending=node["trial"].ending())

    def with_modules(self, given: Any) -> Network:
        given = getattr(given, "module", None) if isinstance(given, Network) else given
        if not is_module(given):
            raise TypeError(f"network must have {self} in the place where training had it")
        return self.holding(given)

    def passing_size(self) -> Layer:
        return self.holding(self.module, passes_size=True)

    def resolve_as_phi(self, size: int, q: int, slots: Slots) -> tuple[Node, Shape]:
        if not self.passes_size:
            return self.resolve((size,), slots)
        node, (outputs,) = self.resolve((size - 1,), slots)
        return node | {"passed": size - q - 1}, (outputs + 1,)

    def describe(self, inputs: Inputs, slots: Slots) -> tuple[Node, Shape]:
        return self.resolve(inputs.shape, slots, inputs.needed_m, inputs.extra)

    def resolve(self, shape: Shape, slots: Slots, m: int | None = None, extra: int = 0) -> tuple[Node, Shape]:
        """A whole network is tried on data sets of ``m`` replicates, with so many ``extra`` inputs."""
        from .trials import Trial

        trial = Trial.of(self.module, shape, m, extra)
        if self.arrays and self.arrays != trial.signature:
            lacks, has = set(self.arrays) - set(trial.signature), set(trial.signature) - set(self.arrays)
            raise ValueError(
                f"{self} is not built as it was for training: it lacks the arrays {sorted(lacks)[:4]}, and has "
                f"{sorted(has)[:4]} that training had not"
            )
        places = {name: slots.add_given(values) for name, values in trial.weights().items()}
        return {"type": "Module", "trial": trial, "places": places}, (trial.outputs,)
