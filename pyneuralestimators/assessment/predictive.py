"""Predictive checks: statistics of one data set, beside those of simulations from the fitted model."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .. import checks
from ..data.collection import Collection
from ..data.inputs import Inputs
from ..data.sets import Sets, block_values
from ..data.support import ExtrapolationWarning
from ..evaluation import Call
from ..inference.simulating import Lookalikes

MOST_VARIABLES = 4
"""More columns or channels than this are described together."""
MOST_SITES, MOST_PAIRS = 1000, 1000
"""The most sites behind a variogram, and the most pairs of them in a class of distance."""
SITE_VARIOGRAM = "variogram"
PROBS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
Names = Sequence[str] | None
OVERALL = "all together"


class Statistic(NamedTuple):
    name: str
    at: float
    """The lag or the level, for a point of a curve."""
    values: NDArray
    """One for each data set."""


def predictive_table(
    call: Call, data: Collection, columns: Names, simulate: Lookalikes, B: int, rng: np.random.Generator
) -> pd.DataFrame:
    """``columns`` are the names that the data came with, if any."""
    inputs, one = call.first.trained.inputs, data.take(np.arange(1))
    run = call.watching(data, lenient=True)  # Data that do not fit are what this is for.
    theta = call.first.plausible(call.group, run, data, B, rng)
    if run.findings and run.findings.refused:
        checks.warn(f"estimate would refuse these data: {run.findings.summary()}", ExtrapolationWarning)
    observed = _statistics(one, inputs, columns)

    parts = []
    for some in np.array_split(theta, min(math.ceil(B * one.rows.size / block_values()), B)):
        copies = simulate(one, some, rng).take(np.arange(len(some)))
        inherited = one.inputs_of_copies(len(some))
        parts.append([statistic.values for statistic in _statistics(replace(copies, per_set=inherited), inputs)])
    values = np.hstack([[statistic.values for statistic in observed], *parts])

    table = pd.DataFrame([(name, at) for name, at, _ in observed], columns=["statistic", "at"])
    varies = np.fmax.reduce(values, axis=1) - np.fmin.reduce(values, axis=1) > 1e-9
    usable = varies & np.isfinite(values[:, 0]) & (np.isfinite(values).mean(axis=1) > 0.5)
    return _with_p_values(table[usable], values[usable])


def _with_p_values(table: pd.DataFrame, values: NDArray) -> pd.DataFrame:
    """Each row of ``values`` has the observed value and then the simulated ones."""
    from scipy.stats import rankdata

    values = np.where(np.isfinite(values), values, np.nanmedian(values[:, 1:], axis=1, keepdims=True))
    as_extreme = np.minimum(rankdata(values, "max", axis=1), rankdata(-values, "max", axis=1))
    lower, median, upper = np.quantile(values[:, 1:], [0.025, 0.5, 0.975], axis=1)
    count = values.shape[1]
    p_values = np.minimum(2 * as_extreme[:, 0] / count, 1)
    table = table.assign(observed=values[:, 0], lower=lower, median=median, upper=upper, p_value=p_values)

    # Data sets are ordered by their most extreme rank, and those that tie by how far they lie from the mean.
    distance = (np.abs(values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True)).max(axis=0)
    least = as_extreme.min(axis=0)
    overall = ((least < least[0]) | ((least == least[0]) & (distance >= distance[0]))).mean()
    return pd.concat([table, pd.DataFrame({"statistic": [OVERALL], "p_value": [overall]})], ignore_index=True)


def _statistics(sets: Sets, inputs: Inputs, columns: Names = None) -> list[Statistic]:
    """Of data sets that share their m."""
    points = sets.sites[0].layout.points if sets.sites else None
    sets = sets.as_vectors() if sets.sites else sets
    for step in sorted(inputs.encoding, key=lambda step: step.stage):
        sets = step.comparable(sets)
    if points is not None:
        return _at_sites(sets, points)
    grid, channels = sets.rows.shape[1 : 1 + inputs.ndim], math.prod(inputs.replicate[inputs.ndim :])
    Z = sets.rows.reshape(len(sets.m), -1, *grid, channels)
    last = inputs.axes[-1] if inputs.axes and len(inputs.replicate) == inputs.ndim + 1 else None
    names = (last.names if last else None) or columns or ()
    if len(names) != Z.shape[-1]:
        names = [f"column {j}" for j in range(Z.shape[-1])]
    if 1 < Z.shape[-1] <= MOST_VARIABLES:
        variables = {f" of {name}": Z[..., j : j + 1] for j, name in enumerate(names)}
    else:
        variables = {"": Z}
    pairs = list(itertools.combinations(range(min(Z.shape[-1], MOST_VARIABLES)), 2))

    found: list[Statistic] = []
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Gaps may leave a lag with no pair.
        for of, z in variables.items():
            found += [curve._replace(name=curve.name + of) for curve in _along_grid(z)]
        if any(step.ranked for step in inputs.encoding):
            for i, j in pairs:
                found += _tail_dependence(Z[..., i], Z[..., j], sets.per_set["tau"][0, 0], f"{names[i]} and {names[j]}")
            return found
        for of, z in variables.items():
            found += [one._replace(name=one.name + of) for one in _marginal(z.reshape(len(z), -1), inputs.ndim == 0)]
        for i, j in pairs:
            product = _standard(Z[..., i]) * _standard(Z[..., j])
            found.append(Statistic(f"correlation of {names[i]} and {names[j]}", np.nan, _mean(product)))
    return found


def _at_sites(sets: Sets, points: NDArray) -> list[Statistic]:
    """A variogram over classes of distance, and the margin. Ranks count only above their level of censoring."""
    Z = sets.rows.reshape(len(sets.m), -1, len(points))
    if "tau" in sets.per_set:
        Z = np.maximum(Z, sets.per_set["tau"][:, :, None])
    some = np.linspace(0, len(points) - 1, min(len(points), MOST_SITES)).astype(int)
    first, second = some[np.array(np.triu_indices(len(some), 1))]
    distances = np.linalg.norm(points[first] - points[second], axis=1)
    ends = np.unique(np.geomspace(min(len(some) / 2, len(distances) / 4), len(distances) * 0.7, 12).astype(int))

    found = []
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Gaps may leave a class with no pair.
        for pairs in filter(len, np.split(distances.argsort(), ends)[:-1]):
            pairs = pairs[:: -(-len(pairs) // MOST_PAIRS)]
            halves = (Z[..., first[pairs]] - Z[..., second[pairs]]) ** 2 / 2
            found.append(Statistic(SITE_VARIOGRAM, distances[pairs].mean(), _mean(halves)))
        return found + ([] if "tau" in sets.per_set else list(_marginal(Z.reshape(len(Z), -1), with_quantiles=True)))


def _mean(values: NDArray) -> NDArray:
    return np.nanmean(values.reshape(len(values), -1), axis=1)


def _standard(values: NDArray) -> NDArray:
    axes = tuple(range(1, values.ndim))
    return (values - np.nanmean(values, axes, keepdims=True)) / np.nanstd(values, axes, keepdims=True)


def _along_grid(Z: NDArray) -> Iterator[Statistic]:
    """Autocorrelations of series, and a variogram along each axis of fields. ``Z`` is ``(K, m, *grid, channels)``."""
    for axis, size in enumerate(Z.shape[2:-1]):
        z = np.moveaxis(_standard(Z) if Z.ndim == 4 else Z, 2 + axis, 1)
        for lag in np.unique(np.geomspace(1, max(size // 2, 1), 12).round()).astype(int)[: size - 1]:
            if Z.ndim == 4:
                yield Statistic("autocorrelation", lag, _mean(z[:, lag:] * z[:, :-lag]))
            else:
                yield Statistic(f"variogram along axis {axis}", lag, _mean((z[:, lag:] - z[:, :-lag]) ** 2) / 2)
        if Z.ndim == 4 and size > 1:
            squares = _standard(z**2)
            yield Statistic("autocorrelation of squares", np.nan, _mean(squares[:, 1:] * squares[:, :-1]))


def _marginal(z: NDArray, with_quantiles: bool) -> Iterator[Statistic]:
    """``z`` is ``(K, n)``."""
    if with_quantiles:
        probs = [p for p in PROBS if min(p, 1 - p) * z.shape[1] >= 0.5]
        for p, values in zip(probs, np.nanquantile(z, probs, axis=1), strict=True):
            yield Statistic("quantile", p, values)
    standard, ordered = _standard(z), np.sort(z)
    run = max(2, z.shape[1] // 50)
    yield Statistic("mean", np.nan, _mean(z))
    yield Statistic("standard deviation", np.nan, np.nanstd(z, axis=1))
    yield Statistic("skewness", np.nan, _mean(standard**3))
    yield Statistic("kurtosis", np.nan, _mean(standard**4))
    yield Statistic("share of tied values", np.nan, (ordered[:, run:] == ordered[:, :-run]).sum(axis=1) / z.shape[1])


def _tail_dependence(u: NDArray, v: NDArray, tau: float, of: str) -> Iterator[Statistic]:
    """χ(u) above the censoring level, as far as five values go, and which of the two is the larger there."""
    lowest = max(tau, 0.5)
    highest = max(1 - 5 / u[0].size, lowest)
    for level in np.unique(1 - np.geomspace(1 - lowest, 1 - highest, 8)):
        both = np.where(np.isnan(u + v), np.nan, np.minimum(u, v) > level)
        yield Statistic(f"chi of {of}", level, _mean(both) / (1 - level))
    yield Statistic(f"asymmetry of {of}", np.nan, _mean(np.where(np.maximum(u, v) > lowest, np.sign(u - v), np.nan)))
