"""Estimators of marginal posterior quantiles.

The quantile at the level p minimises the expectation of ``(q − θ)(1{q > θ} − p)``. After training, each level is
shifted until the right share of held-back simulations lies below it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.collection import Collection
from ..data.scaling import Affine
from ..engines.base import Objective
from ..nn.base import Node, Slots
from .base import Columns, Estimator, G, Group, Run, Trial, dense_head, interval_columns
from .conformal import conformal_quantile, fewest_for
from .fit import Calibration
from .link import Link


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantileEstimator(Estimator):
    """An estimator of the posterior quantiles of each parameter, at levels that are chosen before training.

    The quantile q at the level p is trained to minimise ``E[(q − θ)(1{q > θ} − p)]``. The quantiles cannot cross. At
    the end of training, each is shifted until the right share of held-back true values lies below it. ``quantiles``
    then gives them as ``(K, d, len(probs))``, ``interval`` gives the outer two, and ``estimate`` gives the median if
    0.5 is among the levels.

    Args:
        network: The network that reduces a data set to any number of summaries, such as ``nn.mlp()`` or ``nn.cnn()``. A
            small network for each level is put after it.
        bounds: A pair ``(lower, upper)`` for each of the d parameters, or a dict of pairs by name, with ``None`` for an
            open end. No result leaves them.
        parameter_names: The d names. By default they are those of ``bounds``, or of the parameters in training.
        encoding: What is done to the raw data before the network sees them, such as ``Masking()``, or a tuple of
            encodings.
        probs: The levels, in increasing order and strictly between 0 and 1.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.QuantileEstimator(ne.nn.mlp(), probs=(0.1, 0.5, 0.9))
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=1000, epochs=2, seed=1, verbose=False)
        >>> ne.quantiles(estimator, np.linspace(-1, 3, 20)).shape
        (1, 3)
    """

    probs: Sequence[float] | NDArray[np.floating] = (0.025, 0.5, 0.975)

    kind = "quantile"
    functions = ("calibrate", "interval", "quantiles")
    holds_back = True
    _count: ClassVar[int | None] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.set_fields(self, probs=checks.levels(self.probs, self._count))

    @property
    def levels(self) -> tuple[float, ...]:
        return tuple(self.probs)

    def head(self, summaries: int, slots: Slots) -> Node | None:
        d = len(self.names)
        layers = [dense_head(summaries, d, slots) for _ in self.probs]
        return {"d": d, "summaries": summaries, "probs": self.probs, "layers": layers}

    def expected_outputs(self) -> int | None:
        return len(self.names) * len(self.probs)

    def own_objective(self) -> tuple[Objective, NDArray | float]:
        """Quantiles follow any increasing map, so they are fitted before the link.

        Through it, the loss can drive them to the bounds, where no gradient is left to bring them back.
        """
        link, d = self.trained.link, len(self.names)
        no_link = Link.onto(link.bounds, Affine.identity(d), squash=False)
        return no_link.objective("quantile", np.repeat(self.probs, d)), np.tile(link.sd, len(self.probs))

    def target(self, theta: NDArray, rng: np.random.Generator, predicted: NDArray | float = 0.0) -> NDArray:
        return np.tile(self.trained.link.inverse(theta) - predicted, len(self.probs))

    def finished(self, group: G, run: Run, held_back: Iterable[tuple[NDArray, Collection]]) -> G:
        errors = [self._errors(group, run.unchecked(), theta, data) for theta, data in held_back]
        count, needed = sum(map(len, errors)), fewest_for(self.levels)
        if count >= needed:
            return self._shifted(group, np.concatenate(errors))
        checks.warn(
            f"the levels {self.probs} need {needed} held-back data sets to calibrate, and there are {count}; they are "
            "uncalibrated until you call calibrate",
        )
        return group

    def calibrated(self, group: G, run: Run, theta: NDArray, data: Collection, B: int) -> G:
        return self._shifted(group, self._errors(group, run, theta, data))

    def _errors(self, group: Group, run: Run, theta: NDArray, data: Collection) -> NDArray:
        return self.trained.link.inverse(theta)[:, None] - self._unconstrained(group, run, data)

    def _shifted(self, group: G, errors: NDArray) -> G:
        errors = np.sort(errors, axis=0)
        shifts = [conformal_quantile(errors[:, i], p) for i, p in enumerate(self.probs)]
        return group.with_calibration(Calibration(np.array(shifts)))

    def _unconstrained(self, group: Group, run: Run, data: Collection) -> NDArray[np.float64]:
        """``(K, levels, d)`` before the group's own calibration, on the scale of the first member's outputs."""
        if group is self:
            return run(self, data).astype(np.float64).reshape(len(data), -1, len(self.names))
        mean = np.mean([member.quantiles(run, data, self.levels) for member in group.members], axis=0)
        return self.trained.link.inverse(mean.transpose(0, 2, 1))

    def quantiles_of(self, group: Group, run: Run, data: Collection, probs: Sequence[float]) -> NDArray[np.float64]:
        matches = np.isclose(np.reshape(probs, (-1, 1)), self.probs, rtol=0, atol=1e-9)
        if not matches.any(axis=1).all():
            raise ValueError(
                f"this call needs the levels {tuple(probs)}, but the {type(self).__name__} was trained for "
                f"{self.probs}; call interval or quantiles for those, or use a PointEstimator or PosteriorEstimator"
            )
        values = self._unconstrained(group, run, data)
        if group.calibration:
            values = np.sort(values + group.calibration.values, axis=1)
        values = self.trained.link(values).transpose(0, 2, 1)
        if run.findings:
            run.findings.of_quantiles(values, self.levels)
        return values[..., matches.argmax(axis=1)]

    def point_of(self, group: Group, run: Run, data: Collection) -> NDArray[np.float64]:
        return group.quantiles(run, data, [0.5])[..., 0]

    def plausible(self, group: Group, run: Run, data: Collection, N: int, rng: np.random.Generator) -> NDArray:
        """The median, interpolated among its levels."""
        (values,) = group.quantiles(run, data, self.levels)
        return np.tile([np.interp(0.5, self.probs, own) for own in values], (N, 1))

    def assessed(self, group: Group, run: Run, trial: Trial) -> tuple[Columns, NDArray | None]:
        values = group.quantiles(run, trial.data, self.levels)
        levels = np.reshape(self.probs, (1, 1, -1))
        return {"parameter": trial.names, "prob": levels, "estimate": values, "truth": trial.theta}, None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class IntervalEstimator(QuantileEstimator):
    """An estimator of a credible interval for each parameter, which is a ``QuantileEstimator`` with two levels.

    At the end of training, the ends are shifted so that the intervals cover at their stated level, on average over the
    prior. ``interval`` then gives them as ``(K, d, 2)``.

    Args:
        network: The network that reduces a data set to summaries, such as ``nn.mlp()`` or ``nn.cnn()``.
        bounds: A pair ``(lower, upper)`` for each of the d parameters, or a dict of pairs by name, with ``None`` for an
            open end. No result leaves them.
        parameter_names: The d names. By default they are those of ``bounds``, or of the parameters in training.
        encoding: What is done to the raw data before the network sees them, such as ``Masking()``, or a tuple of
            encodings.
        probs: The levels of the posterior quantiles at the two ends. The default gives 95% intervals.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.IntervalEstimator(ne.nn.mlp(), probs=(0.05, 0.95))
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=1000, epochs=2, seed=1, verbose=False)
        >>> ne.interval(estimator, np.linspace(-1, 3, 20)).shape
        (1, 2)
    """

    probs: Sequence[float] | NDArray[np.floating] = (0.025, 0.975)

    kind = "interval"
    _count = 2

    def assessed(self, group: Group, run: Run, trial: Trial) -> tuple[Columns, NDArray | None]:
        levels = self.interval_levels(trial.probs)
        ends = interval_columns(group.quantiles(run, trial.data, levels), levels)
        alpha = ends.pop("α")
        return {"parameter": trial.names, **ends, "truth": trial.theta, "α": alpha}, None
