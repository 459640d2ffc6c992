"""Sharing the cores between the network, and the simulator and encodings that feed it.

The threads of numpy's BLAS and those of an engine each spin for a while after their work is done. If together they
outnumber the cores, each waits for the other's spinning, and a step takes many times as long. So each gets a share.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from ..engines.base import Trainable

T = TypeVar("T")


class Abandoned(Exception):
    """The result of the work in hand is no longer wanted."""


class Cores:
    """A context in which a network trains on one block while the caller's thread makes the next.

    It is the network that moves to another thread, since a user's simulator may need the main one, as R's and Julia's
    code does.
    """

    def __init__(self, network: Trainable) -> None:
        self._network, self._stack, self._abandoned = network, contextlib.ExitStack(), Event()
        self._worker: ThreadPoolExecutor | None = None

    def __enter__(self) -> Cores:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._stack.enter_context(_blas_threads(max(cores // 2, 1)))
        if self._network.runs_beside_python:
            self._worker = self._stack.enter_context(ThreadPoolExecutor(1, "training"))
            threads = self._network.threads(max(cores - cores // 2, 1))
            self._worker.submit(threads.__enter__).result()
            self._stack.callback(lambda: self._start(threads.__exit__, None, None, None).result())
        return self

    def __exit__(self, *_: object) -> None:
        self._abandoned.set()
        self._stack.close()

    def check(self) -> None:
        """Long work calls this between its steps, so that Ctrl-C need not wait for its end."""
        if self._abandoned.is_set():
            raise Abandoned

    def _start(self, function: Callable[..., T], *arguments: object) -> Future[T]:
        if self._worker:
            return self._worker.submit(function, *arguments)
        future: Future[T] = Future()
        future.set_result(function(*arguments))
        return future

    def each(self, function: Callable[..., T], items: Iterable[object]) -> Iterator[T]:
        """``function`` of each of ``items`` in turn, on the network's thread. The next item is made meanwhile."""
        running: Future[T] | None = None
        for item in items:
            if running:
                yield running.result()
            running = self._start(function, item)
        if running:
            yield running.result()


@contextlib.contextmanager
def _blas_threads(most: int) -> Iterator[None]:
    """Julia's own BLAS is part of the engine, and is left as it is."""
    controller = ThreadpoolController().select(user_api="blas")
    too_many = [
        library["filepath"]
        for library in controller.info()
        if library["num_threads"] > most and not os.path.basename(library["filepath"]).startswith("libopenblas64_")
    ]
    with controller.select(filepath=too_many).limit(limits=most):
        yield
