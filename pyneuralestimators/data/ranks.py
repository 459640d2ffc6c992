"""Ranks, on which both the censoring of extremes and their likelihood rest."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray


def average_ranks(values: NDArray, out: NDArray) -> int:
    """Write the ranks over n + 1 of each row of ``values`` to ``out``, where n counts the values that are not NaN.

    Ties get their average rank. The result is the number of the first row that is constant, or −1 if none is.
    """
    row, m = np.arange(len(values))[:, None], values.shape[1]
    order = values.argsort()
    ordered = values[row, order]
    if m > 1 and (ordered[:, 1:] > ordered[:, :-1]).all():  # No ties or gaps, where scipy takes several times as long.
        out[row, order] = np.arange(1, m + 1) / (m + 1)
        return -1

    for j, (column, ladder) in enumerate(zip(values, ordered, strict=True)):
        ladder = ladder[~np.isnan(ladder)]
        n = len(ladder)
        if (n > 1 or n == m) and ladder[0] == ladder[-1]:
            return j
        ranks = (ladder.searchsorted(column) + ladder.searchsorted(column, "right") + 1) / 2
        out[j] = np.where(np.isnan(column), np.nan, ranks / (n + 1))
    return -1
