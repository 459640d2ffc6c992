"""Our speed beside that of NeuralEstimators.jl, BayesFlow and sbi: python benchmarks/speed.py [rows...] [--quick].

Each side runs alone, in a new process, on the same cores and the same ready-made data. BayesFlow and sbi are looked for
in the interpreter that --peers names: pip install torch bayesflow==2.0.12 jax sbi==0.28.1.
"""

from __future__ import annotations

import argparse
import functools
import json
import math
import re
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from peers.shared import TARGET
from processes import CORES, Unavailable, duration, hardware, lines, print_table, report

from pyneuralestimators import models
from pyneuralestimators.engines.julia import environment as julia_environment

PEERS = Path(__file__).parent / "peers"
UPSTREAM_TARGET = 0.021
PEER_EPOCHS = 16
"""BayesFlow's rate falls over its epochs."""

Result = dict[str, Any]
NOTES = """
- The gridded task is the range of a 16 × 16 Gaussian field, with K = {K}. Errors are mean absolute errors on one
  validation set, read at the end of each epoch. Upstream prints three decimals, so it gets the benefit of rounding.
- The rows against upstream's `train` have the same network, Adam, batches of 32 and a rate of 5e-4 on both sides. An
  epoch includes validation, and is the median of those after the first.
- The slides' network trains on 100 to 1500 pairs a data set. Upstream is given them censored; we rank and censor on the
  clock, at new levels each epoch.
- The first run tries each side with several numbers of threads, and later runs take the best.
- `cnn()` has our defaults, with 4000 fields for the rough error and 12,500 for the fine one. BayesFlow and sbi share a
  small convolutional network, four times K fields, batches of 128 and a rate of 5e-3. Their clocks include
  compilation, and leave out imports and the finding of their errors.
- One estimate is the median of many calls, with the vignette's network for us and for upstream. For the first estimate
  of a process, the Python sides load a saved estimator, and upstream only builds one.
- "Over" marks a side that stopped short of the error, at the time shown.
"""


@dataclass(frozen=True)
class Figure:
    seconds: float
    note: str = ""
    reached: bool = True

    def __str__(self) -> str:
        return f"{'' if self.reached else 'over '}{duration(self.seconds)}{self.note}"


Threads = tuple[int, int]
"""The number of Julia's own, and that of BLAS and of all else."""


class Sides:
    """Runs each side once, when a row first needs it. ``best`` has the threads that earlier runs found to suit each."""

    def __init__(self, folder: Path, options: argparse.Namespace, best: dict[tuple, Threads]) -> None:
        self.folder, self.threads, self.quick, self.best = folder, options.threads, options.quick, best
        self.peers, self.rows, self.released = options.peers, options.rows, options.release
        self.K = 1024 if self.quick else 25_000
        self.ours, self.peer, self.upstream = _once(self._ours), _once(self._peer), _once(self._upstream)
        self.thin, self.release = _once(self._thin), _once(self._release)

    def write_data(self) -> None:
        rng, grid, copula = np.random.default_rng(1), models.GaussianProcess((16, 16)), models.W()
        parts = ("train", self.K, 64 if self.quick else 256), ("val", self.K // 10, 32), ("large", 4 * self.K, 1)
        for part, fields, sets in parts:
            ranges, theta = grid.prior(fields, rng), copula.prior(sets, rng)
            Z = copula.simulate(theta, rng, m=(100, 1500))
            arrays = {"grid.theta": ranges, "grid.Z": grid.simulate(ranges, rng), "pairs.theta": theta}
            for name, array in (arrays | {"pairs.Z": np.concatenate(Z), "pairs.m": list(map(len, Z))}).items():
                np.asarray(array, np.float32).tofile(self.folder / f"{name}_{part}")

    def _tuned(self, side: tuple, run: Callable[[Threads], Result], choices: Sequence[Threads]) -> Result:
        results = {threads: run(threads) for threads in ([self.best[side]] if side in self.best else choices)}
        self.best[side] = min(results, key=lambda threads: _cost(results[threads]))
        return results[self.best[side]]

    def _choices(self, in_julia: bool, task: str) -> list[Threads]:
        most = self.threads
        if in_julia and task == "estimate":
            return [(1, 1), (most, 1)]
        return [(most, 1), (1, most)] if in_julia else [(1, 1), (1, most)]

    def _julia(self) -> julia_environment.Environment:
        found = julia_environment.find()
        if isinstance(found, str):
            raise Unavailable("Julia is absent")
        return found

    def _script(self, engine: str, task: str) -> list[Any]:
        if engine == "julia":
            self._julia()
        return [sys.executable, PEERS / "ours.py", self.folder, 3, engine, task]

    def _ours(self, engine: str, task: str) -> Result:
        command = self._script(engine, task)
        if task in ("simulation", "default", "frozen", "save"):
            return report(command, 1 if task == "simulation" else self.threads)
        if task == "estimate" or task.startswith("many"):
            self.ours("torch", "save")
        choices = self._choices(engine == "julia", task)
        return self._tuned((engine, task), lambda threads: report(command, self.threads, _variables(threads)), choices)

    def _release(self, task: str) -> Result:
        if not self.released:
            raise Unavailable("no --release")
        command, path = self._script("torch", task), {"PYTHONPATH": self.released}
        choices = self._choices(False, task)
        return self._tuned((task,), lambda threads: report(command, self.threads, _variables(threads) | path), choices)

    def _peer(self, name: str, task: str) -> Result:
        probe = f"import importlib.util as u; print('{{}}' if u.find_spec({name!r}) else '')"
        if not shutil.which(self.peers) or not report([self.peers, "-c", probe], 1):
            raise Unavailable(f"{name} is absent")
        if task == "first":
            self.peer(name, "estimate")
        epochs = PEER_EPOCHS if task == "training" and not self.quick else 2
        command = [self.peers, PEERS / f"with_{name}.py", self.folder, epochs, task]
        backend = {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
        return self._tuned((name, task), lambda threads: report(command, threads[1], backend), self._choices(False, ""))

    def _upstream(self, *tasks: str) -> Result:
        """For each task, what its log says of each epoch and when."""
        found = self._julia()
        chasing = tasks == ("vignette",) and "start" in self.rows and not self.quick
        command = [found.executable, "--startup-file=no", f"--project={found.project}", PEERS / "upstream.jl"]
        command += [self.folder, 100 if chasing else 3, *tasks]
        choices = self._choices(True, tasks[0])
        return self._tuned(tasks, lambda threads: self._log(command, _variables(threads), chasing), choices)

    def _thin(self) -> Result:
        """On the threads that suit upstream."""
        self.upstream("vignette")
        return self._log(self._script("julia", "thin"), _variables(self.best["vignette",]), chasing=False)["thin"]

    def _log(self, command: list[Any], environment: dict[str, int], chasing: bool) -> dict[str, Any]:
        """``chasing`` ends the run once it has reached the target."""
        result: dict[str, Any] = {}
        with closing(lines(command, self.threads, environment)) as log:
            for seconds, line in log:
                if line.startswith("Task: "):
                    run = result[line.split()[1]] = {"ends": [], "errors": [], "seconds": []}
                elif line.startswith("{"):
                    run |= {"reported": run.get("reported", seconds)} | json.loads(line)
                elif epoch := re.search(r"Validation risk: (\S+).*Epoch time: (\S+)", line):
                    for name, value in {"ends": seconds, "errors": epoch[1], "seconds": epoch[2]}.items():
                        run[name].append(float(value))
                    if chasing and len(run["ends"]) > 2 and min(run["errors"]) <= UPSTREAM_TARGET:
                        break
        return result

    def direct(self, task: str) -> dict[str, Any]:
        """Upstream's dense tasks share a process, to compile once."""
        dense = [name for name in ("uneven", "censored") if name in self.rows]
        return self.upstream(*(dense if task in dense else [task]))[task]

    def importing(self, module: str) -> Figure:
        script = f"from time import perf_counter as t; s = t(); import {module}; print('{{\"s\": %r}}' % (t() - s))"
        return Figure(statistics.median(report([sys.executable, "-c", script], self.threads)["s"] for _ in range(5)))


def _variables(threads: Threads) -> dict[str, Any]:
    own, others = threads
    return {"JULIA_NUM_THREADS": own} | dict.fromkeys(
        ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), others
    )


def _cost(result: Result) -> float:
    """The seconds that a side's threads are chosen by."""
    if all(isinstance(part, dict) for part in result.values()):  # Upstream's tasks.
        return sum(map(_cost, result.values()))
    if "estimate" in result and "training" not in result:
        return result["estimate"]
    if "first" in result:
        return result["reported"]
    return statistics.median(result["seconds"]) if "seconds" in result else result["training"]


def _once(function: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
    """A cache that remembers failures too."""
    results: dict[tuple, Any] = {}

    def cached(*arguments: str) -> dict[str, Any]:
        if arguments not in results:
            try:
                results[arguments] = function(*arguments)
            except Unavailable as error:
                results[arguments] = error
        if isinstance(results[arguments], Unavailable):
            raise results[arguments]
        return results[arguments]

    return cached


def epoch(run: dict[str, Any]) -> Figure:
    return Figure(statistics.median(run["seconds"][1:]))


def until(run: dict[str, Any], clock: str, error: float = math.inf) -> Figure:
    """The time at which the first epoch with that error ended: by the log, or else back from the end of training."""
    hit = next((i for i, value in enumerate(run["errors"]) if value <= error), None)
    last = len(run["errors"]) - 1 if hit is None else hit
    seconds = run["ends"][last] if "ends" in run else run[clock] - sum(run["seconds"][last + 1 :])
    note = f" (error {run['errors'][last]:.3g} at epoch {last + 1})" if error < math.inf else ""
    return Figure(seconds, note, hit is not None)


Row = tuple[str, str, float, Callable[[], Figure], Callable[[], Figure]]
"""The work, the peer, the least ratio of its time to ours, and the two measurements."""


def epochs(s: Sides, task: str, work: str, target: float) -> Iterator[Row]:
    ours, theirs = (lambda: epoch(s.ours("julia", task))), (lambda: epoch(s.direct(task)))
    yield f"Julia engine, an epoch {work}", "upstream's `train`", target, ours, theirs


def first(s: Sides) -> Iterator[Row]:
    ours, theirs = (lambda: until(s.ours("julia", "vignette"), "reported")), (lambda: until(s.direct("vignette"), ""))
    yield "Julia engine, from a new process to the end of the first epoch", "upstream's `train`", 3, ours, theirs


def thin(s: Sides) -> Iterator[Row]:
    ours, theirs = (lambda: epoch(s.thin())), (lambda: epoch(s.direct("vignette")))
    yield "`ne.jl.train`, an epoch of the vignette's network", "upstream's `train`", 1 / 1.1, ours, theirs
    ours, theirs = (lambda: Figure(s.thin()["ends"][2])), (lambda: Figure(s.direct("vignette")["ends"][2]))
    yield "`ne.jl.train`, from a new process to the end of the third epoch", "upstream's `train`", 1 / 1.1, ours, theirs


def start(s: Sides, engine: str, target: float) -> Iterator[Row]:
    yield (
        f"{engine} with `cnn()`, from a new process to error {UPSTREAM_TARGET}",
        "upstream, the vignette's network",
        target,
        lambda: until(s.ours(engine.lower(), "start"), "reported", UPSTREAM_TARGET),
        lambda: until(s.direct("vignette"), "", UPSTREAM_TARGET),
    )


def training(s: Sides, peer: str) -> Iterator[Row]:
    yield (
        f"torch with `cnn()`, training time to error {TARGET}",
        peer,
        10,
        lambda: until(s.ours("torch", "cnn"), "training", TARGET),
        lambda: until(s.peer(peer.lower(), "training"), "training", TARGET),
    )


def estimate(s: Sides, engine: str) -> Iterator[Row]:
    work, ours = f"{engine}, one `estimate`", lambda: Figure(s.ours(engine.lower(), "estimate")["estimate"])
    yield work, "BayesFlow", 20, ours, lambda: Figure(s.peer("bayesflow", "estimate")["estimate"])
    yield work, "upstream", 1 / 1.5, ours, lambda: Figure(s.direct("estimate")["estimate"])


def travelling(s: Sides) -> Iterator[Row]:
    work = "numpy, from a new process to the first estimate"

    def ours() -> Figure:
        return Figure(s.ours("numpy", "estimate")["reported"])

    yield work, "upstream", 20, ours, lambda: Figure(s.direct("estimate")["reported"])
    yield work, "BayesFlow", 5, ours, lambda: Figure(s.peer("bayesflow", "first")["reported"])
    yield work, "sbi", 5, ours, lambda: Figure(s.peer("sbi", "first")["reported"])


def many(s: Sides, network: str) -> Row:
    def side(engine: str) -> Callable[[], Figure]:
        return lambda: Figure(s.ours(engine, f"many {network}")["estimate"])

    return f"numpy, {4 * s.K:,} data sets in one call ({network})", "torch", 1 / 2, side("numpy"), side("torch")


def release(s: Sides) -> Iterator[Row]:
    def sides(ours: str, theirs: str) -> tuple[Callable[[], Figure], Callable[[], Figure]]:
        return lambda: Figure(s.ours("torch", ours)["training"]), lambda: Figure(s.release(theirs)["training"])

    yield "torch, default `train` of `cnn()`, simulation included", "release 0.1.0", 2.5, *sides("default", "default")
    yield "The same and then frozen at m = 30", "its defaults at m = 30", 8, *sides("frozen", "m30")


def simulation(s: Sides) -> Iterator[Row]:
    def side(name: str) -> Callable[[], Figure]:
        return lambda: Figure(s.ours("torch", "simulation")[name])

    yield "A 16 × 16 field with its own range, one thread", "a Cholesky factor a draw", 4, side("ours"), side("plain")


def importing(s: Sides) -> Iterator[Row]:
    ours, theirs = (functools.partial(s.importing, module) for module in ("pyneuralestimators", "numpy"))
    yield "`import pyneuralestimators`", "`import numpy`", 1 / 3, ours, theirs


ROWS: dict[str, Callable[[Sides], Any]] = {
    "epoch": lambda s: epochs(s, "vignette", "of the vignette's network", 1.5),
    "uneven": lambda s: epochs(s, "uneven", "of the slides' network, on data sets of uneven size", 6),
    "censored": lambda s: epochs(s, "censored", "of the slides' network, on censored data", 15),
    "first": first,
    "thin": thin,
    "start": lambda s: [*start(s, "torch", 10), *start(s, "Julia", 3)],
    "training": lambda s: [*training(s, "BayesFlow"), *training(s, "sbi")],
    "estimate": lambda s: [row for engine in ("numpy", "torch", "Julia") for row in estimate(s, engine)],
    "travelling": travelling,
    "many": lambda s: [many(s, network) for network in ("vignette", "cnn", "gaps")],
    "release": release,
    "simulation": simulation,
    "import": importing,
}


def measured(row: Row) -> tuple[Figure, Figure] | Unavailable:
    try:
        return row[3](), row[4]()
    except Unavailable as error:
        return error


def cells(row: Row, runs: Sequence[tuple[Figure, Figure] | Unavailable]) -> list[str]:
    """The median of each side and of their ratio, with the range of that."""
    work, peer, target, *_ = row
    pairs = [run for run in runs if not isinstance(run, Unavailable)]
    if len(pairs) < len(runs):
        return [work, peer, next(str(run) for run in runs if run not in pairs), "", "", f"≥ {target:.3g} ×", ""]
    ours, theirs = (sorted(side, key=lambda f: f.seconds)[len(side) // 2] for side in zip(*pairs, strict=True))
    ratios = [other.seconds / own.seconds for own, other in pairs]
    times = statistics.median(ratios)
    ratio = f"{'' if theirs.reached else 'over '}{times:.3g} × ({min(ratios):.3g} to {max(ratios):.3g})"
    met = "unknown" if ours.reached and not theirs.reached else "**no**"
    return [
        work,
        peer,
        str(ours),
        str(theirs),
        ratio,
        f"≥ {target:.3g} ×",
        "yes" if ours.reached and times >= target else met,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)}; by default all")
    parser.add_argument("--quick", action="store_true", help="few data, to see that each side runs")
    parser.add_argument("--threads", type=int, default=min(2, len(CORES)), help="the cores for each side")
    parser.add_argument("--peers", default=sys.executable, help="a Python that has BayesFlow and sbi")
    parser.add_argument("--release", help="a checkout of release 0.1.0")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    options.rows = options.rows or list(ROWS)
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"the rows are {', '.join(ROWS)}; got {unknown.pop()!r}")
    best: dict[tuple, Threads] = {}
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        Sides(Path(folder), options, best).write_data()
        for run in range(options.runs):
            sides = Sides(Path(folder), options, best)
            rows = [row for name in options.rows for row in ROWS[name](sides)]
            runs.append([measured(row) for row in rows])
            print(f"\nAfter run {run + 1}:\n")
            header = ["Work", "Against", "Ours", "Theirs", "Theirs / ours", "Target", "Met"]
            print_table(header, map(cells, rows, zip(*runs, strict=True)))
    print(f"\n{hardware(options.threads)}.\n{NOTES.format(K=f'{sides.K:,}')}")
    print("Threads, of Julia and of all else:", *(f"{' '.join(side)} {own};" for side, own in best.items()))
    if options.quick:
        print("With --quick, the data are too few for these figures to count.")


if __name__ == "__main__":
    main()
