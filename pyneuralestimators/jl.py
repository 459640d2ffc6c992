"""The thin layer: NeuralEstimators.jl's own functions on live Julia objects, under the R package's names.

Arrays are in this package's layout, going in and coming out. Upstream's defaults hold, and there are no checks but
those that keep upstream from giving a wrong number in silence. Any other export of upstream is an attribute too, as in
``jl.PiecewiseEstimator([small, large], [30])`` or ``jl.interval(estimator, Z)``.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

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


def eval(source: str) -> Any:
    """Run Julia source, with NeuralEstimators and Flux loaded, and return the live value of its last line.

    Its variables are shared with ``ne.juliaeval``.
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
    """Upstream's tables for an estimator, or a list or dict of them, on K data sets with their ``parameters``.

    There is a row of ``parameters`` for each data set, or one for all. ``keywords`` go to upstream's ``assess``.
    """
    parts = {}
    for name, one in named_estimators(estimator, estimator_names):
        if verbose and name:
            say(f"Running estimator {name}...")
        tables = inference.assess_tables(one, parameters, Z, X, dims, **keywords)
        parts[name] = Assessment(*tables, kind=inference.kind_of(one))
    return Assessment.joined(parts)


def tanhloss(k: float) -> str:
    """Julia source for upstream's ``tanhloss``, to pass as ``loss``."""
    return f"(x, y) -> tanhloss(x, y, {checks.positive('k', k)})"


def encodedata(Z: Any, c: float = 0) -> Any:
    """Upstream's encoding of data whose gaps are NaN, with the filled data and the mask along a new last axis."""
    if is_live(Z):
        return upstream("encodedata", Z, **({"c": float(c)} if c else {}))
    if is_list_of_data_sets(Z):
        return [encodedata(z, c) for z in Z]
    values = gaps_as_nan(Z, "Z").astype(np.float64)
    encoded = np.array(call("encoded", values.ravel(), float(c))).reshape(2, *values.shape)
    encoded = np.moveaxis(encoded, 0, -1)
    return with_labels_of(Z, encoded, encoding=["data", "mask"])


def datasets(Z: Any, ndim: int | None = None) -> Any:
    """``(K, m, *replicate)``, or a list of data sets, as a Julia vector of arrays in upstream's layout.

    ``ndim`` is the number of axes of a replicate that form a grid: by default two if it has as many, or else none.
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
    """Write ``Flux.state(estimator)`` as BSON, as the R package does."""
    content = np.array(call("state_bytes", Reader(estimator).estimator)).tobytes()
    archive.replace_file(filename, lambda file: file.write(content))


def loadstate(estimator: Any, filename: StrPath, *, flux: str | None = None) -> Any:
    """Overwrite the estimator's arrays with those of a state, and return it. See ``ne.loadstate`` for ``flux``."""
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
