"""What the models share: their description, and quadrature over a uniform prior."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

LEVELS = (0.05, 0.5, 0.95)

Bounds = dict[str, tuple[float, float]]
Simulator = Callable[[NDArray, np.random.Generator], NDArray]


@dataclass(frozen=True)
class Model:
    description: str
    sampler: Callable[[int, np.random.Generator], NDArray]
    simulator: Simulator
    quantiles: Callable[[NDArray], NDArray]
    """Takes K data sets to their exact marginal posterior quantiles at ``LEVELS``, ``(K, d, 3)``."""
    on_grid: bool
    """Whether the data are fields or series, for ``cnn()``, and not replicates, for ``mlp()``."""
    bounds: Bounds | None = None
    has_gaps: bool = False


def uniform(bounds: Bounds) -> Callable[[int, np.random.Generator], NDArray]:
    return lambda K, rng: rng.uniform(*np.transpose(list(bounds.values())), (K, len(bounds)))


def by_quadrature(
    description: str,
    bounds: Bounds,
    simulator: Simulator,
    loglikelihood: Callable[..., NDArray],
    cells: int,
    levels: tuple[float, ...] = LEVELS,
    **fields: Any,
) -> Model:
    """``loglikelihood(Z, *axes)`` gives ``(K, cells, ..., cells)`` at the midpoints ``axes`` of the prior's cells."""
    edges = [np.linspace(low, high, cells + 1) for low, high in bounds.values()]
    axes = [(own[1:] + own[:-1]) / 2 for own in edges]

    def of_some(Z: NDArray) -> NDArray:
        values = loglikelihood(Z, *axes)
        over = tuple(range(1, values.ndim))
        weights = np.exp(values - values.max(axis=over, keepdims=True))
        result = np.empty((len(Z), len(edges), len(levels)))
        for j, own in enumerate(edges):
            masses = weights.sum(axis=tuple(axis for axis in over if axis != j + 1))
            cdfs = np.pad(masses.cumsum(axis=1), ((0, 0), (1, 0)))
            result[:, j] = [np.interp(levels, cdf / cdf[-1], own) for cdf in cdfs]
        return result

    def quantiles(Z: NDArray) -> NDArray:
        parts = np.array_split(Z, 1 + len(Z) * cells ** len(axes) // 10**7)
        return np.concatenate([of_some(part) for part in parts])

    return Model(description, uniform(bounds), simulator, quantiles, bounds=bounds, **fields)


def periodic(
    description: str, bounds: Bounds, shape: tuple[int, ...], spectrum: Callable[..., NDArray], cells: int
) -> Model:
    """A Gaussian field or series that wraps around, so that Whittle's likelihood is exact.

    ``spectrum(frequencies, *theta)`` is even in the frequencies, which have an axis for each of the grid's.
    """
    frequencies = np.meshgrid(*(2 * np.pi * np.fft.fftfreq(size) for size in shape), indexing="ij")
    over = tuple(range(1, 1 + len(shape)))

    def spectra(theta: NDArray) -> NDArray:
        return spectrum(frequencies, *theta.T.reshape(*theta.T.shape, *[1] * len(shape)))

    def simulator(theta: NDArray, rng: np.random.Generator) -> NDArray:
        noise = np.fft.fftn(rng.standard_normal((len(theta), *shape)), axes=over)
        return np.fft.ifftn(noise * np.sqrt(spectra(theta)), axes=over).real[:, None]

    def loglikelihood(Z: NDArray, *axes: NDArray) -> NDArray:
        periodograms = np.abs(np.fft.fftn(Z[:, 0], axes=over, norm="ortho")).reshape(len(Z), -1) ** 2
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        power = spectra(points.reshape(-1, len(axes))).reshape(-1, periodograms.shape[1])
        deviance = periodograms @ (1 / power).T + np.log(power).sum(axis=1)
        return -0.5 * deviance.reshape(len(Z), *points.shape[:-1])

    return by_quadrature(description, bounds, simulator, loglikelihood, cells, on_grid=True)


def with_unit_variance(power: NDArray) -> NDArray:
    return power / power.mean(axis=tuple(range(1, power.ndim)), keepdims=True)
