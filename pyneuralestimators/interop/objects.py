"""Networks and weights to and from Julia and R."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from .. import checks
from ..data.collection import Collection
from ..data.dimensions import Geometry
from ..data.inputs import Inputs
from ..data.layout import join_weights
from ..data.scaling import Affine
from ..engines import JuliaNetwork
from ..engines.julia.engine import upstream_estimator
from ..engines.julia.runtime import call
from ..estimators import Ensemble, Estimator, PointEstimator, PosteriorEstimator
from ..estimators.base import Group, accepted, kinds
from ..estimators.build import Architecture, built, inputs_for, with_layers, with_probe
from ..estimators.families import UPSTREAMS
from ..estimators.fit import Fit
from ..estimators.link import Link
from ..io import archive
from ..io.archive import StrPath
from ..nn.base import Network
from .folding import NO_FULL_COVARIANCES, check_plain, folded
from .states import State, same_shapes

if TYPE_CHECKING:
    from juliacall import AnyValue

    from .values import Value

Kind = TypeVar("Kind", bound=Estimator | Ensemble)
Arrays = list[tuple[str, NDArray]]
"""Those of a state, each with the name of its field."""

MOST_PARAMETERS = 64
"""The most parameters that a state is tried with, where the estimator does not say how many it has."""


def juliaeval(source: str) -> Estimator | Ensemble | JuliaNetwork | Value:
    """Run Julia source, with NeuralEstimators and Flux loaded, so as to define an estimator or a network in Julia.

    An estimator or a network keeps its source, with the earlier statements that it depends on and the present values of
    the global variables in its functions, so later Julia code cannot change it. ``train`` runs the source again under
    its seed to draw the initial weights.

    Args:
        source: Julia code. Its variables last between calls, and are shared with ``jl.eval``.

    Returns:
        The value of the last line. One of upstream's estimators comes back as an untrained estimator of this package,
        and a Flux network as a ``network`` for one. Any other value comes back as from ``jl.eval``.

    Examples:
        >>> import pyneuralestimators as ne
        >>> estimator = ne.juliaeval("PointEstimator(DeepSet(Dense(1 => 16, relu), Dense(16 => 1)))")
        >>> isinstance(estimator, ne.PointEstimator)
        True
        >>> ne.juliaeval("1 + 1")
        2
    """
    if not isinstance(source, str):
        raise TypeError(f"juliaeval takes Julia source as a string; got {type(source).__name__}")
    return _wrapped(*call("juliaeval", source))


def _wrapped(value: Any, source: str, variables: Any) -> Any:
    kind = call("kind", value)
    if not kind:
        return value
    if kind == "Ensemble":
        members = enumerate(value.estimators, start=1)
        return Ensemble([_wrapped(member, call("member_source", source, j), variables) for j, member in members])
    ndim, deepset, whole, linear_input, linear_output, probs = call("describe", value)
    constants = np.array(call("capture", value, source, variables))
    network = JuliaNetwork(
        source, ndim, deepset, whole, linear_input, linear_output, constants if constants.size else None
    )
    if kind == "Network":
        return network
    if kind in UPSTREAMS:
        return PosteriorEstimator(network, q=kind)
    settings: dict[str, Any] = {"probs": [float(p) for p in probs.split()]} if probs else {}
    return next(ours for ours in kinds() if ours.__name__ == kind)(network, **settings)


def juliaestimator(estimator: Estimator | Ensemble) -> AnyValue:
    """Copy a trained estimator into upstream's own Julia type.

    The changes of scale are folded into the weights, and finite bounds become a ``Compress`` layer. The adjustment that
    ``calibrate`` made is left behind. An estimator that upstream cannot express is an error that says why.

    Args:
        estimator: A trained estimator or ensemble of this package.

    Returns:
        A live Julia estimator that takes raw data, in Julia's layout or through the functions of ``jl``.

    Examples:
        >>> import pyneuralestimators as ne
        >>> theta = np.random.default_rng(1).normal(size=(500, 1))
        >>> Z = np.random.default_rng(2).normal(theta, 1, (500, 10))
        >>> data = dict(theta_train=theta[:400], Z_train=Z[:400], theta_val=theta[400:], Z_val=Z[400:])
        >>> network = ne.nn.DeepSet(ne.nn.Dense(16, "relu"), ne.nn.Dense(1))
        >>> estimator = ne.train(network, **data, epochs=5, seed=1, verbose=False)
        >>> ne.jl.estimate(ne.juliaestimator(estimator), Z[:3, :, None]).shape
        (3, 1)
    """
    group, members = accepted(estimator, "juliaestimator"), []
    for member in group.members:
        plan = built(member, "julia", use_gpu=False).plan  # Building it checks that it answers as it was trained to.
        weights, compress = folded(member, plan)
        value = upstream_estimator(plan, weights, statistics=True)
        members.append(call("compressed", value, member.trained.link.bounds.astype(np.float32)) if compress else value)
    return members[0] if group is group.first else call("ensemble", *members)


def savestate(estimator: Estimator | Ensemble, filename: StrPath) -> None:
    """Write the weights of ``juliaestimator(estimator)``, for ``loadstate`` in R or ``Flux.loadmodel!`` in Julia.

    This needs Julia. To keep a whole estimator for use in Python, use ``save``.

    Args:
        estimator: A trained estimator or ensemble of this package.
        filename: The BSON file to write. One that exists is replaced.

    Examples:
        >>> import pyneuralestimators as ne
        >>> theta = np.random.default_rng(1).normal(size=(500, 1))
        >>> Z = np.random.default_rng(2).normal(theta, 1, (500, 10))
        >>> data = dict(theta_train=theta[:400], Z_train=Z[:400], theta_val=theta[400:], Z_val=Z[400:])
        >>> network = ne.nn.DeepSet(ne.nn.Dense(16, "relu"), ne.nn.Dense(1))
        >>> estimator = ne.train(network, **data, epochs=5, seed=1, verbose=False)
        >>> ne.savestate(estimator, "weights.bson")
    """
    content = np.array(call("state_bytes", juliaestimator(estimator))).tobytes()
    archive.replace_file(filename, lambda file: file.write(content))


@overload
def loadstate(
    estimator: Kind, filename: StrPath, replicate: Sequence[int] | None = None, q: int = 0, *, flux: str | None = None
) -> Kind: ...
@overload
def loadstate(
    estimator: Network,
    filename: StrPath,
    replicate: Sequence[int] | None = None,
    q: int = 0,
    *,
    flux: str | None = None,
) -> PointEstimator: ...
def loadstate(
    estimator: Any, filename: StrPath, replicate: Sequence[int] | None = None, q: int = 0, *, flux: str | None = None
) -> Estimator | Ensemble:
    """Give an estimator the weights in a state: a BSON file from R, from Julia, or from ``savestate``.

    This needs Julia. A state does not record the activation functions, so only shapes, strides and padding are checked.

    Args:
        estimator: An estimator or ensemble with the same layers as the one that was saved. A bare network is taken for
            a ``PointEstimator``.
        filename: The BSON file. Only its numbers are read, so no code in it runs.
        replicate: The shape of one replicate, such as ``(16, 16)``. An untrained estimator needs it.
        q: The number of columns of ``X``, for an untrained estimator that takes it.
        flux: The version of Flux that trained it, such as ``"0.16.9"``. Only a ``LayerNorm`` from R or Julia needs it.

    Returns:
        A trained copy of ``estimator``. With layers from ``nn``, it runs on any engine.

    Examples:
        >>> import pyneuralestimators as ne
        >>> ne.jl.savestate(ne.jl.eval("PointEstimator(Dense(Float32[2 3]))"), "weights.bson")
        >>> estimator = ne.loadstate(ne.nn.Dense(1), "weights.bson", replicate=(2,))
        >>> ne.estimate(estimator, [1.0, 1.0])
        array([5.])
    """
    group: Group = accepted(PointEstimator(estimator) if isinstance(estimator, Network) else estimator, "loadstate")
    if group.first.encodings:
        raise ValueError(f"upstream has no counterpart of {group.first.encodings}; encode the data yourself instead")
    if group.first.fit is None and replicate is None:
        raise ValueError("a state does not record the shape of a replicate; pass it, as in replicate=(16, 16)")
    if group.first.head_kind == "gaussians":
        raise ValueError(NO_FULL_COVARIANCES)
    state = State.read(filename, flux)
    size, left_over = divmod(len(state.arrays), len(group.members))
    if left_over:
        raise ValueError(
            f"the state has {len(state.arrays)} arrays, which {len(group.members)} like members cannot share"
        )

    loaded, networks = [], []
    for j, member in enumerate(group.members):
        inputs = member.trained.inputs if replicate is None else _inputs(member, replicate, q)
        check_plain(inputs)
        member = _fitted(member, state.arrays[j * size : (j + 1) * size], inputs.unscaled())
        network = built(member, "julia", use_gpu=False)
        loaded.append(with_probe(member, network))
        networks.append(upstream_estimator(network.plan, member.trained.weights))
    state.check_settings(State.of(tuple(networks)))
    return loaded[0] if group is group.first else Ensemble(loaded)


def _inputs(estimator: Estimator, replicate: Sequence[int], q: int) -> Inputs:
    """The sizes of the network's inputs follow from encoding a data set, so one is made up."""
    shape = tuple(checks.integer("replicate", n) for n in replicate)
    inputs = inputs_for(estimator, Geometry(shape, q=checks.integer("q", q, 0)), largest_m=2)
    rng = np.random.default_rng(0)
    example = Collection.of(rng.normal(size=(1, 2 if inputs.deepset else 1, *shape)), per_set={"X": np.zeros((1, q))})
    return estimator.network.scaled(inputs, list(example.blocks()), rng)


def _fitted(estimator: Estimator, arrays: Arrays, inputs: Inputs) -> Estimator:
    levels = dict(arrays).get("probs")
    if levels is not None and not np.array_equal(levels, np.array(estimator.levels, "f4")):
        raise ValueError(f"the state is of an interval or quantile estimator with probs={levels.tolist()}")
    arrays = [(name, array) for name, array in arrays if name != "probs"]

    # Julia source holds its own Compress, unless that follows a head that we add.
    ends_in_compress = [name for name, _ in arrays[-3:]] == ["a", "b", "k"]
    in_source = estimator.network.has_head or (estimator.network.is_code and not estimator.levels)
    compress = ends_in_compress and not in_source
    if compress:
        estimator = _with_bounds(estimator, *(array for _, array in arrays[-3:]))
        arrays = arrays[:-3]

    estimator = _sized(estimator, inputs, [array.shape for _, array in arrays])
    link = Link.onto(estimator.limits, Affine.identity(len(estimator.names)), compress)
    return replace(estimator, fit=Fit(join_weights([array for _, array in arrays]), inputs, link), calibration=None)


def _with_bounds(estimator: Estimator, lower: NDArray, upper: NDArray, steepness: NDArray) -> Estimator:
    bounds = np.column_stack([lower, upper]).astype(float)
    if (steepness != 1).any() or not np.allclose(bounds, estimator.bounds or bounds):
        raise ValueError(f"the state ends in Compress with k={steepness}; k=1 and bounds={bounds.tolist()} fit")
    return replace(estimator, bounds=estimator.bounds or bounds)


def _sized(estimator: Estimator, inputs: Inputs, shapes: list[tuple[int, ...]]) -> Estimator:
    """With the layers whose arrays have ``shapes``. A state does not say how many parameters there are, or its m."""
    known = len(estimator.names or estimator.bounds or ())
    nearest, problem = -2, ""
    for d, largest_m in itertools.product([known] if known else range(1, MOST_PARAMETERS + 1), (2, 1)):
        candidate = with_layers(estimator.with_names(None, d), inputs, largest_m)
        try:
            wanted = Architecture.of(candidate, inputs).plan.shapes
        except ValueError as error:
            agreeing, objection = -1, str(error)
        else:
            if same_shapes(wanted, shapes):
                return candidate
            agreeing = sum(ours == theirs for ours, theirs in zip(wanted, shapes, strict=False))
            objection = f"the network has the arrays {list(wanted)}"
        if agreeing > nearest:
            nearest, problem = agreeing, objection
    raise ValueError(f"the state does not fit: {problem}. A network that fits has the arrays {shapes}")
