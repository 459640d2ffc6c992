"""The thin layer: NeuralEstimators.jl's own functions on live Julia objects, under the R package's names.

Arrays are in this package's layout, going in and coming out. Upstream's defaults hold, and there are no checks but
those that keep upstream from giving a wrong number in silence. Any other export of upstream is an attribute too, as in
``jl.PiecewiseEstimator([small, large], [30])`` or ``jl.interval(estimator, Z)``.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from . import checks
from .assessment.tables import Assessment, named_estimators
from .data.arrays import gaps_as_nan, is_labelled, is_list_of_data_sets, numbers, with_labels_of
from .data.layout import grid_ranks, join_weights
from .data.single import Draws
from .engines.julia.runtime import call, is_live
from .interop import inference
from .interop.console import shown
from .interop.datasets import Reader, julia_sets
from .interop.graphs import spatialgraph
from .interop.inference import bootstrap, estimate, logratio, sampleposterior
from .interop.states import State
from .interop.training import train
from .interop.values import Export, to_numpy, upstream
from .io import archive
from .io.archive import StrPath
from .progress import say

if TYPE_CHECKING:
    import xarray as xr
    from juliacall import AnyValue

    from .interop.values import Value

__all__ = [
    "assess",
    "bootstrap",
    "datasets",
    "encodedata",
    "estimate",
    "eval",
    "loadstate",
    "logratio",
    "sampleposterior",
    "savestate",
    "spatialgraph",
    "tanhloss",
    "train",
]

_OF_TABLES = ("risk", "bias", "rmse", "coverage", "intervalscore", "plotestimates", "plotdistribution", "plotrisk")
"""These work on an assessment or a history, which are Python's, so they are this package's own."""
_OF_DRAWS = ("interval", "posteriormean", "posteriormedian", "posteriorquantile")
_OF_DATA = (*_OF_DRAWS, "quantiles", "summarystatistics", "logposterior", "spikeprobability")
_OF_MATRICES = ("adjacencymatrix", "expandgrid", "rowwisenorm", "maternchols", "paciorek", "simulategaussian")
"""These take matrices that are neither data nor parameters, and have one layout in every language."""


def eval(source: str) -> Value:
    """Run Julia source, with NeuralEstimators and Flux loaded.

    Args:
        source: Julia code. Its variables last between calls, and are shared with ``ne.juliaeval``.

    Returns:
        The value of the last line. Numbers, strings, tuples and ``nothing`` become Python's own. Anything else is a
        live Julia object, which the other functions of ``jl`` take.

    Examples:
        >>> from pyneuralestimators import jl
        >>> jl.eval("width = 2^3")
        8
        >>> jl.eval("Dense(2 => width)").weight.shape
        (8, 2)
    """
    if not isinstance(source, str):
        raise TypeError(f"jl.eval takes Julia source as a string; got {type(source).__name__}")
    return shown("run_in_session", source)


def assess(
    estimator: Any,
    parameters: Any,
    Z: Any,
    X: Any = None,
    *,
    estimator_names: str | Sequence[str] | None = None,
    dims: Sequence[str] | None = None,
    verbose: bool = True,
    **keywords: Any,
) -> Assessment:
    """Compare estimates with the parameters that the data were simulated from, through upstream's ``assess``.

    Args:
        estimator: A Julia estimator, or a list or dict of them.
        parameters: The true values, ``(K, d)``, or one row for all the data sets.
        Z: K data sets ``(K, m, *replicate)``, a list of them, one data set, or data that are already in Julia.
        X: Inputs that belong to a whole data set, ``(K, q)``.
        estimator_names: A name for each estimator. The keys of a dict serve too.
        dims: For an xarray, the dimensions that hold one replicate, in the order that the network takes them.
        verbose: Whether to print the name of each estimator as it is run.
        **keywords: Further arguments of upstream's ``assess``, such as ``parameter_names``.

    Returns:
        Upstream's tables in pandas, for ``risk``, ``rmse``, ``plotestimates`` and the rest.

    Examples:
        >>> from pyneuralestimators import jl
        >>> estimator = jl.eval("PointEstimator(DeepSet(identity, identity))")  # It gives the mean of the replicates.
        >>> Z = np.array([[[1.0], [2.0]], [[4.0], [6.0]]])
        >>> jl.assess(estimator, [[1.0], [5.0]], Z).estimates[["truth", "estimate"]]
           truth  estimate
        0    1.0       1.5
        1    5.0       5.0
    """
    parts = {}
    for name, one in named_estimators(estimator, estimator_names):
        if verbose and name:
            say(f"Running estimator {name}...")
        tables = inference.assess_tables(one, parameters, Z, X, dims, **keywords)
        parts[name] = Assessment(*tables, kind=inference.kind_of(one))
    return Assessment.joined(parts)


def tanhloss(k: float) -> str:
    """The loss tanh(|estimate − θ| / k), which leads to the posterior mode as k falls to zero.

    Args:
        k: A positive scale, in the units of the parameters.

    Returns:
        Julia source that calls upstream's ``tanhloss``, to pass to ``train`` as ``loss``.

    Examples:
        >>> from pyneuralestimators import jl
        >>> jl.tanhloss(0.1)
        '(x, y) -> tanhloss(x, y, 0.1)'
    """
    return f"(x, y) -> tanhloss(x, y, {checks.positive('k', k)})"


def encodedata(Z: Any, c: float = 0) -> NDArray[np.floating] | xr.DataArray | list[Any] | AnyValue:
    """Fill the gaps in data with a constant, and add a mask that says where they were, as upstream does.

    Args:
        Z: An array or xarray of any shape whose gaps are NaN, a list of data sets, or data that are already in Julia.
        c: The value to put in the gaps.

    Returns:
        An array ``(*Z.shape, 2)``, whose last axis holds the filled data and then the mask, which is 1 where ``Z`` was
        observed. An xarray gives an xarray, and a list gives a list. Julia's data stay in Julia and in its layout.

    Examples:
        >>> from pyneuralestimators import jl
        >>> jl.encodedata(np.array([2.5, np.nan]))
        array([[2.5, 1. ],
               [0. , 0. ]])
    """
    if is_live(Z):
        return upstream("encodedata", Z, **({"c": float(c)} if c else {}))
    if is_list_of_data_sets(Z):
        return [encodedata(z, c) for z in Z]
    values = gaps_as_nan(Z, "Z").astype(np.float64)
    encoded = np.array(call("encoded", values.ravel(), float(c))).reshape(2, *values.shape)
    encoded = np.moveaxis(encoded, 0, -1)
    return with_labels_of(Z, encoded, encoding=["data", "mask"])


def datasets(Z: Any, ndim: int | None = None) -> AnyValue:
    """Copy data to Julia, for those of upstream's functions that ``jl`` does not convert for.

    Args:
        Z: ``(K, m, *replicate)``, or a list of K data sets.
        ndim: The number of axes of a replicate that form a grid. By default it is two if a replicate has as many, and
            otherwise none.

    Returns:
        A Julia vector of K arrays, each with the replicates along its last axis. A grid gains an axis of channels.

    Examples:
        >>> from pyneuralestimators import jl
        >>> jl.datasets(np.zeros((5, 3, 8, 6)))[0].shape
        (8, 6, 1, 3)
    """
    if is_labelled(Z) or any(map(is_labelled, Z)):
        raise TypeError(
            "jl.datasets takes plain arrays; transpose labelled data to (K, m, *replicate) and pass the values"
        )
    Z = [numbers(z, "Z") for z in Z] if isinstance(Z, list | tuple) else numbers(Z, "Z")
    ranks = grid_ranks(Z[0].ndim - 1)
    if ndim not in (None, *ranks) or not ranks:
        raise ValueError(
            f"Z must be (K, m, *replicate), with ndim axes or more in a replicate; got {np.shape(Z[0])} each"
        )
    return julia_sets(Z, ranks[0] if ndim is None else ndim)


def savestate(estimator: Any, filename: StrPath) -> None:
    """Write the weights of a Julia estimator in the format of the R package, which is ``Flux.state`` as BSON.

    Args:
        estimator: A Julia estimator or network.
        filename: The file to write. One that exists is replaced.

    Examples:
        >>> from pyneuralestimators import jl
        >>> jl.savestate(jl.eval("Dense(2 => 1)"), "weights.bson")
    """
    content = np.array(call("state_bytes", Reader(estimator).estimator)).tobytes()
    archive.replace_file(filename, lambda file: file.write(content))


def loadstate(estimator: Any, filename: StrPath, *, flux: str | None = None) -> AnyValue:
    """Overwrite the weights of a Julia estimator with those that ``savestate`` wrote, here or in R.

    Args:
        estimator: A Julia estimator or network with the same layers as the one that was saved.
        filename: The BSON file. Only its numbers are read, so no code in it runs.
        flux: The version of Flux that trained it, such as ``"0.16.9"``. Only a ``LayerNorm`` from R or Julia needs it.

    Returns:
        ``estimator`` itself, with its new weights.

    Examples:
        >>> from pyneuralestimators import jl
        >>> jl.savestate(jl.eval("Dense(Float32[2 3])"), "weights.bson")
        >>> network = jl.loadstate(jl.eval("Dense(2 => 1)"), "weights.bson")
        >>> jl.estimate(network, np.array([[1.0, 1.0], [1.0, 0.0]]))
        array([[5.],
               [2.]])
    """
    state, own = State.read(filename, flux), State.of(Reader(estimator).estimator)
    state.check_arrays(own)
    state.check_settings(own)
    call("set_state!", estimator, join_weights([array for _, array in state.arrays]))
    return estimator


def _by_name(name: str, /, *arguments: Any, **keywords: Any) -> Any:
    """Call any other export. A matrix whose layout would be a guess is refused."""
    first: Any = arguments[0] if arguments else None
    if name in _OF_DATA and inference.is_network(first):
        estimator, Z, *more = arguments
        data = Reader(estimator, keywords.pop("dims", None))(Z, keywords.pop("X", None))
        return inference.apply(name, estimator, data, *more, **keywords)
    if name in _OF_DRAWS and not is_live(first):
        draws = Draws.read(first).values
        if draws.ndim > 2:
            return np.stack([_by_name(name, one, *arguments[1:], **keywords) for one in draws])
        arguments = (draws.T, *arguments[1:])
    elif name not in _OF_MATRICES and any(map(_is_matrix, [*arguments, *keywords.values()])):
        raise TypeError(
            f"jl.{name} takes arrays in Julia's layout; convert data with jl.datasets, and make other matrices with "
            "jl.eval('Matrix')(array)"
        )
    result = upstream(name, *arguments, **keywords)
    array = to_numpy(result)
    if array is not None and name in ("posteriormean", "posteriormedian"):
        return array.ravel()
    return result if array is None or call("is_sets", result) else array


def _is_matrix(value: Any) -> bool:
    if isinstance(value, list | tuple | Mapping):
        return any(map(_is_matrix, value.values() if isinstance(value, Mapping) else value))
    return not is_live(value) and getattr(value, "ndim", 0) > 1


def __getattr__(name: str) -> Any:
    if name in _OF_TABLES:
        return getattr(import_module(__package__), name)
    if "_" in name or not call("is_exported", name):  # None has an underscore, so most probing starts no Julia.
        raise AttributeError(f"NeuralEstimators.jl exports no {name!r}; jl.eval reaches any other Julia name")
    return Export(name, _by_name)
