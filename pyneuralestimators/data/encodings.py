"""Encodings: what an estimator does to raw data, in training and in inference alike."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from .. import checks
from .arrays import FLOAT32_MAX
from .sets import Sets, Status


class Stage(IntEnum):
    """Encodings act in this order, however they are listed."""

    TRANSFORM, SCALE, STATISTICS, CENSOR, MASK = range(5)


class Encoding:
    """A step from data sets to data sets. It names those that it cannot use through ``Sets.refuse``.

    A subclass is a frozen dataclass, whose fields are saved with the estimator.
    """

    stage: ClassVar[Stage]
    takes_gaps: ClassVar[bool] = False

    def __call__(self, sets: Sets) -> Sets:
        """The encoded data sets. Their replicates may gain a last axis, and they may gain set-level inputs."""
        return sets

    def at_sites(self, sets: Sets) -> Sets:
        """The same for data at irregular sites, where each value must stay a row."""
        return self(sets)

    def comparable(self, sets: Sets) -> Sets:
        """Replicates of the same shape, without whatever it leaves free, such as units or censored values."""
        return sets

    def censors(self, value: float) -> bool:
        """Whether data may well hold this value in place of those that are censored."""
        return False

    @property
    def ranked(self) -> bool:
        """Whether it keeps only the ranks of the data."""
        return False

    def finish(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        """A last change to the replicates, once they are standardised and have their channels along axis 1."""
        return rows

    @property
    def takes(self) -> tuple[str, ...]:
        """The inputs that it takes for each data set, such as ``tau``."""
        return ()

    @property
    def largest(self) -> float:
        """The size of the largest value that it takes."""
        return FLOAT32_MAX

    @property
    def component_names(self) -> tuple[str, ...] | None:
        """The labels that its settings give to the last axis of a replicate."""
        return None

    def draw(self, K: int, rng: np.random.Generator) -> dict[str, NDArray]:
        """In training, the inputs that it ``takes``, for K data sets."""
        return {}

    def check_range(self, sets: Sets) -> None:
        """Refuse inputs that ``draw`` could not have given."""

    def check_training(self, missing: NDArray) -> None:
        """Refuse training data, given the share of each data set that is missing."""

    def check_with(self, others: Sequence[Encoding]) -> None:
        """Refuse a combination that has no meaning."""


def combined(encoding: Any) -> tuple[Encoding, ...]:
    """No encoding, one or several, as a tuple."""
    if encoding is None:
        return ()
    steps = tuple(encoding) if isinstance(encoding, tuple | list) else (encoding,)
    if not all(isinstance(step, Encoding) for step in steps):
        raise TypeError(
            f"encoding must be Masking(), Standardising(), Transforming(...) or Censoring(...); got {encoding!r}"
        )
    if len({type(step) for step in steps}) < len(steps):
        raise ValueError(f"encoding may hold one of each kind; got {steps}")
    for step in steps:
        step.check_with(steps)
    return steps


@dataclass(frozen=True)
class Masking(Encoding):
    """An encoding for data with gaps, which are marked by NaN.

    The network sees the data with the gaps filled, and a mask that is 1 where they were observed and 0 elsewhere. The
    training data must have gaps like those of the real data, and ``removedata`` makes them.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return ne.removedata(rng.normal(theta, 1, (len(theta), 20)), (0.0, 0.5), rng, axes=-1)
        >>> estimator = ne.PointEstimator(ne.nn.mlp(), encoding=ne.Masking())
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=1000, epochs=2, seed=1, verbose=False)
        >>> Z = np.random.default_rng(2).normal(size=20)
        >>> Z[[3, 8, 15]] = np.nan
        >>> ne.estimate(estimator, Z).shape
        (1,)
    """

    stage = Stage.MASK
    takes_gaps = True

    def __call__(self, sets: Sets) -> Sets:
        if "logsamplesize" not in dict(sets.extra):
            return sets
        # With gaps, the sample size is m times this share.
        log_share = np.log1p(-sets.missing * np.ones(len(sets.m)))[:, None]
        return replace(sets, extra=(*sets.extra, ("log share observed", log_share)))

    def at_sites(self, sets: Sets) -> Sets:
        """Missing stations are left out, and need no mask."""
        return sets

    def finish(self, rows: NDArray[np.float32]) -> NDArray[np.float32]:
        gaps = np.isnan(rows)
        return np.concatenate([np.where(gaps, 0, rows), ~gaps], axis=1, dtype=np.float32)

    def check_training(self, missing: NDArray) -> None:
        if not missing.any():
            raise ValueError("the encoding is Masking(), but the training data have no gaps; make some with removedata")


@dataclass(frozen=True)
class Standardising(Encoding):
    """An encoding that makes the estimates independent of the level and the units of the data.

    Each value z becomes ``(z − mean) / sd``, with the mean and the standard deviation of all the observed values of its
    data set. All the variables of a data set must therefore share their units. Standardising real data by hand is not
    the same, because the network must have seen simulations that were treated alike.

    Args:
        scale: With ``False`` each data set is only centred, so that the estimates ignore its level and keep its units.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> model = ne.models.GaussianProcess((8, 8))
        >>> estimator = ne.PointEstimator(ne.nn.cnn(), encoding=ne.Standardising())
        >>> estimator = ne.train(
        ...     estimator, sampler=model.prior, simulator=model.simulate, K=1000, epochs=2, seed=1, verbose=False)
        >>> celsius = model.simulate([0.2], rng=2)
        >>> np.allclose(ne.estimate(estimator, celsius), ne.estimate(estimator, 1.8 * celsius + 32), atol=1e-4)
        True
    """

    scale: bool = field(default=True, metadata=checks.OPTIONAL)

    stage = Stage.SCALE

    def __repr__(self) -> str:
        return "Standardising()" if self.scale else "Standardising(scale=False)"

    def __call__(self, sets: Sets) -> Sets:
        seen = ~np.isnan(sets.rows)
        n = sets.total(seen)
        mean = sets.total(np.where(seen, sets.rows, 0)) / n
        centred = sets.rows - sets.spread(mean)
        if not self.scale:
            return replace(sets, rows=centred)
        constant = ~(sets.total(sets.rows, np.fmax) > sets.total(sets.rows, np.fmin))
        sets.refuse(constant, "is constant, so it cannot be standardised")
        variance = sets.total(np.where(seen, centred**2, 0)) / n
        return replace(sets, rows=centred / sets.spread(np.sqrt(variance)))

    def comparable(self, sets: Sets) -> Sets:
        return self(sets)


TRANSFORMS: dict[str, tuple[Callable[[NDArray], NDArray], str]] = {
    "log": (np.log, "above 0"),
    "log1p": (np.log1p, "above −1"),
    "sqrt": (np.sqrt, "of 0 or more"),
    "asinh": (np.arcsinh, "that are finite"),
    "logit": (lambda p: np.log(p) - np.log1p(-p), "between 0 and 1"),
}


@dataclass(frozen=True)
class Transforming(Encoding):
    """An encoding that puts each value of the data through a fixed function, before any other encoding.

    A data set with a value outside the domain of the function is refused.

    Args:
        function: ``"log"``, ``"log1p"`` for log(1 + z), ``"sqrt"``, ``"asinh"``, or ``"logit"`` for log(z / (1 − z)).

    Examples:
        Centred logarithms keep only the ratios between the values of a data set.

        >>> import pyneuralestimators as ne
        >>> estimator = ne.PointEstimator(ne.nn.mlp(), encoding=(ne.Transforming("log"), ne.Standardising(scale=False)))
        >>> estimator.encoding
        (Transforming(function='log'), Standardising(scale=False))
    """

    function: str

    stage = Stage.TRANSFORM

    def __post_init__(self) -> None:
        checks.choice("function", self.function, TRANSFORMS)

    def __call__(self, sets: Sets) -> Sets:
        function, domain = TRANSFORMS[self.function]
        with np.errstate(divide="ignore", invalid="ignore"):
            rows = function(sets.rows)
        outside = sets.total(~np.isfinite(rows) & ~np.isnan(sets.rows)) > 0
        sets.refuse(
            outside, f"has a value that {self.function} cannot take; it needs values {domain}", Status.OUT_OF_RANGE
        )
        return replace(sets, rows=rows)

    def comparable(self, sets: Sets) -> Sets:
        return self(sets)


@dataclass(frozen=True)
class Statistics(Encoding):
    """Upstream's fixed summary statistics, which a ``DeepSet`` asks for by name. No m above ``largest_m`` is told."""

    names: tuple[str, ...]
    largest_m: float = np.inf

    stage = Stage.STATISTICS

    def __call__(self, sets: Sets) -> Sets:
        found = [(name, self._statistic(name, sets)) for name in self.names]
        return replace(sets, extra=(*sets.extra, *found)) if found else sets

    def _statistic(self, name: str, sets: Sets) -> NDArray:
        """``(K, n)``. A matrix gives its lower triangle, by columns."""
        m = np.minimum(sets.m, self.largest_m)[:, None]
        if name == "samplesize":
            return m
        if name == "logsamplesize":
            return np.log(m)
        if name == "invsqrtsamplesize":
            return m**-0.5

        correlation = name == "samplecorrelation"
        matrices = []
        with np.errstate(invalid="ignore", divide="ignore"):
            for z in sets.split():
                columns = z.reshape(len(z), -1, order="F").T
                matrices.append(np.atleast_2d(np.corrcoef(columns) if correlation else np.cov(columns, bias=True)))
        sets.refuse(np.isnan(matrices).any(axis=(1, 2)), f"has no {name}: it has gaps or a constant component")
        return np.array(matrices)[:, *np.triu_indices(len(matrices[0]), int(correlation))]
