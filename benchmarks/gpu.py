"""The torch engine on a CUDA device, beside the same machine's CPU: python benchmarks/gpu.py."""

from __future__ import annotations

from typing import Any

import numpy as np
from common import header, main, row, timed
from gridded import published

import pyneuralestimators as ne
from pyneuralestimators import nn

BLOCKS = [nn.ResidualBlock((3, 3), width, 2) for width in (32, 64, 128, 256)]
RESIDUAL = nn.DeepSet(nn.Chain(*BLOCKS, nn.GlobalMeanPool(), nn.Flatten()), nn.Dense(1))
CASES: dict[str, tuple[Any, int, tuple[int, ...]]] = {
    "`cnn()`, 16 × 16": (nn.cnn(), 10_000, (1, 16, 16)),
    "`cnn()`, 128 × 128": (nn.cnn(), 2000, (1, 128, 128)),
    "The vignette's network, 16 × 16": (published(), 10_000, (1, 16, 16)),
    "Four residual blocks with 1.2 million weights, 64 × 64": (RESIDUAL, 2000, (1, 64, 64)),
    "`mlp()`, 2000 pairs": (nn.mlp(), 5000, (2000, 2)),
}


def times() -> None:
    """On ready-made data, with batches of 64. An epoch is the median of three after the first."""
    header("Network and data", "K", "An epoch, s: CPU", "GPU", "`estimate` of all K, s: CPU", "GPU", "Difference")
    for name, (network, K, shape) in CASES.items():
        rng = np.random.default_rng(0)
        theta = rng.uniform(1, 2, K)
        Z = rng.standard_normal((K, *shape), np.float32) * theta.astype(np.float32).reshape(-1, *[1] * len(shape))
        data = {"theta_train": theta, "Z_train": Z, "theta_val": theta[:200], "Z_val": Z[:200]}
        epochs, calls = [], []
        for use_gpu in (False, True):
            estimator = ne.train(network, **data, epochs=4, batchsize=64, use_gpu=use_gpu, seed=1, verbose=False)
            epochs.append(estimator.history["seconds"][2:].median())
        for use_gpu in (False, True):
            ne.estimate(estimator, Z[:200], use_gpu=use_gpu, extrapolate=True)
            calls.append(timed(lambda: ne.estimate(estimator, Z, use_gpu=use_gpu, extrapolate=True)))  # noqa: B023
        row([name, K, *epochs, *(seconds for _, seconds in calls), np.abs(calls[0][0] - calls[1][0]).max()])


if __name__ == "__main__":
    main(__doc__, {"times": times})
