"""Ranks, on which both the censoring of extremes and their likelihood rest."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

STEP, WIDEST = 0.2, 0.15
"""At these limits of ``coarseness``, ties move a fitted copula by about half its standard error."""


def average_ranks(values: NDArray, out: NDArray) -> bool:
    """Write the ranks over n + 1 of each row of ``values`` to ``out``, where n counts the values that are not NaN.

    Ties get their average rank. The result is false if there can be none.
    """
    row, m = np.arange(len(values))[:, None], values.shape[1]
    order = values.argsort()
    ordered = values[row, order]
    if m > 1 and (ordered[:, 1:] > ordered[:, :-1]).all():  # No ties or gaps, where scipy takes several times as long.
        out[row, order] = np.arange(1, m + 1) / (m + 1)
        return False

    for j, ladder in enumerate(ordered):
        ladder = ladder[~np.isnan(ladder)]
        ranks = (ladder.searchsorted(ladder) + ladder.searchsorted(ladder, "right") + 1) / 2
        out[j] = np.nan
        out[j, order[j, : len(ladder)]] = ranks / (len(ladder) + 1)
    return True


def constant_row(u: NDArray) -> int:
    """The number of the first row of ranks that are all equal, or −1. One value among gaps does not count."""
    n = np.count_nonzero(~np.isnan(u), axis=1)
    constant = (np.fmax.reduce(u, axis=1) == 0.5) & ((n > 1) | (n == u.shape[1]))
    return int(constant.argmax()) if constant.any() else -1


def coarseness(u: NDArray, tau: float, joint: bool) -> float:
    """How much ties blur the rows of average ranks ``u`` that are not censored at ``tau``. Above 1 is too much.

    Two things count. One is the mean size of a tie in the tail, over the number of values at or above it, which is the
    step of rounding on the exponential scale. The other is the share of the data in the widest tie that is used.
    """
    n = np.count_nonzero(~np.isnan(u), axis=1)[:, None]
    doubled = np.nan_to_num(2 * u * (n + 1)).round().astype(np.int64)
    others = np.array([np.bincount(row)[row] - 1 for row in doubled]) * (doubled > 0)
    in_tail = (doubled + others) / 2 > tau * (n + 1)
    used = in_tail | (joint & in_tail.any(axis=0))

    at_or_above = n + 1 - (doubled - others) / 2
    step = (others / at_or_above)[in_tail].sum() / (in_tail.sum() + 10)  # The constants forgive chance in few data.
    widest = (others / (n + 20))[used].max(initial=0)
    return float(max(step / STEP, widest / WIDEST))


TIES = (
    "has too many tied values among those that are not censored, and their average ranks would distort the tail. For "
    "ties at the bottom, such as dry days, use rule='componentwise' with tau above their share. For coarse rounding, "
    "use finer data, or train an estimator on simulations that are rounded alike"
)
