"""What the accuracy benchmarks share."""

from __future__ import annotations

import argparse
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyneuralestimators as ne

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))  # for the exact posterior, exact.py

_options = argparse.Namespace(keep=None)
seconds: dict[str, float] = {}


def main(description: str | None, parts: Mapping[str, Callable[[], None]]) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}; by default all")
    parser.add_argument("--engine", choices=["torch", "julia"], default="torch")
    parser.add_argument("--keep", type=Path, help="a folder in which trained estimators are kept for later runs")
    parser.parse_args(namespace=_options)
    ne.set_engine(_options.engine)
    for name in _options.parts or parts:
        print(f"\n## {name} ({_options.engine})\n", flush=True)
        parts[name]()


def _interrupted(estimator: Any, limit: float, simulator: Callable[..., Any], **options: Any) -> Any:
    """The best network after ``limit`` seconds, as Ctrl-C would leave it."""
    end = time.perf_counter() + limit

    def until_the_end(*arguments: Any, **keywords: Any) -> Any:
        if time.perf_counter() > end:
            raise TimeoutError
        return simulator(*arguments, **keywords)

    try:
        return ne.train(estimator, simulator=until_the_end, **options)
    except TimeoutError as error:
        return error.estimator


def trained(name: str, estimator: Any, limit: float | None = None, **options: Any) -> Any:
    """Train with the defaults, or load what an earlier run kept. The seconds of its epochs go in ``seconds``."""
    path = _options.keep and _options.keep / f"{name}-{_options.engine}.npz"
    if path and path.exists():
        estimator = ne.load(path, trust=True)
    else:
        options = {"seed": 1, "verbose": False} | options
        estimator = _interrupted(estimator, limit, **options) if limit else ne.train(estimator, **options)
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            ne.save(estimator, path)
    seconds[name] = estimator.history["seconds"].sum()
    return estimator


def timed(function: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def header(*names: str) -> None:
    row(names)
    row(["---"] * len(names))


def row(cells: Sequence[Any]) -> None:
    print(f"| {' | '.join(f'{cell:.4g}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)
