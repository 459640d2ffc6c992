"""Our side, through public calls only: python ours.py FOLDER EPOCHS ENGINE TASK."""

from __future__ import annotations

import sys
import time
from typing import Any

import numpy as np
from shared import fields, median_seconds, say, values

import pyneuralestimators as ne
from pyneuralestimators import nn

BRIEF = {"start": (4000, 2), "cnn": (12_500, 3)}
"""The number of fields and of epochs for ``cnn()``, on its way to the rough error and to the fine one."""


def vignette() -> nn.DeepSet:
    pool = nn.MaxPool((2, 2))
    psi = nn.Chain(nn.Conv((3, 3), 32, "relu"), pool, nn.Conv((3, 3), 64, "relu"), pool, nn.Flatten())
    return nn.DeepSet(psi, nn.Chain(nn.Dense(64, "relu"), nn.Dense(1)))


def slides() -> nn.DeepSet:
    psi = nn.Chain(nn.Dense(128, "relu"), nn.Dense(128, "relu"), nn.Dense(256, "relu"))
    return nn.DeepSet(psi, nn.Chain(nn.Dense(128, "relu"), nn.Dense(2)))


def pairs(folder: str, part: str) -> tuple[Any, Any]:
    theta, Z = (values(folder, f"pairs.{name}_{part}").reshape(-1, 2) for name in ("theta", "Z"))
    return theta, np.split(Z, np.cumsum(values(folder, f"pairs.m_{part}").astype(int))[:-1])


def simulation(K: int) -> None:
    """The seconds for a field, from the built-in model and from a Cholesky factor for each draw."""
    model, rng = ne.models.GaussianProcess((16, 16)), np.random.default_rng(1)
    theta, cells = model.prior(K, rng), np.indices((16, 16)).reshape(2, -1).T / 15
    distances = np.linalg.norm(cells[:, None] - cells, axis=-1)

    def plain() -> list:
        return [np.linalg.cholesky(np.exp(distances / -t)) @ rng.standard_normal(256) for t in theta[:, 0]]

    say(ours=median_seconds(lambda: model.simulate(theta, rng), 3) / K, plain=median_seconds(plain, 3) / K)


def thin(folder: str, epochs: int) -> None:
    """Upstream's own train, whose log speed.py reads."""
    (theta_train, Z_train), (theta_val, Z_val) = (fields(folder, part) for part in ("train", "val"))
    estimator = ne.jl.eval("""
        ψ = Chain(Conv((3, 3), 1 => 32, relu), MaxPool((2, 2)), Conv((3, 3), 32 => 64, relu),
            MaxPool((2, 2)), Flux.flatten)
        PointEstimator(DeepSet(ψ, Chain(Dense(256, 64, relu), Dense(64, 1))))""")
    print("Task: thin", flush=True)
    data = {"theta_train": theta_train, "theta_val": theta_val, "Z_train": Z_train, "Z_val": Z_val}
    ne.jl.train(estimator, **data, epochs=epochs, use_gpu=False)


def defaults(task: str) -> None:
    """The seconds of whole calls of ``train``, simulation included. This runs under release 0.1.0 too."""
    model = ne.models.GaussianProcess((16, 16))
    estimator = ne.PointEstimator(nn.cnn(), bounds=model.bounds)
    data = {"sampler": model.prior, "simulator": model.simulate, "seed": 1, "use_gpu": False, "verbose": False}
    start = time.perf_counter()
    if task == "m30":  # The time of all 50 epochs follows from that of one.
        seconds = ne.train(estimator, **data, m=30, epochs=1).history["seconds"].iloc[-1]
        return say(training=time.perf_counter() - start + 49 * seconds)
    estimator = ne.train(estimator, **data)
    if task == "frozen":
        ne.train(estimator, **data, m=30, freeze_summary_network=True)
    say(training=time.perf_counter() - start)


def applied(folder: str, task: str) -> None:
    """With the estimators that the task "save" left."""
    estimator, Z = ne.load(f"{folder}/vignette.npz"), fields(folder, "val")[1][:1]
    say(first=ne.estimate(estimator, Z, use_gpu=False).item())
    if task == "estimate":
        return say(estimate=median_seconds(lambda: ne.estimate(estimator, Z, use_gpu=False), 501))
    estimator, Z = ne.load(f"{folder}/{task}.npz"), fields(folder, "large")[1]
    Z = with_gaps(Z) if task == "gaps" else Z
    say(estimate=median_seconds(lambda: ne.estimate(estimator, Z, use_gpu=False), 3))


def save(folder: str) -> None:
    theta, Z = (array[:4000] for array in fields(folder, "train"))
    for name, network in {"vignette": vignette(), "cnn": nn.cnn()}.items():
        estimator = ne.train(network, theta_train=theta, Z_train=Z, epochs=3, seed=1, verbose=False)
        ne.save(estimator, f"{folder}/{name}.npz")
    estimator = ne.PointEstimator(nn.cnn(), encoding=ne.Masking())
    estimator = ne.train(estimator, theta_train=theta, Z_train=with_gaps(Z), epochs=3, seed=1, verbose=False)
    ne.save(estimator, f"{folder}/gaps.npz")


def with_gaps(Z: Any) -> Any:
    return np.where(np.random.default_rng(1).random(Z.shape) < 0.3, np.nan, Z)


def main(folder: str, epochs: int, engine: str, task: str) -> None:
    if task == "simulation":
        return simulation(1000)
    if task == "thin":
        return thin(folder, epochs)
    ne.set_engine(engine)
    if task == "save":
        return save(folder)
    if task == "estimate" or task.startswith("many "):
        return applied(folder, task.removeprefix("many "))
    if engine == "torch":
        import torch  # noqa: F401  The peers' clocks start after their imports too.
    if task in ("default", "m30", "frozen"):
        return defaults(task)
    gridded = task not in ("uneven", "censored")
    (theta_train, Z_train), (theta_val, Z_val) = ((fields if gridded else pairs)(folder, p) for p in ("train", "val"))
    options: dict[str, Any] = {"epochs": epochs, "seed": 1, "use_gpu": False, "verbose": False}
    if task in BRIEF:
        estimator = ne.PointEstimator(nn.cnn(), bounds=[(0, 0.4)])
        K, options["epochs"] = BRIEF[task]
        theta_train, Z_train = theta_train[:K], Z_train[:K]
    else:
        encoding = ne.Censoring(tau=(0.5, 0.99)) if task == "censored" else None
        estimator = ne.PointEstimator(vignette() if gridded else slides(), encoding=encoding)
        options |= {"optimiser": "adam", "batchsize": 32, "learning_rate": 5e-4}
    train, start = ne.train, time.perf_counter()
    estimator = train(estimator, theta_train=theta_train, theta_val=theta_val, Z_train=Z_train, Z_val=Z_val, **options)
    training, history = time.perf_counter() - start, estimator.history[1:]
    say(training=training, seconds=history["seconds"].tolist(), errors=history["validation_risk"].tolist())


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), *sys.argv[3:])
