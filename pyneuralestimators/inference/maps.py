"""Local estimates over a field that is larger than the estimator's grid."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ..data import results
from ..data.sets import Collection, Status
from ..data.windows import read_windows
from ..estimators import Ensemble, Estimator
from ..estimators.findings import Findings
from ..evaluation import Call, Options
from ..progress import say


def estimatemap(
    estimator: Estimator | Ensemble,
    field: Any,
    stride: int | Sequence[int] | None = None,
    X: Any = None,
    *,
    verbose: bool = True,
    **options: Unpack[Options],
) -> xr.DataArray:
    """Estimates for windows of the estimator's grid size, ``stride`` cells apart; by default, tiles side by side.

    ``field`` is an xarray, or an array whose first axes are the grid. The result has its dimensions, with the windows'
    centres as coordinates, and a ``parameter`` dimension. Cells beyond the last whole window are left out.

    The coordinate ``status`` says what became of each window:

    | Status | Name | Meaning |
    |---|---|---|
    | 0 | | It has an estimate. |
    | 1 | ``too_little_data`` | It has more gaps than in training, and is NaN. |
    | 2 | ``out_of_range`` | It is far from the training data, or holds a fill value, and is NaN. |
    | 3 | ``misfit`` | It has an estimate, but is unlike the model's simulations. |

    Attributes of those names count them, unless the field is on Dask, in which case the map stays lazy.
    """
    call = Call("estimatemap", estimator, options, verbose)
    if not call.geometry.ndim:
        raise TypeError("estimatemap takes an estimator whose network convolves over a grid, such as cnn()")
    checked = not call.run.extrapolate
    windows = read_windows(field, call.geometry, stride, options.get("dims"), checked, X=X, tau=options.get("tau"))
    call.check_size(windows)
    d = len(call.first.names)
    found: list[tuple[results.Failures, Findings | None]] = []

    def estimates_and_status(data: Collection) -> NDArray:
        failures, runs = results.Failures(data), [call.run]

        def estimates(good: Collection) -> NDArray:
            runs.append(call.watching(good))
            return call.group.point(runs[-1], good)

        failures.screen(call.screen)
        values, status = failures.apply(estimates, [d]), failures.status.copy()
        findings = None if status.all() else runs[-1].findings
        if findings:
            status[np.flatnonzero(status == Status.ESTIMATED)[findings.flagged]] = Status.MISFIT
        found[:] = [(failures, findings)]
        return np.column_stack([values, status])

    both = results.over_sets(windows, estimates_and_status, [d + 1])
    status = both[..., d].astype(np.int8)
    result = results.labelled(windows, both[..., :d], call.estimates_axis)
    result = result.assign_coords(status=(windows.rows.dims, status))
    if result.chunks is not None:
        return result

    ((failures, findings),) = found
    counts = results.counts(status) | {"misfit": int((status == Status.MISFIT).sum())}
    if verbose:
        little, far, misfit = counts.values()
        say(f"{status.size} windows: {little} have too little data, and {far} are unlike the training data.")
        if little + far:
            say(f"The reasons are {failures}.")
        if findings and misfit:
            say(f"{misfit} have an estimate but do not fit the model: {findings.summary()}.")
    if findings:
        findings.warn_of_data(np.flatnonzero(failures.status == Status.ESTIMATED))
        findings.warn_of_results()
    return result.assign_attrs(counts)
