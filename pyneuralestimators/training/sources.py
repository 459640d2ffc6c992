"""The three modes of training: what the user passed, read and checked as sources of data."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import nn
from ..data import labelled
from ..data.inputs import Inputs
from ..data.sets import Collection, column_names, is_a, numbers, same_replicate
from ..estimators.base import Estimator, QuantileEstimator
from ..estimators.build import inputs_for
from ..estimators.losses import truths
from .feeds import Fixed, Simulated, Stream, stream
from .fit import Sources

Given = tuple[Any, Any, Any]
"""theta, Z and X."""


@dataclass
class Reader:
    """Reads parameters and data. The first that it sees give an untrained estimator its names and its inputs."""

    estimator: Estimator
    dims: Any
    inputs: Inputs | None = None

    def __post_init__(self) -> None:
        if self.estimator.fit:
            self.inputs = self.estimator.fit.inputs

    def __call__(self, theta: Any, Z: Any, X: Any, theta_name: str, Z_name: str) -> Any:
        """The parameters ``(K, d)`` and the data; the parameters alone where there is no name for data."""
        if not Z_name:
            return self._theta(theta, theta_name, len(theta))
        network = self.estimator.network
        ndim = 0 if isinstance(network, nn.mlp) else 2 if network.ndim is None else network.ndim
        data, dims = labelled.for_training(Z, theta, self.dims or (self.inputs and self.inputs.dims), ndim, Z_name)
        data = data.with_inputs(X)
        self.inputs = self.inputs or inputs_for(self.estimator, data, dims)
        same_replicate(data, self.inputs.replicate)
        return self._theta(theta, theta_name, len(data)), data

    def _theta(self, theta: Any, name: str, K: int | None) -> NDArray[np.float64]:
        estimator = self.estimator
        if not estimator.names:
            d = len(estimator.bounds or truths(replace(estimator, bounds=None), theta, name, K).T)
            names = column_names(theta) or tuple(f"θ{j + 1}" for j in range(d))
            self.estimator = replace(estimator, parameter_names=names)
        return truths(self.estimator, theta, name, K)

    def parameters(self, theta: Any, name: str) -> Any:
        """Check fixed parameters for a simulator, and return them in a form whose rows can be picked."""
        self._theta(theta, name, None)
        if is_a(theta, "xarray", "DataArray"):
            return theta.transpose(..., "parameter", missing_dims="ignore")
        return theta if hasattr(theta, "iloc") else numbers(theta, name)


def fixed(reader: Reader, training: Given, validation: Given, batchsize: int, seed: int) -> Sources:
    """Half of the validation data are held back where there is to be calibration."""
    theta, data = reader(*training, "theta_train", "Z_train")
    theta_val, data_val = reader(*validation, "theta_val", "Z_val")
    order = stream(seed, Stream.VALIDATION).permutation(len(data_val))
    held = len(order) // 2 if isinstance(reader.estimator, QuantileEstimator) else 0

    def blocks(data: Collection, index: NDArray) -> Callable:
        parts = np.array_split(np.sort(index), -(-len(index) // min(data.sets_per_block, 1024))) if len(index) else []
        return lambda: ((theta_val[part], data.take(part)) for part in parts)

    def prior(count: int) -> NDArray:
        return stream(seed, Stream.THETA).permutation(theta)[:count]

    feed = Fixed(theta, data, batchsize, seed)
    assert reader.inputs is not None
    sources = Sources(reader.estimator, reader.inputs, feed, blocks(data_val, order[held:]), lambda: (), prior)
    if not held:
        return sources
    calibration = blocks(data_val, order[:held])
    for _, sets in calibration():
        reader.inputs.scaled_to([sets], stream(seed, Stream.SCALES))  # Finds bad values before any training.
    return replace(sources, calibration=calibration)


def simulated(reader: Reader, feed: Simulated, K_val: int, theta_val: Any) -> Sources:
    """With no sampler, ``feed.theta`` and ``theta_val`` are the parameters, and the latter serve calibration too."""
    validation = list(feed.held_out(Stream.VALIDATION, K_val, theta_val))

    def prior(count: int) -> NDArray:
        rng = stream(feed.seed, Stream.THETA)
        if feed.sampler:
            return reader(feed.sampler(count, rng), None, None, "the sampler's output", "")
        return rng.permutation(reader(feed.theta, None, None, "theta_train", ""))[:count]

    def calibration() -> Any:
        return feed.held_out(Stream.CALIBRATION, feed.K if feed.sampler else K_val, theta_val)

    assert reader.inputs is not None
    return Sources(reader.estimator, reader.inputs, feed, lambda: validation, calibration, prior)
