"""Censored bivariate extremes: our estimators with default settings, beside the published ones and the likelihood."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from common import header, main, row, seconds, timed, trained
from scipy.interpolate import RectBivariateSpline

import pyneuralestimators as ne
from pyneuralestimators import models, nn

TAU = (0.5, 0.99)
MODELS = {model.name: model for model in (models.W(), models.HW(), models.E1(), models.E2(), models.WeightedCopula())}
# The mean absolute errors of the networks of André, Wadsworth and Huser on these simulators, and their standard errors.
AUTHORS = {
    "W": ["1.25 (0.04)", "0.129 (0.005)"],
    "HW": ["0.050 (0.003)", "0.185 (0.010)"],
    "E1": ["2.42 (0.09)", "1.37 (0.06)", "0.251 (0.015)"],
    "E2": ["1.30 (0.06)", "0.138 (0.005)"],
    "gaussian-logistic": ["0.22", "0.09", "0.51"],
}


def cases(model: Any, K: int = 4000, m: Any = 1000) -> tuple[Any, Any, Any]:
    rng = np.random.default_rng(2024)
    theta = model.prior(K, rng)
    return theta, model.simulate(theta, rng, m=m), rng.uniform(*TAU, K)


def fitted(name: str, kind: Any = ne.PointEstimator) -> Any:
    model = MODELS[name]
    encoding = ne.Censoring(tau=0 if isinstance(model, models.WeightedCopula) else TAU)
    estimator = kind(nn.mlp(), bounds=model.bounds, parameter_names=model.parameter_names, encoding=encoding)
    return trained(f"{name}-{kind.__name__}", estimator, sampler=model.prior, simulator=model.simulate)


def errors() -> None:
    header("Model", "Parameter", "Mean absolute error (s.e.)", "The authors", "Training, s")
    for name, model in MODELS.items():
        estimator, (theta, Z, tau) = fitted(name), cases(model)
        error = np.abs(ne.estimate(estimator, Z, tau=None if estimator.encoding.tau == 0 else tau) - theta)
        for parameter, e, theirs in zip(model.parameter_names, error.T, AUTHORS[name], strict=True):
            ours = f"{e.mean():.3f} ({e.std() / len(e) ** 0.5:.3f})"
            row([name, parameter, ours, theirs, round(seconds[f"{name}-PointEstimator"])])


def posterior_median(model: Any, Z: Any, tau: float) -> list[float]:
    """For two parameters and a uniform prior. The log-likelihood is smooth, so a spline stands for it."""
    bounds = np.array(model.bounds, float)
    nodes = [low + (high - low) * (1 - np.cos(np.linspace(0.05, np.pi - 0.05, 18))) / 2 for low, high in bounds]
    values = model.loglikelihood(np.array(list(itertools.product(*nodes))), Z, tau).reshape(18, 18)
    depth = np.sqrt(np.nanmax(values) - np.nan_to_num(values, nan=-1e6, neginf=-1e6) + 25)  # Tames the far corners.
    edges = [np.linspace(low, high, 301) for low, high in bounds]
    fine = RectBivariateSpline(*nodes, depth)(*((own[1:] + own[:-1]) / 2 for own in edges)) ** 2
    weights = np.exp(fine.min() - fine)
    cdfs = (np.append(0, weights.sum(axis=1 - j).cumsum()) for j in range(2))
    return [np.interp(cdf[-1] / 2, cdf, own) for cdf, own in zip(cdfs, edges, strict=True)]


def bayes() -> None:
    """W beside the posterior median under the censored likelihood of the ranks, on the first 1000 cases."""
    model, (theta, Z, tau) = MODELS["W"], (part[:1000] for part in cases(MODELS["W"]))
    ours = np.abs(ne.estimate(fitted("W"), Z, tau=tau) - theta)
    best = np.abs([posterior_median(model, z, level) for z, level in zip(Z, tau, strict=True)] - theta)
    header("Parameter", "Mean absolute error", "That of the posterior median", "Ratio", "Its standard error")
    for name, own, exact in zip(model.parameter_names, ours.T, best.T, strict=True):
        ratio = own.mean() / exact.mean()
        row([name, own.mean(), exact.mean(), ratio, (own - ratio * exact).std() / exact.mean() / 1000**0.5])


def intervals() -> None:
    estimator = fitted("W", ne.IntervalEstimator)
    print(f"Training took {seconds['W-IntervalEstimator']:.0f} s.\n")
    header("Cases", "Coverage of α", "Coverage of ξ", "Length for α", "Length for ξ")

    def report(label: str, table: Any) -> None:
        result = ne.coverage(table)
        row([label, *result["coverage"].round(3), *result["length"].round(3)])

    theta, Z, tau = cases(MODELS["W"], 20_000)
    report("n = 1000", ne.assess(estimator, theta, Z, tau=tau))
    theta, Z, tau = cases(MODELS["W"], 20_000, (100, 1500))
    table = ne.assess(estimator, theta, Z, tau=tau).estimates
    report("n from 100 to 1500", table)
    for column, name, ends in (("m", "n", (100, 1500)), ("tau", "τ", TAU)):
        edges = np.linspace(*ends, 4)
        for low, high in itertools.pairwise(edges):
            report(f"{name} from {low:.4g} to {high:.4g}", table[table[column].between(low, high)])
    point = fitted("W")
    theta, Z, tau = cases(MODELS["W"], 2000)
    calibrated = ne.calibrate(point, theta[1000:], Z[1000:], tau=tau[1000:], B=50)
    assessment = ne.assess(calibrated, theta[:1000], Z[:1000], tau=tau[:1000], probs=(0.025, 0.975))
    report("n = 1000, calibrated bootstrap", assessment)


def classifier(*names: str) -> tuple[Any, Any]:
    candidates = models.Candidates([MODELS[name] for name in names])
    estimator = ne.ModelClassifier(nn.mlp(), models=names, encoding=ne.Censoring(tau=TAU))
    return trained("-".join(names), estimator, sampler=candidates.prior, simulator=candidates.simulate), candidates


def choice() -> None:
    header("Candidates", "Accuracy for each", "Mean", "Training, s", "Mean on the first 2000 cases", "AIC on those")
    for names in (("W", "HW", "E1", "E2"), ("HW", "E1"), ("W", "E2")):
        estimator, candidates = classifier(*names)
        labels, Z, tau = cases(candidates)
        right = ne.estimate(estimator, Z, tau=tau).argmax(axis=1) == labels
        each = np.array([right[labels == j].mean() for j in range(len(names))])
        likelihood: list[Any] = ["", ""]
        if len(names) == 2:
            aic = [[models.mle(MODELS[name], Z[k], tau=tau[k]).aic for name in names] for k in range(2000)]
            likelihood = [right[:2000].mean(), (np.argmin(aic, axis=1) == labels[:2000]).mean()]
        row(
            [
                ", ".join(names),
                ", ".join(f"{a:.3f}" for a in each),
                each.mean(),
                round(seconds["-".join(names)]),
                *likelihood,
            ]
        )


def likelihood() -> None:
    """The slides' comparisons: 100 data sets of n = 1000 at one parameter vector."""
    settings = [("W", [2.94, 0.11], 0.79), ("W", [8.87, -1.97], 0.6), ("gaussian-logistic", [-0.548, 0.78, 0.191], 0.0)]
    header("Model", "θ", "τ", "RMSE, neural", "RMSE, likelihood", "Likelihood, ms", "Ratio, one call", "Ratio, batched")
    for name, theta, tau in settings:
        model, estimator = MODELS[name], fitted(name)
        Z = model.simulate(np.tile(theta, (100, 1)), 1, m=1000)
        ne.estimate(estimator, Z[0], tau=tau)
        fits, slow = timed(lambda: [models.mle(model, z, tau=tau).estimate for z in Z])  # noqa: B023
        _, single = timed(lambda: [ne.estimate(estimator, z, tau=tau) for z in Z])  # noqa: B023
        neural, batched = timed(lambda: ne.estimate(estimator, Z, tau=tau))  # noqa: B023
        rmse = (
            ", ".join(f"{e:.3f}" for e in np.sqrt(np.square(np.subtract(x, theta)).mean(axis=0)))
            for x in (neural, fits)
        )
        row([name, tuple(theta), tau, *rmse, round(10 * slow), round(slow / single), round(slow / batched)])


if __name__ == "__main__":
    main(__doc__, {part.__name__: part for part in (errors, bayes, intervals, choice, likelihood)})
