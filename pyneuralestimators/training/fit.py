"""One run of training for one estimator, from its data to a finished result."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .. import checks, progress
from ..data.collection import Collection
from ..data.layout import Batch
from ..data.sets import block_values
from ..data.support import Support, summarise
from ..estimators import Estimator
from ..estimators.base import G
from ..estimators.build import built, with_probe
from ..evaluation import Evaluator
from ..seeds import Stream, stream
from .checkpoint import Checkpoint, Digest, RunFolder
from .feeds import Block, Feed, first_blocks
from .lessons import Frozen, Lessons, prepared_block
from .loop import Trainer
from .review import Review
from .settings import Settings
from .start import check_sees_m, initialised, with_baseline

FOR_SCALES = 2000
"""The number of data sets that scales are found from."""


class TrainingRun:
    """It makes one pass over all the data at hand as it is set up, so that bad input costs no training."""

    def __init__(
        self, feed: Feed, settings: Settings, folder: RunFolder | None, standardise: bool, use_gpu: bool | None
    ) -> None:
        self.feed, self.settings, self.folder, self.use_gpu = feed, settings, folder, use_gpu
        given = feed.reader.estimator
        sample = list(first_blocks(feed.at_hand(), FOR_SCALES)) or list(first_blocks(feed.validation(), FOR_SCALES))
        self.start = initialised(given, feed.reader.inputs, sample, settings.seed, standardise)
        self._identity = _unlabelled(self.start)  # The last digits of a baseline depend on the machine.
        if standardise and not given.fit and given.takes_baseline:
            self.start = with_baseline(self.start, sample, feed, settings.seed)
        self.start.objective(settings.loss)  # A bad loss is refused before an engine starts.
        self.digest = Digest() if folder else None

        theta, conditions, summaries = self._survey()
        inputs = self.start.trained.inputs
        for encoding in () if inputs.residuals else inputs.encoding:  # Missing stations need not be simulated.
            encoding.check_training(conditions[:, 1])
        self.of_prior = self.start.of_prior(theta, feed.prior)
        support = Support.of(conditions, summaries, inputs.size_names)
        self.network = built(self.start, settings.engine, use_gpu)
        check_sees_m(self.start, self.network, sample, stream(settings.seed, Stream.REVIEW))
        parts = self.start, self.network, feed, settings.seed
        self.lessons = Frozen(*parts, settings.engine, use_gpu) if settings.frozen else Lessons(*parts)
        self.trainer = Trainer(self.lessons, settings, self._validation, support, bool(given.fit))

    def _survey(self) -> list[NDArray]:
        """The parameters, conditions and summaries of the training data at hand, or else of the validation data.

        The validation data are kept as the network takes them, if they are small.
        """
        found, rng = [], stream(self.settings.seed, Stream.VALIDATION)

        def seen(block: Block, counted: bool) -> tuple[Batch, NDArray]:
            prepared, target = prepared_block(self.start, block, rng)
            if counted:
                found.append((block[0], prepared.conditions, summarise(prepared)))
            if counted and self.digest:
                self.digest.add(block[0], prepared.batch)
            return prepared.batch, target

        for block in self.feed.at_hand():
            seen(block, counted=True)

        rng, none_at_hand, size = stream(self.settings.seed, Stream.VALIDATION), not found, 0
        self._kept: list[tuple[Batch, NDArray]] = []
        for block in self.feed.validation():
            self._kept.append(seen(block, counted=none_at_hand))
            size += self._kept[-1][0].rows.size
            if size >= 32 * block_values():
                self._kept.clear()
        return [np.concatenate(part) for part in zip(*found, strict=True)]

    def _validation(self) -> Iterator[tuple[Batch, NDArray]]:
        if self._kept:
            yield from self._kept
            return
        rng = stream(self.settings.seed, Stream.VALIDATION)
        for block in self.feed.validation():
            prepared, target = prepared_block(self.start, block, rng)
            yield prepared.batch, target

    def _best(self) -> Estimator:
        now = self.trainer.progress
        fit = replace(
            self.start.trained, weights=self.lessons.whole(now.best), support=now.support, history=now.history
        )
        fit = replace(fit, probe=None, typical=None, reach=None, dropped=self.feed.reader.dropping.record)
        return replace(self.start, fit=replace(fit, **self.of_prior))

    def _probed(self) -> Estimator:
        best = self._best()
        self.network.set_weights(best.trained.weights)
        return with_probe(best, self.network)

    def _review(self) -> Review:
        self._kept.clear()
        rng = stream(self.settings.seed, Stream.REVIEW)
        return Review(self._probed(), self.network, self.feed.for_review(), rng)

    def result(self, verbose: bool) -> Estimator:
        trainer, folder, seed = self.trainer, self.folder, self.settings.seed
        if folder and self.digest:
            self.digest.add(self._identity, self.settings, *self.feed.signature())
            name = self.digest.hash.hexdigest()
            trainer.progress = folder.begin(Checkpoint(name, seed, trainer.progress))
        try:
            with contextlib.closing(trainer.run()) as steps:
                for done in _shown(trainer, steps) if verbose else steps:
                    if folder and done.is_integer():
                        folder.keep(Checkpoint(name, seed, trainer.progress))
            review = self._review()
            review.check()
            result = self.finished(review.recorded())
            if folder:
                folder.finish(result)
        except BaseException as error:
            if trainer.epoch:
                error.estimator = self._best()  # type: ignore[attr-defined]
                with contextlib.suppress(Exception):  # The engine or the simulator may be what failed.
                    error.estimator = self._probed()  # type: ignore[attr-defined]
                    error.estimator = self._review().recorded()  # type: ignore[attr-defined]
                error.add_note("The best network so far is this exception's `estimator`: sys.last_value.estimator")
            raise

        if result.trained.dropped:
            checks.warn(f"dropped {result.rows()['dropped']}; the prior is conditioned on success")
        scores = trainer.progress.scores
        is_random = not trainer.pretrained and not self.start.trained.baseline  # A baseline may be hard to improve on.
        if is_random and scores[1:].min() >= scores[0]:
            checks.warn("training did not improve on the random initial weights; check learning_rate")
        return result

    def finished(self, group: G) -> G:
        """An estimator, or an ensemble, after whatever its kind does with the data that were held back."""
        if not group.first.holds_back:
            return group
        inputs, rng = group.first.trained.inputs, stream(self.settings.seed, Stream.CALIBRATION)

        def held_back() -> Iterator[tuple[NDArray, Collection]]:
            for theta, sets in self.feed.held_back():
                per_set = inputs.for_training(sets, rng).per_set
                yield theta, Collection.of(sets.as_given(), sets.name, per_set=per_set, simulated=True)

        return group.first.finished(group, Evaluator(self.settings.engine, self.use_gpu), held_back())


def _unlabelled(estimator: Estimator) -> Estimator:
    """Labels act on a run only through the order of its data, so a checkpoint does not depend on their record."""
    fit = estimator.trained
    return replace(estimator, fit=replace(fit, inputs=replace(fit.inputs, axes=None, x_names=None)))


def _shown(trainer: Trainer, steps: Iterator[float]) -> Iterator[float]:
    title = f"Training ({trainer.settings.engine}, {trainer.network.device})"
    with progress.bar(title, "epoch", trainer.settings.epochs, trainer.epoch) as bar:
        for done in steps:
            training, validation = trainer.progress.history[-1, :2]
            risks = (f"training risk {training:.4g}, " if trainer.epoch else "") + f"validation risk {validation:.4g}"
            bar.set_postfix_str(risks, refresh=False)
            bar.update(done - bar.n)
            yield done
    risk = trainer.progress.history[trainer.best_epoch, 1]
    best = f"The best network is that of epoch {trainer.best_epoch}, with a validation risk of {risk:.4g}."
    print(f"{trainer.reason_to_stop} {best}" if trainer.epoch != trainer.settings.epochs else best)
