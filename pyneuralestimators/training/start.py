"""Before the first step: the scales and the initial weights, from a sample of the training data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from ..data.inputs import Inputs
from ..data.scaling import Affine
from ..engines.base import Forward
from ..estimators import Estimator
from ..estimators.baseline import SHARP, Baseline, predictors
from ..estimators.build import Architecture, with_layers
from ..estimators.fit import Fit
from ..nn.base import Slots
from ..seeds import Stream, stream
from .feeds import Block, Feed, first_blocks

FOR_BASELINE = 20_000
"""The most data sets that a baseline is fitted to."""


def initialised(
    estimator: Estimator, inputs: Inputs, sample: Sequence[Block], seed: int, standardise: bool
) -> Estimator:
    """An estimator with a fit to start from: its own, or a new one with random weights."""
    data, rng = [sets for _, sets in sample], stream(seed, Stream.SCALES)
    if estimator.fit:
        inputs = _with_new_scales(inputs, inputs.scaled_to(data, rng))
        return replace(estimator, fit=replace(estimator.fit, inputs=inputs), calibration=None)

    if inputs.free_axes and estimator.network.is_code:  # Its source would fail on the masks, and say less.
        estimator.network.check_any_size(inputs)
    inputs = estimator.network.prepared_for(inputs, data)
    if estimator.gives_uncertainty and np.ptp(np.concatenate([sets.m for sets in data])):
        is_followed = estimator.head(1, Slots()) is not None
        estimator = replace(estimator, network=estimator.network.with_sample_size(is_followed))
        inputs = replace(inputs, statistics=estimator.network.statistics)
    if standardise and not estimator.network.is_code:
        inputs = inputs.tempered(data, stream(seed, Stream.SCALES, 1), estimator.network.is_ready_made)
    inputs = estimator.network.scaled(inputs, data, rng)
    if not standardise:
        inputs = inputs.unscaled()
    if inputs.ndim:  # Fields that are nearly centred stay so, which lets their scale fold into a padded first layer.
        centre, gain = inputs.data_scale.centre, inputs.data_scale.gain
        nearly_centred = (gain > 0) & (abs(centre * gain) < 0.1)
        inputs = replace(inputs, data_scale=Affine(np.where(nearly_centred, 0, centre), gain))

    estimator = with_layers(estimator, inputs, max(sets.m.max() for sets in data))
    if inputs.free_axes:
        estimator.network.check_any_size(inputs)
    weights = Architecture.of(estimator, inputs).initial_weights(stream(seed, Stream.WEIGHTS))
    theta = np.concatenate([theta for theta, _ in sample])
    return replace(estimator, fit=Fit(weights, inputs, estimator.link(theta if standardise else None)))


def with_baseline(estimator: Estimator, sample: Sequence[Block], feed: Feed, seed: int) -> Estimator:
    """If the ``sample`` shows that a baseline would serve, one is fitted to the first epoch's data."""
    rng = stream(seed, Stream.SCALES, 2)
    if _regressed(estimator, sample, rng) is estimator:
        return estimator
    with closing(feed.epochs(range(1, 2))) as epochs:
        return _regressed(estimator, first_blocks(next(epochs), FOR_BASELINE), rng)


def _regressed(estimator: Estimator, blocks: Iterable[Block], rng: np.random.Generator) -> Estimator:
    fit = estimator.trained
    pairs = [(theta, predictors(fit.inputs.prepare_for_training(sets, rng).batch)) for theta, sets in blocks]
    theta, x = (np.concatenate(part) for part in zip(*pairs, strict=True))
    if len(x) < 3 * x.shape[1] + 10 * theta.shape[1] + 50 or not np.isfinite(x).all():
        return estimator

    left = Baseline.fitted(x, fit.link.standard(theta)).spreads
    sharp = (left < SHARP) & (np.ptp(theta, axis=0) > 0)
    link = fit.link.narrowed(sharp, left)
    values = link.inverse(theta)
    baseline = estimator.kept_of(Baseline.fitted(x, values), values, sharp)
    return replace(estimator, fit=replace(fit, link=link, baseline=baseline)) if baseline else estimator


def check_sees_m(estimator: Estimator, network: Forward, sample: Sequence[Block], rng: np.random.Generator) -> None:
    """Refuse an estimator of uncertainty that gives the same answer for data and for those data twice over."""
    inputs = estimator.trained.inputs
    m = np.concatenate([sets.m for _, sets in sample])
    if not estimator.gives_uncertainty or m.max() <= 1.25 * m.min():
        return
    if any(name.endswith("samplesize") for name in inputs.statistics):
        return
    for column in np.concatenate([sets.X for _, sets in sample])[m.argsort()].T:
        steps = np.diff(column)
        if steps.any() and ((steps >= 0).all() or (steps <= 0).all()):  # This column of X tells m.
            return

    once = inputs.for_training(sample[0][1], rng)
    twice = replace(once, rows=np.concatenate([z for z in once.split() for _ in range(2)]), m=2 * once.m)
    outputs = [network.evaluate(inputs.prepare(sets).batch) for sets in (once, twice)]
    if np.abs(outputs[0] - outputs[1]).max() < 1e-4 * np.abs(outputs[0]).max():
        raise ValueError(
            f"m runs from {m.min()} to {m.max()}, but the network cannot see it, so its uncertainty would be the same "
            'for all. Give its DeepSet S="logsamplesize" (in Julia, S = logsamplesize, and one more input for ϕ), or '
            "pass log m as X. A network that was trained at one m must be trained anew with that"
        )


def _with_new_scales(old: Inputs, new: Inputs) -> Inputs:
    """An input that never varied before, such as log m, is read from now on."""
    data_scale = old.data_scale.where(old.data_scale.gain > 0, new.data_scale)
    set_scale = old.set_scale.where(old.set_scale.gain > 0, new.set_scale)
    return replace(old, data_scale=data_scale, set_scale=set_scale)
