"""Running jobs in order on joblib's workers, a bounded number of them ahead of their use."""

from __future__ import annotations

import itertools
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

AHEAD = 2
"""The number of jobs in hand for each worker."""


def results(jobs: Iterator[Callable[[], T]], n_jobs: int | None) -> Generator[T, None, None]:
    """What each job returns. Closing this cancels the jobs that have run ahead."""
    workers = count(n_jobs)
    if workers == 1:
        return (job() for job in jobs)
    if backend := _dask_backend():
        return _on_dask(jobs, backend.client, backend.submit_kwargs)
    return _in_windows(jobs, n_jobs, AHEAD * workers)


def count(n_jobs: int | None) -> int:
    """The number of workers, or 1 if jobs run in this process. A Dask cluster counts as several."""
    if n_jobs == 1 or (n_jobs is None and "joblib" not in sys.modules):  # Then no backend can have been configured.
        return 1
    import joblib

    return 2 if _dask_backend() else joblib.effective_n_jobs(n_jobs)


def make_copies(n_jobs: int | None) -> bool:
    """Whether jobs are pickled for other processes."""
    if count(n_jobs) == 1:
        return False
    import joblib

    return not getattr(joblib.parallel.get_active_backend()[0], "supports_sharedmem", False)


def _dask_backend() -> Any:
    import joblib

    backend, _ = joblib.parallel.get_active_backend()
    return backend if hasattr(backend, "client") and hasattr(backend, "submit_kwargs") else None


def _in_windows(jobs: Iterator[Callable[[], T]], n_jobs: int | None, size: int) -> Generator[T, None, None]:
    """One window runs while the last is used. joblib alone would run ahead without limit."""
    from joblib import Parallel, delayed

    def start() -> Generator[T, None, None] | None:
        window = [delayed(job)() for job in itertools.islice(jobs, size)]
        return Parallel(n_jobs, return_as="generator", pre_dispatch="all", batch_size=1)(window) if window else None

    running = start()
    try:
        while running is not None:
            done = deque(running)
            running = start()
            while done:
                yield done.popleft()
    finally:
        if running is not None:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*adjusting the input task iterator")  # Running ahead is meant.
                running.close()


def _on_dask(jobs: Iterator[Callable[[], T]], client: Any, options: dict[str, Any]) -> Generator[T, None, None]:
    """Straight on the client of joblib's backend, which itself waits for ever on a job that kills each worker."""
    running: deque = deque()
    try:
        while True:
            room = AHEAD * max(sum(client.nthreads().values()), 1) + 1 - len(running)  # A cluster may grow.
            for job in itertools.islice(jobs, max(room, 0)):
                running.append(client.submit(job, **{"pure": False} | options))
            if not running:
                return
            yield running.popleft().result()
    finally:
        client.cancel(list(running))
