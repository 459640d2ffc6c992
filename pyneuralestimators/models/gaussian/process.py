"""A Gaussian process with Matérn covariance on a regular grid."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...data.arrays import gaps_as_nan
from ...data.fills import refuse_fill
from ...data.single import OneSet
from ...data.tables import is_vector
from ..base import Model, SampleSize, sample_sizes
from . import circulant, conjugate_gradients, kriging, symmetric_blocks
from .covariance import MAX_SMOOTHNESS, Array, Covariance, Grid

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
_TINY = 350  # up to this many cells, a factorisation is the faster way even to one draw
_SMALL = 1024  # up to this many, it is when several draws share it
_DENSE = 4096  # up to this many, they are affordable where the methods for large grids fail
_LIKELIHOOD_CELLS = 10_000  # observed cells in a field; their covariance matrix takes 800 MB


class GaussianProcess(Model):
    """A stationary, isotropic Gaussian process on an H × W grid.

    Z(s) has the constant ``mean``, and cells a distance h apart have the covariance

        variance · 2^(1−ν) / Γ(ν) · (h / range)^ν K_ν(h / range) + nugget · 1{h = 0},

    where ν is the ``smoothness``. At ν = 1/2 the correlation is exp(−h / range); at range 0 it is that of white noise.

    Args:
        shape: The numbers of rows and columns, ``(H, W)``.
        spacing: The distance between neighbouring cells, in the units of the range: a number, or a pair (between rows,
            between columns). By default the grid spans the unit square.

    Each of the other five is a number, and then fixed, or a pair ``(low, high)``, and then estimated under a uniform
    prior. The estimated ones, in this order, are ``parameter_names`` and the columns of ``theta``.

    Examples:
        >>> model = GaussianProcess((8, 12), nugget=(0, 0.5))
        >>> model.parameter_names
        ('range', 'nugget')
        >>> model.simulate(model.prior(5, rng=1), rng=2, m=3).shape
        (5, 3, 8, 12)
    """

    name = "GaussianProcess"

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
            self._draw(covariances, batch, rng)
            for k in np.flatnonzero(means):
                batch[k] += means[k]
        return Z

    def simulateconditional(
        self, Z: ArrayLike, theta: ArrayLike, rng: np.random.Generator | int | None = None, nsims: int = 1
    ) -> Any:
        """Complete ``Z`` ``nsims`` times, drawing its gaps (NaN or masked) given its observed cells and ``theta``.

        The gaps Z₂ given the rest Z₁ are normal, with mean μ + C₂₁ C₁₁⁻¹ (Z₁ − μ) and covariance C₂₂ − C₂₁ C₁₁⁻¹ C₁₂.
        One field ``(H, W)`` gives ``(nsims, H, W)``. One data set ``(m, H, W)`` gives ``(nsims · m, H, W)``: the
        completed data sets, one after another.

        Examples:
            >>> Z = np.array([[1.0, np.nan], [0.5, 0.0]])
            >>> GaussianProcess((2, 2)).simulateconditional(Z, 0.3, nsims=3)[:, 1, 0]
            array([0.5, 0.5, 0.5])
        """
        if not isinstance(nsims, int | np.integer) or nsims < 1:
            raise ValueError(f"nsims must be a positive integer; got {nsims!r}")
        data = self._read(Z)
        completed = self._complete(data, theta, nsims, np.random.default_rng(rng))
        return data.as_replicates(completed.reshape(-1, *self.shape))

    def krige(self, Z: ArrayLike, theta: ArrayLike) -> Any:
        """Fill the gaps of ``Z``, ``(H, W)`` or ``(m, H, W)``, with their conditional mean μ + C₂₁ C₁₁⁻¹ (Z₁ − μ).

        Examples:
            >>> GaussianProcess((1, 2)).krige([[1.0, np.nan]], theta=1.0).round(4)
            array([[1.    , 0.3679]])
        """
        data = self._read(Z)
        return data.restored(self._complete(data, theta, 1, None).reshape(data.values.shape))

    def loglikelihood(self, theta: ArrayLike, Z: ArrayLike) -> Any:
        """The exact log density of the observed cells of one field ``(H, W)`` or one data set ``(m, H, W)``.

        One parameter vector ``(d,)`` gives a number, and K of them, ``(K, d)``, give ``(K,)``. The work grows as the
        cube of the number of observed cells in a field, which may be 10,000 at most.
        """
        fields = self._fields(self._read(Z))
        if (most := (~np.isnan(fields)).sum(axis=1).max()) > _LIKELIHOOD_CELLS:
            raise ValueError(
                f"the exact likelihood takes fields of up to {_LIKELIHOOD_CELLS} observed cells; got {most}"
            )
        means, covariances = self._unpack(self._checked(theta))
        totals = np.zeros(len(means))
        for members, gaps in _by_gaps(fields):
            observed = fields[members][:, ~gaps]
            with kriging.blas_threads(observed.shape[1]):
                for k, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
                    totals[k] += kriging.log_density(self._grid, covariance, gaps, observed - mean)
        return float(totals[0]) if is_vector(theta) and len(totals) == 1 else totals

    def _draw(self, covariances: Sequence[Covariance], out: Sequence[Array], rng: np.random.Generator) -> None:
        """Fill each ``out[k]``, shaped ``(m, H, W)``, with mean-zero fields of covariance ``covariances[k]``."""
        grid = self._grid
        if grid.cells <= (_SMALL if len(out[0]) >= 10 else _TINY):
            symmetric_blocks.simulate(grid, covariances, out, rng)
            return
        limit = grid.cells**2 // 16 if grid.cells <= _DENSE else circulant.MAX_TORUS_CELLS
        previous = eigenvalues = None
        for covariance, fields in zip(covariances, out, strict=True):
            if covariance != previous:
                previous, eigenvalues = covariance, circulant.embed(grid, covariance, limit)
            if eigenvalues is not None:
                circulant.simulate(eigenvalues, fields, rng)
            elif grid.cells <= _DENSE:
                symmetric_blocks.simulate(grid, [covariance], [fields], rng)
            else:
                raise ValueError(
                    f"{covariance} has no valid circulant embedding of up to {limit} cells on a grid of {grid.shape}, "
                    "so it cannot be simulated exactly; use a shorter range, less smoothness or a coarser grid"
                )

    def _complete(self, data: OneSet, theta: ArrayLike, nsims: int, rng: np.random.Generator | None) -> Array:
        """``(nsims, m, H · W)``, with conditional draws in the gaps, or conditional means if there is no ``rng``."""
        fields, values = self._fields(data), self._checked(theta)
        if len(values) != 1:
            raise ValueError(f"theta must be one parameter vector, of {self.parameter_names}; got {np.shape(theta)}")
        (mean,), (covariance,) = self._unpack(values)
        completed = np.repeat(fields[None], nsims, axis=0)
        for members, gaps in _by_gaps(fields):
            if gaps.any():
                filling = self._fill(covariance, gaps, fields[members][:, ~gaps] - mean, nsims, rng)
                completed[:, members[:, None], np.flatnonzero(gaps)] = mean + filling
        return completed

    def _fill(
        self,
        covariance: Covariance,
        gaps: NDArray[np.bool_],
        observed: Array,
        nsims: int,
        rng: np.random.Generator | None,
    ) -> Array:
        """Values ``(nsims, m, n₂)`` for the gaps that m mean-zero fields share, given their other cells ``(m, n₁)``."""
        grid, (m, n) = self._grid, observed.shape
        # A factorisation serves every draw, while each draw needs its own iterative solve.
        if grid.cells > _DENSE or grid.cells**2 > _SMALL**2 * nsims * m:
            # An unconditional field, plus its kriged misfit to the data, has the conditional distribution.
            free = np.zeros((nsims, m, grid.cells))
            if rng is not None:
                self._draw([covariance], [free.reshape(-1, *self.shape)], rng)
            misfit = conjugate_gradients.krige(
                grid, covariance, gaps, (observed - free[..., ~gaps]).reshape(nsims * m, n)
            )
            if misfit is not None:
                return free[..., gaps] + misfit.reshape(nsims, m, -1)
            if grid.cells > _DENSE:
                raise ValueError(
                    f"kriging did not converge: {covariance} is singular to working precision on a grid of "
                    f"{grid.shape}; a small nugget, such as 1e-6 times the variance, cures that"
                )
        with kriging.blas_threads(grid.cells):
            means, factor = kriging.condition(grid, covariance, gaps, observed)
            if rng is None:
                return means[None]
            return means + (rng.standard_normal((nsims * m, len(factor))) @ factor.T).reshape(nsims, m, -1)

    def _read(self, Z: ArrayLike) -> OneSet:
        data = OneSet.read(Z, self.shape, ndim=2)
        refuse_fill(data.values, "Z")
        return data

    def _fields(self, data: OneSet) -> Array:
        """One field or one data set as ``(m, H · W)``, with NaN in the gaps."""
        values = gaps_as_nan(data.values)
        if values.ndim > 3 or values.shape[-2:] != self.shape or values.size == 0:
            H, W = self.shape
            raise ValueError(f"Z must be one field ({H}, {W}) or one data set (m, {H}, {W}); got {values.shape}")
        return values.astype(np.float64, copy=False).reshape(-1, self._grid.cells)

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


def _by_gaps(fields: Array) -> Iterator[tuple[NDArray[np.intp], NDArray[np.bool_]]]:
    """Each pattern of gaps, after the numbers of the fields that have it and can share a factorisation."""
    gaps = np.isnan(fields)
    groups: dict[bytes, list[int]] = {}
    for i, pattern in enumerate(gaps):
        groups.setdefault(pattern.tobytes(), []).append(i)
    return ((np.array(members), gaps[members[0]]) for members in groups.values())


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
