"""Time series."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .base import LEVELS, Model, by_quadrature, periodic, uniform, with_unit_variance

STEPS = 256


def short_memory(steps: int = STEPS, levels: tuple[float, ...] = LEVELS) -> Model:
    def simulator(theta: NDArray, rng: np.random.Generator) -> NDArray:
        (a, sd), Z = theta.T, rng.standard_normal((steps, len(theta)))
        Z[0] /= np.sqrt(1 - a**2)
        for t in range(1, steps):
            Z[t] += a * Z[t - 1]
        return (Z * sd).T[:, None]

    def loglikelihood(Z: NDArray, a: NDArray, sd: NDArray) -> NDArray:
        z = Z[:, 0, :, None]
        squares = (1 - a**2) * z[:, 0] ** 2 + ((z[:, 1:] - a * z[:, :-1]) ** 2).sum(axis=1)
        return 0.5 * np.log1p(-(a**2))[:, None] - steps * np.log(sd) - 0.5 * squares[..., None] / sd**2

    bounds = {"coefficient": (-0.9, 0.9), "sd": (0.5, 2)}
    return by_quadrature(
        f"An autoregression of {steps} steps", bounds, simulator, loglikelihood, 150, levels, on_grid=True
    )


def long_memory() -> Model:
    def spectrum(w: list[NDArray], d: NDArray, sd: NDArray) -> NDArray:
        return sd**2 * np.maximum(2 * np.abs(np.sin(w[0] / 2)), np.pi / 400) ** (-2 * d)

    return periodic(
        "Long memory over 400 steps that wrap around", {"d": (0, 0.45), "sd": (0.5, 2)}, (400,), spectrum, 120
    )


def cycle() -> Model:
    def spectrum(w: list[NDArray], frequency: NDArray, damping: NDArray, noise: NDArray) -> NDArray:
        peaks = sum(1 / (1 + damping**2 - 2 * damping * np.cos(w[0] + side * frequency)) for side in (-1, 1))
        return with_unit_variance(peaks) + noise**2

    bounds = {"frequency": (0.2, 1.2), "damping": (0.7, 0.97), "noise": (0.2, 1)}
    return periodic("A damped cycle in noise that wraps around", bounds, (STEPS,), spectrum, 45)


def volatility() -> Model:
    """GARCH(1, 1) with unit variance, from which it starts."""

    def updated(variance: NDArray, z: NDArray, persistence: NDArray, share: NDArray) -> NDArray:
        return 1 - persistence + persistence * (share * z**2 + (1 - share) * variance)

    def simulator(theta: NDArray, rng: np.random.Generator) -> NDArray:
        Z, variance = rng.standard_normal((STEPS, len(theta))), np.ones(len(theta))
        for z in Z:
            z *= np.sqrt(variance)
            variance = updated(variance, z, *theta.T)
        return Z.T[:, None]

    def loglikelihood(Z: NDArray, persistence: NDArray, share: NDArray) -> NDArray:
        variance = np.ones((len(Z), len(persistence), len(share)))
        deviance = np.zeros_like(variance)
        for z in Z[:, 0].T[..., None, None]:
            deviance += np.log(variance) + z**2 / variance
            variance = updated(variance, z, persistence[:, None], share)
        return -0.5 * deviance

    bounds = {"persistence": (0.5, 0.98), "share": (0.05, 0.6)}
    return by_quadrature("Changing volatility, GARCH(1, 1)", bounds, simulator, loglikelihood, 40, on_grid=True)


def high_level() -> Model:
    """The level varies a hundred times as much as the series does about it."""

    def simulator(theta: NDArray, rng: np.random.Generator) -> NDArray:
        return short_memory().simulator(theta[:, :2], rng) + theta[:, 2, None, None]

    def quantiles(Z: NDArray) -> NDArray:
        # Quadrature is about each series' own mean. The ends of the prior cut few posteriors short.
        means = Z.mean(axis=(1, 2))
        near = by_quadrature("", bounds | {"level": (-4, 4)}, simulator, loglikelihood, 100, on_grid=True)
        result = near.quantiles(Z - means[:, None, None])
        result[:, 2] += means[:, None]
        return result

    def loglikelihood(Z: NDArray, a: NDArray, sd: NDArray, level: NDArray) -> NDArray:
        z = Z[:, 0, :, None]
        residuals = z[:, 1:] - a * z[:, :-1]
        constant = (1 - a**2) * z[:, 0] ** 2 + (residuals**2).sum(axis=1)
        linear = (1 - a**2) * z[:, 0] + (1 - a) * residuals.sum(axis=1)
        quadratic = 1 - a**2 + (STEPS - 1) * (1 - a) ** 2
        squares = constant[..., None] - 2 * linear[..., None] * level + quadratic[:, None] * level**2
        normaliser = 0.5 * np.log1p(-(a**2))[:, None] - STEPS * np.log(sd)
        return normaliser[..., None] - 0.5 * squares[:, :, None] / sd[:, None] ** 2

    bounds = {"coefficient": (0, 0.9), "sd": (0.5, 2), "level": (0, 500)}
    return Model("An autoregression at a level of up to 500", uniform(bounds), simulator, quantiles, True, bounds)


def cycle_with_gaps() -> Model:
    """An autoregression of order two from a start at zero, whose likelihood a Kalman filter gives."""

    def coefficients(frequency: NDArray, damping: NDArray) -> tuple[NDArray, NDArray]:
        return 2 * damping * np.cos(frequency), -(damping**2)

    def simulator(theta: NDArray, rng: np.random.Generator) -> NDArray:
        (a, b), Z = coefficients(*theta.T), rng.standard_normal((STEPS + 2, len(theta)))
        Z[:2] = 0
        for t in range(2, len(Z)):
            Z[t] += a * Z[t - 1] + b * Z[t - 2]
        missing = rng.random(Z.shape) < rng.uniform(0.1, 0.5, len(theta))
        return np.where(missing, np.nan, Z)[2:].T[:, None]

    def loglikelihood(Z: NDArray, frequency: NDArray, damping: NDArray) -> NDArray:
        a, b = coefficients(frequency[:, None], damping)
        now, before, v_now, v_both, v_before, deviance = np.zeros((6, len(Z), *a.shape))
        for z in Z[:, 0].T[..., None, None]:
            now, before = a * now + b * before, now
            variance = a**2 * v_now + 2 * a * b * v_both + b**2 * v_before + 1
            both, seen = a * v_now + b * v_both, ~np.isnan(z)
            error = np.where(seen, z - now, 0)
            deviance += seen * np.log(variance) + error**2 / variance
            now, before = now + error, before + both / variance * error
            v_now, v_both, v_before = ~seen * variance, ~seen * both, v_now - seen * both**2 / variance
        return -0.5 * deviance

    bounds = {"frequency": (0.3, 1.2), "damping": (0.5, 0.9)}
    return by_quadrature(
        "A cycle with 10–50% missing", bounds, simulator, loglikelihood, 40, on_grid=True, has_gaps=True
    )
