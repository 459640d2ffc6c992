"""Reading the parameters and data of training. The first of them tell an untrained estimator what it takes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.axes import Axis
from ..data.dimensions import Geometry
from ..data.inputs import Inputs
from ..data.read import Data, read
from ..data.sets import Collection
from ..data.simulators import for_simulator
from ..data.tables import parameters
from ..estimators import Estimator
from ..estimators.build import inputs_for


class TrainingReader:
    def __init__(self, estimator: Estimator, dims: Any) -> None:
        self.estimator, self.dims = estimator, dims
        self._inputs: Inputs | None = None

    @property
    def inputs(self) -> Inputs:
        assert self._inputs is not None, "no data have been read"
        return self._inputs

    def parameters(self, theta: Any, name: str, K: int | None = None) -> NDArray[np.float64]:
        """``(K, d)``"""
        given = self.estimator.truth(theta, name)
        found = parameters(theta, name, given.names, K, given.width)
        return self._checked(found.values, found.names, name)

    def for_simulator(self, theta: Any, name: str, K: int | None = None) -> Any:
        """The parameters, checked, in the user's own type and the estimator's order."""
        self.parameters(theta, name, K)
        return for_simulator(theta, name, self.estimator.parameter_names)

    def __call__(
        self, theta: Any, Z: Any, X: Any, names: tuple[str, str], simulated: bool = False
    ) -> tuple[NDArray[np.float64], Collection]:
        """The parameters ``(K, d)`` and their data sets. ``names`` are theirs, for messages."""

        def against(geometry: Geometry) -> Data:
            truth = self.estimator.truth(theta, names[0])
            return read(Z, geometry, theta=truth, dims=self.dims, name=names[1], several=True, simulated=simulated, X=X)

        if self._inputs is None:
            self._inputs = self._learned(against(self._start()), names[1])
        data = against(self._inputs.geometry)
        return self._checked(data.theta, data.names, names[0]), data.sets

    def _checked(self, theta: NDArray, names: tuple[str, ...] | None, name: str) -> NDArray[np.float64]:
        self.estimator = self.estimator.with_names(names, theta.shape[1])
        self.estimator.check_truth(theta, name)
        return theta

    def _start(self) -> Geometry:
        if self.estimator.fit:
            return self.estimator.fit.inputs.geometry
        return Geometry(None, self.estimator.network.grid_rank(), upright=False)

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
        return inputs_for(self.estimator, geometry, int(first.sets.m.max()), name)
