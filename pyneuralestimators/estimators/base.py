"""Estimators: immutable values that describe a network and, once trained, hold its weights."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.encodings import Censoring, Encoding, Masking, Standardising
from ..data.inputs import Inputs
from ..data.scaling import Link
from ..data.support import Support
from ..engines.julia.runtime import is_live
from ..engines.probe import Probe
from ..nn import Network

if TYPE_CHECKING:
    import pandas as pd

HISTORY = ("training_risk", "validation_risk", "learning_rate", "seconds")


@dataclass(frozen=True, eq=False)
class Fit:
    """What training leaves in an estimator. Weights from ``loadstate`` come with no record of their training."""

    weights: NDArray[np.float32]
    inputs: Inputs
    link: Link
    support: Support | None = None
    edges: NDArray[np.float64] | None = None
    """From ``support.prior_edges``."""
    prior: NDArray[np.float64] | None = None
    """Draws from the prior, which a ratio estimator keeps."""
    history: NDArray[np.float64] | None = None
    probe: Probe | None = field(default=None, metadata=checks.OPTIONAL)

    def __post_init__(self) -> None:
        self.weights.flags.writeable = False


@dataclass(frozen=True, eq=False)
class Calibration:
    """The conformal adjustment that ``calibrate`` found."""

    values: NDArray[np.float64]
    """``(levels, d)`` shifts of quantiles, or ``(K, d)`` sorted errors in units of the bootstrap's deviation."""
    B: int | None = None


class _Display:
    def _rows(self) -> dict[str, str]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join([type(self).__name__, *(f"  {name}: {text}" for name, text in self._rows().items())])

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align: left">{1}</{0}>'.format
        rows = (f"<tr>{cell('th', name)}{cell('td', html.escape(text))}</tr>" for name, text in self._rows().items())
        return f"<strong>{type(self).__name__}</strong><table>{''.join(rows)}</table>"


@dataclass(frozen=True, eq=False, repr=False)
class Estimator(_Display):
    """What all estimators take.

    ``bounds`` has a pair ``(lower, upper)`` for each parameter, with ``None`` or infinity for an open end; no result
    leaves them. ``encoding`` is one encoding, or a tuple such as ``(Standardising(), Masking())``.
    """

    network: Network
    _: KW_ONLY
    bounds: Any = None
    parameter_names: Sequence[str] | None = None
    encoding: Any = None
    fit: Fit | None = None
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        if isinstance(self.network, Estimator) and type(self.network) is type(self) and self.network.fit is None:
            checks.settle(self, network=self.network.network)
        if not isinstance(self.network, Network):
            raise TypeError(f"network must come from pyneuralestimators.nn or juliaeval; got {type(self.network)}")
        bounds, names = self.bounds, self.parameter_names
        if isinstance(bounds, Mapping):
            names = tuple(bounds) if names is None else names
            if not set(bounds) <= set(names):
                raise ValueError(f"bounds names {tuple(bounds)}, but the parameters are {tuple(names)}")
            bounds = [bounds.get(name, (None, None)) for name in names]
        names = None if names is None else checks.names("parameter_names", names)
        bounds = None if bounds is None else checks.bounds(bounds)
        if bounds and names and len(bounds) != len(names):
            raise ValueError(f"bounds has {len(bounds)} pairs for the {len(names)} parameters {names}")
        checks.settle(self, bounds=bounds, parameter_names=names)
        steps = self.encodings
        if not all(isinstance(step, Encoding) for step in steps):
            raise TypeError(f"encoding must be Masking(), Standardising() or Censoring(...); got {self.encoding!r}")
        if len(steps) > 1 and (len(steps) > 2 or set(steps) != {Masking(), Standardising()}):
            raise ValueError(f"of the encodings, only Standardising() and Masking() combine; got {steps}")

    @property
    def encodings(self) -> tuple[Masking | Standardising | Censoring, ...]:
        steps = self.encoding
        return () if steps is None else tuple(steps) if isinstance(steps, tuple | list) else (steps,)

    @property
    def names(self) -> tuple[str, ...]:
        """The labels of the last axis of ``estimate``."""
        return tuple(self.parameter_names or ())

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

    def _rows(self) -> dict[str, str]:
        network = repr(self.network)
        rows = {"network": network if len(network) <= 90 else f"{network[:87]}..."}
        if self.names:
            limits = [f" in [{low:g}, {high:g}]" for low, high in self.bounds or ()] or [""] * len(self.names)
            text = ", ".join(name + limit for name, limit in zip(self.names, limits, strict=True))
            rows["models" if isinstance(self, ModelClassifier) else "parameters"] = text
        if self.encodings:
            rows["encoding"] = ", ".join(map(repr, self.encodings))
        if isinstance(self, QuantileEstimator):
            rows["levels"] = ", ".join(map(str, self.probs)) + (" (calibrated)" if self.calibration else "")
        if self.fit is None:
            return rows | {"training": "none yet"}
        rows |= {"weights": f"{self.fit.weights.size:,}", "replicate": str(self.fit.inputs.replicate)}
        if self.fit.support:
            rows["m"] = " to ".join(f"{m:g}" for m in np.unique(self.fit.support.ranges[:, 0]))
        if self.fit.history is not None:
            rows["training"] = f"{len(self.fit.history) - 1} epochs, validation risk {self.fit.history[:, 1].min():.4g}"
        return rows


class PointEstimator(Estimator):
    """A neural Bayes estimator: ``network`` maps a data set to d estimates, and the loss is chosen in ``train``.

    Examples:
        >>> from pyneuralestimators import nn
        >>> PointEstimator(nn.mlp(), bounds={"sigma": (0, None)})
        PointEstimator
          network: mlp(width=32, depth=3)
          parameters: sigma in [0, inf]
          training: none yet
    """


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantileEstimator(Estimator):
    """Marginal posterior quantiles at the levels ``probs``, which cannot cross.

    ``network`` gives summaries, of any number, and a dense network for each level follows it.
    """

    probs: Sequence[float] = (0.025, 0.5, 0.975)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.settle(self, probs=checks.levels(self.probs, 2 if isinstance(self, IntervalEstimator) else None))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class IntervalEstimator(QuantileEstimator):
    """Marginal credible intervals between the two posterior quantiles ``probs``. ``network`` gives summaries."""

    probs: Sequence[float] = (0.025, 0.975)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PosteriorEstimator(Estimator):
    """The whole posterior, as a distribution ``q`` that depends on the summaries that ``network`` gives.

    ``q="GaussianMixture"`` has ``num_components`` components with diagonal covariances. ``q="NormalisingFlow"`` has
    ``num_coupling_layers`` affine coupling layers, and needs two parameters or more.
    """

    q: str = "GaussianMixture"
    num_components: int = 10
    num_coupling_layers: int = 6

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("q", self.q, ("GaussianMixture", "NormalisingFlow"))
        for name in ("num_components", "num_coupling_layers"):
            checks.settle(self, **{name: checks.integer(name, getattr(self, name))})


class RatioEstimator(Estimator):
    """The likelihood-to-evidence ratio ``p(Z | θ) / p(Z)``, from θ and the summaries that ``network`` gives."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelClassifier(Estimator):
    """The posterior probability of each of ``models``, given by name. In training, θ is a label from 0 to M − 1."""

    models: Sequence[str]
    bounds: None = field(default=None, init=False)
    parameter_names: None = field(default=None, init=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.settle(self, models=checks.names("models", self.models))
        if len(self.models) < 2:
            raise ValueError(f"models must name two models or more; got {self.models}")

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.models)


@dataclass(frozen=True, eq=False, repr=False)
class Ensemble(_Display):
    """Estimators of one kind whose results are averaged; posterior draws are pooled.

    ``train`` gives each member its own seed, so ``Ensemble([estimator] * 5)`` makes five different networks.
    """

    members: Sequence[Estimator]
    _: KW_ONLY
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        members = tuple(self.members) if isinstance(self.members, Sequence) else ()
        if not members or not all(isinstance(member, Estimator) for member in members):
            raise TypeError(f"Ensemble takes a list of estimators; got {self.members!r}")
        for k, member in enumerate(members):
            for what, value in _contract(member).items():
                first = _contract(members[0])[what]
                if value != first:
                    raise ValueError(f"members 0 and {k} of the ensemble differ in their {what}: {first} and {value}")
        checks.settle(self, members=members)

    def _rows(self) -> dict[str, str]:
        rows = {name: text for name, text in self.members[0]._rows().items() if name not in ("weights", "training")}
        trained = "" if self.members[0].fit else ", untrained"
        return {"members": f"{len(self.members)} × {type(self.members[0]).__name__}{trained}"} | rows


def _contract(member: Estimator) -> dict[str, Any]:
    return {
        "kind": type(member).__name__,
        "names": member.names,
        "bounds": member.bounds,
        "levels": getattr(member, "probs", None),
        "encoding": member.encodings,
        "trained replicate shape": member.fit and member.fit.inputs.replicate,
    }


def members_of(estimator: Any, *kinds: type[Estimator], function: str = "") -> tuple[Estimator, ...]:
    """The members of an ensemble, or the one estimator, checked to be of a kind that ``function`` takes."""
    members = tuple(estimator.members) if isinstance(estimator, Ensemble) else (estimator,)
    if is_live(estimator):
        raise TypeError(
            f"{function or 'this function'} takes no Julia object; ne.jl has the functions for those. For ne.train, "
            "make a point, interval, marginal quantile, posterior or ratio estimator with juliaeval"
        )
    if not isinstance(members[0], kinds or Estimator):
        wanted = " or ".join(kind.__name__ for kind in kinds) or "estimator"
        article = "an" if wanted[0] in "Ie" else "a"
        got = type(members[0]).__name__
        raise TypeError(f"{function or 'this function'} takes {article} {wanted}, or an Ensemble of them; got {got}")
    return members
