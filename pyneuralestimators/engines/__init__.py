"""The choice of an engine. No other part of the package asks which one it has."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from .. import checks
from .base import Forward, Plan, Trainable
from .julia.runtime import is_live
from .julia.source import JuliaNetwork

__all__ = ["JuliaNetwork", "build", "choose", "forward", "is_live", "set_engine"]

ENGINES = ("julia", "torch", "numpy")
TITLES = {"julia": "Julia", "torch": "torch"}
VARIABLE = "PYNEURALESTIMATORS_ENGINE"
REPORTS = {
    "julia": "For torch, install the torch extra and call set_engine('torch').",
    "torch": "For Julia, run `pyneuralestimators setup` and call set_engine('julia').",
    "numpy": "It only evaluates. To train, install the torch extra or run `pyneuralestimators setup`.",
}

_set: str | None = None
_automatic: str | None = None
_reported: str | None = None


class Part(Protocol):
    """A network or a loss."""

    @property
    def only_engine(self) -> str | None: ...


def set_engine(engine: str | None) -> None:
    """Use one engine from now on, wherever a call names none.

    Args:
        engine: ``"julia"``, ``"torch"``, or ``"numpy"``, which evaluates estimators but cannot train them. With
            ``None`` the package chooses again.

    Examples:
        >>> import pyneuralestimators as ne
        >>> ne.set_engine("numpy")
        >>> ne.set_engine(None)
    """
    global _set
    _set = engine if engine is None else checks.choice("engine", engine, ENGINES)


def choose(engine: str | None = None, parts: Sequence[Part] = (), verbose: bool = True, training: bool = False) -> str:
    """The one that ``parts`` need; the argument; ``set_engine``; the environment variable; or one that is installed."""
    if engine is not None:
        checks.choice("engine", engine, ENGINES)
    chosen = _needed(parts, engine) or engine or _set
    if chosen is None and os.environ.get(VARIABLE):
        chosen = checks.choice(VARIABLE, os.environ[VARIABLE], ENGINES)
    if chosen == "numpy" and training:
        raise ValueError("the numpy engine only evaluates; to train, pass engine='torch' or engine='julia'")
    return chosen or _installed(verbose, training)


def _needed(parts: Sequence[Part], engine: str | None) -> str | None:
    needs = {name: part for part in parts if (name := part.only_engine)}
    if not needs:
        return None
    if len(needs) > 1:
        raise ValueError(" and ".join(f"{part} runs only on {TITLES[name]}" for name, part in needs.items()))
    for name, part in needs.items():
        if engine not in (None, name):
            raise ValueError(f"{part} runs only on {TITLES[name]}; got engine={engine!r}")
    return next(iter(needs))


def _installed(verbose: bool, training: bool) -> str:
    """Julia, or else torch. With neither, numpy evaluates, until training installs Julia."""
    global _automatic, _reported
    if _automatic is None:
        from .julia import environment as julia_environment

        without_julia = "torch" if importlib.util.find_spec("torch") else "numpy"
        _automatic = "julia" if julia_environment.installed() else without_julia
    if _automatic == "numpy" and training:
        _automatic = "julia"
    if verbose and _reported != _automatic:
        _reported = _automatic
        print(f"Using the {_automatic} engine. {REPORTS[_automatic]}", file=sys.stderr)
    return _automatic


def forward(engine: str, plan: Plan, weights: NDArray[np.float32], use_gpu: bool | None) -> Forward:
    """A network that need only evaluate. ``use_gpu=None`` takes a CUDA device if there is one."""
    if engine == "numpy":
        from .numpy.engine import NumpyNetwork

        return NumpyNetwork(plan, weights, use_gpu)
    return build(engine, plan, weights, use_gpu)


def build(engine: str, plan: Plan, weights: NDArray[np.float32], use_gpu: bool | None) -> Trainable:
    """One that can also train."""
    if engine == "julia":
        from .julia.engine import FluxNetwork

        return FluxNetwork(plan, weights, use_gpu)
    if not importlib.util.find_spec("torch"):
        raise ImportError("the torch engine needs torch: install pyneuralestimators with the extra [torch]")
    from .torch.engine import TorchNetwork

    return TorchNetwork(plan, weights, use_gpu)


def _after_fork() -> None:
    """A forked child lacks torch's worker threads, and would wait for them for ever."""
    if f"{__name__}.torch.engine" in sys.modules:
        sys.modules["torch"].set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
