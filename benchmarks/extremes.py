"""Censored bivariate extremes: our estimators with default settings, beside the published ones and the likelihood."""

from __future__ import annotations

import itertools
import warnings
from typing import Any

import numpy as np
from common import header, main, row, seconds, timed, trained
from scipy import stats
from scipy.interpolate import RectBivariateSpline

import pyneuralestimators as ne
from pyneuralestimators import models, nn
from pyneuralestimators.models.extremes.joint import _copula_curves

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


PANEL = [
    ("W", [3, 0.2], 0.8),
    ("W", [2, 0.95], 0.8),
    ("HW", [0.6, -0.3], 0.8),
    ("HW", [0.2, 0.5], 0.8),
    ("E1", [2, 3, 2], 0.8),
    ("E2", [0.6, -0.5], 0.8),
    ("gaussian-logistic", [-0.5, 0.4, 0.3], 0.0),
]


def joined(values: Any, digits: int = 2) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


def spread() -> None:
    """The standard deviation of 200 estimates by ``mle``, beside the standard errors of the first 15. n = 1000."""
    warnings.filterwarnings("ignore", ".*at a bound")
    header("Model", "θ", "Standard deviation", "Root mean square standard error")
    for name, theta, tau in PANEL:
        model = MODELS[name]
        fits = [models.mle(model, Z, tau) for Z in model.simulate(np.tile(theta, (200, 1)), 1, m=1000)]
        deviation = np.std([fit.estimate for fit in fits], axis=0, ddof=1)
        error = np.sqrt(np.mean([fit.standard_errors**2 for fit in fits[:15]], axis=0))
        row([name, tuple(theta), joined(deviation, 3), joined(error, 3)])


# Tails that are bounded, light and heavy. Only the first is exactly generalised Pareto.
MARGINS = [stats.genpareto(-0.2), stats.norm(), stats.gamma(2), stats.lognorm(0.5), stats.t(4)]
CHANCES = [0.01, 0.001, 0.0001]


def covered(model: Any, theta: Any, draws_for: Any, rng: Any) -> Any:
    """Whether 95% intervals hold θ, and the probability of a random point on each true return curve.

    The second is found with and without the uncertainty of the margins. A point is in the band of a return curve when
    the interval for its probability holds that of the curve, so this measures the bands too.
    """
    laws = [MARGINS[j] for j in rng.integers(len(MARGINS), size=2)]
    U = model.simulate(theta, rng, m=1000, margins="uniform")[0]
    Z = np.column_stack([law.ppf(u) for law, u in zip(laws, U.T, strict=True)])
    u = 1 - _copula_curves(model, theta, np.array(CHANCES))[:, rng.integers(1, 40)]
    levels = np.column_stack([law.ppf(own) for law, own in zip(laws, u.T, strict=True)])

    margins, draws = models.ParetoMargins(Z), draws_for(Z)
    table = models.jointexceedance(model, draws[0], margins, levels, draws=draws)
    singly = 1 - margins.to_uniform(levels)
    fixed = [model._both_exceed(p, *singly.T) for p in draws]
    return holds(draws, theta), (table["lower"] <= CHANCES) & (table["upper"] >= CHANCES), holds(fixed, CHANCES)


def holds(draws: Any, truth: Any) -> Any:
    lower, upper = np.quantile(draws, (0.025, 0.975), axis=0)
    return (lower <= truth) & (upper >= truth)


def coverage_row(name: str, label: str, draws_for: Any, repeats: int = 100) -> None:
    warnings.filterwarnings("ignore", ".*(at a bound|end point)")
    rng, model = np.random.default_rng([7, *name.encode()]), MODELS[name]
    hits = [covered(model, theta, draws_for, rng) for theta in model.prior(repeats, rng)]
    row([name, label, *(joined(np.mean(part, axis=0)) for part in zip(*hits, strict=True))])


def likelihood_coverage(name: str) -> None:
    tau = 0.0 if isinstance(MODELS[name], models.WeightedCopula) else 0.8
    coverage_row(name, "mle", lambda Z: models.mle(MODELS[name], Z, tau).draws)


def neural_coverage() -> None:
    model, encoding = MODELS["W"], ne.Censoring(tau=0.8)
    description = {"bounds": model.bounds, "parameter_names": model.parameter_names, "encoding": encoding}
    options = {"sampler": model.prior, "simulator": model.simulate, "m": 1000, "epochs": 15}
    point = trained("W-quick-point", ne.PointEstimator(nn.mlp(), **description), **options)
    posterior = trained("W-quick-posterior", ne.PosteriorEstimator(nn.mlp(), **description), **options)
    coverage_row("W", "bootstrap", lambda Z: ne.bootstrap(point, Z, B=200, seed=1))
    coverage_row("W", "sampleposterior", lambda Z: ne.sampleposterior(posterior, Z, 200, seed=1))


def units() -> None:
    """Coverage of 95% intervals on 100 data sets a row, with θ from the prior and n = 1000."""
    header("Model", "Draws", "θ", f"Joint exceedances of {CHANCES}", "With the margins taken as known")
    for name in MODELS:
        likelihood_coverage(name)
    neural_coverage()


def times() -> None:
    """Seconds for each step in the user's units, with n = 1000, θ from the prior and the 200 draws of ``mle``."""
    warnings.filterwarnings("ignore", ".*(at a bound|end point)")
    header("Model", "Margins", "Standard errors", "10 exceedances", "With intervals", "One curve", "With its band")
    for name, model in MODELS.items():
        Z = stats.norm.ppf(model.simulate(model.prior(1, 1), 1, m=1000, margins="uniform")[0])
        row([name, *(f"{seconds:.2g}" for seconds in step_times(model, Z))])


def step_times(model: Any, Z: Any) -> list[float]:
    fit = models.mle(model, Z, 0.0 if isinstance(model, models.WeightedCopula) else 0.8)
    margins, levels = models.ParetoMargins(Z), np.linspace([1, 1.5], [2.5, 3], 10)
    margins.summary()  # This imports pandas.
    steps = [
        lambda: models.ParetoMargins(Z),
        lambda: fit.standard_errors,
        lambda: models.jointexceedance(model, fit.estimate, margins, levels),
        lambda: models.jointexceedance(model, fit, margins, levels),
        lambda: models.returncurves(model, fit.estimate, margins, 0.001),
        lambda: models.returncurves(model, fit, margins, 0.001),
    ]
    return [timed(step)[1] for step in steps]


if __name__ == "__main__":
    parts = (errors, bayes, intervals, choice, likelihood, spread, units, times)
    main(__doc__, {part.__name__: part for part in parts})
