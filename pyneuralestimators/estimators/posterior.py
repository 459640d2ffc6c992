"""Estimators of the whole posterior.

A family of densities ``q(θ | Z)`` is trained to minimise ``E[−log q(θ | Z)]``, which is the expected Kullback–Leibler
divergence from the posterior, up to a constant. It is fitted before the link, so that draws keep to the bounds.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.collection import Collection
from ..data.layout import Batch
from ..engines.base import Objective
from ..nn.base import Node, Slots
from ..seeds import Generators
from .base import Group, Run, Sampler
from .baseline import Baseline
from .drawn import Drawn, summaries_of
from .families import UPSTREAMS, Family, GaussianMixture, Head


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PosteriorEstimator(Drawn):
    """An estimator of the whole posterior, as a density ``q(θ | Z)`` that depends on the data through a network.

    Training minimises ``E[−log q(θ | Z)]`` over the prior and the model, which is least when q is the true posterior.
    ``sampleposterior`` then draws from q, ``logposterior`` gives its log density, and ``estimate``, ``interval`` and
    ``quantiles`` summarise it.

    Args:
        network: The network that reduces a data set to summaries, such as ``nn.mlp()`` or ``nn.cnn()``.
        bounds: A pair ``(lower, upper)`` for each of the d parameters, or a dict of pairs by name, with ``None`` for an
            open end. No result leaves them.
        parameter_names: The d names. By default they are those of ``bounds``, or of the parameters in training.
        encoding: What is done to the raw data before the network sees them, such as ``Masking()``, or a tuple of
            encodings.
        q: The family of densities: a ``GaussianMixture()`` or a ``NormalisingFlow()``. The strings
            ``"GaussianMixture"`` and ``"NormalisingFlow"`` name those of NeuralEstimators.jl, which have ten components
            with diagonal covariances, and six coupling layers of width 128.
        num_components: Replaces the number of components, if ``q`` is a mixture.
        num_coupling_layers: Replaces the number of coupling layers, if ``q`` is a flow.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.PosteriorEstimator(ne.nn.mlp(), parameter_names=["mu"])
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=200, epochs=1, seed=1, verbose=False)
        >>> ne.sampleposterior(estimator, np.linspace(-1, 3, 20), N=500, seed=1).shape
        (500, 1)
    """

    q: Family | str = GaussianMixture()  # noqa: RUF009  It is frozen.
    num_components: int | None = None
    num_coupling_layers: int | None = None

    kind = "posterior"
    functions = ("interval", "logposterior", "quantiles", "sampleposterior")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.q, Family):
            checks.choice("q, unless it is a GaussianMixture() or a NormalisingFlow(),", self.q, UPSTREAMS)
        checks.set_fields(self, **{name: checks.integer(name, size) for name, size in self._sizes.items()})

    @property
    def _sizes(self) -> dict[str, int]:
        given = {"num_components": self.num_components, "num_coupling_layers": self.num_coupling_layers}
        return {name: size for name, size in given.items() if size is not None}

    @cached_property
    def family(self) -> Family:
        named: Any = UPSTREAMS[self.q] if isinstance(self.q, str) else self.q
        return replace(named, **{name: size for name, size in self._sizes.items() if hasattr(named, name)})

    @property
    def head_kind(self) -> str:
        return self.family.kind

    @property
    def parts(self) -> int:
        return max(super().parts, self.family.parts(len(self.names)))

    @property
    def takes_baseline(self) -> bool:
        return self.network.is_ready_made or not isinstance(self.q, str)

    def head(self, summaries: int, slots: Slots) -> Node | None:
        d = len(self.names)
        return {"d": d, "summaries": summaries} | self.family.head(d, summaries, slots)

    def own_objective(self) -> tuple[Objective, NDArray | float]:
        d = len(self.names)
        return self.trained.link.objective(self.family.loss, np.full(d, self.family.parts(d))), 1.0

    def kept_of(self, baseline: Baseline, values: NDArray, sharp: NDArray[np.bool_]) -> Baseline | None:
        return baseline if sharp.any() or baseline.is_useful(values) else None

    def target(self, theta: NDArray, rng: np.random.Generator, predicted: NDArray | float = 0.0) -> NDArray:
        return self._residual(self.trained.link.inverse(theta), predicted)

    def _residual(self, values: NDArray, predicted: Any) -> NDArray:
        baseline = self.trained.baseline
        return baseline.residual(values, predicted) if baseline else values

    def with_predicted(self, outputs: NDArray, batch: Batch) -> NDArray:
        baseline = self.trained.baseline
        return np.hstack([outputs, baseline.predicted(batch)]) if baseline else outputs

    def _given(self, run: Run, row: NDArray) -> tuple[NDArray, Head, NDArray]:
        """From one row of ``with_predicted``: the network's outputs, its head at them, and what was predicted."""
        count = len(row) - (len(self.names) if self.trained.baseline else 0)
        outputs = row[:count].astype(np.float32)
        return outputs, Head(partial(run.conditional, self, outputs), partial(run.density, self, outputs)), row[count:]

    def sampler(self, group: Group, grid: Any, logprior: Any) -> Sampler:
        if grid is not None or logprior is not None:
            raise ValueError("grid and logprior are for a RatioEstimator; a PosteriorEstimator draws directly")
        members: Any = group.members

        def draws(run: Run, data: Collection, N: int, generators: Generators) -> Iterator[NDArray[np.float64]]:
            each = -(-N // len(members))
            for rows, rng in zip(summaries_of(group, run, data), generators, strict=False):
                parts = [member.draw(run, row, each, rng) for member, row in zip(members, rows, strict=True)]
                yield parts[0] if len(parts) == 1 else rng.permutation(np.concatenate(parts))[:N]

        return draws

    def draw(self, run: Run, row: NDArray, N: int, rng: np.random.Generator) -> NDArray[np.float64]:
        """``(N, d)`` for one data set."""
        fit, (outputs, head, predicted) = self.trained, self._given(run, row)
        values = self.family.draw(outputs, head, rng.standard_normal((N, len(self.names))), rng)
        return fit.link(fit.baseline.restored(values, predicted) if fit.baseline else values)

    def log_densities(self, run: Run, data: Collection, theta: NDArray) -> NDArray[np.float64]:
        """``(K, G)`` at the parameters ``(G, d)``."""
        link, baseline = self.trained.link, self.trained.baseline
        rows, inside = run(self, data), link.reaches(theta)
        result = np.full((len(data), len(theta)), -np.inf)
        if not inside.any():
            return result

        values = link.inverse(theta[inside])
        log_jacobian = -link.log_slope(theta[inside]) - (baseline.log_determinant if baseline else 0)
        for own, row in zip(result, rows, strict=True):
            outputs, head, predicted = self._given(run, row)
            own[inside] = self.family.log_density(outputs, head, self._residual(values, predicted)) + log_jacobian
        return result


def log_posteriors(group: Group, run: Run, data: Collection, theta: NDArray) -> NDArray[np.float64]:
    """``(K, G)``: the logarithm of the mean of the members' densities."""
    members: Any = group.members
    each = [member.log_densities(run, data, theta) for member in members]
    return np.logaddexp.reduce(each) - np.log(len(members))
