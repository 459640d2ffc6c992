"""Estimators applied to simulations whose truth is known, as upstream's tables."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, Unpack

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from .. import checks
from ..data.aliases import AnyData, Seed, Table
from ..data.collection import Collection
from ..data.dimensions import Geometry
from ..data.graphs import for_user
from ..data.read import Data, read
from ..data.single import renamed
from ..data.tables import Given, column_names, default_names, vector
from ..estimators.base import Columns, Group, Trial
from ..evaluation import Call, Evaluator, Options, check_options
from ..interop.inference import assess_tables, draws_posterior, is_network, kind_of, upstream_options
from .metrics import summary

TABLES = ("estimates", "runtimes", "samples", "flagged")

Assessable: TypeAlias = Group | Callable[[Any], Table]
"""A neural estimator or an ensemble, or a function from one data set to its estimates."""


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
    """A row for each estimator, data set and parameter, and for each level of a quantile estimator."""
    runtimes: pd.DataFrame
    """The seconds that each estimator took over all the data sets."""
    samples: pd.DataFrame | None = None
    """A row for each posterior draw of each parameter, if any estimator gives draws."""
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
    estimator: Assessable | Sequence[Assessable] | Mapping[str, Assessable],
    parameters: Table,
    Z: AnyData,
    X: Table | None = None,
    *,
    estimator_names: str | Sequence[str] | None = None,
    parameter_names: Sequence[str] | None = None,
    probs: ArrayLike | None = None,
    N: int = 1000,
    seed: Seed = None,
    verbose: bool = True,
    **options: Unpack[Options],
) -> Assessment:
    """Apply estimators to simulated data, and set their results beside the true parameters.

    ``risk``, ``bias``, ``rmse``, ``coverage`` and the plots all read the result. Use simulations that played no part in
    training.

    Args:
        estimator: A trained estimator or ensemble, a Julia estimator from ``jl``, or a plain function from one data set
            ``(m, *replicate)`` to its estimates ``(d,)``. Several of these may be compared, in a list or a dict by
            name.
        parameters: The true parameters ``(K, d)``, or one vector ``(d,)`` for all the data sets. For a classifier they
            are the labels ``(K,)`` of the true models.
        Z: K data sets of m replicates, as ``(K, m, *replicate)`` or a list.
        X: The set-level inputs ``(K, q)``, such as covariates, if the estimator was trained with any.
        estimator_names: A name for each estimator. By default they are the keys of a dict, or ``estimator1``,
            ``estimator2`` and so on for a list of several.
        parameter_names: The d names to show in the tables, in place of the estimator's own.
        probs: The levels of the two ends of an interval, such as ``(0.025, 0.975)``. This adds intervals to the table
            of a posterior, ratio or calibrated point estimator. A quantile estimator always gives all its levels.
        N: The number of draws that a posterior or ratio estimator gives for each data set.
        seed: An integer or a numpy generator, which makes those draws repeatable.
        verbose: Say which engine was chosen, if it is chosen now.
        **options: ``tau``, ``dims``, ``extrapolate``, ``batchsize``, ``use_gpu`` and ``engine``, as in ``estimate``.

    Returns:
        An ``Assessment``, whose table ``estimates`` has a row for each estimator, data set and parameter. It prints as
        a short summary.

    Examples:
        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.PointEstimator(ne.nn.mlp(), parameter_names=["mu"])
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=200, epochs=1, seed=1, verbose=False)
        >>> rng = np.random.default_rng(2)
        >>> theta = sampler(100, rng)
        >>> Z = simulator(theta, rng)
        >>> assessment = ne.assess({"neural": estimator, "mean": np.mean}, theta, Z, verbose=False)
        >>> list(assessment.estimates.columns)
        ['m', 'k', 'j', 'parameter', 'estimate', 'truth', 'estimator']
        >>> ne.rmse(assessment).round(1).query("estimator == 'mean'")  # In theory 1 / √20 = 0.22.
          estimator parameter  rmse
        1      mean        mu   0.2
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
