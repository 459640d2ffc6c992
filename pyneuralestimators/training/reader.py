"""Reading the parameters and data of training. The first of them tell an untrained estimator what it takes."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.arrays import is_labelled
from ..data.axes import Axis
from ..data.collection import Collection
from ..data.dimensions import Geometry
from ..data.failures import Dropping
from ..data.inputs import Inputs
from ..data.read import Data, read
from ..data.simulators import for_simulator
from ..data.sizes import rounded_up
from ..data.tables import as_array, default_names, parameters
from ..estimators import Estimator
from ..estimators.build import inputs_for


class TrainingReader:
    def __init__(self, estimator: Estimator, dims: Any, drop_failed: bool = False) -> None:
        self.estimator, self.dims = estimator, dims
        self.dropping = Dropping(drop_failed, estimator.encodings)
        self._inputs: Inputs | None = None
        self._geometry: Geometry | None = None
        self._shapes: set[tuple[int, ...]] = set()

    @cached_property
    def inputs(self) -> Inputs:
        """What the data that have been read so far show. From now on, only a size that varied among them may vary."""
        inputs = self._inputs
        assert inputs is not None, "no data have been read"
        if not self.estimator.fit and len(self._shapes) > 1:
            shapes = np.array(list(self._shapes))
            varies, largest = np.ptp(shapes, axis=0) > 0, shapes.max(axis=0)
            replicate = np.where(varies, rounded_up(largest), largest)
            inputs = replace(inputs, replicate=tuple(replicate.tolist()), free_axes=tuple(varies.nonzero()[0].tolist()))
        self._geometry = replace(inputs.geometry, at_sites=bool(self._geometry and self._geometry.at_sites))
        return inputs

    def parameters(self, theta: Any, name: str, K: int | None = None) -> NDArray[np.float64]:
        """``(K, d)``"""
        given = self.estimator.truth(theta, name)
        found = parameters(theta, name, given.names, K, given.width)
        return self._checked(found.values, found.names, name)

    def for_simulator(self, theta: Any, name: str, simulator: Any, K: int | None = None) -> Any:
        """The parameters, checked, in the user's own type and the estimator's order, and with any names it needs."""
        values, names = self.parameters(theta, name, K), self.estimator.names
        is_named = names != default_names(len(names)) and len(names) == values.shape[1]
        if getattr(simulator, "takes_names", False) and is_named and not is_labelled(as_array(theta)):
            return dict(zip(names, values.T, strict=True))
        return for_simulator(theta, name, self.estimator.parameter_names)

    def __call__(
        self, theta: Any, Z: Any, X: Any, names: tuple[str, str], simulated: bool = False
    ) -> tuple[NDArray[np.float64], Collection]:
        """The parameters ``(K, d)`` and their data sets. ``names`` are theirs, for messages."""

        def against(geometry: Geometry) -> Data:
            truth = self.estimator.truth(theta, names[0])
            return read(Z, geometry, theta=truth, dims=self.dims, name=names[1], several=True, simulated=simulated, X=X)

        if self._geometry is None:
            first = against(self._start())
            self._inputs = self._learned(first, names[1])
            self._geometry = self._inputs.geometry
            if not self.estimator.fit:  # The sizes of its grid are left open for now.
                self._geometry = replace(self._geometry, shape=first.geometry.shape, at_sites=first.geometry.at_sites)
        data = against(self._geometry)
        sets = data.sets
        self._shapes.update([sets.replicate] if sets.shapes is None else map(tuple, sets.shapes.tolist()))
        return self._checked(data.theta, data.names, names[0]), sets

    def _checked(self, theta: NDArray, names: tuple[str, ...] | None, name: str) -> NDArray[np.float64]:
        self.estimator = self.estimator.with_names(names, theta.shape[1])
        self.estimator.check_truth(theta, name)
        return theta

    def _start(self) -> Geometry:
        if self.estimator.fit:
            return self.estimator.fit.inputs.geometry
        network = self.estimator.network
        return Geometry(None, network.grid_rank(), upright=False, may_be_cube=network.may_take_cube)

    def _learned(self, first: Data, name: str) -> Inputs:
        """An estimator that goes on from earlier training keeps its record, and adds the labels that this lacks."""
        geometry = first.geometry
        for encoding in self.estimator.encodings:
            if encoding.component_names and geometry.rank:
                *others, last = geometry.axes or (None,) * geometry.rank
                components = Axis(last.dim if last else "columns", encoding.component_names)
                geometry = replace(geometry, axes=(*others, components))
        if self.estimator.fit:
            return replace(self.estimator.fit.inputs, dims=geometry.dims, axes=geometry.axes, x_names=geometry.x_names)
        return inputs_for(self.estimator, replace(geometry, shape=first.sets.replicate), int(first.sets.m.max()), name)
