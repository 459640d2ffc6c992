"""Gaussian fields."""

from __future__ import annotations

import exact
import numpy as np
from numpy.typing import NDArray

import pyneuralestimators as ne

from .base import LEVELS, Model, by_quadrature, periodic, uniform, with_unit_variance

SHAPE = (16, 16)
RANGE = {"range": (0, exact.UPPER)}


def _of_range(Z: NDArray) -> NDArray:
    return exact.posterior(Z).quantiles(LEVELS)[:, None]


def rough() -> Model:
    simulator = ne.models.GaussianProcess(SHAPE).simulate
    return Model("An exponential field, 16 × 16", uniform(RANGE), simulator, _of_range, True, RANGE)


def gaps() -> Model:
    model = ne.models.GaussianProcess(SHAPE)

    def simulator(theta: NDArray, rng: np.random.Generator) -> NDArray:
        return ne.removedata(model.simulate(theta, rng), (0.2, 0.8), rng, pattern=("random", "clouds", "block"))

    return Model(
        "An exponential field with 20–80% in gaps of three kinds",
        uniform(RANGE),
        simulator,
        _of_range,
        True,
        RANGE,
        True,
    )


def smooth() -> Model:
    bounds = {"range": (0.03, 0.3), "nugget": (0.01, 0.5)}

    def loglikelihood(Z: NDArray, ranges: NDArray, nuggets: NDArray) -> NDArray:
        result = []
        for h in exact.distances(SHAPE) / ranges[:, None, None]:
            eigenvalues, vectors = np.linalg.eigh((1 + h) * np.exp(-h))
            variances = eigenvalues[:, None] + nuggets
            result.append((Z.reshape(len(Z), -1) @ vectors) ** 2 @ (1 / variances) + np.log(variances).sum(axis=0))
        return -0.5 * np.stack(result, axis=1)

    simulator = ne.models.GaussianProcess(SHAPE, smoothness=1.5, **bounds).simulate
    return by_quadrature("A smooth field with a nugget", bounds, simulator, loglikelihood, 100, on_grid=True)


def mean_and_variance() -> Model:
    bounds = {"range": (0.03, 0.3), "mean": (-3, 3), "variance": (0.5, 3)}

    def loglikelihood(Z: NDArray, ranges: NDArray, means: NDArray, variances: NDArray) -> NDArray:
        fields, result = Z.reshape(len(Z), -1), []
        for h in exact.distances(SHAPE) / ranges[:, None, None]:
            precision = np.linalg.inv(np.exp(-h))
            weighted = fields @ precision
            linear = np.outer(weighted.sum(axis=1), means)
            squares = (weighted * fields).sum(axis=1)[:, None] - 2 * linear + precision.sum() * means**2
            log_determinant = len(h) * np.log(variances) - np.linalg.slogdet(precision).logabsdet
            result.append(squares[..., None] / variances + log_determinant)
        return -0.5 * np.stack(result, axis=1)

    simulator = ne.models.GaussianProcess(SHAPE, **bounds).simulate
    return by_quadrature("A field of unknown mean and variance", bounds, simulator, loglikelihood, 50, on_grid=True)


def anisotropic() -> Model:
    def spectrum(w: list[NDArray], length: NDArray, ratio: NDArray, angle: NDArray) -> NDArray:
        # The five-point Laplacian, stretched along the angle.
        down, across, both = 2 - 2 * np.cos(w[0]), 2 - 2 * np.cos(w[1]), np.sin(w[0]) * np.sin(w[1])
        along = np.cos(angle) ** 2 * down + np.sin(2 * angle) * both + np.sin(angle) ** 2 * across
        return with_unit_variance((1 + length**2 * (along + (down + across - along) / ratio**2)) ** -2)

    bounds = {"length": (0.7, 3), "ratio": (1.2, 3), "angle": (0, np.pi / 2)}
    return periodic("An anisotropic field that wraps around", bounds, SHAPE, spectrum, 40)


def two_scales() -> Model:
    def spectrum(w: list[NDArray], share: NDArray, length: NDArray) -> NDArray:
        squared = w[0] ** 2 + w[1] ** 2
        short, long = (with_unit_variance((1 + own**2 * squared) ** -2) for own in (0.5 + 0 * length, length))
        return share * long + (1 - share) * short

    bounds = {"share": (0.1, 0.9), "length": (1.5, 6)}
    return periodic("A sum of two scales that wraps around, 20 × 28", bounds, (20, 28), spectrum, 100)
