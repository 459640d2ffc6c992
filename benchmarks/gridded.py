"""Gaussian fields on a 16 × 16 grid: our estimators beside the published network and the exact posterior."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np
from common import header, main, row, seconds, trained

import exact  # isort: skip
import pyneuralestimators as ne
from pyneuralestimators import models, nn

MODEL = models.GaussianProcess((16, 16))
JULIA_NETWORK = """
psi = Chain(Conv((3, 3), 1 => 32, relu), MaxPool((2, 2)), Conv((3, 3), 32 => 64, relu), MaxPool((2, 2)), Flux.flatten)
phi = Chain(Dense(256, 64, relu), Dense(64, 1))
PointEstimator(DeepSet(psi, phi))
"""


def published(outputs: int = 1) -> nn.DeepSet:
    """The network of the R vignette."""
    psi = nn.Chain(
        nn.Conv((3, 3), 32, "relu"), nn.MaxPool((2, 2)), nn.Conv((3, 3), 64, "relu"), nn.MaxPool((2, 2)), nn.Flatten()
    )
    return nn.DeepSet(psi, nn.Chain(nn.Dense(64, "relu"), nn.Dense(outputs)))


def simulate(theta: Any, rng: Any, pattern: str | None = None, proportion: Any = (0.2, 0.8)) -> Any:
    Z = MODEL.simulate(theta, rng)
    return Z if pattern is None else ne.removedata(Z, proportion, rng, pattern=pattern)


@functools.cache
def cases(K: int, pattern: str | None = None, proportion: Any = (0.2, 0.8), seed: int = 0) -> tuple[Any, Any]:
    rng = np.random.default_rng(seed)
    theta = MODEL.prior(K, rng)
    return theta, simulate(theta, rng, pattern, proportion)


def default(pattern: str | None, kind: Any = ne.PointEstimator) -> Any:
    estimator = kind(nn.cnn(), bounds=MODEL.bounds, encoding=pattern and ne.Masking())
    simulator = functools.partial(simulate, pattern=pattern)
    return trained(f"cnn-{pattern}-{kind.__name__}", estimator, sampler=MODEL.prior, simulator=simulator)


def fixed(pattern: str | None = None) -> dict[str, Any]:
    theta, Z = cases(27_500, pattern, seed=1)
    Z = Z if pattern is None else ne.encodedata(Z)
    return {"theta_train": theta[2500:], "Z_train": Z[2500:], "theta_val": theta[:2500], "Z_val": Z[:2500]}


def risks() -> None:
    """On the same 10,000 fields as the exact posterior median. The published network has 25,000 fixed data sets."""
    header("Data", "Network", "Mean absolute error", "Exact Bayes", "Ratio", "Epochs", "Training, s")
    for pattern, label in ((None, "Complete"), ("random", "20–80% missing")):
        theta, Z = cases(10_000, pattern)
        best = np.abs(exact.posterior(Z).median() - theta[:, 0]).mean()
        estimators = {
            "cnn()": default(pattern),
            "published": trained(f"published-{pattern}", published(), **fixed(pattern)),
        }
        if ne.engines.choose() == "julia" and pattern is None:
            estimators["published, by juliaeval"] = trained("juliaeval", ne.juliaeval(JULIA_NETWORK), **fixed())
        for name, estimator in estimators.items():
            data = ne.encodedata(Z) if pattern and not estimator.encoding else Z
            error, history = np.abs(ne.estimate(estimator, data) - theta).mean(), estimator.history
            row([label, name, error, best, error / best, len(history) - 1, round(history["seconds"].sum())])
    theta, Z = cases(10_000)
    risk = ne.tanhloss(0.1)(ne.estimate(published_map(), Z), theta).mean()
    print(f"\nTrained on under tanhloss(0.1), the published network has a test risk of {risk:.3f}.")


def published_map() -> Any:
    return trained(
        "published-tanh", trained("published-None", published(), **fixed()), **fixed(), loss=ne.tanhloss(0.1)
    )


def skewed(theta: Any, rng: Any) -> Any:
    """A Gaussian field plus a squared one. The covariance is exp(−h / range) whatever the second's weight."""
    weight = theta[:, 1].reshape(-1, 1, 1, 1)
    squared = MODEL.simulate(2 * theta[:, :1], rng) ** 2
    return np.sqrt(1 - weight**2) * MODEL.simulate(theta[:, :1], rng) + weight * (squared - 1) / np.sqrt(2)


def binary(theta: Any, rng: Any) -> Any:
    """With probability θ a cell is the parity of two in the row above, and else a coin toss. No two are correlated."""
    Z = rng.random((len(theta), 1, 16, 32)) < 0.5
    for i in range(1, 16):
        above = Z[:, 0, i - 1]
        Z[:, 0, i, 1:] = np.where(rng.random(above[:, 1:].shape) < theta, above[:, 1:] ^ above[:, :-1], Z[:, 0, i, 1:])
    return Z[..., 16:]


def other_models() -> None:
    """Both networks get 20 epochs of fresh data."""
    header("Field", "Parameter", "Mean absolute error, cnn()", "The published network")
    for simulator, bounds in ((skewed, {"range": (0, 0.2), "weight": (-1, 1)}), (binary, {"parity": (0, 1)})):
        ends = np.transpose(list(bounds.values()))

        def prior(K: int, rng: Any, ends: Any = ends) -> Any:
            return rng.uniform(*ends, (K, ends.shape[1]))

        rng = np.random.default_rng(0)
        theta = prior(4000, rng)
        Z, errors = simulator(theta, rng), []
        for name, network in (("cnn", nn.cnn()), ("published", published(len(bounds)))):
            estimator = ne.PointEstimator(network, bounds=bounds)
            estimator = trained(
                f"{simulator.__name__}-{name}", estimator, sampler=prior, simulator=simulator, epochs=20
            )
            errors.append(np.abs(ne.estimate(estimator, Z) - theta).mean(axis=0))
        for cells in zip(bounds, *errors, strict=True):
            row([simulator.__name__, *cells])


def for_em() -> Any:
    """cnn() at m = 1, on a prior a quarter wider than the model's."""
    wide = models.GaussianProcess((16, 16), range=(0, 0.5))
    estimator = ne.PointEstimator(nn.cnn(), bounds=wide.bounds)
    return trained("wide", estimator, sampler=wide.prior, simulator=wide.simulate)


def gaps() -> None:
    """300 fields a row."""
    estimator = for_em()
    print(f"Training for EM took {seconds['wide']:.0f} s.\n")
    masking = ["Masking, trained on random", "Masking, trained on clouds"]
    header("Gaps", "Exact median", *masking, "Exact MAP", "EM", "EM to exact MAP", "At most", "Converged")
    for pattern, share in (("random", 0.25), ("block", 0.25), ("random", 0.5), ("clouds", 0.5)):
        theta, Z = cases(300, pattern, share)
        posterior = exact.posterior(Z)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # The last column counts these.
            em = ne.EM(
                list(Z), estimator, MODEL.simulateconditional, 0.2, nsims=30, bounds=MODEL.bounds, seed=1, verbose=False
            )
        masked = [ne.estimate(default(kind), Z, extrapolate=True) for kind in ("random", "clouds")]
        errors = [
            np.abs(e.ravel() - theta[:, 0]).mean() for e in (posterior.median(), *masked, posterior.map(), em.estimate)
        ]
        row(
            [
                f"{share:.0%}, {pattern}",
                *errors,
                np.abs(em.estimate[:, 0] - posterior.map()).mean(),
                np.abs(em.estimate[:, 0] - posterior.map()).max(),
                np.mean(em.converged),
            ]
        )


def posteriors() -> None:
    theta, Z = cases(10_000)
    ours = ne.interval(default(None, ne.PosteriorEstimator), Z, probs=(0.05, 0.95))[:, 0]
    best = exact.posterior(Z).quantiles([0.05, 0.95])
    header("90% intervals", "Coverage", "Mean length", "Ratio")
    for name, ends in (("PosteriorEstimator(cnn())", ours), ("Exact", best)):
        covered, length = (ends[:, 0] <= theta[:, 0]) & (theta[:, 0] <= ends[:, 1]), np.diff(ends).mean()
        row([name, covered.mean(), length, length / np.diff(best).mean()])


def normal_mean() -> None:
    """θ ~ N(0, 1) and m draws from N(θ, 1), with m from 2 to 50 in training."""

    def simulator(theta: Any, rng: Any) -> Any:
        return [rng.normal(t, 1, m) for t, m in zip(theta, rng.integers(2, 51, len(theta)), strict=True)]

    data = {"sampler": lambda K, rng: rng.normal(size=K), "simulator": simulator}
    point, posterior = (
        trained(f"normal-{kind.__name__}", kind(nn.mlp()), **data)
        for kind in (ne.PointEstimator, ne.PosteriorEstimator)
    )
    header("m", "Risk over the Bayes risk", "Posterior s.d. over the exact one")
    rng = np.random.default_rng(0)
    theta = rng.normal(size=(20_000, 1))
    for m in (2, 10, 25, 50):
        Z = rng.normal(theta, 1, (len(theta), m))
        risk = np.abs(ne.estimate(point, Z) - theta).mean() / np.abs(Z.sum(axis=1) / (m + 1) - theta[:, 0]).mean()
        row([m, risk, ne.sampleposterior(posterior, Z[:500], seed=1).std(axis=1).mean() * (m + 1) ** 0.5])


if __name__ == "__main__":
    parts = (risks, other_models, gaps, posteriors, normal_mean)
    main(__doc__, {part.__name__: part for part in parts})
