"""Point estimators.

The network is trained to minimise the Bayes risk ``E L(θ̂(Z), θ)`` over the prior and the model. Under the absolute
error that gives the posterior median, under the squared error the mean, and in the limit of ``tanhloss`` the mode.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import checks, engines
from ..data.collection import Collection
from ..data.resampling import replications, resampler
from ..engines.base import Objective
from ..nn.base import Node, Slots
from ..seeds import common_numbers
from .base import Columns, Estimator, G, Group, Run, Trial, interval_columns
from .conformal import conformal_quantile
from .fit import Calibration


@dataclass(frozen=True)
class tanhloss:
    """The loss ``tanh(‖θ̂ − θ‖₁ / (k √d))``, which tends to the 0–1 loss, and so gives the MAP estimator, as k → 0.

    The loss is flat far from the truth, so start from a trained estimator.
    Called on two arrays, it gives ``tanh(|θ̂ − θ| / k)`` for each entry, as ``risk`` needs.

    Args:
        k: The size of error, in the units of the parameters, beyond which the loss levels off.

    Examples:
        >>> import pyneuralestimators as ne
        >>> round(float(ne.tanhloss(0.1)(0.25, 0.2)), 4)
        0.4621
    """

    k: float

    def __post_init__(self) -> None:
        checks.set_fields(self, k=checks.positive("k", self.k))

    def __call__(self, estimate: ArrayLike, truth: ArrayLike) -> NDArray[np.float64]:
        return np.tanh(np.abs(np.subtract(estimate, truth)) / self.k)


@dataclass(frozen=True, repr=False)
class PythonLoss:
    """A user's function of tensors. A checkpoint knows it by its name, and by its first risk."""

    name: str
    function: Any = field(default=None, init=False)

    only_engine = "torch"

    @classmethod
    def of(cls, loss: Any) -> Any:
        """The description of ``loss`` if it is such a function, and otherwise ``loss``."""
        if not callable(loss) or isinstance(loss, tanhloss) or engines.is_live(loss):
            return loss
        result = cls(getattr(loss, "__name__", type(loss).__name__))
        checks.set_fields(result, function=loss)
        return result

    def __repr__(self) -> str:
        return f"the Python loss {self.name}"


@dataclass(frozen=True, eq=False, repr=False)
class PointEstimator(Estimator):
    """A neural Bayes estimator, which maps a data set to an estimate of each of the d parameters.

    The loss is chosen in ``train``. By default it is the absolute error, which gives the posterior medians.

    Args:
        network: A network from a data set to d numbers: one from ``nn``, a torch module, or the result of
            ``juliaeval``. The ready-made ones, such as ``nn.mlp()``, find d for themselves.
        bounds: A pair ``(lower, upper)`` for each parameter, or a dict of them by name, with ``None`` for an open end.
            No estimate leaves them.
        parameter_names: The d names. By default they are those of ``bounds``, or of the parameters in training.
        encoding: What is done to the raw data before the network sees them, such as ``Masking()``, or a tuple of
            encodings.

    Examples:
        >>> import pyneuralestimators as ne
        >>> ne.PointEstimator(ne.nn.mlp(), bounds={"sigma": (0, None)})
        PointEstimator
          network: mlp(width=32, depth=3)
          parameters: sigma in [0, inf]
          training: none yet
    """

    kind = "point"
    functions = ("bootstrap", "calibrate", "EM", "interval", "quantiles")
    gives_uncertainty = False

    def outputs(self) -> int:
        return len(self.names)

    def head(self, summaries: int, slots: Slots) -> Node | None:
        return None

    def expected_outputs(self) -> int | None:
        return len(self.names)

    def output_activation(self) -> str:
        return self.network.last_activation

    def objective(self, loss: Any) -> tuple[Objective, NDArray | float]:
        """Errors count in standard deviations of the prior, so that no parameter is neglected for its units.

        For a loss that is a sum over the parameters, that leaves the Bayes estimator as it is. So does working on the
        logarithm of a parameter: the median follows it, and a loss with the same minimum replaces the squared error.
        """
        link, d = self.trained.link, len(self.names)
        if isinstance(loss, tanhloss):
            return link.objective("tanh", np.full(d, 1 / (loss.k * np.sqrt(d)))), 1.0
        if loss is None or loss == "absolute-error":
            return link.objective("absolute"), link.sd
        if loss == "squared-error":
            return link.objective("squared"), link.sd**2
        if isinstance(loss, str):
            return link.objective("source", source=loss), 1.0
        if isinstance(loss, PythonLoss):
            return replace(link.objective("source"), function=loss.function), 1.0
        raise TypeError(
            f"loss must be 'absolute-error', 'squared-error', tanhloss(k), a function or Julia source; got {loss!r}"
        )

    def target(self, theta: NDArray, rng: np.random.Generator, predicted: NDArray | float = 0.0) -> NDArray:
        return np.hstack([self.trained.link.standard(theta) - predicted, theta])

    def point_of(self, group: Group, run: Run, data: Collection) -> NDArray[np.float64]:
        estimates = [member.trained.link(run(member, data)) for member in group.members]
        result = estimates[0] if len(estimates) == 1 else np.mean(estimates, axis=0)
        if run.findings:
            run.findings.of_estimates(result)
        return result

    def estimates_from(self, outputs: NDArray) -> NDArray[np.float64] | None:
        return self.trained.link(outputs)

    def calibrated(self, group: G, run: Run, theta: NDArray, data: Collection, B: int) -> G:
        """It keeps the errors of its estimates, each in units of the bootstrap's standard deviation."""
        centre, deviation = self._bootstrapped(group, run, data, checks.integer("B", B, 2))
        return group.with_calibration(Calibration(np.sort((theta - centre) / deviation, axis=0), B))

    def quantiles_of(self, group: Group, run: Run, data: Collection, probs: Sequence[float]) -> NDArray[np.float64]:
        calibration = group.calibration
        if calibration is None or calibration.B is None:
            raise TypeError(
                "intervals and quantiles come from an IntervalEstimator, QuantileEstimator, PosteriorEstimator or "
                "RatioEstimator. Bootstrap intervals from a PointEstimator often cover too little: call calibrate on "
                "it first, or ask for them as they are with interval(bootstrap(estimator, Z))"
            )
        centre, deviation = self._bootstrapped(group, run, data, calibration.B)
        errors = np.array([conformal_quantile(calibration.values, p) for p in probs]).T
        bounds = self.trained.link.bounds
        return np.clip(centre[..., None] + deviation[..., None] * errors, bounds[:, :1], bounds[:, 1:])

    def _bootstrapped(self, group: Group, run: Run, data: Collection, B: int) -> tuple[NDArray, NDArray]:
        def estimates(copies: Collection) -> NDArray:
            return group.point(run.unchecked(), copies)

        centre = group.point(run, data)
        values = replications(estimates, data, B, resampler(), common_numbers())
        return centre, values.std(axis=1) + self.trained.link.resolution

    def assessed(self, group: Group, run: Run, trial: Trial) -> tuple[Columns, NDArray | None]:
        columns = {"parameter": trial.names, "estimate": group.point(run, trial.data), "truth": trial.theta}
        if trial.probs is not None:
            levels = self.interval_levels(trial.probs)
            columns |= interval_columns(group.quantiles(run, trial.data, levels), levels)
        return columns, None
