"""Encodings: what an estimator does to raw data, in training and in inference alike."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from .sets import Sets


@dataclass(frozen=True)
class Masking:
    """Gaps are NaN. The network sees the data with the gaps filled, and a mask that is 1 where they were observed.

    The training data must have gaps like those of the real data; ``removedata`` makes them.
    """


@dataclass(frozen=True)
class Standardising:
    """Each data set is centred on the mean of its observed values and divided by their standard deviation.

    The estimates then do not depend on the units or the level of the data, which all channels must share.
    Standardising real data by hand is not the same: the network must have seen simulations that were treated alike.
    """

    def __call__(self, sets: Sets) -> Sets:
        def spread(values: NDArray) -> NDArray:
            return np.repeat(values, sets.m).reshape(-1, *[1] * (sets.rows.ndim - 1))

        constant = ~(sets.total(sets.rows, np.fmax) > sets.total(sets.rows, np.fmin))
        sets.refuse(constant, "is constant, so it cannot be standardised")
        seen = ~np.isnan(sets.rows)
        n = sets.total(seen)
        centred = sets.rows - spread(sets.total(np.where(seen, sets.rows, 0)) / n)
        return replace(sets, rows=centred / spread(np.sqrt(sets.total(np.where(seen, centred**2, 0)) / n)))


@dataclass(frozen=True)
class Censoring:
    """Only the extreme values of a data set are used.

    With ``tau``, each component is ranked within its data set, to ``u = rank / (m + 1)`` with average ranks for ties,
    and ``u ≤ tau`` is censored. ``tau`` is a number, or a range from which training draws a level for each data set;
    inference then takes ``tau=``. ``tau=0`` ranks the data and censors nothing.

    With ``threshold``, a number or one for each component, values are censored on the data's own scale: those at or
    ``side="below"`` it, as under a detection limit, or those at or ``"above"`` it.

    ``rule="joint"`` censors a replicate only when all its components are censored, and ``"componentwise"`` censors
    each component alone. Wholly censored replicates are all alike, so the network is given only their number.

    Examples:
        >>> Censoring(tau=(0.5, 0.99))
        Censoring(tau=(0.5, 0.99), rule='joint')
    """

    tau: Any = None
    rule: str | None = None
    """By default ``"joint"`` with ``tau`` and ``"componentwise"`` with ``threshold``."""
    threshold: Any = None
    side: str = "below"

    def __post_init__(self) -> None:
        if (self.tau is None) == (self.threshold is None):
            raise ValueError("Censoring takes either tau, a level of the ranks, or threshold, on the data's own scale")
        rule = self.rule or ("componentwise" if self.tau is None else "joint")
        checks.settle(self, rule=checks.choice("rule", rule, ("joint", "componentwise")))
        checks.choice("side", self.side, ("below", "above") if self.tau is None else ("below",))
        if self.tau is None:
            threshold = np.asarray(self.threshold, dtype=float)
            if threshold.ndim > 1 or not np.isfinite(threshold).all():
                raise ValueError(f"threshold must be a finite number, or one for each component; got {self.threshold}")
            checks.settle(self, threshold=tuple(threshold.tolist()) if threshold.ndim else float(threshold))
        else:
            ends = np.atleast_1d(np.asarray(self.tau, dtype=float))
            if ends.shape not in ((1,), (2,)) or not 0 <= ends[0] <= ends[-1] < 1:
                raise ValueError(f"tau must be a number or a range (low, high) within [0, 1); got {self.tau!r}")
            checks.settle(self, tau=tuple(ends.tolist()) if ends[0] < ends[-1] else float(ends[0]))

    def __repr__(self) -> str:
        where = f"threshold={self.threshold}, side={self.side!r}" if self.tau is None else f"tau={self.tau}"
        return f"Censoring({where}, rule={self.rule!r})"

    def __call__(self, sets: Sets, rng: np.random.Generator | None) -> tuple[Sets, NDArray]:
        """The replicates that are not wholly censored, each with a last axis of features, and the set-level inputs.

        ``rng`` is given in training, where it draws ``tau``, and where a data set may be wholly censored.
        """
        if self.tau is None:
            if np.shape(self.threshold) not in ((), sets.rows.shape[1:][-1:] or (1,)):
                raise ValueError(f"threshold {self.threshold} does not fit replicates of shape {sets.rows.shape[1:]}")
            values, level = sets.rows, np.asarray(self.threshold)
        else:
            tau = self._levels(sets, rng)
            values, level = _uniform(sets), np.repeat(tau, sets.m).reshape(-1, *[1] * (sets.rows.ndim - 1))
        seen = values > level if self.side == "below" else values < level
        kept = seen.reshape(len(seen), -1) @ np.ones(seen[0].size, dtype=np.float32) > 0
        count = sets.total(kept)
        if rng is None:
            sets.refuse(count == 0, "has no exceedance: every value is censored")
        kept[sets.starts[count == 0]] = True  # A network needs a row to average; the count says that it is censored.
        rows = np.flatnonzero(kept)
        values, seen, level = values[rows], seen[rows], level if self.tau is None else level[rows]
        if self.rule == "componentwise":
            values = np.where(seen, values, level)
        else:
            values = np.where(np.repeat(count, np.maximum(count, 1).astype(int)) > 0, values.T, level.T).T
        share = count / sets.m
        if self.tau is None:
            features, extra = [values], [np.log(sets.m), np.log1p(count), share]
        else:
            features = _tail_features(values, level)
            extra = [np.log(sets.m), np.log1p(count), share / (1 - tau), tau, np.log1p(-tau)]
        if self.rule == "componentwise":
            features.append(seen.astype(np.float64))
        encoded = replace(sets, rows=np.stack(features, axis=-1), m=np.maximum(count, 1).astype(np.int64))
        return encoded, np.column_stack(extra)

    def _levels(self, sets: Sets, rng: np.random.Generator | None) -> NDArray:
        if sets.tau is not None:
            return sets.tau
        if np.ndim(self.tau) == 0:
            return np.full(len(sets.m), self.tau)
        if rng is None:
            raise ValueError(f"the estimator was trained for censoring levels in {self.tau}: pass tau=")
        return rng.uniform(self.tau[0], self.tau[1], size=len(sets.m))


def _uniform(sets: Sets) -> NDArray:
    """Average ranks over m + 1, for each component of each data set."""
    columns = np.ascontiguousarray(sets.rows.reshape(len(sets.rows), -1).T)
    u, component = np.empty_like(columns), np.arange(len(columns))[:, None]
    for k, (start, m) in enumerate(zip(sets.starts.tolist(), sets.m.tolist(), strict=True)):
        values, result = columns[:, start : start + m], u[:, start : start + m]
        order = values.argsort()
        ordered = values[component, order]
        if m > 1 and (ordered[:, 1:] > ordered[:, :-1]).all():
            result[component, order] = np.arange(1, m + 1) / (m + 1)
            continue
        for j, (column, ladder) in enumerate(zip(values, ordered, strict=True)):
            if ladder[0] == ladder[-1]:
                raise ValueError(f"column {j} in data set {sets.index[k]} of {sets.name} is constant, so has no ranks")
            result[j] = (ladder.searchsorted(column) + ladder.searchsorted(column, "right") + 1) / (2 * (m + 1))
    return u.T.reshape(sets.rows.shape)


def _tail_features(u: NDArray, tau: NDArray) -> list[NDArray]:
    """Three views of each rank: for the tail, for the body, and for a near tie with the other components."""
    u = np.maximum(u, 1e-9)
    exponential = -np.log1p(-u)
    logistic = np.log(u) + exponential
    centre = (logistic.reshape(len(u), -1) @ np.full(u[0].size, 1 / u[0].size)).reshape(tau.shape)
    return [exponential + np.log1p(-tau), logistic, np.arcsinh(20 * (logistic - centre))]


Encoding = Masking | Standardising | Censoring
