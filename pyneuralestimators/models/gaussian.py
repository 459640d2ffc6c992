"""A Gaussian process with Matérn covariance on a regular grid."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pyneuralestimators.models import symmetry
from pyneuralestimators.models.base import Model, SampleSize, sample_sizes
from pyneuralestimators.models.covariance import MAX_SMOOTHNESS, Array, Covariance, Grid

Parameter = float | tuple[float, float]

# Each parameter's limits, and the same in words.
_DOMAINS = {
    "range": (0.0, np.inf, "0 or more"),
    "smoothness": (float(np.finfo(np.float64).tiny), MAX_SMOOTHNESS, f"above 0 and at most {MAX_SMOOTHNESS:g}"),
    "nugget": (0.0, np.inf, "0 or more"),
    "mean": (-np.inf, np.inf, "finite"),
    "variance": (0.0, np.inf, "0 or more"),
}
_BATCH = 4096  # parameter vectors unpacked at a time


class GaussianProcess(Model):
    """A stationary, isotropic Gaussian process on an H × W grid.

    Z(s) has the constant ``mean``, and cells a distance h apart have the covariance

        variance · 2^(1−ν) / Γ(ν) · (h / range)^ν K_ν(h / range) + nugget · 1{h = 0},

    where ν is the ``smoothness``. At ν = 1/2 the correlation is exp(−h / range); at range 0 it is that of white noise.

    Parameters
    ----------
    shape
        The numbers of rows and columns, ``(H, W)``.
    spacing
        The distance between neighbouring cells, in the units of the range: a number, or a pair (between rows, between
        columns). By default the grid spans the unit square.
    range, smoothness, nugget, mean, variance
        Each is a number, and then fixed, or a pair ``(low, high)``, and then estimated under a uniform prior. The
        estimated ones, in this order, are ``parameter_names`` and the columns of ``theta``.

    >>> model = GaussianProcess((8, 12), nugget=(0, 0.5))
    >>> model.parameter_names
    ('range', 'nugget')
    >>> model.simulate(model.prior(5, rng=1), rng=2, m=3).shape
    (5, 3, 8, 12)
    """

    def __init__(
        self,
        shape: tuple[int, int] = (16, 16),
        *,
        spacing: float | tuple[float, float] | None = None,
        range: Parameter = (0, 0.4),
        smoothness: Parameter = 0.5,
        nugget: Parameter = 0.0,
        mean: Parameter = 0.0,
        variance: Parameter = 1.0,
    ) -> None:
        self._grid = _read_grid(shape, spacing)
        self.shape, self.spacing = self._grid
        given = {"range": range, "smoothness": smoothness, "nugget": nugget, "mean": mean, "variance": variance}
        settings = {name: _read_parameter(name, value) for name, value in given.items()}
        self.fixed = {name: ends[0] for name, ends in settings.items() if len(ends) == 1}
        self.parameter_names = tuple(name for name in settings if name not in self.fixed)
        self.bounds = tuple((settings[name][0], settings[name][1]) for name in self.parameter_names)

    def __repr__(self) -> str:
        settings = {**self.fixed, **dict(zip(self.parameter_names, self.bounds, strict=True))}
        arguments = ", ".join(f"{name}={settings[name]}" for name in _DOMAINS)
        return f"GaussianProcess({self.shape}, spacing={self.spacing}, {arguments})"

    def simulate(self, theta: ArrayLike, rng: np.random.Generator | int | None = None, m: SampleSize = 1) -> Any:
        """Draw ``m`` independent fields, exactly, for each row of ``theta``, shaped ``(K, d)``.

        Returns ``(K, m, H, W)``. If ``m`` is an inclusive range, each data set draws its size from it, and the result
        is a list of K arrays ``(m_k, H, W)``.
        """
        rng = np.random.default_rng(rng)
        values = self._checked(theta)
        sizes = sample_sizes(m, len(values), rng)
        Z: Any = [np.empty((n, *self.shape)) for n in sizes] if np.ndim(m) else np.empty((len(values), m, *self.shape))
        for start in range(0, len(values), _BATCH):
            means, covariances = self._unpack(values[start : start + _BATCH])
            batch = Z[start : start + _BATCH]
            symmetry.simulate(self._grid, covariances, batch, rng)
            for k in np.flatnonzero(means):
                batch[k] += means[k]
        return Z

    def _checked(self, theta: ArrayLike) -> Array:
        """``theta`` as ``(K, d)``. It may lie outside the prior, but not where the model is undefined."""
        values = self._parameters(theta)
        for name, column in zip(self.parameter_names, values.T, strict=True):
            low, high, allowed = _DOMAINS[name]
            if len(bad := np.flatnonzero((column < low) | (column > high))):
                raise ValueError(f"{name} must be {allowed}; got {column[bad[0]]} in row {bad[0]} of theta")
        return values

    def _unpack(self, values: Array) -> tuple[list[float], list[Covariance]]:
        """The mean and the covariance function for each row of parameters."""
        columns = {name: [value] * len(values) for name, value in self.fixed.items()}
        columns.update(zip(self.parameter_names, values.T.tolist(), strict=True))
        return columns["mean"], list(map(Covariance, *(columns[name] for name in Covariance._fields)))


def _read_grid(shape: tuple[int, int], spacing: float | tuple[float, float] | None) -> Grid:
    sizes = np.asarray(shape)
    if sizes.shape != (2,) or sizes.dtype.kind not in "iu" or sizes.min() < 1:
        raise ValueError(f"shape must be two positive integers, (rows, columns); got {shape!r}")
    steps = 1 / np.maximum(sizes - 1, 1) if spacing is None else np.atleast_1d(spacing)
    if steps.shape not in ((1,), (2,)) or steps.dtype.kind not in "iuf" or not (np.isfinite(steps) & (steps > 0)).all():
        raise ValueError(f"spacing must be a positive number or a pair (rows, columns) of them; got {spacing!r}")
    return Grid((int(sizes[0]), int(sizes[1])), (float(steps[0]), float(steps[-1])))


def _read_parameter(name: str, value: Parameter) -> list[float]:
    """One number for a fixed parameter, two for an estimated one."""
    ends = np.asarray(value)
    if ends.shape not in ((), (2,)) or ends.dtype.kind not in "iuf" or (ends.ndim and not ends[0] < ends[1]):
        raise ValueError(f"{name} must be a number (fixed) or a pair low < high (estimated); got {value!r}")
    low, high, allowed = _DOMAINS[name]
    if not (np.isfinite(ends) & (low <= ends) & (ends <= high)).all():
        raise ValueError(f"{name} must be {allowed}; got {value!r}")
    return [float(end) for end in ends.ravel()]
