"""Classifiers, for the choice among models.

The network gives a logit for each model, and is trained to minimise the cross-entropy ``E[−log p̂(model | Z)]``. The
minimum is at the posterior probabilities of the models.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.collection import Collection
from ..data.tables import Given
from ..engines.base import Objective
from ..nn.base import Node, Slots
from .base import Columns, Estimator, Group, Run, Trial
from .link import Link


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelClassifier(Estimator):
    """An estimator of the posterior probability of each of M models, ``p(model | Z)``.

    In training, the label of a model, from 0 to M − 1, takes the place of the parameters. The prior probabilities are
    the shares in which the sampler draws the labels. ``estimate`` then gives the probabilities as ``(K, M)``.
    ``models.Candidates`` makes the sampler and the simulator from a list of models.

    Args:
        network: A network from a data set to M numbers. The ready-made ones, such as ``nn.mlp()``, find M for
            themselves.
        models: The M names, in the order of the labels. There must be at least two.
        encoding: What is done to the raw data before the network sees them, such as ``Masking()``, or a tuple of
            encodings.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.integers(2, size=K)
        >>> def simulator(labels, rng):
        ...     return rng.normal(0, 1 + labels.reshape(-1, 1), (len(labels), 20))
        >>> estimator = ne.ModelClassifier(ne.nn.mlp(), models=["narrow", "wide"])
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=200, epochs=1, seed=1, verbose=False)
        >>> probabilities = ne.estimate(estimator, simulator(np.array([0, 1, 1]), np.random.default_rng(2)))
        >>> probabilities.shape, probabilities.sum(axis=1).round(6)
        ((3, 2), array([1., 1., 1.]))
    """

    models: Sequence[str] = ()
    bounds: None = field(default=None, init=False)
    parameter_names: None = field(default=None, init=False)

    kind = "classifier"
    functions = ("bootstrap",)
    axis = "model"
    takes_baseline = False

    def __post_init__(self) -> None:
        super().__post_init__()
        models = checks.names("models", self.models) if len(self.models) else ()
        if len(models) < 2:
            raise ValueError(f"models must name two models or more; got {models}")
        checks.set_fields(self, models=models)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.models)

    def truth(self, theta: Any, name: str) -> Given:
        return Given(theta, name, width=1)

    def check_truth(self, theta: NDArray, name: str, bounded: bool = True) -> None:
        bad = ~np.isin(theta[:, 0], range(len(self.models)))
        if bad.any():
            raise ValueError(
                f"{name} has the label {theta[bad][0, 0]:g} for data set {bad.argmax()}, but the labels of "
                f"{self.models} are the integers from 0 to {len(self.models) - 1}"
            )

    @property
    def head_kind(self) -> str:
        return "point"

    def outputs(self) -> int:
        return len(self.models)

    def head(self, summaries: int, slots: Slots) -> Node | None:
        return None

    def expected_outputs(self) -> int | None:
        return len(self.models)

    def link(self, theta: NDArray | None) -> Link:
        if self.network.last_activation == "softmax":
            raise ValueError("the network ends in a softmax, which the classifier would apply again; give the logits")
        return super().link(None)

    def own_objective(self) -> tuple[Objective, NDArray | float]:
        return self.trained.link.objective("crossentropy"), 1.0

    def target(self, theta: NDArray, rng: np.random.Generator, predicted: NDArray | float = 0.0) -> NDArray:
        return np.eye(len(self.models))[theta[:, 0].astype(int)]

    def of_prior(self, theta: NDArray, draw: Callable[[int], NDArray]) -> dict[str, Any]:
        return {}

    def point_of(self, group: Group, run: Run, data: Collection) -> NDArray[np.float64]:
        logits = np.array([run(member, data) for member in group.members], dtype=np.float64)
        return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)).mean(axis=0)

    def plausible(self, group: Group, run: Run, data: Collection, N: int, rng: np.random.Generator) -> NDArray:
        return rng.choice(len(self.models), (N, 1), p=group.point(run, data)[0])

    def assessed(self, group: Group, run: Run, trial: Trial) -> tuple[Columns, NDArray | None]:
        probabilities, names = group.point(run, trial.data), trial.names[0]
        chosen = names[probabilities.argmax(axis=1)]
        truth = names[trial.theta[:, 0].astype(int)]
        return {"model": trial.names, "probability": probabilities, "estimate": chosen, "truth": truth}, None
