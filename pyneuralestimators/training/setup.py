"""Before the first step: the scales and the initial weights, from a sample of the training data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .. import nn
from ..data.inputs import Inputs
from ..data.scaling import Affine, Link
from ..estimators.base import Estimator, Fit, ModelClassifier, RatioEstimator
from ..estimators.build import design, expanded, output_activation, with_scales
from .feeds import Block, Stream, stream


def initialised(
    estimator: Estimator, inputs: Inputs, sample: Sequence[Block], seed: int, standardise: bool
) -> Estimator:
    """An estimator with a fit to start from: its own, or a new one with random weights."""
    scaled = with_scales(estimator, inputs, [sets for _, sets in sample], stream(seed, Stream.SCALES))
    if estimator.fit:
        # An input that never varied before, such as log m, is read from now on.
        scales = {name: getattr(inputs, name) for name in ("data_scale", "set_scale")}
        merged = {name: old.where(old.gain > 0, getattr(scaled, name)) for name, old in scales.items()}
        return replace(estimator, fit=replace(estimator.fit, inputs=replace(inputs, **merged)), calibration=None)
    network = estimator.network
    normalised = isinstance(network, nn.Layer) and any(isinstance(part, nn.NormalisedConv) for part in network.parts())
    if normalised and not inputs.masked:
        raise ValueError("NormalisedConv needs the masks that encoding=Masking() gives; pass the gaps as NaN")
    if not standardise or (isinstance(network, nn.JuliaNetwork) and not network.linear_input):
        scaled = unscaled(scaled)
    elif isinstance(network, nn.JuliaNetwork):
        scaled = replace(scaled, data_scale=scaled.data_scale.if_needed(), set_scale=scaled.set_scale.if_needed())
    if scaled.ndim:  # Fields that are nearly centred stay so, which lets their scale fold into a padded first layer.
        centre, gain = scaled.data_scale.centre, scaled.data_scale.gain
        scaled = replace(scaled, data_scale=Affine(np.where((gain > 0) & (abs(centre * gain) < 0.1), 0, centre), gain))
    estimator = expanded(estimator, scaled)
    theta = np.concatenate([theta for theta, _ in sample])
    weights = design(estimator, scaled).initial_weights(stream(seed, Stream.WEIGHTS))
    return replace(estimator, fit=Fit(weights, scaled, link_for(estimator, theta if standardise else None)))


def unscaled(inputs: Inputs) -> Inputs:
    data_scale, set_scale = (Affine.identity(len(scale.gain)) for scale in (inputs.data_scale, inputs.set_scale))
    return replace(inputs, data_scale=data_scale, set_scale=set_scale)


def bounds_of(estimator: Estimator) -> NDArray[np.float64]:
    return np.array(estimator.bounds or [(-np.inf, np.inf)] * len(estimator.names))


def link_for(estimator: Estimator, theta: NDArray | None) -> Link:
    """The link that takes ``theta`` to unit scale, as far as the network's last activation allows."""
    d, activation = len(estimator.names), output_activation(estimator)
    bounds = bounds_of(estimator)
    squash = activation == "identity" and not isinstance(estimator, RatioEstimator)
    if theta is None or isinstance(estimator, ModelClassifier):
        return Link.onto(bounds, Affine.identity(d), squash)
    scale = Affine.standardising(theta)
    if activation in ("softplus", "relu", "abs2"):  # Zero must stay at zero.
        scale = Affine(np.zeros(d), 1 / np.maximum(np.abs(theta).mean(axis=0), 1e-300))
    elif activation != "identity":
        scale = Affine.identity(d)
    if isinstance(estimator.network, nn.JuliaNetwork):
        scale = scale.if_needed()
    return Link.onto(bounds, scale, squash, theta)
