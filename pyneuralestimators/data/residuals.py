"""What a network is shown of data at irregular sites: a row for each value, so that the graph needs no layer.

Each value is predicted from its nearest earlier neighbours under a fixed panel of covariances. The mean square of the
standardised residuals, and the mean of their log variances, make Vecchia's likelihood under each. From those a network
can find that of a Gaussian model between them. The raw neighbours stand beside the residuals, for any other model.
Saved estimators rest on these definitions, so they are part of the file format.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .neighbours import conditioned
from .scaling import Affine
from .stations import NEIGHBOURS, SIZES, Observations, Ordered

SHOWN = 3
"""The number of neighbours whose values and distances are in a row."""
AT_ONCE = 512
"""The number of sites whose matrices fit in the cache."""


class Kernel(NamedTuple):
    """A Matérn correlation, to be taken with each of some shares of nugget."""

    is_smooth: bool
    """Its smoothness is 3/2, and not 1/2."""
    reach: float
    """Its range on a logarithmic scale, where 0 is the spacing of the sites in training and 1 is their extent."""
    nuggets: tuple[float, ...]
    angle: float | None = None
    """If given, distances across this direction count 2.5 times."""


PANEL = (
    *(Kernel(False, reach, (0.003, 0.3)) for reach in (0.1, 0.7, 1.3)),
    *(Kernel(True, reach, (0.003, 0.05, 0.5)) for reach in (-0.2, 0.3, 0.8)),
)
DIRECTED = tuple(Kernel(False, 0.7, (0.003, 0.2), angle) for angle in np.arange(4) * np.pi / 4)


@dataclass(frozen=True)
class Residuals:
    """``spacing`` and ``extent`` are typical of the layouts in training."""

    spacing: float
    extent: float
    directions: bool = False

    @classmethod
    def suited_to(cls, sample: Sequence[Observations], directions: bool) -> Residuals:
        _, spacing, extent = np.median([one.sizes for one in sample], axis=0).tolist()
        if not spacing > 0:
            raise ValueError("most training data sets have values at only one site")
        return cls(spacing, max(extent, 2 * spacing), directions)

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        return PANEL + DIRECTED if self.directions else PANEL

    @cached_property
    def count(self) -> int:
        """The number of covariances."""
        return sum(len(kernel.nuggets) for kernel in self.kernels)

    def width(self, channels: int) -> int:
        """That of a row, for values with so many channels."""
        return channels + self.count + 2 + SHOWN * (channels + 1)

    def limited(self, scale: Affine) -> Affine:
        """A scale for set-level inputs that start with its own. At fixed sites, some vary only by their rounding."""
        is_of_layout = np.isin(np.arange(len(scale.gain)), range(2 * self.count, 3 * self.count + 1 + len(SIZES)))
        return Affine(scale.centre, np.where(is_of_layout & (scale.gain > 1e3), 0, scale.gain))

    def __call__(self, values: NDArray, data_sets: Sequence[Observations]) -> tuple[NDArray[np.float32], NDArray]:
        """The rows, and the set-level inputs, for ``values`` ``(N, channels)`` in the order of the patterns.

        Those inputs are, under each covariance, the log mean square of the residuals; then under each the estimate of
        the mean, and then the mean log variance; and last the logarithms of m and of the ``SIZES``.
        """
        patterns = [pattern for one in data_sets for pattern in one.patterns]
        distinct = list({id(sites): sites for sites, _ in patterns}.values())
        weights, deviations, distances, neighbours = self._predictors(distinct)
        starts = dict(zip(map(id, distinct), _starts([len(sites.order) for sites in distinct]), strict=True))

        # For each value: its site among all the distinct ones, and the row at which its replicate starts.
        replicates = [sites for sites, places in patterns for _ in places]
        lengths = [len(sites.order) for sites in replicates]
        first_row = np.repeat(_starts(lengths), lengths)
        site = np.arange(len(values)) - first_row + np.repeat([starts[id(sites)] for sites in replicates], lengths)

        values = values.astype(np.float32)
        residuals = np.empty((len(values), self.count), np.float32)
        shown = np.empty((len(values), SHOWN, values.shape[1]), np.float32)
        for part in _runs(len(values), 8 * AT_ONCE):
            own = neighbours[site[part]]
            around = values[first_row[part, None] + own] * (own >= 0)[..., None]
            residuals[part] = values[part, :1] - np.einsum("nka,nk->na", weights[site[part]], around[..., 0])
            shown[part] = around[:, :SHOWN]
        residuals /= deviations[site]

        counts = np.array([sum(places.size for _, places in one.patterns) for one in data_sets])

        def mean(columns: NDArray) -> NDArray:
            return np.add.reduceat(columns, _starts(counts), dtype=np.float64) / counts[:, None]

        def repeated(columns: NDArray) -> NDArray:
            return np.repeat(columns.astype(np.float32), counts, axis=0)

        of_constant = ((1 - weights.sum(axis=1)) / deviations)[site]
        level = mean(residuals * of_constant) / mean(of_constant**2)
        residuals -= repeated(level) * of_constant
        mean_square = mean(residuals**2) + 1e-6
        residuals *= repeated(mean_square**-0.5)

        log_deviations = np.log(deviations)[site]
        log_distances = np.log(distances / self.spacing + 0.03).clip(max=4)[site]
        rows = [values, residuals, log_deviations[:, [2, 9]] + 1, shown.reshape(len(values), -1), log_distances]
        sizes = [(one.m, *one.sizes) for one in data_sets]
        extra = [np.log(mean_square), level, mean(log_deviations), np.log(np.maximum(sizes, 1e-30))]
        return np.concatenate(rows, axis=1, dtype=np.float32), np.hstack(extra)

    def _predictors(self, layouts: Sequence[Ordered]) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """For each site of each layout: the weights ``(k, count)``, the residual's standard deviations ``(count,)``,
        the distances of the neighbours that are shown, and the numbers of all k within their layout."""
        sizes = [len(sites.order) for sites in layouts]
        points = np.zeros((sum(sizes), max(sites.points.shape[1] for sites in layouts)))
        for sites, start in zip(layouts, _starts(sizes), strict=True):
            points[start : start + len(sites.order), : sites.points.shape[1]] = sites.points
        neighbours = np.concatenate([sites.neighbours for sites in layouts])
        among_all = neighbours + np.repeat(_starts(sizes), sizes)[:, None]

        weights = np.empty((len(points), NEIGHBOURS, self.count), np.float32)
        variances = np.empty((len(points), self.count), np.float32)
        distances = np.empty((len(points), SHOWN))
        far_apart = 1e3 * np.arange(1, NEIGHBOURS + 1)[:, None]
        for part in _runs(len(points), AT_ONCE):
            offsets = (points[among_all[part]] - points[part, None]) / self.extent
            offsets = np.where(neighbours[part, :, None] >= 0, offsets, far_apart)  # Those that lack get no weight.
            distances[part] = np.linalg.norm(offsets[:, :SHOWN], axis=2) * self.extent
            own_weights, own_variances = conditioned(self._covariances(offsets))
            weights[part] = own_weights.reshape(NEIGHBOURS, self.count, -1).transpose(2, 0, 1)
            variances[part] = own_variances.reshape(self.count, -1).T
        return weights, np.sqrt(variances), distances, neighbours

    def _covariances(self, offsets: NDArray) -> NDArray[np.float32]:
        """``(k + 1, k + 1, count · sites)``, with the site last, from ``offsets`` ``(sites, k, axes)``."""
        size = NEIGHBOURS + 1
        places = np.zeros((offsets.shape[2], size, len(offsets)), np.float32)
        places[:, :-1] = offsets.T
        i, j = np.tril_indices(size, -1)
        lags = places[:, i] - places[:, j]
        squares = np.square(lags).sum(axis=0)
        distances = np.sqrt(squares)

        result = np.empty((size, size, self.count, len(offsets)), np.float32)
        covariance = 0
        for kernel in self.kernels:
            h = distances
            if kernel.angle is not None:
                across = lags[1] * np.float32(np.cos(kernel.angle)) - lags[0] * np.float32(np.sin(kernel.angle))
                h = np.sqrt(squares + (2.5**2 - 1) * across**2)
            # The cap keeps products of correlations from the subnormal numbers, which are slow.
            x = np.minimum(h * np.float32((self.extent / self.spacing) ** (1 - kernel.reach)), 15)
            correlations = (1 + x) * np.exp(-x) if kernel.is_smooth else np.exp(-x)
            own = slice(covariance, covariance + len(kernel.nuggets))
            result[i, j, own] = correlations[:, None]
            result[range(size), range(size), own] = 1 + np.array(kernel.nuggets)[:, None]
            covariance = own.stop
        return result.reshape(size, size, -1)


def _starts(lengths: Sequence[int] | NDArray) -> NDArray[np.int64]:
    return np.cumsum(lengths) - lengths


def _runs(count: int, size: int) -> Iterator[slice]:
    return (slice(start, start + size) for start in range(0, count, size))
