"""gnn() beside the exact posterior, the likelihood and upstream: python benchmarks/sites.py [parts...].

The part ``upstream`` needs Julia with GraphNeuralNetworks.jl.
"""

from __future__ import annotations

import time
import tracemalloc
from typing import Any

import numpy as np
from common import header, main, row, seconds, timed, trained
from exact_models.base import by_quadrature
from numpy.typing import NDArray
from scipy.interpolate import CubicSpline
from scipy.optimize import minimize
from scipy.spatial.distance import cdist, pdist, squareform
from scipy.special import k1

import pyneuralestimators as ne
from pyneuralestimators import models, nn

LAYOUTS = models.Layouts((100, 300))
BOUNDS = {"range": (0.02, 0.3), "nugget": (0.01, 1.0)}
MODEL = models.GaussianProcess(sites=LAYOUTS, smoothness=1, **BOUNDS)
UPSTREAM = """using GraphNeuralNetworks
w = KernelWeights(0.15, 10)
propagation = Chain(SpatialGraphConv(1 => 10, relu; w, w_out = 10), SpatialGraphConv(10 => 10, relu; w, w_out = 10))
phi = Chain(Dense(20, 128, relu), Dense(128, 128, relu), Dense(128, 2, softplus))
PointEstimator(DeepSet(GNNSummary(propagation, GlobalPool(mean)), phi; S = NeighbourhoodVariogram(0.15, 10)))"""


def fitted() -> Any:
    """Default training, interrupted after five minutes."""
    estimator = ne.PointEstimator(nn.gnn(), bounds=BOUNDS)
    return trained("sites", estimator, limit=300, sampler=MODEL.prior, simulator=MODEL.simulate)


def cases(model: Any, K: int) -> tuple[NDArray, Any]:
    theta = model.prior(K, 2024)
    return theta, model.simulate(theta, 2025)


def posterior_medians(Z: Any) -> NDArray:
    """The log-likelihood is smooth in the log range, so a spline through 12 of them stands for it."""
    nodes = np.geomspace(*BOUNDS["range"], 12)

    def of_one(graph: Any, ranges: NDArray, nuggets: NDArray) -> NDArray:
        distances, result = pdist(graph.sites), []
        for x in distances / nodes[:, None]:
            eigenvalues, vectors = np.linalg.eigh(squareform(x * k1(x)))
            variances = 1 + eigenvalues[:, None] + nuggets
            result.append((graph.values[0] @ vectors) ** 2 @ (1 / variances) + np.log(variances).sum(axis=0))
        return -0.5 * CubicSpline(np.log(nodes), result)(np.log(ranges))

    def loglikelihood(index: NDArray, *axes: NDArray) -> NDArray:
        return np.array([of_one(Z[k], *axes) for k in index])

    model = by_quadrature("", BOUNDS, MODEL.simulate, loglikelihood, 150, on_grid=False)
    return model.quantiles(np.arange(len(Z)))[..., 1]


def risks() -> None:
    """On 2000 data sets, each with a layout of its own."""
    estimator, (theta, Z) = fitted(), cases(MODEL, 2000)
    ours, best = np.abs(ne.estimate(estimator, Z, extrapolate=True) - theta), np.abs(posterior_medians(Z) - theta)
    header("Parameter", "Mean absolute error", "Exact", "Ratio", "Its standard error")
    for name, own, exact in zip(BOUNDS, ours.T, best.T, strict=True):
        ratio = own.mean() / exact.mean()
        row([name, own.mean(), exact.mean(), ratio, (own - ratio * exact).std() / exact.mean() / len(own) ** 0.5])
    print(f"\nTraining took {len(estimator.history) - 1} epochs and {seconds['sites']:.0f} s.")


def likelihood() -> None:
    """One fit at 2000 sites. The search for the maximum starts from the truth, which flatters it."""
    model = models.GaussianProcess(sites=models.Layouts(2000), smoothness=1, **BOUNDS)
    estimator = trained(
        "sites-2000", fitted(), sampler=model.prior, simulator=model.simulate, K=512, K_val=128, epochs=1
    )
    header("Neural, graph and checks included, ms", "Maximum likelihood, s", "Its evaluations", "Ratio")
    for theta, graph in zip(*cases(model, 3), strict=True):
        S, z = graph.sites, graph.values
        ours = np.median([timed(lambda: ne.estimate(estimator, ne.spatialgraph(S, z)))[1] for _ in range(7)])  # noqa: B023
        start = time.perf_counter()
        fit = minimize(lambda t, Z: -model.loglikelihood(t, Z), theta, (graph,), bounds=model.bounds, tol=1e-6)
        theirs = time.perf_counter() - start
        row([1000 * ours, theirs, fit.nfev, theirs / ours])


def growth() -> None:
    """One estimate, graph included, with the checks against training turned off."""
    estimator, rng = fitted(), np.random.default_rng(1)
    header("Sites", "Time, ms", "Peak memory of numpy, MiB")
    for n in (1000, 10_000, 100_000):
        S, z = models.Layouts(n, clustering=0.5)(1, rng)[0], rng.normal(size=n)

        def call(S: NDArray = S, z: NDArray = z) -> Any:
            return ne.estimate(estimator, ne.spatialgraph(S, z), extrapolate=True)

        milliseconds = 1000 * np.median([timed(call)[1] for _ in range(5)])
        tracemalloc.start()
        call()
        row([f"{n:,}", milliseconds, tracemalloc.get_traced_memory()[1] / 2**20])
        tracemalloc.stop()


class MaxStable:
    """Schlather's model, with a powered exponential correlation and Gumbel margins, from its 200 largest storms."""

    parameter_names, bounds = ("range", "power"), ((0.05, 0.5), (0.5, 1.8))

    def prior(self, K: int, rng: Any) -> NDArray:
        return np.random.default_rng(rng).uniform(*np.transpose(self.bounds), (K, 2))

    def simulate(self, theta: NDArray, rng: Any) -> Any:
        rng, Z = np.random.default_rng(rng), []
        S = LAYOUTS(len(theta), rng)
        for (reach, power), sites in zip(theta, S, strict=True):
            factor = np.linalg.cholesky(np.exp(-((cdist(sites, sites) / reach) ** power)) + 1e-9 * np.eye(len(sites)))
            storms = factor @ rng.standard_normal((len(sites), 200)) / rng.exponential(size=200).cumsum()
            Z.append(np.log(np.sqrt(2 * np.pi) * storms.max(axis=1)))
        return ne.spatialgraph(S, Z)


def against_upstream(model: Any, K: int = 3200, epochs: int = 5) -> None:
    """Upstream's example network has fixed data, made off its clock, and a rate of 0.005. Our clock has simulation."""
    theta, Z = cases(model, K + 1200)
    low, high = np.transpose(model.bounds)
    unit = (theta - low) / (high - low)

    def graphs(part: slice) -> Any:
        return ne.jl.spatialgraph([one.sites for one in Z[part]], [one.values for one in Z[part]])

    def errors(estimates: NDArray) -> NDArray:
        return np.abs(estimates - theta[:1000]).mean(axis=0)

    header("Network", "Data sets", "Training, s", *(f"Error, {own}" for own in model.parameter_names))
    test, network = graphs(slice(1000)), ne.jl.eval(UPSTREAM)
    validation = {"theta_val": unit[1000:1200], "Z_val": graphs(slice(1000, 1200))}
    options = {"learning_rate": 5e-3, "use_gpu": False, "verbose": False, "seed": 1} | validation
    ne.jl.train(network, theta_train=unit[:64], Z_train=graphs(slice(64)), epochs=1, **options)  # This compiles it.
    data = {"theta_train": unit[1200:], "Z_train": graphs(slice(1200, None))}
    network, took = timed(lambda: ne.jl.train(network, **data, epochs=epochs, **options))
    row(["upstream", f"{epochs} × {K}", took, *errors(low + (high - low) * ne.jl.estimate(network, test).clip(0, 1))])

    start = ne.PointEstimator(nn.gnn(), bounds=model.bounds)
    simulation = {"sampler": model.prior, "simulator": model.simulate, "K_val": 200, "seed": 1, "verbose": False}
    ne.train(start, **simulation, K=64, epochs=1)
    for count in (2000, 3500, 16_000):
        estimator, took = timed(lambda: ne.train(start, **simulation, K=count // 2, epochs=2))  # noqa: B023
        row(["gnn()", count, took, *errors(ne.estimate(estimator, Z[:1000], extrapolate=True))])


def upstream() -> None:
    against_upstream(MODEL)
    print()
    against_upstream(MaxStable())


if __name__ == "__main__":
    main(__doc__, {part.__name__: part for part in (risks, likelihood, growth, upstream)})
