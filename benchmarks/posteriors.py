"""Posteriors on a public benchmark and on a collinear regression: python benchmarks/posteriors.py [parts...].

The tasks are those of Lueckmann et al. (2021), "Benchmarking simulation-based inference". Their score needs
scikit-learn, and the variable SBIBM must name a file of their ten observations and reference draws for each task, as
``TASK_observations`` and ``TASK_reference``.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from common import header, main, row, seconds, trained
from joblib import Parallel, delayed
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import stats
from scipy.integrate import solve_ivp

import pyneuralestimators as ne
from pyneuralestimators import nn

DRAWS = 10_000


class Task(NamedTuple):
    sampler: Callable[[int, Generator], NDArray]
    simulator: Callable[[NDArray, Generator], NDArray]
    """It gives one vector for each row, as the benchmark has it."""
    bounds: Any = None


def box(half_width: float, d: int, simulator: Callable[[NDArray, Generator], NDArray]) -> Task:
    return Task(lambda K, rng: rng.uniform(-half_width, half_width, (K, d)), simulator, [(-half_width, half_width)] * d)


def two_moons(theta: NDArray, rng: Generator) -> NDArray:
    angle, radius = rng.uniform(-np.pi / 2, np.pi / 2, len(theta)), rng.normal(0.1, 0.01, len(theta))
    shift = np.array([-np.abs(theta.sum(axis=1)), theta[:, 1] - theta[:, 0]]) / np.sqrt(2)
    return (shift + np.array([radius * np.cos(angle) + 0.25, radius * np.sin(angle)])).T


def gaussian_mixture(theta: NDArray, rng: Generator) -> NDArray:
    return rng.normal(theta, rng.choice([1, 0.1], (len(theta), 1)))


def slcp(theta: NDArray, rng: Generator) -> NDArray:
    sd, correlation = theta[:, 2:4] ** 2, np.tanh(theta[:, 4, None, None])
    covariance = sd[:, :, None] * sd[:, None] * np.where(np.eye(2), 1, correlation) + 1e-6 * np.eye(2)
    noise = rng.normal(size=(len(theta), 4, 2)) @ np.linalg.cholesky(covariance).mT
    return (theta[:, None, :2] + noise).reshape(-1, 8)


def sir(theta: NDArray, rng: Generator) -> NDArray:
    contact, recovery = theta.T

    def slopes(_: float, logs: NDArray) -> NDArray:
        susceptible, infected = np.exp(logs.reshape(2, -1))
        return np.concatenate([-contact * infected, contact * susceptible - recovery])

    start = np.repeat(np.log([1 - 1e-6, 1e-6]), len(theta))
    logs = solve_ivp(slopes, (0, 160), start, t_eval=np.arange(0, 161, 17), max_step=0.25).y[len(theta) :]
    return rng.binomial(1000, np.exp(logs))


TASKS = {
    "two_moons": box(1, 2, two_moons),
    "gaussian_mixture": box(10, 2, gaussian_mixture),
    "gaussian_linear": Task(lambda K, rng: rng.normal(0, 0.1**0.5, (K, 10)), lambda t, rng: rng.normal(t, 0.1**0.5)),
    "sir": Task(lambda K, rng: rng.lognormal(np.log([0.4, 0.125]), [0.5, 0.2], (K, 2)), sir, [(0, None)] * 2),
    "slcp": box(3, 5, slcp),
}


def fitted(name: str, K: int, **family: Any) -> Any:
    """From K simulations in all, of which a tenth validate."""
    task, rng = TASKS[name], np.random.default_rng(1)
    theta = task.sampler(K, rng)
    Z, n = task.simulator(theta, rng)[:, None], K // 10
    data = {"theta_train": theta[n:], "Z_train": Z[n:], "theta_val": theta[:n], "Z_val": Z[:n]}
    estimator = ne.PosteriorEstimator(nn.mlp(), bounds=task.bounds, **family)
    return trained(f"{name}-{K}{''.join(map(str, family.values()))}", estimator, **data)


def c2st(reference: NDArray, draws: NDArray) -> float:
    """How well a classifier tells the draws from the reference, as the benchmark defines it. 0.5 is not at all."""
    from sklearn.model_selection import KFold, cross_val_score
    from sklearn.neural_network import MLPClassifier

    values = (np.concatenate([reference, draws]) - reference.mean(axis=0)) / reference.std(axis=0)
    classifier = MLPClassifier((10 * values.shape[1],) * 2, max_iter=10_000, random_state=1)
    labels, folds = np.repeat([0, 1], [len(reference), len(draws)]), KFold(5, shuffle=True, random_state=1)
    return cross_val_score(classifier, values.astype(np.float32), labels, cv=folds).mean()


def scores(*cases: tuple[str, int]) -> None:
    header("Task", "Simulations", "C2ST, mean of ten", "Least to greatest", "Seconds")
    published = np.load(os.environ["SBIBM"])
    for name, K in cases:
        observed = published[f"{name}_observations"]
        if name == "gaussian_linear":
            references = np.random.default_rng(2).normal(observed[:, None] / 2, 0.05**0.5, (10, DRAWS, 10))
        else:
            references = published[f"{name}_reference"]
        draws = ne.sampleposterior(fitted(name, K), observed[:, None], DRAWS, seed=1, extrapolate=True)
        each = Parallel(-1)(delayed(c2st)(*pair) for pair in zip(references, draws, strict=True))
        spread = f"{min(each):.3f} to {max(each):.3f}"
        row([name, f"{K:,}", f"{np.mean(each):.3f}", spread, round(seconds[f"{name}-{K}"])])


def families() -> None:
    """On two moons and on slcp, from 10,000 simulations."""
    header("Task", "Family", "Validation risk", "Epochs", "Seconds an epoch")
    for name in ("two_moons", "slcp"):
        for q in (ne.GaussianMixture(), ne.NormalisingFlow(), "GaussianMixture", "NormalisingFlow"):
            history = fitted(name, 10_000, q=q).history[1:]
            row([name, repr(q), history["validation_risk"].min(), len(history), history["seconds"].median()])


def regression() -> None:
    """Ten standard normal coefficients of covariates whose neighbours correlate by 0.95, in 50 rows with unit noise."""
    rng = np.random.default_rng(1)
    X = rng.multivariate_normal(np.zeros(10), 0.95 ** np.abs(np.subtract.outer(range(10), range(10))), 50)
    covariance = np.linalg.inv(X.T @ X + np.eye(10))
    model = Task(lambda K, rng: rng.normal(size=(K, 10)), lambda theta, rng: rng.normal(theta @ X.T)[:, None])
    estimator = trained("collinear", ne.PosteriorEstimator(nn.mlp()), sampler=model.sampler, simulator=model.simulator)

    divergences = []
    for z in model.simulator(model.sampler(200, rng), rng):
        exact = stats.multivariate_normal(covariance @ X.T @ z[0], covariance)
        draws = exact.rvs(2000, random_state=rng)
        divergences.append(np.mean(exact.logpdf(draws) - ne.logposterior(estimator, z[None], draws, extrapolate=True)))
    header("Divergence from the exact posterior, nats", "Seconds")
    row([np.mean(divergences), round(seconds["collinear"])])


if __name__ == "__main__":
    main(
        __doc__,
        {
            "benchmark": lambda: scores(*((name, 10_000) for name in TASKS)),
            "large": lambda: scores(("slcp", 100_000)),
            "families": families,
            "regression": regression,
        },
    )
