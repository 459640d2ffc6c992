"""Finding out how a torch module takes its input, by trying it. Only a user who has one imports this, and so torch."""

from __future__ import annotations

import contextlib
import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ..seeds import torch_seeded
from .base import Shape

COUNTS = (7, 11)
"""The sizes of the batches that are tried. With two, no other axis can pass for that of the batch."""


class Layout(NamedTuple):
    """One way to hand a module the rows ``(N, channels, *reversed(grid))`` of the engines."""

    channels: str
    """``"last"``, ``"first"``, or ``"none"`` for a single one."""
    in_sets: bool
    """Whether there is an axis for the data sets, before that for their replicates."""

    def __call__(self, rows: Tensor, m: int) -> Tensor:
        """A copy, which the module may overwrite."""
        x = rows.permute(0, *range(rows.ndim - 1, 0, -1))
        if self.channels == "first":
            x = x.movedim(-1, 1)
        elif self.channels == "none":
            x = x.squeeze(-1)
        if self.in_sets:
            x = x.unflatten(0, (-1, m))
        elif m > 1:
            raise ValueError(f"the torch module takes one replicate for each data set, as in training; got m = {m}")
        return x.clone(memory_format=torch.contiguous_format)


def first_convolution(module: nn.Module) -> Any:
    return next((part for part in module.modules() if isinstance(part, nn.Conv1d | nn.Conv2d | nn.Conv3d)), None)


def _layouts(module: nn.Module, shape: Shape, m: int | None) -> list[Layout]:
    """The data as the user gave them come first, but not for a lazy convolution, which takes any axis for channels."""
    convolution = first_convolution(module)
    ways = ["none", "last"] if shape[-1] == 1 else ["last"]
    if convolution and len(shape) > 1:
        ways = [*ways, "first"] if convolution.in_channels else ["first"]
    of_sets = [Layout(way, True) for way in ways] if m else []
    of_replicates = [Layout(way, False) for way in ways if len(shape) > 1 or way == "last"] if m in (None, 1) else []
    return of_sets + of_replicates


def checked_output(y: Any, count: int) -> Tensor:
    """``(count, outputs)``"""
    if not torch.is_tensor(y):
        raise TypeError(f"it gives a {type(y).__name__}, and not a tensor")
    if y.ndim not in (1, 2) or len(y) != count:
        raise ValueError(f"it gives the shape {tuple(y.shape)}, and not ({count}, outputs)")
    return y.reshape(count, -1).float()


@dataclass(frozen=True, eq=False)
class Trial:
    """A copy of a module, with any lazy layers filled in, and a layout that it runs on."""

    module: nn.Module
    layout: Layout
    shape: Shape
    m: int
    extra: int

    @classmethod
    @torch.inference_mode(False)
    def of(cls, module: nn.Module, shape: Shape, m: int | None, extra: int) -> Trial:
        failures = []
        for layout in _layouts(module, shape, m):
            trial = cls(copy.deepcopy(module).eval(), layout, shape, m or 1, extra)
            try:
                with torch_seeded(0):
                    for count in COUNTS:
                        trial._run(trial._made_up(count))
            except Exception as error:
                shapes = " and ".join(str(("N", *x.shape[1:])).replace("'", "") for x in trial._made_up(1))
                failures.append(f"\n- {shapes}: {error}")
            else:
                trial._check_each_alone()
                return trial
        raise ValueError(
            f"the torch module {type(module).__name__} must take a batch to the shape (N, outputs). Masks are further "
            "channels, and phi also gets S, X and any inputs from an encoding. A classifier's gets log m if that "
            f"varies. It fails on each form of the input:{''.join(failures)}"
        )

    def _made_up(self, count: int, seed: int = 0) -> list[Tensor]:
        rng = np.random.default_rng(seed)
        rows = torch.from_numpy(rng.random((count * self.m, *self.shape[::-1]), np.float32))
        X = torch.from_numpy(rng.random((count, self.extra), np.float32))
        return [self.layout(rows, self.m), X] if self.extra else [self.layout(rows, self.m)]

    @torch.no_grad()
    def _run(self, arguments: list[Tensor]) -> Tensor:
        return checked_output(self.module(*(x.clone() for x in arguments)), len(arguments[0]))

    def _check_each_alone(self) -> None:
        """The answer for one row must not change with the rows around it, nor by chance."""
        own, others = self._made_up(3), self._made_up(3, seed=1)
        for x, other in zip(own, others, strict=True):
            other[1] = x[1]
        with torch_seeded(0):
            first, second = self._run(own)[1], self._run(others)[1]
        tolerance = 1e-5 * float(first.nan_to_num().abs().max())
        if not torch.allclose(first, second, rtol=0, atol=tolerance, equal_nan=True):
            raise ValueError(
                f"the torch module {type(self.module).__name__} gives an answer that is random, or depends on the rest "
                "of the batch, even after eval(). Give recurrent and attention layers batch_first=True, keep the "
                "running statistics of batch normalisation, and pass training=self.training to F.dropout"
            )

    @property
    def outputs(self) -> int:
        with torch_seeded(0):
            return self._run(self._made_up(COUNTS[0])).shape[1]

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """Its parameters, and those buffers of its state that float32 holds. The others stay with the module."""
        state = self.module.state_dict().keys()
        buffers = ((name, x) for name, x in self.module.named_buffers() if name in state and _fits_float32(x))
        return {name: x for name, x in itertools.chain(self.module.named_parameters(), buffers) if x.numel()}

    @property
    def signature(self) -> tuple[str, ...]:
        return tuple(f"{name} {tuple(x.shape)}" for name, x in self.tensors.items())

    def weights(self) -> dict[str, NDArray]:
        """In Flux's order of the axes, in which the optimisers look for them. That of a matrix is also torch's."""
        if any(x.is_complex() for x in self.tensors.values()):
            raise TypeError(f"the torch module {type(self.module).__name__} has complex weights; only real ones train")
        arrays = {name: np.atleast_1d(x.detach().float().numpy()) for name, x in self.tensors.items()}
        return {name: array if array.ndim == 2 else array.T for name, array in arrays.items()}

    def ending(self) -> str:
        """The activation that follows its last linear layer, ``"softmax"``, or ``"unknown"``."""
        called: list[nn.Module] = []
        linear = [part for part in self.module.modules() if isinstance(part, nn.Linear)]
        with torch_seeded(0), _hooked(linear, lambda part, *_: called.append(part)):
            plain = self._run(self._made_up(COUNTS[0]))
        if plain.shape[1] > 1 and plain.min() >= 0 and torch.allclose(plain.sum(1), plain.new_ones(())):
            return "softmax"

        wide = torch.linspace(-100, 100, plain.numel(), dtype=plain.dtype, device=plain.device)

        def replaced(part: nn.Module, inputs: Any, y: Tensor) -> Tensor:
            return wide.reshape(y.shape).clone() if y.numel() == len(wide) else y

        with torch_seeded(0), _hooked(called[-1:], replaced):
            found = self._run(self._made_up(COUNTS[0])).ravel()
        known = {"identity": wide, "relu": wide.relu(), "softplus": nn.functional.softplus(wide)}
        return next((name for name, values in known.items() if torch.equal(found, values)), "unknown")


def _fits_float32(x: Tensor) -> bool:
    return not x.is_complex() and bool(x.isfinite().all()) and torch.equal(x.float().to(x.dtype), x)


@contextlib.contextmanager
def _hooked(modules: list[Any], hook: Any) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module in modules:
            stack.enter_context(module.register_forward_hook(hook))
        yield
