"""How time and memory grow with the data: python benchmarks/scale.py [parts...].

Each measurement runs in a new process. Memory is read from /proc, so this needs Linux.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from processes import CORES, Unavailable, duration, hardware, print_table, report

from pyneuralestimators.engines.julia import environment as julia_environment

CAP = 768
"""The most memory that a process may allocate, in MiB, where the data are four times as large."""
FLAT = 100
"""Memory that grows by less than this many MiB counts as flat."""

Row = tuple[str, str, str, bool]
"""The case, what was measured, the target, and whether that was met."""


def measure(threads: int, *arguments: Any) -> dict[str, Any]:
    return report([sys.executable, Path(__file__).with_name("scale_cases.py"), *arguments], threads)


def grids(threads: int) -> Iterator[Row]:
    found = measure(threads, "grids")
    for case in ("Simulating 256 × 256", "Simulating 1024 × 1024", "Completing 256 × 256, half of it missing"):
        seconds, memory = found[case]
        yield case, f"{duration(seconds)}, {memory:.0f} MiB", "under 2 GiB: no dense matrix", memory < 2048
    seconds, memory, share = found["cnn"]
    figure = f"{duration(seconds)}, {memory:.0f} MiB; {share:.0%} of the prior's error"
    yield "`cnn()` on 128 × 128, K = 256, 4 epochs", figure, "it learns", share < 0.5


def cap(threads: int) -> Iterator[Row]:
    rng, n = np.random.default_rng(1), 64 * 64
    K = 4 * CAP * 2**20 // (8 * n)
    theta, noise = rng.normal(size=K), rng.normal(size=(4099, n))
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "theta.npy"), theta)
        with open(Path(folder, "Z"), "wb") as file:
            for rows in np.array_split(np.arange(K), 100):
                (noise[rows % len(noise)] + theta[rows, None]).tofile(file)
        for source in ("a memory map", "Dask"):
            found = measure(threads, "capped", folder, CAP, source)
            for name, (seconds, error) in found["cases"].items():
                case = f"{name} on {4 * CAP / 1024:g} GiB from {source}"
                yield case, f"{duration(seconds)}; error {error:.2g}", f"runs in {CAP} MiB", error < 0.2


def growth(threads: int) -> Iterator[Row]:
    small = measure(threads, "growth", "none")
    for axis in ("K", "m", "cells"):
        large = measure(threads, "growth", axis)
        for name in ("train", "estimate"):
            (t0, m0), (t1, m1) = small[name], large[name]
            figure = f"{duration(t0)} → {duration(t1)} ({t1 / t0:.1f} ×); {m0:.0f} → {m1:.0f} MiB"
            met = t1 <= 12 * t0 and m1 - m0 < FLAT
            yield f"`{name}` at ten times {axis}", figure, f"≤ 12 ×; + {FLAT} MiB", met
    (t0, m0), (t1, m1) = (measure(threads, "replicates", m)["train"] for m in (2000, 20_000))
    figure = f"{duration(t0)} → {duration(t1)} ({t1 / t0:.1f} ×); {m0:.0f} → {m1:.0f} MiB"
    yield (
        "`train` of `mlp()` from m = 2000 to 20,000",
        figure,
        f"≤ 12 ×; + {FLAT} MiB",
        t1 <= 12 * t0 and m1 - m0 < FLAT,
    )


def level(threads: int) -> Iterator[Row]:
    for engine in ("torch", "julia"):
        if engine == "julia" and not julia_environment.installed():
            raise Unavailable("Julia is absent")
        found = measure(threads, "level", engine)
        for name, case in {"estimate": "200 `estimate` calls on fresh 20 MB arrays", "train": "50 epochs"}.items():
            quarters = [max(part) for part in np.array_split(found[name], 4)]
            figure = f"{', '.join(f'{value:.0f}' for value in quarters)} MiB, by quarters"
            yield f"{case}, {engine}", figure, "levels off", quarters[3] <= 1.05 * max(quarters[:2])


PARTS = {"grids": grids, "cap": cap, "growth": growth, "level": level}


def rows(parts: list[str], threads: int) -> Iterator[list[str]]:
    for part in parts:
        try:
            for *cells, met in PARTS[part](threads):
                yield [*map(str, cells), "yes" if met else "**no**"]
        except Unavailable as error:
            yield [f"The rest of `{part}`", str(error), "", "**no**"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--threads", type=int, default=min(2, len(CORES)))
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"the parts are {', '.join(PARTS)}; got {unknown.pop()!r}")
    print_table(["Case", "Measured", "Target", "Met"], rows(options.parts or list(PARTS), options.threads))
    print(f"\n{hardware(options.threads)}. The engine is torch unless a row names another.")
    print("Memory is the peak beyond the input and the loaded libraries; by quarters, it is that of the whole process.")


if __name__ == "__main__":
    main()
