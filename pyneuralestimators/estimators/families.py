"""Families of densities for a posterior. Each works on one data set's outputs, and on parameters before the link."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import checks, nn
from ..engines.base import MOST_PRECISION
from ..nn.base import Node, Slots
from ..nn.ready import perceptron
from .base import dense_head
from .drawn import resample

MOST_CORRELATED = 64
"""With more parameters than this, a component's correlations would outnumber all the other weights many times."""


class Head(NamedTuple):
    """An engine's last layers, given one data set. Each takes rows of values: see ``engines.base.Forward``."""

    conditional: Callable[[NDArray], NDArray]
    density: Callable[[NDArray], NDArray]


class Family:
    kind: ClassVar[str]
    """The name that the engines know its last layers by."""
    loss: ClassVar[str] = "density"

    def parts(self, d: int) -> int:
        """The number of its components or layers."""
        raise NotImplementedError

    def head(self, d: int, summaries: int, slots: Slots) -> Node:
        raise NotImplementedError

    def draw(self, outputs: NDArray, head: Head, noise: NDArray, rng: np.random.Generator) -> NDArray:
        """``(N, d)``, from as much standard normal ``noise``."""
        raise NotImplementedError

    def log_density(self, outputs: NDArray, head: Head, values: NDArray) -> NDArray:
        """``(G,)`` at ``(G, d)``."""
        return head.density(values)


@dataclass(frozen=True)
class GaussianMixture(Family):
    """A mixture of Gaussians with full covariances, which is the default family of a ``PosteriorEstimator``.

    The density is ``q(θ | Z) = Σⱼ πⱼ N(θ; μⱼ, Σⱼ)``, and a network gives the weights πⱼ, the means μⱼ and the
    covariances Σⱼ for each data set. A bounded parameter is first mapped to the whole line. With more than 64
    parameters, the only correlations are those that are the same for all data sets.

    Args:
        num_components: The number of Gaussians. By default there are 16 for up to five parameters, and fewer for more.

    Examples:
        >>> import pyneuralestimators as ne
        >>> ne.PosteriorEstimator(ne.nn.mlp(), q=ne.GaussianMixture(4)).q
        GaussianMixture(num_components=4)
    """

    num_components: int | None = None

    kind = "gaussians"
    loss = "gaussians"

    def __post_init__(self) -> None:
        if self.num_components is not None:
            checks.set_fields(self, num_components=checks.integer("num_components", self.num_components))

    def parts(self, d: int) -> int:
        return self.num_components or int(np.clip(340 // (1 + 2 * d + _correlations(d)), 1, 16))

    def head(self, d: int, summaries: int, slots: Slots) -> Node:
        """It gives the J × d means, and then for each component its logit, ``s``, and ``L`` row by row.

        Component j has ``exp(s_j) · (I + L_j)(θ − μ_j)`` standard normal, where ``L_j`` is strictly lower triangular.
        """
        J, hidden = self.parts(d), nn.Dense(128, "swish")
        trunk, width = nn.Parallel(nn.Chain(hidden, hidden), nn.Dense(d)).resolve((summaries,), slots)
        last, _ = nn.Dense(J * (1 + 2 * d + _correlations(d)), init="zeros").resolve(width, slots)
        slots.start_from(last["bias"], f"apart {J * d * (J > 1)}")
        return {"network": {"type": "Chain", "layers": [trunk, last]}}

    def _components(self, outputs: NDArray, d: int) -> tuple[NDArray, NDArray, NDArray]:
        """The log weights ``(J,)``, the means ``(J, d)`` and the matrices ``(J, d, d)`` that standardise."""
        J, outputs = self.parts(d), outputs.astype(np.float64)
        logits, log_scales, lower = np.split(outputs[J * d :].reshape(J, -1), [1, 1 + d], axis=1)
        matrices = np.tile(np.eye(d), (J, 1, 1))
        if lower.size:
            matrices[:, *np.tril_indices(d, -1)] = lower
        matrices *= np.exp(np.clip(log_scales, -MOST_PRECISION, MOST_PRECISION))[..., None]
        return logits[:, 0] - np.logaddexp.reduce(logits), outputs[: J * d].reshape(J, d), matrices

    def draw(self, outputs: NDArray, head: Head, noise: NDArray, rng: np.random.Generator) -> NDArray:
        log_weights, means, matrices = self._components(outputs, noise.shape[1])
        counts = rng.multinomial(len(noise), np.exp(log_weights) / np.exp(log_weights).sum())
        components = zip(means, np.linalg.inv(matrices), np.split(noise, np.cumsum(counts)[:-1]), strict=True)
        draws = np.concatenate([mean + own @ factor.T for mean, factor, own in components])
        return draws.take(rng.permutation(len(draws)), axis=0)

    def log_density(self, outputs: NDArray, head: Head, values: NDArray) -> NDArray:
        d = values.shape[1]
        total = np.full(len(values), -np.inf)
        for log_weight, mean, matrix in zip(*self._components(outputs, d), strict=True):
            squares = np.square((values - mean) @ matrix.T).sum(axis=1)
            total = np.logaddexp(total, log_weight + np.log(matrix.diagonal()).sum() - squares / 2)
        return total - d * np.log(2 * np.pi) / 2


def _correlations(d: int) -> int:
    return d * (d - 1) // 2 if d <= MOST_CORRELATED else 0


@dataclass(frozen=True)
class DiagonalMixture(Family):
    """Upstream's mixture. The engines give a row of J weights, J × d means and J × d standard deviations."""

    num_components: int = 10

    kind = "mixture"

    def parts(self, d: int) -> int:
        return self.num_components

    def head(self, d: int, summaries: int, slots: Slots) -> Node:
        J = self.num_components
        width = (2 * d + 1) * J
        trunk = dense_head(summaries, width, slots)
        layers = (nn.Dense(J), nn.Dense(d * J), nn.Dense(d * J, "softplus"))
        return {"trunk": trunk, "layers": [layer.resolve((width,), slots)[0] for layer in layers]}

    def draw(self, outputs: NDArray, head: Head, noise: NDArray, rng: np.random.Generator) -> NDArray:
        (row,) = head.conditional(noise[:1]).astype(np.float64)
        d = noise.shape[1]
        J = len(row) // (1 + 2 * d)
        mean, sd = row[J:].reshape(2, J, d)
        component = resample(row[:J], len(noise), rng)
        return mean[component] + sd[component] * noise


@dataclass(frozen=True)
class NormalisingFlow(Family):
    """A family for a ``PosteriorEstimator`` that transforms a standard normal. It needs two parameters or more.

    An invertible map T, which depends on the data, takes the parameters to a standard normal with density φ. The
    density is then ``q(θ | Z) = φ(T(θ)) · |det ∂T/∂θ|``. The map is a chain of affine coupling layers. Each scales and
    shifts one half of the parameters by functions of the other half, and then does the same the other way round.

    Args:
        num_coupling_layers: The number of coupling layers. Each has four small networks, for its scales and shifts.
        width: The number of units in each of the two hidden layers of those networks.

    Examples:
        >>> import pyneuralestimators as ne
        >>> ne.PosteriorEstimator(ne.nn.mlp(), parameter_names=["mu", "sigma"], q=ne.NormalisingFlow(4)).q
        NormalisingFlow(num_coupling_layers=4, width=48)
    """

    num_coupling_layers: int = 3
    width: int = 48

    kind = "flow"

    def __post_init__(self) -> None:
        checks.set_fields(self, num_coupling_layers=checks.integer("num_coupling_layers", self.num_coupling_layers))
        checks.set_fields(self, width=checks.integer("width", self.width))

    def parts(self, d: int) -> int:
        return self.num_coupling_layers

    def head(self, d: int, summaries: int, slots: Slots) -> Node:
        if d == 1:
            raise ValueError(
                "a NormalisingFlow of one parameter can only be Gaussian; use the default q, or q='GaussianMixture'"
            )

        def block(given: int, outputs: int) -> Node:
            network = perceptron(outputs, self.width, 2)
            return {part: network.resolve((given + summaries,), slots)[0] for part in ("scale", "translate")}

        def coupling() -> Node:
            half, rest = d // 2, d - d // 2
            blocks: Node = {"first": block(rest, half), "second": block(half, rest)}
            rules = {"scale": "ones", "bias": "zeros", "order": "order", "unorder": "unorder"}
            return blocks | {name: slots.add((d,), rule) for name, rule in rules.items()}

        return {"layers": [coupling() for _ in range(self.num_coupling_layers)], "width": self.width}

    def draw(self, outputs: NDArray, head: Head, noise: NDArray, rng: np.random.Generator) -> NDArray:
        return head.conditional(noise)


UPSTREAMS: dict[str, Family] = {"GaussianMixture": DiagonalMixture(), "NormalisingFlow": NormalisingFlow(6, 128)}
"""The families that a string names: those of NeuralEstimators.jl at its default sizes, so that states carry over."""
