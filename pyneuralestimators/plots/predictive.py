"""The check of a fitted model against one data set."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
import pandas as pd

from .. import checks
from ..assessment.predictive import SITE_VARIOGRAM, predictive_table
from ..data.aliases import AnyData, Seed, Table
from ..data.arrays import is_pandas
from ..data.tables import column_names
from ..estimators import Ensemble, Estimator
from ..evaluation import Call, Options
from ..inference.simulating import Lookalikes
from .canvas import Canvas, Panels, colour, literal


def checkmodel(
    estimator: Estimator | Ensemble,
    Z: AnyData,
    simulator: Callable[..., Any],
    X: Table | None = None,
    *,
    B: int = 400,
    simulator_args: Sequence[Any] | None = None,
    simulator_kwargs: Mapping[str, Any] | None = None,
    seed: Seed = None,
    plot: bool = True,
    ax: Panels = None,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Check whether one data set looks like simulations from the model that was fitted to it.

    The simulations are made at the estimate, or at draws from the posterior, and get the m and the gaps of the data.
    The plot compares variograms for fields, autocorrelations for series, the tail dependence χ(u) for ranked data, and
    quantiles otherwise. Whatever the encoding leaves free, such as the units under ``Standardising()``, is not
    compared.

    Args:
        estimator: A trained estimator or ensemble of any kind.
        Z: One data set of m replicates, ``(m, *replicate)``, or one bare replicate.
        simulator: A function ``simulator(theta, rng)``, as in ``train``.
        X: The set-level inputs ``(q,)``, if the estimator was trained with any.
        B: The number of simulations, which is at least 20.
        simulator_args: Further positional arguments for the simulator.
        simulator_kwargs: Further keyword arguments for the simulator.
        seed: An integer or a numpy generator, which makes the result repeatable.
        plot: Whether to draw the comparison.
        ax: One matplotlib Axes for each curve that is compared, to draw on. By default a new figure is made.
        **options: ``tau``, ``dims``, ``extrapolate``, ``batchsize``, ``use_gpu`` and ``engine``, as in ``estimate``.

    Returns:
        A table with a row for each ``statistic``, and for each lag or level that it is ``at``. It has the ``observed``
        value, the ``median`` of the simulations, the ends ``lower`` and ``upper`` of their central 95%, and a two-sided
        ``p_value``. The last row has one p-value for all together. The data chose the parameters, so the p-values err
        on the large side.

    Examples:
        These data are more spread out than the model allows.

        >>> import numpy as np
        >>> import pyneuralestimators as ne
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 1))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta, 1, (len(theta), 20))
        >>> estimator = ne.PointEstimator(ne.nn.mlp())
        >>> estimator = ne.train(
        ...     estimator, sampler=sampler, simulator=simulator, K=200, epochs=1, seed=1, verbose=False)
        >>> table = ne.checkmodel(estimator, np.linspace(-3, 3, 20), simulator, seed=1, plot=False)
        >>> bool(table.set_index("statistic").p_value["standard deviation"] < 0.01)
        True
    """
    call = Call("checkmodel", estimator, options)
    data = call.read(Z, X).sets
    if len(data) > 1:
        raise ValueError(f"checkmodel takes one data set; got {len(data)}. outlierscore gives a score for each of many")
    simulate = Lookalikes(call, simulator, simulator_args, simulator_kwargs)
    columns = column_names(Z) if is_pandas(Z) else None
    table = predictive_table(call, data, columns, simulate, checks.integer("B", B, 20), np.random.default_rng(seed))
    if plot:
        _draw(table, ax)
    return table


def _draw(table: pd.DataFrame, ax: Any) -> None:
    curves = table.dropna(subset="at").groupby("statistic", sort=False)
    if not len(curves):
        return
    canvas = Canvas(ax, len(curves), size=(3.6, 2.7))
    for panel, (name, curve) in zip(canvas.axes, curves, strict=True):
        at = curve["at"]
        band = panel.fill_between(at, curve["lower"], curve["upper"], color=colour(0), alpha=0.22, linewidth=0)
        (median,) = panel.plot(at, curve["median"], color=colour(0), gid="model")
        (observed,) = panel.plot(at, curve["observed"], "o", color="black", markersize=4, gid="observed")
        title = str(name)
        title = f"χ(u){title[3:]}" if title.startswith("chi") else title[0].upper() + title[1:]
        panel.set_title(literal(title), fontsize="medium")
        on_grid = "Lag, in cells" if at.min() >= 1 else "Level"
        panel.set_xlabel("Distance" if name == SITE_VARIOGRAM else on_grid)
    canvas.legend([(observed, "Data"), (median, "Simulations"), (band, "Their central 95%")])
