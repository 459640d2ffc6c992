"""The encoding of censored data, by their ranks or at a detection limit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from .arrays import FLOAT32_MAX, numbers
from .encodings import Encoding, Stage
from .ranks import average_ranks, coarseness, constant_row
from .sets import Sets, Status
from .tables import Given, Rows, as_array, table


@dataclass(frozen=True)
class Censoring(Encoding):
    """An encoding under which only the extreme values of a data set are used. The others are censored.

    Give either ``tau`` or ``threshold``. Wholly censored replicates are all alike, so the network is given only their
    number. Beside ``Masking()``, all of this applies to the values that were observed.

    Args:
        tau: A level in [0, 1). Each component of a replicate is ranked within its data set, to ``u = rank / (m + 1)``
            with average ranks for ties, and ``u ≤ tau`` is censored. So ``tau=0`` ranks the data and censors nothing.
            Given a range ``(low, high)``, training draws a level for each data set, and inference takes ``tau=``.
        rule: ``"joint"`` censors a replicate only when all its components are censored, and ``"componentwise"`` censors
            each component alone. The default is the first with ``tau``, and the second with ``threshold``.
        threshold: A limit on the data's own scale: a number, one for each component, or a dict of them by name.
        side: Whether values at or ``"below"`` the threshold are censored, as under a detection limit, or those at or
            ``"above"`` it.
        components: The names of the components that the thresholds belong to. A dict of thresholds sets them.

    Examples:
        >>> Censoring(tau=(0.5, 0.99))
        Censoring(tau=(0.5, 0.99), rule='joint')
        >>> Censoring(threshold={"lead": 0.5, "zinc": 2.0})
        Censoring(threshold={'lead': 0.5, 'zinc': 2.0}, side='below', rule='componentwise')
    """

    tau: Any = None
    rule: str | None = None
    threshold: Any = None
    side: str = "below"
    components: tuple[str, ...] | None = field(default=None, kw_only=True, metadata=checks.OPTIONAL)

    stage = Stage.CENSOR

    def __post_init__(self) -> None:
        if (self.tau is None) == (self.threshold is None):
            raise ValueError("Censoring takes either tau, a level of the ranks, or threshold, on the data's own scale")
        rule = self.rule or ("joint" if self.ranked else "componentwise")
        checks.set_fields(self, rule=checks.choice("rule", rule, ("joint", "componentwise")))
        checks.choice("side", self.side, ("below",) if self.ranked else ("below", "above"))
        if self.ranked:
            self._read_tau()
        else:
            self._read_threshold()

    def _read_tau(self) -> None:
        ends = np.atleast_1d(np.asarray(self.tau, dtype=float))
        if ends.shape not in ((1,), (2,)) or not 0 <= ends[0] <= ends[-1] < 1:
            raise ValueError(f"tau must be a number or a range (low, high) within [0, 1); got {self.tau!r}")
        checks.set_fields(self, tau=tuple(ends.tolist()) if ends[0] < ends[-1] else float(ends[0]))

    def _read_threshold(self) -> None:
        given = as_array(self.threshold)
        values = numbers(given, "threshold").astype(np.float64)
        if values.ndim > 1 or not np.isfinite(values).all():
            raise ValueError(f"threshold must be a finite number, or one for each component; got {self.threshold}")
        if not values.ndim:
            checks.set_fields(self, threshold=float(values))
            return
        found = table(Given(given, "threshold", self.components), Rows.plain())
        checks.set_fields(self, threshold=tuple(map(float, found.values)), components=found.names or self.components)

    def __repr__(self) -> str:
        if self.ranked:
            return f"Censoring(tau={self.tau}, rule={self.rule!r})"
        threshold = dict(zip(self.components, self.threshold, strict=True)) if self.components else self.threshold
        return f"Censoring(threshold={threshold}, side={self.side!r}, rule={self.rule!r})"

    @property
    def ranked(self) -> bool:
        return self.tau is not None

    @property
    def takes(self) -> tuple[str, ...]:
        return ("tau",) if self.ranked else ()

    @property
    def largest(self) -> float:
        return float(np.finfo(np.float64).max) if self.ranked else FLOAT32_MAX

    @property
    def component_names(self) -> tuple[str, ...] | None:
        return self.components

    def draw(self, K: int, rng: np.random.Generator) -> dict[str, NDArray]:
        return {"tau": rng.uniform(self.tau[0], self.tau[1], size=(K, 1))} if isinstance(self.tau, tuple) else {}

    def check_range(self, sets: Sets) -> None:
        if not self.ranked:
            return
        tau, low, high = self._levels(sets), np.min(self.tau), np.max(self.tau)
        outside = (tau < low - 1e-6) | (tau > high + 1e-6)
        if outside.any():
            raise ValueError(
                f"tau = {tau[outside][0]:g} is outside the trained range of {low:g} to {high:g}. {checks.EXTRAPOLATE}"
            )

    def check_with(self, others: Sequence[Encoding]) -> None:
        for other in others:
            if not self.ranked and other.stage < self.stage:
                raise ValueError(f"a threshold is on the data's own scale, which {other} removes; use one of them")

    def _levels(self, sets: Sets) -> NDArray:
        """``(K,)``"""
        if "tau" not in sets.per_set:
            if isinstance(self.tau, tuple):
                raise ValueError(f"the estimator was trained for censoring levels in {self.tau}: pass tau=")
            return np.full(len(sets.m), self.tau)
        tau = sets.per_set["tau"][:, 0]
        sets.refuse(np.isnan(tau), "has NaN for tau")
        invalid = (tau < 0) | (tau >= 1)
        if invalid.any():
            raise ValueError(f"tau must lie in [0, 1), and training had {self.tau}; got {tau[invalid][0]}")
        return tau

    def censors(self, value: float) -> bool:
        if self.ranked:
            return value == 0
        return bool(value <= np.max(self.threshold) if self.side == "below" else value >= np.min(self.threshold))

    def comparable(self, sets: Sets) -> Sets:
        """Ranks, with the level ``tau`` among the inputs, or values that stop at the threshold."""
        if self.ranked:
            tau = self._levels(sets)
            return replace(sets, rows=_uniform(sets, tau, False)[0], per_set={**sets.per_set, "tau": tau[:, None]})
        limit = np.maximum if self.side == "below" else np.minimum
        return replace(sets, rows=limit(sets.rows, np.asarray(self.threshold)))

    def _levelled(self, sets: Sets) -> tuple[Sets, NDArray, NDArray[np.bool_]]:
        """The data on the scale that they are censored on, their level of censoring, and which values pass it."""
        if self.ranked:
            tau = self._levels(sets)
            ranks, ties = _uniform(sets, tau, self.rule == "joint")
            sets, level = replace(sets, rows=ranks, ties=ties), sets.spread(tau)
        elif np.shape(self.threshold) in ((), sets.rows.shape[1:][-1:] or (1,)):
            level = np.asarray(self.threshold)
        else:
            raise ValueError(f"threshold {self.threshold} does not fit replicates of shape {sets.rows.shape[1:]}")
        return sets, level, sets.rows > level if self.side == "below" else sets.rows < level

    def at_sites(self, sets: Sets) -> Sets:
        """Each site is a component. A value gains a flag for passing the level, and ranks become normal scores."""
        from scipy.special import ndtri

        if np.ndim(self.threshold):
            raise ValueError("at irregular sites, threshold must be one number for them all")
        if self.ranked:
            single = np.array([one.m == 1 for one in sets.sites])
            sets.refuse(single, "has one replicate, but tau ranks each site over its replicates; use a threshold")

        rows, shares, ties = [], [], []
        for k in range(len(sets.m)):
            one, level, seen = self._levelled(sets.as_vectors(slice(k, k + 1)))
            gaps = np.isnan(one.rows)
            shown = seen if self.rule == "componentwise" else seen.any(axis=1, keepdims=True)
            values = np.where(shown | gaps, one.rows, level)
            rows.append(np.column_stack([(ndtri(values) if self.ranked else values).ravel(), seen.ravel()]))
            shares.append(seen.sum() / (~gaps).sum())
            ties.append(one.ties)
        _refuse_wholly_censored(sets, np.equal(shares, 0))

        extra = np.column_stack([shares, *([self._levels(sets)] if self.ranked else [])])
        sets = replace(sets, rows=np.concatenate(rows), extra=(*sets.extra, ("censoring", extra)))
        return replace(sets, ties=np.ravel(np.array(ties))) if self.ranked else sets

    def __call__(self, sets: Sets) -> Sets:
        """The replicates that are not wholly censored, each with a last axis of features, and a count of them."""
        sets, level, seen = self._levelled(sets)
        values = sets.rows
        exceeds = _count(seen) > 0
        count = sets.total(exceeds)
        _refuse_wholly_censored(sets, count == 0)

        kept, m = exceeds.copy(), sets.m
        has_gaps = bool(np.any(sets.missing))
        if has_gaps:  # A replicate with some gaps is unlike a censored one, and one with only gaps is no replicate.
            gaps = _count(np.isnan(values))
            observed = gaps < values[0].size
            kept |= observed & (gaps > 0)
            m = sets.total(observed)
        sizes = sets.total(kept).astype(np.int64)
        stand_ins = sets.starts[sizes == 0]  # A network needs a row to average; the count says that it is censored.
        kept[stand_ins] = True

        rows = np.flatnonzero(kept)
        values, seen = values[rows], seen[rows]
        level = level[rows] if self.ranked else level
        shown = seen if self.rule == "componentwise" else exceeds[rows].reshape(-1, *[1] * (values.ndim - 1))
        if has_gaps:
            is_gap = np.isnan(values)
            is_gap[np.searchsorted(rows, stand_ins)] = False
            shown = shown | is_gap
        values = np.where(shown, values, level)

        features, extra = [values], [np.log(m), np.log1p(count), count / m]
        if self.ranked:
            features, tau = _tail_features(values, level, has_gaps), self._levels(sets)
            extra = [*extra[:2], count / m / (1 - tau), tau, np.log1p(-tau)]
        if self.rule == "componentwise":
            features.append(np.where(is_gap, np.nan, seen) if has_gaps else seen.astype(np.float64))
        more = ("censoring", np.column_stack(extra))
        return replace(sets, rows=np.stack(features, axis=-1), m=np.maximum(sizes, 1), extra=(*sets.extra, more))


def _refuse_wholly_censored(sets: Sets, which: NDArray[np.bool_]) -> None:
    """Training keeps such data sets, since the model does give them."""
    if not sets.simulated:
        sets.refuse(which, "has no exceedance: every value is censored")


def _count(flags: NDArray[np.bool_]) -> NDArray:
    """How many are set in each replicate. A product is far quicker than a sum along a short axis."""
    return flags.reshape(len(flags), -1) @ np.ones(flags[0].size, dtype=np.float32)


def _uniform(sets: Sets, tau: NDArray, joint: bool) -> tuple[NDArray, NDArray]:
    """Average ranks over m + 1, for each component of each data set, and the ``coarseness`` of each data set."""
    columns = np.ascontiguousarray(sets.rows.reshape(len(sets.rows), -1).T)
    u = np.empty_like(columns)
    constant, ties = np.full(len(sets.m), -1), np.zeros(len(sets.m))
    for k, (start, m) in enumerate(zip(sets.starts.tolist(), sets.m.tolist(), strict=True)):
        own = u[:, start : start + m]
        if average_ranks(columns[:, start : start + m], out=own):
            constant[k], ties[k] = constant_row(own), coarseness(own, tau[k], joint)
    if (constant >= 0).any():
        detail = f"has no ranks, since its column {constant[constant >= 0][0]} is constant"
        sets.refuse(constant >= 0, "has a constant column, which has no ranks", Status.TOO_LITTLE_DATA, detail)
    return u.T.reshape(sets.rows.shape), ties


def _tail_features(u: NDArray, tau: NDArray, has_gaps: bool) -> list[NDArray]:
    """Three views of each rank: for the tail, for the body, and for a near tie with the other components."""
    u = np.maximum(u, 1e-9)
    exponential = -np.log1p(-u)
    logistic = np.log(u) + exponential
    flat = logistic.reshape(len(u), -1)
    centre = np.nanmean(flat, axis=1) if has_gaps else flat @ np.full(u[0].size, 1 / u[0].size)
    return [exponential + np.log1p(-tau), logistic, np.arcsinh(20 * (logistic - centre.reshape(tau.shape)))]
