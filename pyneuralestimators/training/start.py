"""Before the first step: the scales and the initial weights, from a sample of the training data."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..data.inputs import Inputs
from ..data.scaling import Affine
from ..estimators import Estimator
from ..estimators.build import Architecture, with_layers
from ..estimators.fit import Fit
from ..seeds import Stream, stream
from .feeds import Block


def initialised(
    estimator: Estimator, inputs: Inputs, sample: Sequence[Block], seed: int, standardise: bool
) -> Estimator:
    """An estimator with a fit to start from: its own, or a new one with random weights."""
    data, rng = [sets for _, sets in sample], stream(seed, Stream.SCALES)
    if estimator.fit:
        inputs = _with_new_scales(inputs, inputs.scaled_to(data, rng))
        return replace(estimator, fit=replace(estimator.fit, inputs=inputs), calibration=None)

    inputs = estimator.network.scaled(inputs, data, rng)
    if not standardise:
        inputs = inputs.unscaled()
    if inputs.ndim:  # Fields that are nearly centred stay so, which lets their scale fold into a padded first layer.
        centre, gain = inputs.data_scale.centre, inputs.data_scale.gain
        nearly_centred = (gain > 0) & (abs(centre * gain) < 0.1)
        inputs = replace(inputs, data_scale=Affine(np.where(nearly_centred, 0, centre), gain))

    estimator = with_layers(estimator, inputs)
    weights = Architecture.of(estimator, inputs).initial_weights(stream(seed, Stream.WEIGHTS))
    theta = np.concatenate([theta for theta, _ in sample])
    return replace(estimator, fit=Fit(weights, inputs, estimator.link(theta if standardise else None)))


def _with_new_scales(old: Inputs, new: Inputs) -> Inputs:
    """An input that never varied before, such as log m, is read from now on."""
    data_scale = old.data_scale.where(old.data_scale.gain > 0, new.data_scale)
    set_scale = old.set_scale.where(old.set_scale.gain > 0, new.set_scale)
    return replace(old, data_scale=data_scale, set_scale=set_scale)
