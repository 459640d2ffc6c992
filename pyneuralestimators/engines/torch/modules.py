"""Running a user's module on the estimator's weights."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ...nn.base import Node
from ...nn.trials import checked_output
from ...seeds import torch_seeded
from ..interpreter import Arrays


def fixed_places(node: Node) -> list[int]:
    """The arrays that no step may change: frozen parameters, and buffers."""
    return [place for name, place in node["places"].items() if not node["trial"].tensors[name].requires_grad]


def uses_the_batch(node: Node) -> bool:
    """Whether it may keep statistics of the batch in training."""
    return any(True for _ in node["trial"].module.buffers())


def on_rows(node: Node, arrays: Sequence[Tensor], rows: Tensor, generator: torch.Generator | None) -> Tensor:
    """As ``psi`` or ``phi``. It is in training if there is a ``generator``."""
    with _lent(node, arrays, generator) as module:
        return module(node["trial"].layout(rows, 1))


def on_sets(node: Node, arrays: Sequence[Tensor], sets: Arrays, generator: torch.Generator | None) -> Tensor:
    """As a whole network. The data sets of each size go through it together."""
    starts, parts, places = sets.m.cumsum(0) - sets.m, [], []
    with _lent(node, arrays, generator) as module:
        for m in sets.m.unique().tolist():
            (chosen,) = torch.where(sets.m == m)
            rows = sets.rows[(starts[chosen, None] + torch.arange(m, device=chosen.device)).ravel()]
            X = [sets.X[chosen]] if sets.X.shape[1] else []
            parts.append(module(node["trial"].layout(rows, m), *X))
            places.append(chosen)
    return torch.cat(parts)[torch.cat(places).argsort()]


@contextlib.contextmanager
def _lent(node: Node, arrays: Sequence[Tensor], generator: torch.Generator | None) -> Iterator:
    """The module as a function with the weights ``arrays``. In training, those take what it puts in its buffers.

    Seeding torch's own generator for dropout also keeps other threads from the module meanwhile.
    """
    trial, device = node["trial"], arrays[0].device if arrays else torch.device("cpu")
    views = {name: _as_in_module(arrays[place], trial.tensors[name]) for name, place in node["places"].items()}
    fixed = [name for name in views if not trial.tensors[name].requires_grad]
    tensors = views | {name: views[name].detach().to(trial.tensors[name].dtype, copy=True) for name in fixed}

    def module(*arguments: Tensor) -> Tensor:
        try:
            return checked_output(torch.func.functional_call(trial.module, tensors, arguments), len(arguments[0]))
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError) as error:
            shape = tuple(arguments[0].shape)
            raise ValueError(f"the torch module fails on a batch of the shape {shape}: {error}") from error

    seed = 0 if generator is None else int(torch.randint(2**62, (), generator=generator, device=device))
    with torch_seeded(seed, device.type):
        trial.module.train(generator is not None)
        yield module
    for name in fixed if generator else ():
        views[name].data.copy_(tensors[name].detach())


def _as_in_module(array: Tensor, own: Tensor) -> Tensor:
    return array.T if own.ndim == 2 else array.view(own.shape)
