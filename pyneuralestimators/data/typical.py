"""Where the statistics of simulated data sets lie, and how far those of new data are from there.

The statistics are the ``Features`` and the leading principal components of the network's outputs. Their distribution
is summarised by a few Gaussians, laid along the simulations. A data set is measured against the likeliest of them, by
its Mahalanobis distance given its sample size and its other inputs. Other simulations set the cut-off.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .features import Features

FALSE_ALARMS = 0.0025
"""The share of the model's own data sets that the cut-off is meant to flag."""
MOST_CLUSTERS, LEARNED = 12, 4
AT_ONCE = 2**18
"""The most multiplications in one product. A larger one wakes BLAS's threads, which then fight with torch's."""
RESOLUTION = 0.02
"""Differences in a feature that are smaller than this do not count, however little it varies in the simulations."""


@dataclass(frozen=True, eq=False)
class Typical:
    basis: NDArray[np.float64]
    """``(outputs + 1, components)``: takes the outputs, and a one, to their principal components."""
    means: NDArray[np.float64]
    """``(clusters, statistics)``"""
    whitening: NDArray[np.float64]
    """For each cluster, the inverse of the lower Cholesky factor of its covariance."""
    cutoff: float

    @classmethod
    def of(cls, features: NDArray, outputs: NDArray, given: int) -> Typical:
        """From simulations in random order. The first ``given`` features are not judged."""
        basis = _principal_components(outputs.astype(np.float64))
        statistics = _joined(features, outputs, basis)
        floor = np.full(statistics.shape[1], RESOLUTION)
        floor[:given] = np.maximum(0.2 * features[:, :given].std(axis=0), 0.05)
        floor[features.shape[1] :] = 0.1

        fitted, held_back = np.split(statistics, [len(statistics) * 3 // 5])
        means, whitening = _clusters(fitted, floor)
        _, distances = cls(basis, means, whitening, 1)._nearest(held_back, given)
        return cls(basis, means, whitening, _cutoff(distances))

    @cached_property
    def _flat(self) -> tuple[NDArray, NDArray, NDArray]:
        """One matrix and one offset that whiten for all the clusters at once, and their log determinants."""
        matrix = self.whitening.reshape(-1, self.means.shape[1]).T.copy()
        offset = np.einsum("jab,jb->ja", self.whitening, self.means).ravel()
        return matrix, offset, -2 * np.log(self.whitening.diagonal(0, 1, 2)).sum(axis=1)

    def _nearest(self, statistics: NDArray, given: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        rows = max(AT_ONCE // self.whitening.size, 1)
        if len(statistics) > rows:
            parts = [self._nearest(statistics[i : i + rows], given) for i in range(0, len(statistics), rows)]
            return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
        matrix, offset, log_determinants = self._flat
        white = (statistics.dot(matrix) - offset).reshape(len(statistics), *self.means.shape)
        cluster = (np.vecdot(white, white) + log_determinants).argmin(axis=1)
        judged = white[:, cluster[0], given:] if len(white) == 1 else white[np.arange(len(white)), cluster, given:]
        return cluster, np.sqrt(np.vecdot(judged, judged))

    def judge(self, features: NDArray, outputs: NDArray, given: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The cluster of each data set, and its distance."""
        if outputs.shape[1] + 1 != len(self.basis):
            raise ValueError("the estimator's record of its simulations does not fit its network; its file was altered")
        return self._nearest(_joined(features, outputs, self.basis), given)

    @cached_property
    def _of_features(self) -> tuple[Typical, NDArray, NDArray]:
        """The Gaussians without the network's outputs, with their precisions and their standard deviations."""
        n = self.means.shape[1] - self.basis.shape[1]
        fixed = Typical(self.basis, self.means[:, :n], self.whitening[:, :n, :n], self.cutoff)
        precisions = fixed.whitening.swapaxes(1, 2) @ fixed.whitening
        return fixed, precisions, np.sqrt(np.linalg.inv(precisions).diagonal(0, 1, 2))

    def culprits(self, features: NDArray, described: Features) -> list[str]:
        """For each data set, the feature that is most out of line, both alone and given the others."""
        if not len(features):
            return []
        fixed, precisions, deviations = self._of_features
        clusters, _ = fixed._nearest(features, described.given)
        result = []
        for own, j in zip(features, clusters, strict=True):
            alone = (own - fixed.means[j]) / deviations[j]
            given_others = precisions[j] @ (own - fixed.means[j]) / np.sqrt(precisions[j].diagonal())
            both = (alone * (alone + given_others))[described.given :]
            i = described.given + int(both.argmax())
            if both.max() < 12:
                result.append("the network's summaries are unusual")
            else:
                result.append(f"{described.names[i]} is too {'high' if alone[i] > 0 else 'low'}")
        return result


def _joined(features: NDArray, outputs: NDArray, basis: NDArray) -> NDArray:
    return np.concatenate([features, np.arcsinh(outputs.dot(basis[:-1]) + basis[-1])], axis=1)


def _principal_components(outputs: NDArray) -> NDArray:
    """Scaled to unit variance. Those that hardly vary are left out, since rounding would count in them."""
    outputs = np.clip(outputs, *np.quantile(outputs, [0.005, 0.995], axis=0))
    centre = outputs.mean(axis=0)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(outputs.T)))
    kept = np.flatnonzero(variances > 1e-3 * variances[-1] + 1e-6 * (1 + (centre**2).max()))[-LEARNED:]
    basis = axes[:, kept] / np.sqrt(variances[kept])
    return np.vstack([basis, -centre @ basis])


def _clusters(statistics: NDArray, floor: NDArray) -> tuple[NDArray, NDArray]:
    """Means and whitenings. The largest group is halved until there are enough, and then the groups settle."""
    n, size = statistics.shape
    scaled = statistics / np.hypot(statistics.std(axis=0), floor)
    groups = [np.arange(n)]
    while len(groups) < min(n // (5 * size), MOST_CLUSTERS):
        group = groups.pop(int(np.argmax([len(group) for group in groups])))
        direction = np.linalg.eigh(np.cov(scaled[group].T))[1][:, -1]
        groups += np.array_split(group[np.argsort(scaled[group] @ direction)], 2)

    for _ in range(6 if len(groups) > 1 else 0):
        cluster, _ = Typical(floor, *_gaussians(statistics, groups, floor), 1)._nearest(statistics, 0)
        groups = [group for j in range(len(groups)) if len(group := np.flatnonzero(cluster == j)) > size]
    return _gaussians(statistics, groups, floor)


def _gaussians(statistics: NDArray, groups: list[NDArray], floor: NDArray) -> tuple[NDArray, NDArray]:
    """Each covariance borrows as many points as it has rows from the pooled one, and a little from its diagonal."""
    size = statistics.shape[1]
    means = np.array([statistics[group].mean(axis=0) for group in groups])
    residuals = [statistics[group] - mean for group, mean in zip(groups, means, strict=True)]
    scatter = np.array([residual.T @ residual for residual in residuals])
    counts = np.array([len(group) for group in groups])[:, None, None]
    covariances = (scatter + size * scatter.sum(axis=0) / counts.sum()) / (counts + size)
    covariances += np.eye(size) * (covariances * (size / counts) ** 2 + floor**2)
    return means, np.tril(np.linalg.inv(np.linalg.cholesky(covariances)))


def _cutoff(distances: NDArray) -> float:
    """A distance that about ``FALSE_ALARMS`` of the simulations pass.

    Few simulations have no such quantile, so a power law is fitted to their largest tenth, with room for its error.
    That law has a longer tail than they do, so it is asked for twice the share.
    """
    logs = np.sort(np.log(distances + 1e-3))[::-1]
    rank = int(FALSE_ALARMS * len(logs))
    if rank >= 3:
        return float(np.exp(logs[rank]))
    count = max(len(logs) // 10, 4)
    slope = (logs[:count].mean() - logs[count]) * (1 + 1 / np.sqrt(count) + 4 / count)
    return float(np.exp(max(logs[rank], logs[count] + slope * np.log(count / len(logs) / (2 * FALSE_ALARMS)))))
