"""Local estimates over a field that is larger than the estimator's grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from .. import checks
from ..data import results
from ..data.collection import Collection
from ..data.dimensions import Geometry
from ..data.sets import Status
from ..data.windows import for_each_axis, read_windows
from ..estimators import Ensemble, Estimator
from ..estimators.base import accepted
from ..estimators.findings import Findings
from ..evaluation import Call, Options
from ..progress import say


def estimatemap(
    estimator: Estimator | Ensemble,
    field: Any,
    stride: int | Sequence[int] | None = None,
    X: Any = None,
    *,
    probs: Any = None,
    window: int | Sequence[int] | None = None,
    verbose: bool = True,
    **options: Unpack[Options],
) -> xr.DataArray:
    """Estimates or quantiles for windows of a field, ``stride`` cells apart; by default, tiles side by side.

    Args:
        estimator: A trained estimator whose network convolves over a grid, such as ``nn.cnn()``.
        field: An xarray, or an array such as ``(H, W)`` whose first axes are the grid. Cells beyond the last whole
            window are left out.
        stride: The number of cells from one window to the next: one number, or one for each axis of the grid.
        X: The further inputs that the estimator was trained with, if any: the same ``(q,)`` for all the windows,
            or an array whose first axes run over the windows.
        probs: Levels of posterior quantiles to give in place of estimates, such as ``(0.025, 0.975)`` for intervals.
            An ``IntervalEstimator`` gives its own by default.
        window: For an estimator that takes several sizes of grid, the size to use. By default it is the smallest in
            training, which gives the finest map.
        verbose: Whether to print how many windows have no estimate, and why.
        **options: As for ``estimate``.

    Returns:
        An xarray with the field's dimensions, the windows' centres as coordinates, a ``parameter`` dimension, and for
        quantiles a ``prob`` dimension. The coordinate ``vague`` marks each window and parameter whose result is little
        more than the prior. The coordinate ``status`` says what became of each window:

        | Status | Name | Meaning |
        |---|---|---|
        | 0 | | It has an estimate. |
        | 1 | ``too_little_data`` | It has more gaps than in training, and is NaN. |
        | 2 | ``out_of_range`` | It is far from the training data, or holds a fill value, and is NaN. |
        | 3 | ``misfit`` | It has an estimate, but is unlike the model's simulations. |

        Attributes of those names count them, unless the field is on Dask, in which case the map stays lazy.

    Examples:
        >>> import pyneuralestimators as ne
        >>> model = ne.models.GaussianProcess((8, 8))
        >>> brief = dict(K=500, epochs=2, seed=1, verbose=False)
        >>> estimator = ne.train(ne.nn.cnn(channels=8), sampler=model.prior, simulator=model.simulate, **brief)
        >>> field = model.simulate([0.2], rng=1, shape=(16, 24))[0, 0]
        >>> dict(ne.estimatemap(estimator, field, stride=4, verbose=False).sizes)
        {'y': 3, 'x': 5, 'parameter': 1}
    """
    call = Call("estimatemap", estimator, options, verbose)
    if not call.geometry.ndim:
        raise TypeError("estimatemap takes an estimator whose network convolves over a grid, such as cnn()")
    levels, geometry, checked = _levels(call, probs), _with_window(call, window), not call.run.extrapolate
    windows = read_windows(field, geometry, stride, options.get("dims"), checked, X=X, tau=options.get("tau"))
    call.check_size(windows)
    labels = {**call.estimates_axis, **({"prob": levels} if levels else {})}
    d, width = len(call.first.names), len(levels) or 1
    found: list[tuple[results.Failures, Findings | None]] = []

    def columns(data: Collection) -> NDArray:
        """For each window and parameter: its results, whether they are vague, and the window's status."""
        failures, runs = results.Failures(data), [call.run]

        def values(good: Collection) -> NDArray:
            runs.append(call.watching(good))
            return (
                call.group.quantiles(runs[-1], good, levels) if levels else call.group.point(runs[-1], good)[..., None]
            )

        failures.screen(call.screen)
        result = np.pad(failures.apply(values, [d, width]), [(0, 0), (0, 0), (0, 2)])
        result[..., -1] = failures.status[:, None]
        findings = None if failures.status.all() else runs[-1].findings
        if findings:
            estimated = np.flatnonzero(failures.status == Status.ESTIMATED)
            result[estimated, :, -2] = findings.vague
            result[estimated[findings.flagged], :, -1] = Status.MISFIT
        found[:] = [(failures, findings)]
        return result

    table = results.over_sets(windows, columns, [d, width + 2])
    status, vague = table[..., 0, -1].astype(np.int8), table[..., -2].astype(bool)
    result = results.labelled(windows, table[..., :width] if levels else table[..., 0], labels)
    dims = windows.rows.dims
    result = result.assign_coords(status=(dims, status), vague=((*dims, call.first.axis), vague))
    if result.chunks is not None:
        return result

    ((failures, findings),) = found
    counts = results.counts(status) | {"misfit": int((status == Status.MISFIT).sum())}
    if verbose:
        _report(status.size, counts, failures, findings)
    if findings:
        findings.warn_of_data(np.flatnonzero(failures.status == Status.ESTIMATED))
        findings.warn_of_results()
    return result.assign_attrs(counts)


def _levels(call: Call, probs: Any) -> tuple[float, ...]:
    """None stand for point estimates."""
    if probs is None:
        return () if 0.5 in call.first.levels else call.first.levels
    accepted(call.group, "quantiles")
    return checks.levels(probs)


def _with_window(call: Call, window: Any) -> Geometry:
    """The estimator's geometry, with a size for each axis."""
    fit, geometry = call.first.trained, call.geometry
    shape: Any = list(geometry.shape or ())
    if window is None:
        for axis, least in zip(fit.inputs.free_axes, fit.support.sizes[0] if fit.support else (), strict=False):
            shape[axis] = int(least)
        return replace(geometry, shape=tuple(shape))

    shape[: geometry.ndim] = for_each_axis("window", window, geometry.ndim)
    if not geometry.fits(shape):
        raise ValueError(f"window={window!r} does not fit the estimator, which was trained on {geometry.shown}")
    if fit.support and not call.run.extrapolate:
        (sets,) = Collection.of(np.zeros((1, 1, *shape)), "the windows").blocks()
        for objection in fit.support.of_sizes(sets, fit.inputs):
            raise ValueError(f"a window {objection.detail}")
    return replace(geometry, shape=tuple(shape))


def _report(size: int, counts: dict[str, int], failures: results.Failures, findings: Findings | None) -> None:
    little, far, misfit = counts.values()
    say(f"{size} windows: {little} have too little data, and {far} are unlike the training data.")
    if little + far:
        say(f"The reasons are {failures}.")
    if findings and misfit:
        say(f"{misfit} have an estimate but do not fit the model: {findings.summary()}.")
