"""Estimators applied to simulations whose truth is known, as upstream's tables."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .. import checks
from ..data import labelled
from ..data.sets import Collection, column_names, parameters, several
from ..estimators.base import (
    Ensemble,
    Estimator,
    IntervalEstimator,
    ModelClassifier,
    PointEstimator,
    QuantileEstimator,
    members_of,
)
from ..estimators.losses import truths
from ..evaluation import Evaluator, Options, read
from ..inference.estimate import estimates
from ..inference.intervals import interval_levels, quantiles_of
from ..inference.posterior import draws
from ..interop.inference import assess_tables, draws_posterior, is_network, upstream_options
from .metrics import summary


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
    """

    estimates: pd.DataFrame
    runtimes: pd.DataFrame
    """The seconds that each estimator took over all the data sets."""
    samples: pd.DataFrame | None = None

    @classmethod
    def joined(cls, tables: Sequence[tuple[Any, ...]]) -> Assessment:
        """From each estimator's estimates, run time, and draws or ``None``."""
        kinds = ([table for table in kind if table is not None] for kind in zip(*tables, strict=True))
        return cls(*(pd.concat(kind, ignore_index=True) for kind in kinds if kind))

    def _title(self) -> str:
        return f"Assessment on {len(self.estimates[['k', 'j']].drop_duplicates())} data sets"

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
    group = named_estimators(estimator, estimator_names)
    neural = [members_of(e, function="assess")[0] for _, e in group if not callable(e)]
    Z = _aligned(Z, parameters)
    tables: list[tuple] = []
    for name, one in group:
        if is_network(one):
            drawn = {"N": N} if draws_posterior(one) else {"probs": probs}
            labelling = {"estimator_name": name, "parameter_names": parameter_names}
            given = upstream_options(options) | drawn | labelling
            tables.append(assess_tables(one, parameters, Z, X, options.get("dims"), seed, **given))
            continue
        first = next(iter(neural), None) if callable(one) else members_of(one)[0]
        data = read(first, Z, X, options)[0] if first else several(Z)
        theta, labels = _truth(first, parameters, len(data), parameter_names)
        start = time.perf_counter()
        if callable(one):
            values = [np.atleast_1d(one(z)) for sets in data.blocks() for z in sets.split()]
            columns, samples = {"estimate": np.reshape(values, theta.shape)}, None
        else:
            evaluator = Evaluator.of(members_of(one), options, verbose)
            for member in members_of(one):
                evaluator.network(member)
            start = time.perf_counter()
            columns, samples = _results(one, evaluator, data, probs, checks.integer("N", N), seed)
        runtime = pd.DataFrame({"runtime": [time.perf_counter() - start]})
        table, sampled = _tables(None if callable(one) else first, data, theta, labels, columns, samples)
        frames = (table, runtime, sampled)
        tables.append(tuple(t if t is None or name is None else t.assign(estimator=name) for t in frames))
    return Assessment.joined(tables)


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


def _aligned(Z: Any, theta: Any) -> Any:
    """Labelled data in the order of labelled parameters."""
    if labelled.is_labelled(Z) and labelled.is_labelled(theta):
        return Z.sel({dim: theta[dim] for dim in theta.indexes if dim in Z.indexes and not _same(Z, theta, dim)})
    return Z


def _same(a: Any, b: Any, dim: Any) -> bool:
    return bool(a.indexes[dim].equals(b.indexes[dim]))


def _truth(estimator: Estimator | None, given: Any, K: int, names: Any) -> tuple[NDArray, tuple[str, ...]]:
    d = len(estimator.names) if estimator and not isinstance(estimator, ModelClassifier) else 1
    count = 1 if np.size(given) == d else K
    if estimator:
        theta, own = truths(estimator, given, "parameters", count, bounded=False), estimator.names
    else:
        theta = parameters(given, "parameters", count, None)
        own = column_names(given) or tuple(f"θ{j + 1}" for j in range(theta.shape[1]))
    labels = own if names is None else checks.names("parameter_names", names)
    if len(labels) != len(own):
        raise ValueError(f"parameter_names has {len(labels)} names for the {len(own)} of {own}")
    return np.broadcast_to(theta, (K, theta.shape[1])), labels


def _results(
    estimator: Estimator | Ensemble, evaluator: Evaluator, data: Collection, probs: Any, N: int, seed: Any
) -> tuple[dict[str, Any], NDArray | None]:
    """Columns shaped ``(K, d)`` or ``(K, d, levels)``, and any draws."""
    first, samples = members_of(estimator)[0], None
    if isinstance(first, QuantileEstimator) and not isinstance(first, IntervalEstimator):
        values = quantiles_of(estimator, evaluator, data, first.probs, "assess")
        return {"prob": np.broadcast_to(first.probs, values.shape), "estimate": values}, None
    if isinstance(first, ModelClassifier):
        return {"probability": estimates(estimator, evaluator, data)}, None
    columns: dict[str, Any] = {}
    if isinstance(first, PointEstimator):
        columns["estimate"] = estimates(estimator, evaluator, data)
    elif not isinstance(first, IntervalEstimator):
        samples = draws(estimator, evaluator, data, N, np.random.default_rng(seed))
        columns["estimate"] = samples.mean(axis=1)
    if probs is not None or isinstance(first, IntervalEstimator):
        low, high = levels = interval_levels(estimator, probs)
        if samples is None:
            ends = np.moveaxis(quantiles_of(estimator, evaluator, data, levels, "assess with probs"), -1, 0)
        else:
            ends = np.quantile(samples, levels, axis=1)
        columns |= {"lower": ends[0], "upper": ends[1], "α": np.full(ends[0].shape, round(1 - high + low, 12))}
    return columns, samples


def _tables(
    estimator: Estimator | None,
    data: Collection,
    theta: NDArray,
    labels: tuple[str, ...],
    columns: dict[str, Any],
    samples: NDArray | None,
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Long tables, grouped by parameter."""
    names = np.array(labels, dtype=object)
    groups = pd.DataFrame(theta).groupby(list(range(theta.shape[1])), sort=False)
    k, j = groups.ngroup().to_numpy() + 1, groups.cumcount().to_numpy() + 1

    def long(values: dict[str, NDArray]) -> pd.DataFrame:
        cubes = np.broadcast_arrays(*(v.reshape(v.shape + (1,) * (3 - v.ndim)) for v in values.values()))
        return pd.DataFrame({name: cube.transpose(1, 0, 2).ravel() for name, cube in zip(values, cubes, strict=True)})

    table = {"m": data.m, "k": k, "j": j}
    if isinstance(estimator, ModelClassifier):
        chosen, truth = names[columns["probability"].argmax(axis=1)], names[theta[:, 0].astype(int)]
        table |= {"model": names[None]} | columns | {"estimate": chosen, "truth": truth}
    else:
        before = ("prob", "estimate") if "estimate" in columns else ("lower", "upper")
        table |= {"parameter": names[None]} | {name: columns[name] for name in before if name in columns}
        table |= {"truth": theta} | {name: value for name, value in columns.items() if name not in before}
    if data.tau is not None:
        table["tau"] = data.tau
    if samples is None:
        return long(table), None
    draw = np.arange(1, samples.shape[1] + 1).reshape(1, 1, -1)
    codes = np.arange(len(labels))[None]
    sampled = long(
        {"parameter": codes, "truth": theta, "draw": draw, "value": samples.transpose(0, 2, 1), "k": k, "j": j}
    )
    sampled["parameter"] = pd.Categorical.from_codes(sampled["parameter"], labels)
    return long(table), sampled
