"""What every kind of estimator has, and what the rest of the package may ask of one."""

from __future__ import annotations

import functools
import html
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from .. import checks, engines
from ..data.bounds import read_bounds
from ..data.collection import Collection
from ..data.encodings import Encoding, combined
from ..data.layout import Batch
from ..data.prior import prior_edges
from ..data.scaling import Affine
from ..data.tables import Given, default_names
from ..engines.base import Objective
from ..nn.base import Network, Node, Slots
from ..nn.modules import TorchModule
from ..nn.ready import perceptron
from ..seeds import Generators
from .baseline import Baseline
from .findings import Findings
from .fit import HISTORY, Calibration, Fit
from .link import Link

if TYPE_CHECKING:
    import pandas as pd

SUMMARIES = 32
"""The least number of summaries that a ready-made network gives."""

Columns = dict[str, NDArray]
"""Those of an assessment's table. Each broadcasts to ``(K, d)`` or ``(K, d, levels)``."""


class Run(Protocol):
    """Runs networks on an engine."""

    @property
    def findings(self) -> Findings | None:
        """Where a kind notes its results, to have them checked against the prior."""

    def __call__(self, estimator: Estimator, data: Collection) -> NDArray:
        """``(K, outputs)``, ``with_predicted``."""

    def conditional(self, estimator: Estimator, summaries: NDArray, values: NDArray) -> NDArray[np.float32]:
        """The head at each row of ``values``, given the summaries of one data set."""

    def density(self, estimator: Estimator, summaries: NDArray, values: NDArray) -> NDArray[np.float32]:
        """The same for the head's log density."""

    def unchecked(self) -> Run:
        """The same, with no check of the data against those of training."""

    def one_by_one(self) -> Run:
        """The same on one data set at a time, so that not even rounding depends on the others."""


@dataclass(frozen=True)
class Trial:
    """What ``assess`` was asked."""

    data: Collection
    theta: NDArray[np.float64]
    names: NDArray[np.object_]
    probs: Any
    N: int
    rng: np.random.Generator


class Group:
    """An estimator, or an ensemble of them. Results come from its ``first`` member's kind, which is given all of it."""

    members: Sequence[Estimator]
    calibration: Calibration | None

    @property
    def first(self) -> Estimator:
        return self.members[0]

    def point(self, run: Run, data: Collection) -> NDArray[np.float64]:
        """``(K, d)``"""
        return self.first.point_of(self, run, data)

    def quantiles(self, run: Run, data: Collection, probs: Sequence[float]) -> NDArray[np.float64]:
        """``(K, d, len(probs))``"""
        return self.first.quantiles_of(self, run, data, probs)

    def with_calibration(self, calibration: Calibration) -> Self:
        changed: Any = self
        return replace(changed, calibration=calibration)

    def rows(self) -> dict[str, str]:
        """What is shown of it."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join([type(self).__name__, *(f"  {name}: {text}" for name, text in self.rows().items())])

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (f"<tr>{cell('th', name)}{cell('td', html.escape(text))}</tr>" for name, text in self.rows().items())
        return f"<strong>{type(self).__name__}</strong><table>{''.join(rows)}</table>"


G = TypeVar("G", bound=Group)


@dataclass(frozen=True, eq=False, repr=False)
class Estimator(Group):
    """What all estimators take.

    Args:
        network: Layers or a ready-made network from ``nn``, a torch module, or the result of ``juliaeval``. An
            untrained estimator of the same kind stands for its network, and for each of its settings that is not given
            anew.
        bounds: A pair ``(lower, upper)`` for each parameter, or a dict of them by name, with ``None`` or infinity for
            an open end. No result leaves them.
        parameter_names: By default those of ``bounds``, or of the parameters in training.
        encoding: One encoding, or a tuple such as ``(Standardising(), Masking())``.
    """

    network: Network | Any  # A torch module, or an estimator to wrap, becomes a network.
    _: KW_ONLY
    bounds: Any = None
    parameter_names: Sequence[str] | None = None
    encoding: Any = None
    fit: Fit | None = None
    calibration: Calibration | None = None

    kind: ClassVar[str]
    """Its name in an assessment."""
    functions: ClassVar[tuple[str, ...]] = ()
    """The public functions that take this kind, beyond those that take any."""
    axis: ClassVar[str] = "parameter"
    """What the last axis of an estimate runs over."""
    holds_back: ClassVar[bool] = False
    """Whether training ends with ``finished``, on simulations that it has not seen."""
    gives_uncertainty: ClassVar[bool] = True
    """If so, its network must see the sample size."""

    def __new__(cls, network: Any = None, **given: Any) -> Self:
        self = super().__new__(cls)
        if isinstance(network, Estimator):  # Only here can a setting that was left out be told from its default.
            vars(self)["_given"] = given
        return self

    def __post_init__(self) -> None:
        if isinstance(self.network, Estimator):
            self._unwrap(self.network, vars(self).pop("_given"))
        checks.set_fields(self, network=TorchModule.of(self.network, whole=True))
        if not isinstance(self.network, Network):
            raise TypeError(
                "network must come from pyneuralestimators.nn or juliaeval, or be a torch module; "
                f"got {type(self.network)}"
            )
        names = self.parameter_names
        if names is not None:
            names = checks.names("parameter_names", names)
        bounds, names = read_bounds(self.bounds, names)
        if bounds is not None:
            bounds = checks.bounds(bounds)
        if bounds and names and len(bounds) != len(names):
            raise ValueError(f"bounds has {len(bounds)} pairs for the {len(names)} parameters {names}")
        checks.set_fields(self, bounds=bounds, parameter_names=names)
        combined(self.encoding)

    def _unwrap(self, inner: Estimator, given: dict[str, Any]) -> None:
        if type(inner) is not type(self) or inner.fit is not None:
            state = "a trained" if inner.fit else "an untrained"
            raise TypeError(
                f"network must come from pyneuralestimators.nn or juliaeval, or be an untrained {type(self).__name__}; "
                f"got {state} {type(inner).__name__}"
            )
        shared = {field.name for field in fields(Estimator)}
        for name in (field.name for field in fields(self) if field.init and field.name != "network"):
            own = getattr(inner, name)
            if name not in given:
                checks.set_fields(self, **{name: own})
            elif inner.network.has_head and name not in shared and not np.array_equal(given[name], own):
                raise ValueError(f"the Julia source fixes {name}={own!r}; change it there")
        names = given.get("parameter_names")
        if "bounds" not in given and inner.bounds and names is not None and set(names) == set(inner.names):
            checks.set_fields(self, bounds=dict(zip(inner.names, inner.bounds, strict=True)))
        checks.set_fields(self, network=inner.network)

    # What it is

    @property
    def members(self) -> tuple[Estimator, ...]:  # type: ignore[override]
        return (self,)

    @property
    def encodings(self) -> tuple[Encoding, ...]:
        return combined(self.encoding)

    @property
    def names(self) -> tuple[str, ...]:
        """The labels of the last axis of ``estimate``."""
        return tuple(self.parameter_names or ())

    @property
    def limits(self) -> NDArray[np.float64]:
        """The bounds as ``(d, 2)``, infinite where there are none."""
        return np.array(self.bounds or [(-np.inf, np.inf)] * len(self.names))

    @property
    def levels(self) -> tuple[float, ...]:
        """The levels of the quantiles that it was made for."""
        return ()

    @property
    def trained(self) -> Fit:
        if self.fit is None:
            raise ValueError("the estimator is untrained; train returns a new one: estimator = train(estimator, ...)")
        return self.fit

    @property
    def history(self) -> pd.DataFrame:
        """The risks, the learning rate and the time of each epoch of the last training. Epoch 0 is the start."""
        import pandas as pd

        return pd.DataFrame(self.trained.history, columns=HISTORY).rename_axis("epoch")

    def rows(self) -> dict[str, str]:
        network = repr(self.network)
        rows = {"network": network if len(network) <= 90 else f"{network[:87]}..."}
        if self.names:
            limits = [f" in [{low:g}, {high:g}]" for low, high in self.bounds or ()] or [""] * len(self.names)
            rows[f"{self.axis}s"] = ", ".join(name + limit for name, limit in zip(self.names, limits, strict=True))
        if self.encodings:
            rows["encoding"] = ", ".join(map(repr, self.encodings))
        if self.levels:
            rows["levels"] = ", ".join(map(str, self.levels)) + (" (calibrated)" if self.calibration else "")
        if self.fit is None:
            return rows | {"training": "none yet"}
        rows |= {"weights": f"{self.fit.weights.size:,}", "replicate": self.fit.geometry.shown}
        if support := self.fit.support:
            for name, ends in zip(("m", *support.size_names), (support.ranges[:, 0], *support.sizes.T), strict=True):
                rows[name] = " to ".join(f"{end:g}" if end % 1 == 0 else f"{end:.3g}" for end in np.unique(ends))
        if self.fit.history is not None:
            rows["training"] = f"{len(self.fit.history) - 1} epochs, validation risk {self.fit.history[:, 1].min():.4g}"
        if self.fit.dropped:
            rows["dropped"] = "{:,} of {:,} simulations, which failed".format(*self.fit.dropped)
        return rows

    # The truth that it is trained and assessed on

    def truth(self, theta: Any, name: str) -> Given:
        """How the reader is to take ``theta``."""
        return Given(theta, name, self.parameter_names, len(self.bounds) if self.bounds else None)

    def with_names(self, names: Sequence[str] | None, d: int) -> Self:
        """With the names that its parameters came with, if it has none."""
        return self if self.names else replace(self, parameter_names=names or default_names(d))

    def with_prior(self, bounds: Mapping[str, tuple[float, float]]) -> Self:
        """With the names and the ``bounds`` of a prior, where it is untrained and has none of its own."""
        if self.fit or self.axis != "parameter":
            return self
        names = self.names or tuple(bounds)
        if set(names) != set(bounds):
            raise ValueError(f"the sampler has the parameters {tuple(bounds)}, but the estimator has {names}")
        return replace(self, parameter_names=names, bounds=self.bounds or bounds)

    def check_truth(self, theta: NDArray, name: str, bounded: bool = True) -> None:
        if not bounded:
            return
        if not self.bounds:
            return self._check_positive(theta, name)
        low, high = ends = self.limits.T
        slack = 1e-7 * np.where(np.isfinite(ends), np.abs(ends), 0)  # Rounding to float32 may cross a bound.
        outside = (theta < low - slack[0]) | (theta > high + slack[1])
        if outside.any():
            k, j = np.argwhere(outside)[0]
            raise ValueError(
                f"{name} has {self.names[j]} = {theta[k, j]:g} for data set {k}, outside its bounds {self.bounds[j]}"
            )
        self._check_positive(theta, name)

    def _check_positive(self, theta: NDArray, name: str) -> None:
        logged = self.fit.link.logged if self.fit else None
        if logged is not None and (theta[:, logged] < 0).any():
            k, j = np.argwhere((theta < 0) & logged)[0]
            raise ValueError(
                f"{name} has {self.names[j]} = {theta[k, j]:g} for data set {k}, but the estimator works on its "
                "logarithm, as it was positive and spanned decades in training; train a new estimator"
            )

    # Its network

    @property
    def head_kind(self) -> str:
        """The name that the engines know its last layers by."""
        return self.kind

    @property
    def parts(self) -> int:
        """The most of anything that its head repeats."""
        return max(len(self.names), len(self.levels))

    def outputs(self) -> int:
        """The number that a ready-made network is to give."""
        return max(SUMMARIES, 2 * len(self.names))

    def head(self, summaries: int, slots: Slots) -> Node | None:
        """Upstream's default layers after the summaries, in the order of its fields, so that states carry over."""
        raise NotImplementedError

    def expected_outputs(self) -> int | None:
        """The number that a network must give if no head is put after it, or ``None`` for any."""
        return None

    def output_activation(self) -> str:
        """What constrains the outputs that stand for parameters."""
        return self.network.last_activation if self.network.has_head else "identity"

    def link(self, theta: NDArray | None) -> Link:
        """The link that takes ``theta`` to unit scale, as far as the last activation allows."""
        d, activation = len(self.names), self.output_activation()
        squash, may_take_logs = self.squashes(activation), activation == "identity" and not self.network.is_code
        if theta is not None and may_take_logs and (link := Link.through_logs(self.limits, theta, squash)):
            return link
        if theta is None or activation not in ("identity", "softplus", "relu", "abs2"):
            scale = Affine.identity(d)
        elif activation == "identity":
            scale = Affine.standardising(theta)
        else:  # Zero must stay at zero.
            scale = Affine(np.zeros(d), 1 / np.maximum(np.abs(theta).mean(axis=0), 1e-300))
        return Link.onto(self.limits, self.network.output_scale(scale), squash, theta)

    def squashes(self, activation: str) -> bool:
        """Whether the link maps the outputs into the bounds, and does not merely clip them."""
        return activation == "identity"

    # Its baseline

    @property
    def takes_baseline(self) -> bool:
        return self.network.is_ready_made

    def kept_of(self, baseline: Baseline, values: NDArray, sharp: NDArray[np.bool_]) -> Baseline | None:
        """As much as it can use of a baseline that was fitted to ``values``, of which some parameters are ``sharp``."""
        return baseline.only(sharp) if sharp.any() else None

    def predicted(self, batch: Batch) -> NDArray[np.float64]:
        """``(K, d)`` from its baseline, or zeros."""
        baseline = self.trained.baseline
        return baseline.predicted(batch) if baseline else np.zeros((len(batch.m), 1))

    def with_predicted(self, outputs: NDArray, batch: Batch) -> NDArray:
        """The network's outputs, with all that they need of the baseline."""
        baseline = self.trained.baseline
        if baseline is None:
            return outputs
        return outputs + np.tile(baseline.predicted(batch), outputs.shape[1] // len(self.names))

    # Its training

    def objective(self, loss: Any) -> tuple[Objective, NDArray | float]:
        """The objective, and the factors that take its risks to the units of the parameters."""
        if loss is not None:
            raise ValueError(f"a {type(self).__name__} has its own loss; loss= is for a PointEstimator")
        return self.own_objective()

    def own_objective(self) -> tuple[Objective, NDArray | float]:
        raise NotImplementedError

    def target(self, theta: NDArray, rng: np.random.Generator, predicted: NDArray | float = 0.0) -> NDArray:
        """The ``y`` of the objective."""
        raise NotImplementedError

    def of_prior(self, theta: NDArray, draw: Callable[[int], NDArray]) -> dict[str, Any]:
        """The fields of ``Fit`` that record the prior, from the sample ``theta`` or from what ``draw`` gives."""
        return {"edges": prior_edges(theta)}

    def estimates_from(self, outputs: NDArray) -> NDArray[np.float64] | None:
        """The estimates ``(K, d)``, if the network's outputs give them at no cost."""
        return None

    def finished(self, group: G, run: Run, held_back: Iterable[tuple[NDArray, Collection]]) -> G:
        return group

    # Its results. ``group`` is the estimator itself, or an ensemble that it is the first of.

    def point_of(self, group: Group, run: Run, data: Collection) -> NDArray[np.float64]:
        raise NotImplementedError

    def quantiles_of(self, group: Group, run: Run, data: Collection, probs: Sequence[float]) -> NDArray[np.float64]:
        raise NotImplementedError

    def plausible(self, group: Group, run: Run, data: Collection, N: int, rng: np.random.Generator) -> NDArray:
        """N arguments for a simulator, to check the fit to one data set by."""
        return np.tile(group.point(run, data), (N, 1))

    def sampler(self, group: Group, grid: Any, logprior: Any) -> Sampler:
        raise NotImplementedError

    def calibrated(self, group: G, run: Run, theta: NDArray, data: Collection, B: int) -> G:
        raise NotImplementedError

    def assessed(self, group: Group, run: Run, trial: Trial) -> tuple[Columns, NDArray | None]:
        """The columns of its table after m, k and j, and any draws ``(K, N, d)``."""
        raise NotImplementedError

    def interval_levels(self, probs: Any) -> tuple[float, ...]:
        """``probs``, or by default its outer levels, or those of a 95% interval."""
        own = self.levels or (0.025, 0.975)
        return checks.levels(sorted({own[0], own[-1]}) if probs is None else probs, 2)


Sampler = Callable[[Run, Collection, int, Generators], Iterator[NDArray[np.float64]]]
"""Gives N draws ``(N, d)`` for each data set in turn."""


def dense_head(inputs: int, outputs: int, slots: Slots) -> Node:
    """The layers that upstream's heads are made of."""
    return perceptron(outputs, 128, 2).resolve((inputs,), slots)[0]


def interval_columns(ends: NDArray, levels: Sequence[float]) -> Columns:
    """From the quantiles ``(K, d, 2)``."""
    low, high = levels
    return {"lower": ends[..., 0], "upper": ends[..., 1], "α": np.array([round(1 - high + low, 12)])}


def kinds(base: type[Estimator] = Estimator) -> Iterator[type[Estimator]]:
    """This package's kinds of estimator."""
    for kind in base.__subclasses__():
        if "kind" in vars(kind) and kind.__module__.startswith(f"{__package__}."):
            yield kind
        yield from kinds(kind)


@functools.cache
def _kinds_with(function: str) -> str:
    return " or ".join(kind.__name__ for kind in kinds() if function in kind.functions)


def accepted(estimator: Any, function: str) -> Group:
    """``estimator``, checked to be an estimator or ensemble of a kind that the public ``function`` takes."""
    if engines.is_live(estimator):
        raise TypeError(
            f"{function} takes no Julia object; ne.jl has the functions for those. For ne.train, make a point, "
            "interval, marginal quantile, posterior or ratio estimator with juliaeval"
        )
    is_ours = isinstance(estimator, Group)
    if is_ours and function in estimator.first.functions:
        return estimator
    wanted = _kinds_with(function)
    if is_ours and not wanted:
        return estimator
    wanted = wanted or "estimator"
    article = "an" if wanted[0] in "Ie" else "a"
    got = type(estimator.first if is_ours else estimator).__name__
    raise TypeError(f"{function} takes {article} {wanted}, or an Ensemble of them; got {got}")
