"""One run of training for one estimator, from its sources of data to a calibrated result."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .. import checks, progress
from ..data.inputs import Inputs
from ..data.sets import BLOCK_VALUES, Collection
from ..data.support import Support, prior_edges, summarise
from ..engines.base import Batch
from ..estimators import losses
from ..estimators.base import Estimator, ModelClassifier, QuantileEstimator, RatioEstimator, members_of
from ..estimators.build import with_probe
from ..evaluation import Evaluator
from ..inference.intervals import E, fewest_for, with_shifts
from ..inference.quantile_levels import unconstrained
from .checkpoint import Checkpoint, Digest, Folder
from .feeds import Block, Fixed, Simulated, Stream, stream
from .loop import Settings, Trainer
from .setup import initialised

PRIOR_DRAWS = 20_000
"""The most draws from the prior that a ratio estimator keeps."""


@dataclass(frozen=True)
class Sources:
    """The data of a run, with the estimator as they complete it: it now has names for its parameters."""

    estimator: Estimator
    inputs: Inputs
    training: Fixed | Simulated
    validation: Callable[[], Iterable[Block]]
    calibration: Callable[[], Iterable[Block]]
    prior: Callable[[int], NDArray]


def run(
    sources: Sources, settings: Settings, folder: Folder | None, standardise: bool, use_gpu: bool | None, verbose: bool
) -> Estimator:
    feed, seed = sources.training, settings.seed

    def known() -> Iterable[Block]:
        return feed.blocks(stream(seed, Stream.SCALES)) if isinstance(feed, Fixed) else sources.validation()

    start = initialised(sources.estimator, sources.inputs, _sample(known()), seed, standardise)
    fit, digest = start.trained, Digest() if folder else None

    def prepared(blocks: Iterable[Block], survey: list | None = None) -> Iterator[tuple[Batch, NDArray]]:
        rng = stream(seed, Stream.VALIDATION)
        for theta, sets in blocks:
            ready = fit.inputs.prepare(sets, rng)
            if survey is not None:
                survey.append((theta, ready.facts, summarise(ready)))
                if digest:
                    digest.add(theta, ready.batch)
            yield ready.batch, losses.target(start, fit.link, theta, rng)

    # One pass over all the data at hand, so that bad input costs no training.
    survey: list[tuple[NDArray, NDArray, NDArray]] = []
    if isinstance(feed, Fixed):
        for _ in prepared(known(), survey):
            pass
    kept: list[tuple[Batch, NDArray]] = []
    size = 0
    for batch, target in prepared(sources.validation(), [] if survey else survey):
        size += batch.rows.size
        kept = [*kept, (batch, target)] if size < 32 * BLOCK_VALUES else []
    theta, facts, summaries = map(np.concatenate, zip(*survey, strict=True))
    if fit.inputs.masked and not facts[:, 1].any():
        raise ValueError("the encoding is Masking(), but the training data have no gaps; make some with removedata")
    edges = None if isinstance(start, ModelClassifier) else prior_edges(theta)
    prior = sources.prior(PRIOR_DRAWS) if isinstance(start, RatioEstimator) else None

    def validation() -> Iterable[tuple[Batch, NDArray]]:
        return kept or prepared(sources.validation())

    trainer = Trainer(start, settings, validation, Support.of(facts, summaries), bool(sources.estimator.fit), use_gpu)

    def best() -> Estimator:
        now = trainer.progress
        found = replace(fit, weights=now.best, support=now.support, history=now.history, edges=edges, prior=prior)
        return replace(start, fit=replace(found, probe=None))

    if folder and digest:
        refresh = (feed.Z_refresh, feed.theta_refresh) if isinstance(feed, Simulated) else ()
        digest.add(start, settings, feed.K, refresh, sources.prior(feed.K) if isinstance(feed, Simulated) else None)
        name = digest.hash.hexdigest()
        trainer.progress = folder.begin(Checkpoint(name, seed, trainer.progress))
    try:
        for done in _shown(trainer, trainer.run(feed)) if verbose else trainer.run(feed):
            if folder and done.is_integer():
                folder.keep(Checkpoint(name, seed, trainer.progress))
        result = calibrated(with_probe(best(), trainer.network), sources, Evaluator(settings.engine, use_gpu), seed)
    except BaseException as error:
        if trainer.epoch:
            error.estimator = best()  # type: ignore[attr-defined]
            with contextlib.suppress(Exception):  # The engine may be what failed.
                error.estimator = with_probe(best(), trainer.network)  # type: ignore[attr-defined]
            error.add_note("The best network so far is this exception's `estimator`: sys.last_value.estimator")
        raise
    scores = trainer.progress.scores
    if not trainer.pretrained and scores[1:].min() >= scores[0]:
        checks.warn("training did not improve on the random initial weights; check learning_rate")
    if folder:
        folder.finish(result)
    return result


def _sample(blocks: Iterable[Block]) -> list[Block]:
    """Enough of the first blocks to find scales from."""
    sample: list[Block] = []
    for block in blocks:
        sample.append(block)
        if sum(len(theta) for theta, _ in sample) >= 2000 or sum(s.rows.size for _, s in sample) >= 2 * BLOCK_VALUES:
            break
    return sample


def calibrated(estimator: E, sources: Sources, evaluator: Evaluator, seed: int) -> E:
    """With quantiles that were adjusted on the simulations held back for it. Other kinds are returned as they are."""
    first = members_of(estimator)[0]
    if not isinstance(first, QuantileEstimator):
        return estimator
    thetas, outputs, rng = [np.empty((0, len(first.names)))], [], stream(seed, Stream.CALIBRATION)
    censoring = first.trained.inputs.censoring
    for theta, sets in sources.calibration():
        ends = np.atleast_1d(censoring.tau) if censoring and censoring.tau is not None else None
        tau = None if ends is None else rng.uniform(ends[0], ends[-1], len(theta))
        data = Collection(sets.split(), sets.m, sets.rows.shape[1:], sets.X, tau, sets.name)
        thetas.append(theta)
        outputs.append(unconstrained(estimator, evaluator.unchecked(), data))
    theta = np.concatenate(thetas)
    if len(theta) < fewest_for(first.probs):
        checks.warn(
            f"the levels {first.probs} need {fewest_for(first.probs)} held-back data sets to calibrate, and there are "
            f"{len(theta)}; they are uncalibrated until you call calibrate",
        )
        return estimator
    return with_shifts(estimator, theta, np.concatenate(outputs))


def _shown(trainer: Trainer, steps: Iterator[float]) -> Iterator[float]:
    settings = trainer.settings
    title = f"Training ({settings.engine}, {trainer.network.device})"
    with progress.bar(title, "epoch", settings.epochs, trainer.epoch) as bar:
        for done in steps:
            training, validation = trainer.progress.history[-1, :2]
            risks = (f"training risk {training:.4g}, " if trainer.epoch else "") + f"validation risk {validation:.4g}"
            bar.set_postfix_str(risks, refresh=False)
            bar.update(done - bar.n)
            yield done
    early = f"No gain in {settings.stopping_epochs} epochs, so stopping. " if trainer.epoch < settings.epochs else ""
    risk = trainer.progress.history[trainer.best_epoch, 1]
    print(f"{early}The best network is that of epoch {trainer.best_epoch}, with a validation risk of {risk:.4g}.")
