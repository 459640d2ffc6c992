"""Several models as one, to train a classifier on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..data.arrays import numbers


class Candidates:
    """Several equally likely models as one, to train a ``ModelClassifier`` on. Its parameter is the label of a model.

    The labels count the models from 0. ``names`` has the ``name`` of each, or that of its class. Names that repeat are
    numbered.

    Args:
        models: The models, each with the methods ``prior(K, rng)`` and ``simulate(theta, rng)``.

    Examples:
        >>> from pyneuralestimators.models import HW, W
        >>> candidates = Candidates([W(), HW()])
        >>> candidates.names, candidates.simulate([0, 1, 1], rng=1, m=200).shape
        (('W', 'HW'), (3, 200, 2))
    """

    def __init__(self, models: Sequence[Any]) -> None:
        self.models = tuple(models)
        names = [getattr(model, "name", type(model).__name__) for model in self.models]
        self.names = tuple(
            name if names.count(name) == 1 else f"{name} {names[: j + 1].count(name)}" for j, name in enumerate(names)
        )

    def prior(self, K: int, rng: np.random.Generator | int | None = None) -> NDArray[np.int64]:
        """Draw labels, each as likely as any other.

        Args:
            K: The number of labels.
            rng: A numpy generator or a seed.

        Returns:
            Integers ``(K,)``.
        """
        return np.random.default_rng(rng).integers(len(self.models), size=K)

    def simulate(
        self, labels: ArrayLike, rng: np.random.Generator | int | None = None, **options: Any
    ) -> NDArray | list[Any]:
        """For each label, simulate a data set from that model at a draw from its prior.

        Args:
            labels: Integers ``(K,)``.
            rng: A numpy generator or a seed.
            **options: Further arguments of each model's ``simulate``, such as ``m``.

        Returns:
            ``(K, m, *replicate)`` if every model gives an array, and otherwise a list of K data sets.
        """
        labels, rng = numbers(labels, "labels").ravel(), np.random.default_rng(rng)
        unknown = labels[~np.isin(labels, range(len(self.models)))]
        if len(unknown):
            raise ValueError(f"the labels of {self.names} run from 0 to {len(self.models) - 1}; got {unknown[0]}")
        found: dict[int, NDArray] = {}
        stacked = True
        for label, model in enumerate(self.models):
            (positions,) = np.nonzero(labels == label)
            if len(positions):
                Z = model.simulate(model.prior(len(positions), rng), rng, **options)
                found |= zip(positions.tolist(), Z, strict=True)
                stacked &= isinstance(Z, np.ndarray)
        result = [found[k] for k in range(len(labels))]
        return np.stack(result) if stacked else result
