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

    A window that cannot be estimated is NaN. The coordinate ``status`` is 0 for an estimate, 1 for too little data
    (more gaps than in training), and 2 for data far from the training data. The attributes ``too_little_data`` and
    ``out_of_range`` count the last two, unless the field is on Dask, in which case the map stays lazy.
    """
    call = Call("estimatemap", estimator, options, verbose)
    if not call.geometry.ndim:
        raise TypeError("estimatemap takes an estimator whose network convolves over a grid, such as cnn()")
    checked = not call.run.extrapolate
    windows = read_windows(field, call.geometry, stride, options.get("dims"), checked, X=X, tau=options.get("tau"))
    call.check_size(windows)
    d, reasons = len(call.first.names), []

    def estimates_and_status(data: Collection) -> NDArray:
        failures = results.Failures(data)
        failures.screen(call.screen)
        estimates = failures.apply(lambda good: call.group.point(call.run.unchecked(), good), [d])
        reasons.append(str(failures))
        return np.column_stack([estimates, failures.status])

    both = results.over_sets(windows, estimates_and_status, [d + 1])
    status = both[..., d].astype(np.int8)
    result = results.labelled(windows, both[..., :d], call.estimates_axis)
    result = result.assign_coords(status=(windows.rows.dims, status))
    if result.chunks is not None:
        return result

    counts = results.counts(status)
    if verbose:
        little, far = counts.values()
        print(f"{status.size} windows: {little} have too little data, and {far} are unlike the training data.")
        if status.any():
            say(f"The reasons are {reasons[0]}.")
    call.warn_of_piles(result.values[status == Status.ESTIMATED])
    return result.assign_attrs(counts)
