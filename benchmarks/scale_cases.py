"""The measurements that scale.py runs, one to a process: python scale_cases.py CASE [arguments...]."""

from __future__ import annotations

import ctypes
import re
import resource
import sys
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from peers.shared import say

import pyneuralestimators as ne
from pyneuralestimators import models, nn

rng = np.random.default_rng(1)


def memory(name: str = "VmRSS") -> float:
    """In MiB."""
    return int(re.findall(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measured(function: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, the seconds, and the peak of memory above that at the start."""
    ctypes.CDLL(None).malloc_trim(0)  # Otherwise memory that earlier work has freed is used again unseen.
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before, start = memory(), time.perf_counter()
    result = function()
    return result, time.perf_counter() - start, memory("VmHWM") - before


def fit(network: Any, theta: Any, Z: Any, held: int, **options: Any) -> Any:
    data = {"theta_train": theta, "Z_train": Z, "theta_val": theta[:held], "Z_val": Z[:held]}
    return ne.train(ne.PointEstimator(network), **data, seed=1, verbose=False, use_gpu=False, **options)


def noise(theta: NDArray, *shape: int) -> NDArray[np.float32]:
    """Fields about ``theta``, made with no temporary array."""
    Z = rng.standard_normal((len(theta), *shape), dtype=np.float32)
    Z += theta.reshape(-1, *[1] * len(shape))
    return Z


def warm() -> None:
    theta = rng.normal(size=128)
    ne.estimate(fit(nn.cnn(), theta, noise(theta, 1, 8, 8), 64, epochs=1), noise(theta, 1, 8, 8))


def grids() -> None:
    for n in (256, 1024):
        Z, *figures = measured(partial(models.GaussianProcess((n, n)).simulate, [[0.2]], rng))
        say(**{f"Simulating {n} × {n}": figures})
    model = models.GaussianProcess((256, 256))
    field = ne.removedata(model.simulate([[0.2]], rng)[0, 0], 0.5, rng)
    _, *figures = measured(lambda: model.simulateconditional(field, 0.2, rng))
    say(**{"Completing 256 × 256, half of it missing": figures})
    warm()
    model = models.GaussianProcess((128, 128), range=(0.005, 0.1))
    theta = model.prior(320, rng)
    Z = model.simulate(theta, rng)
    estimator, *figures = measured(lambda: fit(nn.cnn(), theta[64:], Z[64:], 32, epochs=4, batchsize=16))
    error = np.abs(ne.estimate(estimator, Z[:64]) - theta[:64]).mean()
    say(cnn=[*figures, error / np.abs(theta - np.median(theta)).mean()])


def capped(folder: str, cap: str, source: str) -> None:
    """The cap counts all that the process allocates, libraries included, but not the system's cache of files."""
    resource.setrlimit(resource.RLIMIT_DATA, (int(cap) * 2**20,) * 2)
    theta = np.load(Path(folder, "theta.npy"))
    Z: Any = np.memmap(Path(folder, "Z"), np.float64, "r", shape=(len(theta), 1, 64, 64))
    if source == "Dask":
        import dask.array

        dask.config.set(num_workers=2)
        blocks = [dask.delayed(_read)(folder, start, 512) for start in range(0, len(theta), 512)]
        Z = dask.array.concatenate([dask.array.from_delayed(block, (512, 1, 64, 64), float) for block in blocks])
    # The network is tiny, since it is the reading that is on trial.
    network = nn.Chain(nn.Conv((8, 8), 4, stride=8), nn.GlobalMeanPool(), nn.Flatten(), nn.Dense(1))
    estimator, seconds, _ = measured(lambda: fit(network, theta, Z, 512, epochs=1))
    cases = {"`train`": [seconds, estimator.history["validation_risk"].iloc[-1]]}
    if source == "Dask":
        import xarray as xr

        field = Z.reshape(-1, 256, 64, 64).transpose(0, 2, 1, 3).reshape(-1, 64, 256 * 64)
        field = xr.DataArray(field, dims=("time", "y", "x"))
        found, seconds, _ = measured(lambda: ne.estimatemap(estimator, field).values)
        cases["`estimatemap`"] = [seconds, np.abs(found.ravel() - theta).mean()]
        Z = xr.DataArray(Z, dims=("time", "replicate", "y", "x"))
    found, seconds, _ = measured(lambda: np.asarray(ne.estimate(estimator, Z)))
    say(cases=cases | {"`estimate`": [seconds, np.abs(found[:, 0] - theta).mean()]})


def _read(folder: str, start: int, count: int) -> NDArray:
    return np.fromfile(Path(folder, "Z"), count=count * 4096, offset=start * 4096 * 8).reshape(-1, 1, 64, 64)


def growth(axis: str) -> None:
    warm()
    K, m, cells = (10 if axis == name else 1 for name in ("K", "m", "cells"))
    theta = rng.normal(size=8192 * K)
    Z = noise(theta, m, 16, 16 * cells)
    estimator, *training = measured(lambda: fit(nn.cnn(), theta, Z, 256, epochs=1))
    say(train=training, estimate=measured(lambda: ne.estimate(estimator, Z))[1:])


def replicates(m: str) -> None:
    warm()
    theta = rng.normal(size=512)
    Z = noise(theta, int(m))
    say(train=measured(lambda: fit(nn.mlp(), theta, Z, 64, epochs=1, batchsize=64))[1:])


def level(engine: str) -> None:
    ne.set_engine(engine)
    during: list[float] = []

    def simulator(theta: NDArray, _: np.random.Generator) -> NDArray:
        during.append(memory())
        return noise(theta, 1, 32, 32)

    psi = nn.Chain(nn.Conv((4, 4), 4, "relu", stride=4), nn.GlobalMeanPool(), nn.Flatten())
    options: dict[str, Any] = {"K": 2048, "K_val": 256, "epochs": 50, "stopping_epochs": 50, "verbose": False}
    estimator = ne.train(
        nn.DeepSet(psi, nn.Dense(1)), sampler=lambda K, r: r.normal(size=K), simulator=simulator, **options
    )
    Z, after = noise(rng.normal(size=20_000_000 // (8 * 1024)), 1, 32, 32), []
    for _ in range(200):
        ne.estimate(estimator, Z.astype(np.float64))
        after.append(memory())
    say(train=during, estimate=after)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ne.ExtrapolationWarning)
    ne.set_engine("torch")
    cases: dict[str, Any] = {case.__name__: case for case in (grids, capped, growth, replicates, level)}
    cases[sys.argv[1]](*sys.argv[2:])
