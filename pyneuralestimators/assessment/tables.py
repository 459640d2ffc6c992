"""Estimators applied to simulations whose truth is known, as upstream's tables."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .. import checks
from ..data.collection import Collection
from ..data.dimensions import Geometry
from ..data.graphs import for_user
from ..data.read import Data, read
from ..data.single import renamed
from ..data.tables import Given, column_names, default_names, vector
from ..estimators.base import Columns, Trial
from ..evaluation import Call, Evaluator, Options, check_options
from ..interop.inference import assess_tables, draws_posterior, is_network, kind_of, upstream_options
from .metrics import summary

TABLES = ("estimates", "runtimes", "samples", "flagged")


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    """The tables that ``assess`` gives. ``k`` numbers the distinct parameter vectors and ``j`` the data sets of each.

    | Estimator | Columns of ``estimates`` |
    |---|---|
    | Point | m, k, j, parameter, estimate, truth; with intervals also lower, upper, α |
    | Interval | m, k, j, parameter, lower, upper, truth, α |
    | Quantile | m, k, j, parameter, prob, estimate, truth |
    | Posterior, ratio | as for a point estimator; ``samples`` has parameter, truth, draw, value, k, j |
    | Classifier | m, k, j, model, probability, estimate (the chosen model), truth |

    Counts start at 1, as in R. Named estimators add the column ``estimator``, and censoring levels the column ``tau``.
    Each table is an attribute, and as in R an item too: ``assessment["estimates"]``.
    """

    estimates: pd.DataFrame
    runtimes: pd.DataFrame
    """The seconds that each estimator took over all the data sets."""
    samples: pd.DataFrame | None = None
    kind: str = "point"
    """``"point"``, ``"interval"``, ``"quantile"``, ``"posterior"``, ``"ratio"`` or ``"classifier"``; or ``"mixed"``."""
    flagged: pd.DataFrame | None = None
    """The k, j and reason of each data set that is unlike the training data. They are assessed like the others."""

    @classmethod
    def joined(cls, parts: Mapping[str | None, Assessment]) -> Assessment:
        """Those of several estimators, by name."""
        kinds = {part.kind for part in parts.values()}
        if "classifier" in kinds and len(kinds) > 1:
            raise TypeError("a ModelClassifier can be assessed only beside other classifiers")
        joined = []
        for table in TABLES:
            found = {name: part[table] for name, part in parts.items() if part[table] is not None}
            frames = [frame if name is None else frame.assign(estimator=name) for name, frame in found.items()]
            joined.append(pd.concat(frames, ignore_index=True) if frames else None)
        return cls(joined[0], joined[1], joined[2], kinds.pop() if len(kinds) == 1 else "mixed", joined[3])

    def __getitem__(self, table: str) -> Any:
        if table not in TABLES:
            raise KeyError(f"an assessment has the tables {', '.join(TABLES)}; got {table!r}")
        return getattr(self, table)

    def _title(self) -> str:
        title = f"Assessment on {len(self.estimates[['k', 'j']].drop_duplicates())} data sets"
        if self.flagged is None or self.flagged.empty:
            return title
        return f"{title}, of which {len(self.flagged[['k', 'j']].drop_duplicates())} are flagged"

    def __repr__(self) -> str:
        return f"{self._title()}\n{summary(self).to_string(index=False, float_format='{:.4g}'.format)}"

    def _repr_html_(self) -> str:
        return f"<strong>{self._title()}</strong>{summary(self).to_html(index=False, float_format='{:.4g}'.format)}"


def assess(
    estimator: Any,
    parameters: Any,
    Z: Any,
    X: Any = None,
    *,
    estimator_names: str | Sequence[str] | None = None,
    parameter_names: Sequence[str] | None = None,
    probs: Any = None,
    N: int = 1000,
    seed: Any = None,
    verbose: bool = True,
    **options: Unpack[Options],
) -> Assessment:
    """Apply an estimator, or a list or dict of them, to K data sets with their ``parameters`` ``(K, d)``.

    One parameter vector may stand for all the data sets; otherwise there is a row for each, and none is recycled.
    A plain function from one data set to its estimate may stand among the estimators, and so may a Julia estimator
    from ``jl``. ``probs`` adds intervals. A posterior or ratio estimator gives ``N`` draws, from ``seed``.
    ``parameter_names`` relabels the tables.
    """
    check_options(options)
    estimators = named_estimators(estimator, estimator_names)
    if parameter_names is not None:
        parameter_names = checks.names("parameter_names", parameter_names)
    ours = {name: one for name, one in estimators if not is_network(one) and not callable(one)}
    calls = {name: Call("assess", one, options, verbose) for name, one in ours.items()}

    parts = {}
    for name, one in estimators:
        if name in calls:
            parts[name] = _of_estimator(calls[name], parameters, Z, X, parameter_names, probs, N, seed)
        elif is_network(one):
            keywords = upstream_options(options) | ({"N": N} if draws_posterior(one) else {"probs": probs})
            tables = assess_tables(one, parameters, Z, X, options.get("dims"), seed, parameter_names, **keywords)
            parts[name] = Assessment(*tables, kind=kind_of(one))
        else:
            beside = next(iter(calls.values()), None)
            parts[name] = _of_function(one, beside, parameters, Z, X, parameter_names, options)
    return Assessment.joined(parts)


def named_estimators(estimator: Any, names: str | Sequence[str] | None) -> list[tuple[str | None, Any]]:
    """One estimator, or a list or dict of them, each with its name. A lone one need have none."""
    if isinstance(estimator, Mapping):
        estimator, names = list(estimator.values()), names or list(estimator)
    group = list(estimator) if isinstance(estimator, list | tuple) else [estimator]
    if names is None and len(group) == 1:
        return [(None, group[0])]
    names = checks.names(
        "estimator_names", [f"estimator{i + 1}" for i in range(len(group))] if names is None else names
    )
    if len(names) != len(group):
        raise ValueError(f"estimator_names has {len(names)} names for {len(group)} estimators")
    return list(zip(names, group, strict=True))


def _read(call: Call, theta: Any, Z: Any, X: Any, names: Sequence[str] | None) -> tuple[Data, Sequence[str]]:
    """The data with their truth, and the names that the tables are to show."""
    shown = renamed(call.first.names, names) or ()
    truth = replace(call.first.truth(theta, "parameters"), shared=True)
    if truth.names and set(column_names(theta) or ()) == set(shown):
        truth = replace(truth, names=shown)
    data = call.read(Z, X, truth)
    call.first.check_truth(data.theta, "parameters", bounded=False)
    return data, shown


def _of_estimator(
    call: Call, theta: Any, Z: Any, X: Any, names: Sequence[str] | None, probs: Any, N: int, seed: Any
) -> Assessment:
    data, shown = _read(call, theta, Z, X, names)
    labels, N, rng = np.array([shown], dtype=object), checks.integer("N", N), np.random.default_rng(seed)

    def assessed(run: Evaluator, sets: Collection) -> tuple[Columns, NDArray | None]:
        return call.first.assessed(call.group, run, Trial(sets, data.theta, labels, probs, N, rng))

    for member in call.group.members:  # Building a network is no part of its run time.
        call.run.network(member)
    start = time.perf_counter()
    (columns, draws), reasons = call.on_simulations(assessed, data.sets)
    result = _assessment(data, shown, columns, draws, time.perf_counter() - start, call.first.kind)
    flagged = pd.DataFrame(_counts(data.theta)).iloc[list(reasons)].assign(reason=list(reasons.values()))
    return replace(result, flagged=flagged.reset_index(drop=True))


def _of_function(
    function: Any, beside: Call | None, theta: Any, Z: Any, X: Any, names: Sequence[str] | None, options: Options
) -> Assessment:
    """It gets the data as the estimator ``beside`` it does, if there is one."""
    if beside:
        data, shown = _read(beside, theta, Z, X, names)
    else:
        truth = Given(theta, "parameters", width=len(names) if names else None, shared=True)
        if set(column_names(theta) or ()) == set(names or ()):
            truth = replace(truth, names=names)
        data = read(Z, Geometry(None, upright=False), theta=truth, dims=options.get("dims"), several=True)
        shown = names or data.names or default_names(data.theta.shape[1])

    start = time.perf_counter()
    own = beside.first.names if beside else data.names
    estimates = data.sets.map(lambda z: vector(function(for_user(z)), "the function's result", own))
    seconds = time.perf_counter() - start
    if {len(estimate) for estimate in estimates} != {data.theta.shape[1]}:
        raise ValueError(f"the function must return a value for each of {tuple(shown)}; got {estimates[0]}")
    columns = {"parameter": np.array([shown], dtype=object), "estimate": np.array(estimates), "truth": data.theta}
    return _assessment(data, shown, columns, None, seconds, "point")


def _assessment(
    data: Data, names: Sequence[str], columns: Columns, draws: NDArray | None, seconds: float, kind: str
) -> Assessment:
    counts = _counts(data.theta)
    inputs = {name: values for name, values in data.sets.per_set.items() if name != "X"}
    table = _long({"m": data.sets.m, **counts, **columns, **inputs})
    runtime = pd.DataFrame({"runtime": [seconds]})
    if draws is None:
        return Assessment(table, runtime, None, kind)

    codes = np.arange(len(names))[None]
    numbers = np.arange(1, draws.shape[1] + 1).reshape(1, 1, -1)
    samples = _long({"parameter": codes, "truth": data.theta, "draw": numbers, "value": draws.swapaxes(1, 2), **counts})
    samples["parameter"] = pd.Categorical.from_codes(samples["parameter"], list(names))
    return Assessment(table, runtime, samples, kind)


def _counts(theta: NDArray) -> Columns:
    groups = pd.DataFrame(theta).groupby(list(range(theta.shape[1])), sort=False)
    return {"k": groups.ngroup().to_numpy() + 1, "j": groups.cumcount().to_numpy() + 1}


def _long(columns: Columns) -> pd.DataFrame:
    """A table that is grouped by parameter, from columns whose axes are the data sets, parameters and levels."""
    cubes = np.broadcast_arrays(
        *(values.reshape(values.shape + (1,) * (3 - values.ndim)) for values in columns.values())
    )
    return pd.DataFrame({name: cube.swapaxes(0, 1).ravel() for name, cube in zip(columns, cubes, strict=True)})
