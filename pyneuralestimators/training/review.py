"""After the last step: what simulations look like to the trained network, and whether it has learned anything."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..data.fills import fills
from ..data.prior import Reach
from ..data.support import FEWEST
from ..data.typical import Typical
from ..engines.base import Forward
from ..estimators import Estimator
from ..evaluation import outputs_of
from .feeds import Block

MOST = 5000
"""No further block is reviewed once there are this many data sets."""


class Review:
    """One pass of the trained ``network`` over simulations."""

    def __init__(
        self, estimator: Estimator, network: Forward, blocks: Iterable[Block], rng: np.random.Generator
    ) -> None:
        self.estimator, self.network, self.rng = estimator, network, rng
        self.atoms: set[float] = set()
        self.ties = 0.0
        parts, count = [], 0
        for block in blocks:
            parts.append(self._of(block))
            count += len(block[0])
            if count >= MOST:
                break
        order = rng.permutation(count)
        columns = (np.concatenate(column)[order] for column in zip(*parts, strict=True))
        self.theta, self.X, self.features, self.outputs, self.results = columns
        self.estimates = estimator.estimates_from(self.results)

    def _of(self, block: Block) -> tuple[NDArray, ...]:
        (theta, sets), fit = block, self.estimator.trained
        prepared = fit.inputs.prepare_for_training(sets, self.rng)
        outputs = outputs_of(self.network, prepared.batch)
        self.atoms.update(fills(sets, fit.inputs.ndim).values())
        if prepared.ties is not None:
            self.ties = max(self.ties, float(prepared.ties.max()))
        return theta, sets.X, fit.features(prepared), outputs, self.estimator.with_predicted(outputs, prepared.batch)

    def recorded(self) -> Estimator:
        """The estimator, with all that new data and their results are checked against."""
        fit, count = self.estimator.trained, len(self.theta)
        assert fit.support is not None
        support = replace(fit.support, ties=self.ties)
        if count < FEWEST or not np.isfinite(self.outputs).all():
            return replace(self.estimator, fit=replace(fit, support=support))

        x_quantiles = np.quantile(self.X, [0.01, 0.5, 0.99], axis=0)
        support = replace(support, atoms=np.array(sorted(self.atoms), np.float64), x_quantiles=x_quantiles)
        typical = Typical.of(self.features, self.outputs, fit.features.given)
        reach = None
        if fit.edges is not None:
            cluster, _ = typical.judge(self.features, self.outputs, fit.features.given)
            reach = Reach.of(self.theta, fit.edges, self.estimates, cluster, len(typical.means))
        return replace(self.estimator, fit=replace(fit, support=support, typical=typical, reach=reach))

    def check(self) -> None:
        """Refuse a network whose outputs are stuck, and so do no better than a constant."""
        if len(self.theta) < FEWEST:
            return
        if self.estimates is None:
            stuck = (_width(self.results) <= 1e-6 * np.abs(self.results).max()).all() and _width(self.theta).any()
            what = "the network's outputs are the same" if stuck else ""
        else:
            errors = np.abs(self.estimates - self.theta).mean(axis=0)
            of_constant = np.abs(np.median(self.theta, axis=0) - self.theta).mean(axis=0)
            stuck = (_width(self.estimates) < 1e-4 * _width(self.theta)) & (errors >= 0.99 * of_constant)
            values = zip(self.estimator.names, np.median(self.estimates, axis=0), stuck, strict=True)
            what = " and ".join(f"the estimates of {name} are {value:.4g}" for name, value, bad in values if bad)
        if what:
            raise ValueError(
                f"training failed: {what} for all data, which is no better than a constant. Lower learning_rate, "
                "and check that the data depend on the parameters and that no layer ends in a dead relu. With Julia "
                "source or standardise=False, train on the logarithms of parameters and data that span several decades"
            )


def _width(values: NDArray) -> NDArray:
    low, high = np.quantile(values, [0.01, 0.99], axis=0)
    return high - low
