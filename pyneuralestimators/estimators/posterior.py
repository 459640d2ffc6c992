"""Estimators of the whole posterior.

A family of densities ``q(θ | Z)`` is trained to minimise ``E[−log q(θ | Z)]``, which is the expected Kullback–Leibler
divergence from the posterior, up to a constant. It is fitted before the link, so that draws keep to the bounds.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks, nn
from ..data.sets import Collection
from ..engines.base import Objective
from ..nn.base import Node, Slots
from ..seeds import Generators
from .base import Group, Run, Sampler, dense_head
from .drawn import Drawn, resample, summaries_of


class Mixture:
    """J Gaussians with diagonal covariances. The engines give a row of J weights, J × d means and J × d deviations."""

    kind = "mixture"

    def __init__(self, estimator: PosteriorEstimator) -> None:
        self.estimator, self.d = estimator, len(estimator.names)

    def head(self, summaries: int, slots: Slots) -> Node:
        J, d = self.estimator.num_components, self.d
        width = (2 * d + 1) * J
        trunk = dense_head(summaries, width, slots)
        layers = (nn.Dense(J), nn.Dense(d * J), nn.Dense(d * J, "softplus"))
        return {"trunk": trunk, "layers": [layer.resolve((width,), slots)[0] for layer in layers]}

    def draw(self, run: Run, summaries: NDArray, noise: NDArray, rng: np.random.Generator) -> NDArray:
        (row,) = run.conditional(self.estimator, summaries, noise[:1]).astype(np.float64)
        J = len(row) // (1 + 2 * self.d)
        mean, sd = row[J:].reshape(2, J, self.d)
        component = resample(row[:J], len(noise), rng)
        return mean[component] + sd[component] * noise


class Flow:
    """Affine coupling layers that take θ to a standard normal. The engines give their inverse."""

    kind = "flow"

    def __init__(self, estimator: PosteriorEstimator) -> None:
        self.estimator, self.d = estimator, len(estimator.names)
        if self.d == 1:
            raise ValueError("a NormalisingFlow of one parameter can only be Gaussian; use q='GaussianMixture'")

    def head(self, summaries: int, slots: Slots) -> Node:
        def block(given: int, outputs: int) -> Node:
            parts: Node = {part: dense_head(given + summaries, outputs, slots) for part in ("scale", "translate")}
            return parts | {"sizes": (given, outputs)}

        def coupling() -> Node:
            half, rest = self.d // 2, self.d - self.d // 2
            blocks: Node = {"first": block(rest, half), "second": block(half, rest)}
            rules = {"scale": "ones", "bias": "zeros", "order": "order", "unorder": "unorder"}
            return blocks | {name: slots.add((self.d,), rule) for name, rule in rules.items()}

        return {"layers": [coupling() for _ in range(self.estimator.num_coupling_layers)]}

    def draw(self, run: Run, summaries: NDArray, noise: NDArray, rng: np.random.Generator) -> NDArray:
        return run.conditional(self.estimator, summaries, noise)


FAMILIES: dict[str, type[Mixture | Flow]] = {"GaussianMixture": Mixture, "NormalisingFlow": Flow}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PosteriorEstimator(Drawn):
    """The whole posterior, as a distribution ``q`` that depends on the summaries that ``network`` gives.

    ``q="GaussianMixture"`` has ``num_components`` components with diagonal covariances. ``q="NormalisingFlow"`` has
    ``num_coupling_layers`` affine coupling layers, and needs two parameters or more.
    """

    q: str = "GaussianMixture"
    num_components: int = 10
    num_coupling_layers: int = 6

    kind = "posterior"
    functions = ("interval", "quantiles", "sampleposterior")

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.choice("q", self.q, FAMILIES)
        for name in ("num_components", "num_coupling_layers"):
            checks.set_fields(self, **{name: checks.integer(name, getattr(self, name))})

    @property
    def family(self) -> Mixture | Flow:
        return FAMILIES[self.q](self)

    @property
    def head_kind(self) -> str:
        return self.family.kind

    @property
    def parts(self) -> int:
        return max(super().parts, self.num_coupling_layers)

    def head(self, summaries: int, slots: Slots) -> Node | None:
        return {"d": len(self.names), "summaries": summaries} | self.family.head(summaries, slots)

    def own_objective(self) -> tuple[Objective, NDArray | float]:
        return self.trained.link.objective("density"), 1.0

    def target(self, theta: NDArray, rng: np.random.Generator) -> NDArray:
        return self.trained.link.inverse(theta)

    def sampler(self, group: Group, grid: Any, logprior: Any) -> Sampler:
        if grid is not None or logprior is not None:
            raise ValueError("grid and logprior are for a RatioEstimator; a PosteriorEstimator draws directly")
        members: Any = group.members

        def draws(run: Run, data: Collection, N: int, generators: Generators) -> Iterator[NDArray[np.float64]]:
            each = -(-N // len(members))
            for summaries, rng in zip(summaries_of(group, run, data), generators, strict=False):
                parts = [member.draw(run, own, each, rng) for member, own in zip(members, summaries, strict=True)]
                yield parts[0] if len(parts) == 1 else rng.permutation(np.concatenate(parts))[:N]

        return draws

    def draw(self, run: Run, summaries: NDArray, N: int, rng: np.random.Generator) -> NDArray[np.float64]:
        """``(N, d)`` for one data set."""
        noise = rng.standard_normal((N, len(self.names)))
        return self.trained.link(self.family.draw(run, summaries, noise, rng))
