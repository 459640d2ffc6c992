"""A made-up data set and a network's answer to it, by which any later build of that network is checked."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..data.inputs import Inputs
from ..data.layout import Batch
from ..nn.base import nodes_of
from .base import Forward

TOLERANCE = 1e-3
"""The share of the largest output by which engines, devices and versions may differ."""

OTHER_MODULE = "The torch module computes something else than it did in training. Pass one that is built as that was"
OTHER_VERSION = (
    "Its file was altered, or Flux or another Julia package differs from that of training (from Flux 0.16.12, "
    "SamePad() pads the other end), or later Julia code has redefined one of their functions. Use the file and the "
    "versions that training gave, or train it again"
)


def made_up(inputs: Inputs, K: int = 1) -> Batch:
    """K data sets of values that a logarithm or a logit can take. Small replicates come in numbers, for ``cov``."""
    shape = inputs.shape
    m = inputs.needed_m or min(max(1024 // math.prod(shape), 2), 32)
    if not inputs.deepset:
        m = 1
    rng = np.random.default_rng(0)
    rows = rng.uniform(0.1, 0.9, (K * m, *shape[::-1]))
    X = rng.uniform(0.1, 0.9, (K, inputs.extra))
    return Batch(rows.astype(np.float32), np.full(K, m, np.int64), X.astype(np.float32))


@dataclass(frozen=True, eq=False)
class Probe:
    """One data set as the network takes it, a value of the parameters, and the outputs for them."""

    rows: NDArray[np.float32]
    X: NDArray[np.float32]
    theta: NDArray[np.float32]
    outputs: NDArray[np.float32]

    @classmethod
    def of(cls, network: Forward, batch: Batch, d: int) -> Probe:
        theta = np.linspace(0.2, 0.8, d, dtype=np.float32)[None]
        return cls(batch.rows, batch.X, theta, _outputs(network, batch, theta))

    def check(self, network: Forward) -> None:
        outputs = _outputs(network, Batch(self.rows, np.array([len(self.rows)]), self.X), self.theta)
        size = np.abs(self.outputs[np.isfinite(self.outputs)]).max(initial=0.01)
        same_shape = outputs.shape == self.outputs.shape
        if not (same_shape and np.allclose(outputs, self.outputs, rtol=0, atol=TOLERANCE * size, equal_nan=True)):
            has_module = any(nodes_of(network.plan.summary, "Module"))
            raise ValueError(
                "the network no longer gives the output that was stored with the estimator for a test input, so its "
                f"answers would have changed. {OTHER_MODULE if has_module else OTHER_VERSION}"
            )


def _outputs(network: Forward, batch: Batch, theta: NDArray[np.float32]) -> NDArray[np.float32]:
    outputs = network.evaluate(batch)
    if network.plan.kind in ("mixture", "flow", "ratio"):
        return np.hstack([outputs, network.conditional(outputs, theta)])
    return outputs
