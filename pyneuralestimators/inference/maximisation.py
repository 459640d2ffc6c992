"""The M-step of EM, by a function, by one of our estimators, or by a Julia estimator."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.collection import Collection
from ..data.dimensions import Geometry
from ..data.fills import described, fill_in, is_code
from ..data.sets import Status
from ..data.support import far_sets, fill_values
from ..estimators.base import Group
from ..estimators.findings import Findings
from ..evaluation import Call, Options
from ..interop.datasets import record_of
from ..interop.inference import is_network, point_estimate, upstream_options


class Maximiser:
    """Takes the completions of each data set, with its present θ, to the next θ."""

    names: tuple[str, ...] | None = None
    geometry: Geometry | None = None

    def __call__(self, completions: Iterable[NDArray], thetas: list[NDArray]) -> Iterable[Any]:
        raise NotImplementedError

    def check_data(self, values: NDArray, name: str) -> None:
        """Refuse a fill value. It is sought before the data are completed, which repeats all their values."""
        fill = fill_in(values.ravel())
        if is_code(fill):
            raise ValueError(f"{name} {described(fill)}")

    def check_results(self, estimates: NDArray) -> None:
        """Warn of whatever is doubtful about the estimates ``(K, d)``."""


def maximiser(estimator: Any, options: Options) -> Maximiser:
    if is_network(estimator):
        return _Live(estimator, options)
    if isinstance(estimator, Group):
        return _Neural(estimator, options)
    if not callable(estimator):
        raise TypeError(f"estimator must be a neural estimator or a function (Z_completed, theta); got {estimator!r}")
    if options:
        raise TypeError(f"unexpected keyword {next(iter(options))!r} for EM with an analytic estimator")
    return _Analytic(estimator)


class _Analytic(Maximiser):
    def __init__(self, function: Callable[[NDArray, NDArray], Any]) -> None:
        self.function = function

    def __call__(self, completions: Iterable[NDArray], thetas: list[NDArray]) -> Iterable[Any]:
        return map(self.function, completions, thetas)


class _Live(Maximiser):
    def __init__(self, estimator: Any, options: Options) -> None:
        self.estimator, self.options = estimator, upstream_options(options)
        record = record_of(estimator)
        self.names = record.names
        self.geometry = record.geometry if record.geometry.axes else None

    def __call__(self, completions: Iterable[NDArray], thetas: list[NDArray]) -> Iterable[Any]:
        return (point_estimate(self.estimator, [completed], None, **self.options)[0] for completed in completions)


class _Neural(Maximiser):
    """It takes all the data sets at once. They may have more replicates than any in training."""

    def __init__(self, estimator: Group, options: Options) -> None:
        self.call = Call("EM", estimator, options, verbose=False)
        self.names, self.geometry = self.call.first.names, self.call.geometry
        if self.geometry.at_sites:
            raise TypeError("an estimator for irregular sites leaves missing stations out, so estimate needs no EM")

    def __call__(self, completions: Iterable[NDArray], thetas: list[NDArray]) -> Iterable[Any]:
        data = self.call.read(list(completions)).sets
        if not self.call.run.extrapolate:
            self._check(data)
        return self._estimates(data.Z, data)

    def check_data(self, values: NDArray, name: str) -> None:
        fit = self.call.first.trained
        replicate = values.shape[values.ndim - self.call.geometry.rank :]
        if self.call.run.extrapolate or not self.call.geometry.fits(replicate):
            return
        (sets,) = Collection.of([values.reshape(-1, *replicate)]).blocks()
        for objection in fill_values(sets, fit.inputs, fit.support):
            raise ValueError(f"{name} {objection.detail}")

    def check_results(self, estimates: NDArray) -> None:
        if not self.call.run.extrapolate:
            findings = Findings(self.call.first.trained, self.call.first.names, len(estimates))
            findings.of_quantiles(estimates[..., None], [0.5])
            findings.warn_of_results()

    def _estimates(self, Z: list[NDArray], data: Collection) -> NDArray:
        per_set = {name: np.resize(values, (len(Z), values.shape[1])) for name, values in data.per_set.items()}
        return self.call.group.point(self.call.run.unchecked(), Collection.of(Z, per_set=per_set, simulated=True))

    def _check(self, data: Collection) -> None:
        fit = self.call.first.trained
        if fit.support is None:
            return
        most = fit.support.largest_m
        # Completions share their observed values, so they vary more than as many independent replicates do.
        slack = min(fit.support.ranges[0, 0] ** 0.5, 2.5)
        for sets in Collection.of([z[:most] for z in data.Z], "the completed data", per_set=data.per_set).blocks():
            prepared = fit.inputs.prepare(sets)
            far = far_sets(sets, fit.support.scores(prepared) / slack)
            for objection in (*fit.support.of_sizes(sets, fit.inputs), *fit.support.objections(prepared), *far):
                if objection.status != Status.MISFIT:
                    sets.refuse(*objection)
        if data.m.max() <= fit.support.limits[1, 0]:
            return

        some = data.Z[-1][:most]
        once, twice = self._estimates([some, np.concatenate([some, some])], data.subset(np.array([len(data) - 1])))
        if (np.abs(once - twice) > np.maximum(fit.link.resolution, 1e-3 * np.abs(once - fit.link.centre))).any():
            raise ValueError(
                f"the network does not simply average over replicates, so it cannot take m = {data.m.max()} "
                f"completions after training at m up to {most}; lower nsims, or train at that m"
            )
