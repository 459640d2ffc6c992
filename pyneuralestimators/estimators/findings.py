"""What is doubtful about the data sets of one call and about their results, and the warnings that say so."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.inputs import Prepared
from ..data.support import GROSS, MILD, ExtrapolationWarning
from .fit import Fit

CERTAIN = 1.9
"""A score that chance does not give even among many data sets."""
UNUSUAL = 7
"""A data set whose level or spread is far from the training data has at least this Mahalanobis distance."""


class MisfitWarning(ExtrapolationWarning):
    """The data are unlike anything that the model gave in training, so results from them may be poor."""


class Findings:
    """Filled in as an estimator runs on K data sets. With ``lenient``, those that it would refuse are only noted."""

    def __init__(self, fit: Fit, names: Sequence[str], K: int, lenient: bool = False) -> None:
        self.fit, self.names, self.lenient = fit, names, lenient
        self.scores = np.zeros(K)
        """Those of ``outlierscore``."""
        self.reasons: dict[int, str] = {}
        """Why each of the flagged data sets was flagged."""
        self.refused: set[int] = set()
        """Those among them that are only let through by ``lenient``."""
        self._cluster = np.zeros(K, np.int64)
        self._centres: NDArray | None = None
        self._vague: NDArray | None = None

    def flag(self, block: NDArray[np.int64], bad: NDArray[np.bool_], problem: str, refused: bool = False) -> None:
        """Flag some of the data sets whose positions are ``block``."""
        for k in block[bad].tolist():
            if refused and k not in self.refused:
                self.refused.add(k)
                self.reasons.pop(k, None)
            self.reasons.setdefault(k, f"it {problem}")

    def score(self, block: NDArray[np.int64], prepared: Prepared, outputs: NDArray) -> NDArray[np.float64]:
        """Score the data sets whose positions are ``block``."""
        fit = self.fit
        if fit.support is None:
            return self.scores[block]
        if fit.typical is None:
            scores = of_size = fit.support.scores(prepared)
        else:
            features = fit.features(prepared)
            self._cluster[block], distances = fit.typical.judge(features, outputs, fit.features.given)
            # The cut-off is at the score that warns.
            scores = self.scores[block] = distances * (MILD / fit.typical.cutoff)
            unusual = distances > min(fit.typical.cutoff, UNUSUAL)
            if not np.count_nonzero(unusual):
                return scores
            off = np.flatnonzero(scores > MILD)
            for k, culprit in zip(block[off].tolist(), fit.typical.culprits(features[off], fit.features), strict=True):
                self.reasons.setdefault(k, culprit)
            scores[off] = GROSS - (GROSS - MILD) * MILD / scores[off]  # No structure reaches the score that refuses.
            of_size = np.where(unusual, fit.support.scores(prepared), 0)

        self.scores[block] = np.fmax(scores, of_size)
        self.flag(block, of_size > MILD, "is beyond nearly all the training data in level or spread")
        return self.scores[block]

    def of_estimates(self, estimates: NDArray) -> None:
        """Note the point estimates ``(K, d)``."""
        self._centres = estimates
        if self.fit.reach:
            self._vague = self.fit.reach.vague.take(self._cluster, axis=0)

    def of_quantiles(self, values: NDArray, levels: Sequence[float]) -> None:
        """Note the posterior quantiles ``(K, d, levels)``."""
        self._centres = values.mean(axis=2)
        if self.fit.reach and len(levels) > 1:
            self._vague = self.fit.reach.is_like_prior(values[..., [0, -1]], (levels[0], levels[-1]))

    @property
    def flagged(self) -> NDArray[np.bool_]:
        result = np.zeros(len(self.scores), bool)
        result[list(self.reasons)] = True
        return result

    @property
    def vague(self) -> NDArray[np.bool_] | bool:
        """``(K, d)``: whether each result is little more than the prior."""
        return False if self._vague is None else self._vague

    def summary(self) -> str:
        """The commonest reasons."""
        if len(self.reasons) == 1:
            return next(iter(self.reasons.values()))
        return "; ".join(f"in {count}, {reason}" for reason, count in Counter(self.reasons.values()).most_common(3))

    def warn_of_data(self, positions: NDArray | None = None) -> None:
        """``positions`` are those of the data sets in what the user passed."""
        K, count = len(self.scores), len(self.reasons)
        if not count or not (_beyond_chance(count, K) or self.refused or self.scores.max() > CERTAIN):
            return
        first = min(self.reasons) if positions is None else positions[min(self.reasons)]
        checks.warn(
            f"{count} of {K} data sets (the first is {first}) are unlike the model's simulations: {self.summary()}. "
            "Their results may be poor. outlierscore gives a score for each, and checkmodel shows the fit",
            MisfitWarning,
        )

    def warn_of_results(self) -> None:
        centres, edges, reach = self._centres, self.fit.edges, self.fit.reach
        if centres is None or edges is None:
            return
        below, above = centres < edges[0], centres > edges[1]
        if np.count_nonzero(below | above):
            near = np.array([below, above])
            beyond = np.array([centres < reach.pinned[0], centres > reach.pinned[1]]) if reach else False
            self._warn_of_bounds(near.sum(axis=1), (near & (beyond | self.flagged[:, None])).sum(axis=1))
        if self._vague is not None and np.count_nonzero(self._vague):
            self._warn_of_vagueness(self._vague.sum(axis=0))

    def _warn_of_bounds(self, near: NDArray, pinned: NDArray) -> None:
        """From the counts ``(2, d)`` of the estimates in the outer 5% of the prior, and of those at its very end."""
        K = len(self.scores)
        piled = near >= max(5, 0.25 * K)
        for side, j in np.argwhere(piled | _beyond_chance(pinned, K)):
            where = f"the {('lower', 'upper')[side]} bound of the prior"
            if piled[side, j]:
                what = f"{near[side, j]} of {K} estimates of {self.names[j]} are piled on {where}"
            else:
                what = f"the estimate of {self.names[j]} is pinned at {where} for {pinned[side, j]} of {K} data sets"
            checks.warn(f"{what}; the true values may lie beyond it", ExtrapolationWarning)

    def _warn_of_vagueness(self, counts: NDArray) -> None:
        K = len(self.scores)
        vague = np.flatnonzero(counts >= 0.25 * K).tolist()
        if not vague:
            return
        names = ", ".join(self.names[j] for j in vague[:5]) + (f" and {len(vague) - 5} more" if vague[5:] else "")
        checks.warn(
            f"the result for {names} is little more than the prior for {counts[vague].min()} of {K} data sets; "
            "they say little about it, or the network is too weak or needs more training",
            ExtrapolationWarning,
        )


def _beyond_chance(count: NDArray | int, K: int) -> NDArray[np.bool_] | bool:
    """Whether more of K data sets are flagged than a rate of 1% explains."""
    return count > 0.01 * K + 2 * (0.01 * K) ** 0.5
