"""A Gaussian process with Matérn covariance, on a grid or at irregular sites."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, overload

import numpy as np
from numpy.typing import ArrayLike

from ...data.graphs import SpatialGraph
from ...data.stations import by_gaps
from ...data.tables import is_vector
from ..base import Model, SampleSize, sample_sizes
from . import kriging
from .covariance import Array, Covariance, each
from .domains import AtSites, Domain, OnGrids
from .fields import Fields, Places, SiteFields
from .settings import Parameter, check_domains, read_parameter, read_slopes
from .sites import MOST_SITES
from .sites import krige as krige_at

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    Values: TypeAlias = Array | xr.DataArray | pd.Series | pd.DataFrame | SpatialGraph
    """Values on a grid or at places, in the form that the data or the places came in."""


class Kriged(NamedTuple):
    """What ``krige(..., se=True)`` gives: the predictions ``mean``, and their standard errors ``se``, of one shape."""

    mean: Values
    se: Values


class GaussianProcess(Model):
    """A stationary Gaussian process, on a grid or at irregular sites.

    Z(s) has the ``mean``, plus any trend, and places a distance h apart have the covariance

        variance · 2^(1−ν) / Γ(ν) · (h / range)^ν K_ν(h / range) + nugget · 1{h = 0},

    where ν is the ``smoothness``. At ν = 1/2 the correlation is exp(−h / range); at range 0 it is that of white noise.
    The range holds along the direction ``angle``, in radians from x (or along a row) towards y (or along a column).
    Across that direction it is shorter by the factor ``ratio``.

    Each parameter is a number, and then fixed, or a pair ``(low, high)``, and then estimated under a uniform prior.
    The estimated ones, in the order of the arguments, are ``parameter_names`` and the columns of ``theta``.

    Args:
        shape: The numbers of rows and columns, ``(H, W)``, by default 16 of each. Either may be an inclusive range,
            from which each data set draws it.
        spacing: The distance between neighbouring cells, in the units of the range: a number, or a pair (between rows,
            between columns). By default the grid, or the smallest of them, spans the unit square.
        sites: In place of a grid: coordinates as ``spatialgraph`` takes them, or a function such as ``Layouts()`` that
            draws a layout for each data set.
        range: The distance over which the correlation decays, 0 or more.
        smoothness: ν, above 0 and at most 30.
        nugget: The variance of independent noise in each measurement.
        mean: The mean, or the intercept of a trend.
        variance: The variance of the field, without the nugget.
        ratio: The longest range over the shortest, 1 or more. At 1 the field is isotropic.
        angle: The direction of the longest range, in radians.
        covariates: For a linear trend, a dict of arrays by name, each with a value for every cell or site.
        slopes: A parameter for all the covariates alike, or a dict with one for each. They are named ``slope_<name>``.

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
        shape: Any = None,
        *,
        spacing: float | tuple[float, float] | None = None,
        sites: Any = None,
        range: Parameter = (0, 0.4),
        smoothness: Parameter = 0.5,
        nugget: Parameter = 0.0,
        mean: Parameter = 0.0,
        variance: Parameter = 1.0,
        ratio: Parameter = 1.0,
        angle: Parameter = 0.0,
        covariates: Mapping[str, Any] | None = None,
        slopes: Parameter | Mapping[str, Parameter] | None = None,
    ) -> None:
        if sites is not None and (shape is not None or spacing is not None):
            raise ValueError("pass shape and spacing for a grid, or sites, and not both")
        self._domain = OnGrids((16, 16) if shape is None else shape, spacing) if sites is None else AtSites(sites)
        self.shape, self.spacing = self._domain.shape, self._domain.spacing

        covariates = {} if covariates is None else {name: covariates[name] for name in covariates}
        self._covariates = {
            name: self._domain.covariate(own, f"the covariate {name!r}") for name, own in covariates.items()
        }
        for name, values in self._covariates.items():
            if not np.isfinite(values).all():
                raise ValueError(f"the covariate {name!r} has gaps, but the trend needs it everywhere")

        given = {"range": range, "smoothness": smoothness, "nugget": nugget, "mean": mean, "variance": variance}
        given |= {"ratio": ratio, "angle": angle, **read_slopes(list(covariates), slopes)}
        settings = {name: read_parameter(name, value) for name, value in given.items()}
        self.fixed = {name: ends[0] for name, ends in settings.items() if len(ends) == 1}
        self.parameter_names = tuple(name for name in settings if name not in self.fixed)
        self.bounds = tuple((settings[name][0], settings[name][1]) for name in self.parameter_names)
        self._all_names = [name for name in settings if name not in ("ratio", "angle") or settings["ratio"] != [1]]

    def __repr__(self) -> str:
        settings = {**self.fixed, **dict(zip(self.parameter_names, self.bounds, strict=True))}
        arguments = ", ".join(f"{name}={settings[name]}" for name in self._all_names)
        return f"GaussianProcess({self._domain}, {arguments})"

    def simulate(
        self,
        theta: ArrayLike,
        rng: np.random.Generator | int | None = None,
        m: SampleSize = 1,
        *,
        shape: Any = None,
        sites: Any = None,
    ) -> Array | list[Array] | SpatialGraph:
        """Draw independent fields, exactly, for each row of ``theta``.

        Args:
            theta: The parameters ``(K, d)``, in the order of ``parameter_names``.
            rng: A numpy generator or a seed.
            m: The number of fields in a data set, or an inclusive range from which each data set draws it.
            shape: The numbers of rows and columns, in place of the model's own. The spacing stays the same.
            sites: Coordinates ``(n, 2)``, or a function that draws them, in place of the model's own grid or sites.

        Returns:
            ``(K, m, H, W)``, or a list of K arrays if ``m`` or the shape is a range. At sites it is a
            ``spatialgraph`` of K data sets.

        Examples:
            >>> GaussianProcess().simulate([0.1, 0.3], rng=1, m=4).shape
            (2, 4, 16, 16)
        """
        rng, domain = np.random.default_rng(rng), self._elsewhere(shape, sites)
        coefficients, covariances = self._unpack(theta)
        Z = domain.simulate(covariances, m, sample_sizes(m, len(covariances), rng), rng)
        design = self._design()
        return domain.shifted(Z, lambda k: coefficients[k] @ design) if coefficients.any() else Z

    def simulateconditional(
        self, Z: Any, theta: ArrayLike, rng: np.random.Generator | int | None = None, nsims: int = 1
    ) -> Array | xr.DataArray | SpatialGraph:
        """Complete the data several times over, by drawing their gaps given what was observed.

        The gaps Z₂ given the rest Z₁ are normal, with mean μ + C₂₁ C₁₁⁻¹ (Z₁ − μ) and covariance C₂₂ − C₂₁ C₁₁⁻¹ C₁₂.

        Args:
            Z: One field ``(H, W)``, one data set ``(m, H, W)``, or a ``spatialgraph``. Gaps are NaN or masked.
            theta: One parameter vector ``(d,)``.
            rng: A numpy generator or a seed.
            nsims: The number of completions.

        Returns:
            ``(nsims, H, W)`` for one field. One data set gives ``(nsims · m, H, W)``: the completed data sets, one
            after another. Data at sites give a ``spatialgraph`` of as many replicates.

        Examples:
            >>> Z = np.array([[1.0, np.nan], [0.5, 0.0]])
            >>> GaussianProcess((2, 2)).simulateconditional(Z, 0.3, nsims=3)[:, 1, 0]
            array([0.5, 0.5, 0.5])
        """
        if not isinstance(nsims, int | np.integer) or nsims < 1:
            raise ValueError(f"nsims must be a positive integer; got {nsims!r}")
        fields = self._read(Z)
        completed = self._complete(fields, theta, nsims, np.random.default_rng(rng))
        return fields.as_replicates(completed.reshape(-1, completed.shape[-1]))

    @overload
    def krige(self, Z: Any, theta: ArrayLike, *, at: Any = None, se: Literal[False] = False) -> Values: ...
    @overload
    def krige(self, Z: Any, theta: ArrayLike, *, at: Any = None, se: Literal[True]) -> Kriged: ...
    @overload
    def krige(self, Z: Any, theta: ArrayLike, *, at: Any = None, se: bool) -> Values | Kriged: ...
    def krige(self, Z: Any, theta: ArrayLike, *, at: Any = None, se: bool = False) -> Values | Kriged:
        """Fill the gaps of one data set with their conditional mean μ + C₂₁ C₁₁⁻¹ (Z₁ − μ), or predict at new places.

        Args:
            Z: ``(H, W)`` or ``(m, H, W)``, which may be a whole scene, or a ``spatialgraph``.
            theta: One parameter vector, such as the result of ``estimate``.
            at: For data at sites, the places to predict at: ``(p, 2)``, a table, or an xarray whose coordinates may
                form a grid. The result has their labels. A trend takes its covariates from there, by name.
            se: Return the pair ``(mean, se)``. The standard errors are those for a new measurement, nugget included,
                with ``theta`` taken as known. They are zero where ``Z`` was observed.

        Returns:
            ``Z`` with its gaps filled, in the form that it came in. With ``at``, the predictions ``(m, p)``, or
            ``(p,)`` for one replicate. With ``se=True``, a ``Kriged`` pair of two such results.

        Examples:
            >>> GaussianProcess((1, 2)).krige([[1.0, np.nan]], theta=1.0).round(4)
            array([[1.    , 0.3679]])
        """
        fields = self._read(Z)
        if at is not None:
            result = self._predicted(fields, theta, at)
            return result if se else result.mean
        return self._kriged(fields, theta) if se else fields.restored(self._complete(fields, theta, 1, None)[0])

    def loglikelihood(self, theta: ArrayLike, Z: Any) -> float | Array:
        """The exact log density of the observed values.

        The work grows as the cube of the number of observed values in a field, which may be 10,000 at most.

        Args:
            theta: One parameter vector ``(d,)``, or K of them, ``(K, d)``.
            Z: One field ``(H, W)``, one data set ``(m, H, W)``, or a ``spatialgraph``. Gaps are NaN or masked.

        Returns:
            A number for one parameter vector, and ``(K,)`` for K.

        Examples:
            >>> GaussianProcess((1, 2)).loglikelihood([[0.1], [1.0]], [[0.5, 0.4]]).round(3)
            array([-2.043, -1.917])
        """
        fields = self._read(Z)
        if (most := (~np.isnan(fields.values)).sum(axis=1).max()) > MOST_SITES:
            raise ValueError(f"the exact likelihood takes fields of up to {MOST_SITES} observed cells; got {most}")
        (coefficients, covariances), design = self._unpack(theta), self._design()
        totals = np.zeros(len(covariances))
        for members, gaps in by_gaps(fields.values):
            with kriging.blas_threads(int((~gaps).sum())):
                for k, covariance in enumerate(each(covariances) if not gaps.all() else ()):
                    residuals = (fields.values[members] - coefficients[k] @ design)[:, ~gaps]
                    totals[k] += kriging.log_density(fields.matrix(covariance, ~gaps), covariance, residuals)
        return float(totals[0]) if is_vector(theta) and len(totals) == 1 else totals

    def detrend(self, Z: Any) -> tuple[Values, Array]:
        """Fit the model's trend to one data set by least squares, and subtract it.

        The ready-made networks treat all places alike, so they cannot see a covariate. Give them the residuals as
        ``Z`` and the coefficients as ``X``, in training and in use, which loses nothing.

        Args:
            Z: One field ``(H, W)``, one data set ``(m, H, W)``, or a ``spatialgraph``. Gaps are NaN or masked.

        Returns:
            The residuals, in the form of ``Z``, and the coefficients: the intercept, then a slope for each covariate.

        Examples:
            >>> model = GaussianProcess((1, 3), covariates={"height": [[0, 1, 2]]}, slopes=(-5, 5))
            >>> model.detrend([[1.0, np.nan, 5.0]])[1].round(6)
            array([1., 2.])
        """
        fields = self._read(Z)
        design = np.broadcast_to(self._design(), (1 + len(self._covariates), fields.values.shape[1]))
        replicate, place = np.nonzero(~np.isnan(fields.values))
        coefficients, _, rank, _ = np.linalg.lstsq(design.T[place], fields.values[replicate, place])
        if rank < len(design):
            raise ValueError("the covariates are constant or collinear where Z was observed, so they fix no one trend")
        return fields.restored(fields.values - coefficients @ design), coefficients

    def _elsewhere(self, shape: Any, sites: Any) -> Domain:
        """The model's own places, or those that are asked for."""
        if shape is None and sites is None:
            return self._domain
        if shape is not None and (sites is not None or self.spacing is None):
            raise ValueError("shape is for a model on a grid, and cannot go with sites")
        domain: Domain = OnGrids(shape, self.spacing) if sites is None else AtSites(sites)
        if self._covariates and not np.array_equal(domain.places, self._domain.places):
            raise ValueError("the model's covariates are known only on its own grid, or at its own sites")
        return domain

    def _read(self, Z: Any) -> Fields:
        fields = self._domain.read(Z)
        if self._covariates and not np.array_equal(fields.places, self._domain.places):
            raise ValueError(
                "the model has covariates, so Z must be on its own grid, or at its own sites in their order"
            )
        return fields

    def _design(self) -> Array:
        """A constant and the covariates, as rows. With no covariates it is ``(1, 1)``, and serves any places."""
        covariates = list(self._covariates.values())
        return np.array([np.ones(len(covariates[0]) if covariates else 1), *covariates])

    def _complete(self, fields: Fields, theta: ArrayLike, nsims: int, rng: np.random.Generator | None) -> Array:
        """``(nsims, m, n)``, with conditional draws in the gaps, or conditional means if there is no ``rng``."""
        coefficients, covariance = self._one(theta)
        mean = np.broadcast_to(coefficients @ self._design(), fields.values.shape[1])
        completed = np.repeat(fields.values[None], nsims, axis=0)
        for members, gaps in by_gaps(fields.values):
            if gaps.any():
                filling = fields.fill(covariance, gaps, (fields.values[members] - mean)[:, ~gaps], nsims, rng)
                completed[:, members[:, None], np.flatnonzero(gaps)] = mean[gaps] + filling
        return completed

    def _kriged(self, fields: Fields, theta: ArrayLike) -> Kriged:
        coefficients, covariance = self._one(theta)
        trend = np.broadcast_to(coefficients @ self._design(), fields.values.shape[1])
        completed, variances = fields.values.copy(), np.zeros(fields.values.shape)
        for members, gaps in by_gaps(fields.values):
            if gaps.any():
                cells = members[:, None], np.flatnonzero(gaps)
                means, variances[cells] = fields.krige(covariance, gaps, (fields.values[members] - trend)[:, ~gaps])
                completed[cells] = trend[gaps] + means
        return Kriged(fields.restored(completed), fields.restored(np.sqrt(variances)))

    def _predicted(self, fields: Fields, theta: ArrayLike, at: Any) -> Kriged:
        if not isinstance(fields, SiteFields):
            raise ValueError("at is for data at sites; on a grid, mark the cells to predict with NaN")
        coefficients, covariance = self._one(theta)
        places, residuals = Places.read(at, fields.layout), fields.values - coefficients @ self._design()
        trend = coefficients @ [np.ones(len(places.points)), *map(places.covariate, self._covariates)]
        means, variances = np.empty((2, len(residuals), len(places.points)))
        for members, gaps in by_gaps(residuals):
            known = fields.layout.points[~gaps], residuals[members][:, ~gaps]
            means[members], variances[members] = krige_at(covariance, *known, places.points)
        return Kriged(places.labelled(trend + means), places.labelled(np.sqrt(variances) + 0 * trend))

    def _one(self, theta: ArrayLike) -> tuple[Array, Covariance]:
        coefficients, covariances = self._unpack(theta)
        if len(covariances) != 1:
            raise ValueError(f"theta must be one parameter vector, of {self.parameter_names}; got {np.shape(theta)}")
        return coefficients[0], each(covariances)[0]

    def _unpack(self, theta: ArrayLike) -> tuple[Array, Array]:
        """For each row of ``theta``, the coefficients of the ``_design`` and the fields of a ``Covariance``."""
        values = self._parameters(theta)
        check_domains(values, self.parameter_names)
        columns = {name: np.broadcast_to(value, len(values)) for name, value in self.fixed.items()}
        columns.update(zip(self.parameter_names, values.T, strict=True))
        trend = ["mean", *(f"slope_{name}" for name in self._covariates)]
        return np.array([columns[name] for name in trend]).T, np.array([columns[name] for name in Covariance._fields]).T
