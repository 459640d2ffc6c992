"""What the speed and scale benchmarks share: child processes on set threads, their reports, and the printed table."""

from __future__ import annotations

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import psutil

CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else list(range(os.cpu_count() or 1))


class Unavailable(Exception):
    """A side that is absent or has failed. The table shows the message in place of its figure."""


def lines(
    command: Sequence[Any], threads: int, environment: Mapping[str, Any] | None = None
) -> Generator[tuple[float, str], None, None]:
    """Each line that a new process prints, after the seconds since its start. Closing this ends the process."""
    limits = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), threads)
    variables = os.environ | {name: str(value) for name, value in {**limits, **(environment or {})}.items()}
    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        pipes: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": errors, "text": True}
        with subprocess.Popen(list(map(str, command)), env=variables, **pipes) as child:
            try:
                if hasattr(os, "sched_setaffinity"):  # JAX heeds nothing else.
                    os.sched_setaffinity(child.pid, CORES[:threads])
                for line in child.stdout or ():
                    yield time.perf_counter() - start, line.rstrip()
                child.wait()
            finally:
                child.kill()
        if child.returncode:
            errors.seek(0)
            sys.stderr.write(errors.read()[-4000:])
            raise Unavailable(f"failed with status {child.returncode}")


def report(command: Sequence[Any], threads: int, environment: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """The JSON objects that a process prints, merged. ``reported`` is the time of the first."""
    result: dict[str, Any] = {}
    for seconds, line in lines(command, threads, environment):
        if line.startswith("{"):
            result = {"reported": seconds} | result | json.loads(line)
    return result


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Each row is printed as soon as it is known."""
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def hardware(threads: int) -> str:
    info = Path("/proc/cpuinfo")
    names = [line for line in info.read_text().splitlines() if line.startswith("model name")] if info.exists() else []
    processor = names[0].split(":")[1].strip() if names else platform.processor() or platform.machine()
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"{processor}, {threads} of {len(CORES)} cores, {memory:.0f} GiB, no GPU; "
        f"{platform.system()}, Python {platform.python_version()}"
    )
