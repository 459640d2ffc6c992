"""Keeping torch's global settings, which belong to the caller, from changing our results."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

Setting = tuple[Any, str, Any]
"""A part of ``torch.backends``, the name of one of its settings, and a value."""


def has_cuda() -> bool:
    """A child that was forked from a process that had used CUDA still sees the device, but cannot use it."""
    return not torch.cuda._is_in_bad_fork() and torch.cuda.is_available()


@contextlib.contextmanager
def threads(most: int) -> Iterator[None]:
    before = torch.get_num_threads()
    with contextlib.ExitStack() as restore:
        if before > most:
            restore.callback(torch.set_num_threads, before)
            torch.set_num_threads(most)
        yield


@contextlib.contextmanager
def in_float32(device: str) -> Iterator[None]:
    """Full precision, whatever autocast or ``set_float32_matmul_precision`` says, by algorithms that repeat."""
    with contextlib.ExitStack() as restore:
        if torch.is_autocast_enabled(device):
            restore.enter_context(torch.autocast(device, enabled=False))
        for part, name, value in _on_gpu() if device == "cuda" else _on_cpu():
            restore.callback(setattr, part, name, getattr(part, name))
            setattr(part, name, value)
        yield


def _on_gpu() -> list[Setting]:
    """By default cuDNN may use TF32, which is off by 3e-4."""
    cudnn: Any = torch.backends.cudnn
    settings: list[Setting] = [(cudnn, "deterministic", True), (cudnn, "benchmark", False)]
    if hasattr(cudnn, "conv"):  # From torch 2.9, which refuses to mix these settings with the earlier ones.
        return settings + [(part, "fp32_precision", "ieee") for part in (cudnn.conv, torch.backends.cuda.matmul)]
    return settings + [(part, "allow_tf32", False) for part in (cudnn, torch.backends.cuda.matmul)]


_CPU_KERNELS = [
    getattr(torch.backends.mkldnn, name) for name in ("conv", "matmul") if hasattr(torch.backends.mkldnn, name)
]


def _on_cpu() -> list[Setting]:
    return [(part, "fp32_precision", "ieee") for part in _CPU_KERNELS if part.fp32_precision in ("bf16", "tf32")]
