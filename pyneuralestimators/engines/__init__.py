"""The choice of an engine. No other part of the package asks which one it has."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..nn.base import Network
from .base import Plan, Trainable
from .julia.runtime import is_live
from .julia.source import JuliaNetwork

__all__ = ["JuliaNetwork", "build", "choose", "is_live", "set_engine"]

ENGINES = ("julia", "torch")
VARIABLE = "PYNEURALESTIMATORS_ENGINE"

_set: str | None = None
_automatic: str | None = None
_reported = False


def set_engine(engine: str | None) -> None:
    """Use ``"julia"`` or ``"torch"`` from now on, wherever a call names no engine. ``None`` undoes it."""
    global _set
    _set = engine if engine is None else checks.choice("engine", engine, ENGINES)


def choose(engine: str | None = None, networks: Sequence[Network] = (), verbose: bool = True) -> str:
    """The argument; ``set_engine``; the environment variable; Julia if installed; torch if installed; else Julia."""
    global _automatic, _reported
    if engine is not None:
        checks.choice("engine", engine, ENGINES)
    for network in networks:
        if network.only_engine and engine not in (None, network.only_engine):
            raise ValueError(f"{network} runs only on {network.only_engine.title()}; got engine={engine!r}")
        if network.only_engine:
            return network.only_engine
    if engine or _set:
        return str(engine or _set)
    if os.environ.get(VARIABLE):
        return checks.choice(VARIABLE, os.environ[VARIABLE], ENGINES)
    if _automatic is None:
        from .julia import environment as julia_environment

        _automatic = "julia" if julia_environment.installed() or not importlib.util.find_spec("torch") else "torch"
    if verbose and not _reported:
        _reported = True
        other = "torch, install the torch extra" if _automatic == "julia" else "Julia, run `pyneuralestimators setup`"
        name = ENGINES[_automatic == "julia"]
        print(f"Using the {_automatic} engine. For {other} and call set_engine({name!r}).", file=sys.stderr)
    return _automatic


def build(engine: str, plan: Plan, weights: NDArray[np.float32], use_gpu: bool | None) -> Trainable:
    """``use_gpu=None`` takes a CUDA device if there is one."""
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
