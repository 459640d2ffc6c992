"""From raw data sets to what a network takes: checked, encoded, laid out and standardised."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..engines.base import Batch
from .encodings import Censoring, Encoding, Masking, Standardising
from .layout import to_engine
from .scaling import Affine
from .sets import FLOAT32_MAX, Sets


@dataclass(frozen=True)
class Prepared:
    """A batch, with what the checks against the training data need to know of each of its data sets."""

    batch: Batch
    facts: NDArray[np.float64]
    """``(K, 2 + q)``: m, the share that is missing, and X."""
    channels: int
    """The number of leading channels that hold data and not masks."""


@dataclass(frozen=True, eq=False)
class Inputs:
    """What an estimator takes, and how that reaches its network."""

    replicate: tuple[int, ...]
    dims: tuple[str, ...] | None
    """The names of the axes of a replicate, if training was on xarray."""
    ndim: int
    q: int
    """The number of columns of X."""
    encoding: tuple[Encoding, ...]
    statistics: tuple[str, ...]
    deepset: bool
    data_scale: Affine
    set_scale: Affine
    needed_m: int | None = field(default=None, metadata=checks.OPTIONAL)
    """A number of replicates that the network runs on, if it does not run on just any."""

    @property
    def masked(self) -> bool:
        return Masking() in self.encoding

    @property
    def censoring(self) -> Censoring | None:
        return next((step for step in self.encoding if isinstance(step, Censoring)), None)

    @property
    def shape(self) -> tuple[int, ...]:
        """One replicate as the network sees it."""
        return (*self.replicate[: self.ndim], len(self.data_scale.gain) * (1 + self.masked))

    def blank(self) -> Batch:
        """One data set of zeros, to learn the size of an output from."""
        rows, extra = np.zeros((1, *self.shape[::-1]), np.float32), np.zeros((1, len(self.set_scale.gain)), np.float32)
        return Batch(rows, np.ones(1, np.int64), extra)

    def scaled_to(self, sample: Sequence[Sets], rng: np.random.Generator) -> Inputs:
        """With the scales that standardise ``sample``."""
        encoded = [self._encode(sets, rng) for sets in sample]
        rows = np.concatenate([np.moveaxis(rows, 1, -1) for rows, *_ in encoded])
        n = math.prod(rows.shape[:-1])
        rows = rows[np.unravel_index(rng.integers(n, size=2**16) if n > 2**16 else np.arange(n), rows.shape[:-1])]
        extra = np.concatenate([extra for *_, extra, _ in encoded])
        return replace(self, data_scale=Affine.standardising(rows), set_scale=Affine.standardising(extra))

    def prepare(self, sets: Sets, rng: np.random.Generator | None = None, largest_m: int | None = None) -> Prepared:
        """``rng`` is given in training only. The network is told of no m above ``largest_m``."""
        rows, m, extra, missing = self._encode(sets, rng, largest_m)
        N, channels = rows.shape[:2]
        centre, gain = (a.reshape(-1, *[1] * self.ndim) for a in (self.data_scale.centre, self.data_scale.gain))
        result = np.empty((N, self.shape[-1], *rows.shape[2:]), dtype=np.float32)
        with np.errstate(over="ignore"):  # The check of the summaries refuses what overflows here.
            np.multiply(rows - centre, gain, out=result[:, :channels], casting="same_kind")
            extra = ((extra - self.set_scale.centre) * self.set_scale.gain).astype(np.float32)
        if self.masked:
            gaps = np.isnan(result[:, :channels])
            result[:, :channels] = np.where(gaps, 0, result[:, :channels])
            result[:, channels:] = ~gaps
        return Prepared(Batch(result, m, extra), np.column_stack([sets.m, missing, sets.X]), channels)

    def _encode(
        self, sets: Sets, rng: np.random.Generator | None, largest_m: int | None = None
    ) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        missing = self._check(sets)
        if Standardising() in self.encoding:
            sets = Standardising()(sets)
        m = sets.m if largest_m is None else np.minimum(sets.m, largest_m)
        extra = [_statistic(name, sets, m) for name in self.statistics]
        if self.censoring:
            sets, more = self.censoring(sets, rng)
            extra.append(more)
        if self.masked and "logsamplesize" in self.statistics:  # With gaps, the sample size is m times this share.
            extra.append(np.log1p(-missing)[:, None])
        return to_engine(sets.rows, self.ndim), sets.m, np.hstack([*extra, sets.X]), missing

    def _check(self, sets: Sets) -> NDArray:
        """Refuse what the network cannot take, and return the share of each data set that is missing."""
        if sets.X.shape[1] != self.q:
            raise ValueError(f"the estimator takes {self.q} columns of X, but {sets.name} has {sets.X.shape[1]}")
        if not self.deepset:
            sets.refuse(sets.m > 1, "has several replicates, but only a DeepSet takes more than one")
        ranked = self.censoring is not None and self.censoring.tau is not None
        if sets.tau is not None and not ranked:
            raise ValueError("tau is for an estimator with the encoding Censoring(tau=...)")
        limit = np.finfo(np.float64).max if ranked else FLOAT32_MAX
        if -limit <= sets.rows.min() and sets.rows.max() <= limit:
            return np.zeros(len(sets.m))
        largest = sets.total(np.abs(sets.rows), np.fmax)
        sets.refuse(np.isinf(largest), "has an infinite value")
        sets.refuse(largest > limit, f"has a value that overflows float32, whose largest is {FLOAT32_MAX:.2g}")
        missing = sets.total(np.isnan(sets.rows)) / (sets.m * math.prod(self.replicate))
        if self.censoring:
            sets.refuse(missing > 0, "has NaN, which cannot be censored or ranked; drop the incomplete replicates")
        if not self.masked:
            sets.refuse(missing > 0, "has NaN or masked values; for gaps, use encoding=Masking() or encodedata")
        sets.refuse(missing == 1, "is wholly missing")
        return missing


def _statistic(name: str, sets: Sets, m: NDArray) -> NDArray:
    """One of upstream's fixed summary statistics, ``(K, n)``. A matrix gives its lower triangle, by columns."""
    if name.endswith("samplesize"):
        return {"samplesize": m, "logsamplesize": np.log(m), "invsqrtsamplesize": m**-0.5}[name][:, None]
    correlation = name == "samplecorrelation"
    with np.errstate(invalid="ignore", divide="ignore"):
        columns = [z.reshape(len(z), -1, order="F").T for z in sets.split()]
        matrices = np.array([np.atleast_2d(np.corrcoef(z) if correlation else np.cov(z, bias=True)) for z in columns])
    sets.refuse(np.isnan(matrices).any(axis=(1, 2)), f"has no {name}: it has gaps or a constant component")
    return matrices[:, *np.triu_indices(matrices.shape[1], int(correlation))]
