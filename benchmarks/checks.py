"""False alarms, detection and cost of the checks against training: python benchmarks/checks.py [models...] [--cost].

Each estimator is trained briefly, since the checks hardly depend on its accuracy. A data set is flagged if its
``outlierscore`` is above 1.3. "Any warning" counts the model's own data sets that warn, when estimated one at a time.
"""

from __future__ import annotations

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from processes import print_table
from scipy.signal import lfilter

import pyneuralestimators as ne
from pyneuralestimators import models, nn
from pyneuralestimators.training.fit import TrainingRun

Simulator = Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True)
class Case:
    estimator: Any
    sampler: Callable[..., Any]
    simulator: Simulator
    others: dict[str, Simulator]
    """Data that the model cannot have made."""
    options: dict[str, Any] = field(default_factory=dict)


FIELD = models.GaussianProcess((16, 16))


def changed(simulator: Simulator, change: Callable[..., Any]) -> Simulator:
    return lambda theta, rng: change(simulator(theta, rng), rng)


def other_fields(free_scale: bool) -> dict[str, Simulator]:
    def ramp(theta: Any, rng: np.random.Generator) -> Any:
        angle, cells = rng.uniform(0, 2 * np.pi, (len(theta), 1, 1, 1)), np.linspace(-1.7, 1.7, 16)
        return np.cos(angle) * cells[:, None] + np.sin(angle) * cells

    def with_range_from(low: float, model: Any) -> Simulator:
        return lambda theta, rng: model.simulate(np.maximum(theta, low), rng)

    smooth = models.GaussianProcess((16, 16), smoothness=1.5)
    result = {
        "smoother": with_range_from(0.1, smooth),
        "smoother at range 0.05": lambda theta, rng: smooth.simulate(np.full(len(theta), 0.05), rng),
        "stretched 4 : 1": with_range_from(0.1, models.GaussianProcess((16, 16), spacing=(1 / 15, 1 / 60))),
        "rounded to 0.1": changed(FIELD.simulate, lambda Z, rng: Z.round(1)),
        "rounded to 1": changed(FIELD.simulate, lambda Z, rng: Z.round()),
        "log-normal": changed(FIELD.simulate, lambda Z, rng: np.exp(Z)),
        "a ramp": ramp,
        "20% zeros": changed(FIELD.simulate, lambda Z, rng: Z * (rng.random(Z.shape) > 0.2)),
    }
    if not free_scale:
        result["doubled"] = changed(FIELD.simulate, lambda Z, rng: 2 * Z)
        result["range 1"] = lambda theta, rng: FIELD.simulate(np.ones(len(theta)), rng)
    return result


def fields(encoding: Any = None, kind: Any = ne.PointEstimator) -> Case:
    estimator = kind(nn.cnn(), bounds=FIELD.bounds, encoding=encoding)
    return Case(estimator, FIELD.prior, FIELD.simulate, other_fields(free_scale=encoding is not None))


def gaps() -> Case:
    def removed(simulator: Simulator, pattern: str = "random") -> Simulator:
        return changed(simulator, lambda Z, rng: ne.removedata(Z, (0.2, 0.6), rng, pattern=pattern))

    others = {name: removed(simulator) for name, simulator in other_fields(free_scale=False).items()}
    others |= {f"gaps in {pattern}": removed(FIELD.simulate, pattern) for pattern in ("block", "clouds", "stripes")}
    estimator = ne.PointEstimator(nn.cnn(), bounds=FIELD.bounds, encoding=ne.Masking())
    return Case(estimator, FIELD.prior, removed(FIELD.simulate), others)


def series() -> Case:
    def autoregression(theta: Any, rng: np.random.Generator, second: float = 0, noise: Any = None) -> Any:
        noise = rng.normal(size=(len(theta), 300)) if noise is None else noise
        pairs = zip(theta[:, 0], noise, strict=True)
        return np.array([lfilter([1], [1, -a * (1 - second), -second], own) for a, own in pairs])[:, None, 100:]

    def volatile(theta: Any, rng: np.random.Generator) -> Any:
        scale = np.exp(0.25 * lfilter([1], [1, -0.95], rng.normal(size=(len(theta), 300))) - 0.6)
        return autoregression(theta, rng, noise=scale * rng.normal(size=scale.shape))

    others: dict[str, Simulator] = {
        "second order": lambda theta, rng: autoregression(theta, rng, -0.6),
        "a season of 8 steps": changed(autoregression, lambda Z, rng: Z + 1.5 * np.sin(np.arange(200) * np.pi / 4)),
        "changing volatility": volatile,
        "a trend": changed(autoregression, lambda Z, rng: Z + np.linspace(-3, 3, 200)),
    }
    return Case(ne.PointEstimator(nn.cnn()), lambda K, rng: rng.uniform(-0.9, 0.9, (K, 1)), autoregression, others)


def vectors() -> Case:
    def normal(theta: Any, rng: np.random.Generator, noise: Any = None) -> Any:
        noise = noise or rng.standard_normal
        return [mean + sd * noise(size=(rng.integers(50, 201), 3)) for mean, sd in theta]

    def with_noise(noise: Callable[..., Any]) -> Simulator:
        return lambda theta, rng: normal(theta, rng, lambda size: noise(size, rng))

    others = {
        "skewed": with_noise(lambda size, rng: rng.exponential(size=size) - 1),
        "heavy tails (t₂)": with_noise(lambda size, rng: rng.standard_t(2, size)),
        "correlated (0.64)": with_noise(
            lambda size, rng: 0.6 * rng.normal(size=size) + 0.8 * rng.normal(size=(size[0], 1))
        ),
        "one column shifted": with_noise(lambda size, rng: rng.normal([0, 0, 1.5], size=size)),
    }
    return Case(ne.PointEstimator(nn.mlp()), lambda K, rng: rng.uniform([-2, 0.5], [2, 2], (K, 2)), normal, others)


def counts() -> Case:
    def poisson(theta: Any, rng: np.random.Generator) -> Any:
        return rng.poisson(theta, (len(theta), 100))

    others: dict[str, Simulator] = {
        "overdispersed": lambda theta, rng: rng.poisson(theta * rng.exponential(size=(len(theta), 100))),
        "30% more zeros": changed(poisson, lambda Z, rng: Z * (rng.random(Z.shape) > 0.3)),
    }
    return Case(ne.PointEstimator(nn.mlp()), lambda K, rng: rng.uniform(2, 20, (K, 1)), poisson, others)


def cauchy() -> Case:
    def simulator(theta: Any, rng: np.random.Generator) -> Any:
        return theta + rng.standard_cauchy((len(theta), 30))

    return Case(ne.IntervalEstimator(nn.mlp()), lambda K, rng: rng.normal(0, 3, (K, 1)), simulator, {})


def extremes() -> Case:
    model = models.W()

    def simulator(theta: Any, rng: np.random.Generator) -> Any:
        return model.simulate(theta, rng, m=(300, 800))

    def lopsided(theta: Any, rng: np.random.Generator) -> Any:
        a, b = -1 / np.log(rng.random((2, len(theta), 500)))
        return np.stack([a, np.maximum(0.4 * a, 0.6 * b)], axis=-1)

    estimator = ne.PointEstimator(nn.mlp(), bounds=model.bounds, encoding=ne.Censoring(tau=(0.7, 0.95)))
    return Case(estimator, model.prior, simulator, {"asymmetric": lopsided}, {"tau": 0.8})


CASES: dict[str, Callable[[], Case]] = {
    "fields": fields,
    "posterior": lambda: fields(kind=ne.PosteriorEstimator),
    "standardised": lambda: fields(ne.Standardising()),
    "gaps": gaps,
    "series": series,
    "vectors": vectors,
    "counts": counts,
    "cauchy": cauchy,
    "extremes": extremes,
}


def trained(case: Case, **options: Any) -> Any:
    return ne.train(case.estimator, sampler=case.sampler, simulator=case.simulator, seed=1, verbose=False, **options)


def rates(name: str, K: int) -> list[str]:
    case, rng = CASES[name](), np.random.default_rng(2)
    estimator = trained(case, K=K, epochs=3)

    def flagged(simulator: Simulator, count: int) -> float:
        Z = simulator(case.sampler(count, rng), rng)
        return float((ne.outlierscore(estimator, Z, **case.options) > 1.3).mean())

    def warns(z: Any) -> bool:
        with warnings.catch_warnings(record=True, action="always") as caught:
            ne.estimate(estimator, z, **case.options) if estimator.kind == "point" else ne.interval(estimator, z)
        return bool(caught)

    own = np.mean([warns(z) for z in case.simulator(case.sampler(3000, rng), rng)])
    found = ", ".join(f"{other} {flagged(simulator, 500):.0%}" for other, simulator in case.others.items())
    return [name, f"{flagged(case.simulator, 10_000):.2%}", f"{own:.2%}", found]


def cost(name: str) -> list[str]:
    """Calls with and without the checks take turns, so that a busy machine slows both."""
    case, rng, spent = CASES[name](), np.random.default_rng(2), []
    review = TrainingRun._review

    def timed_review(run: TrainingRun) -> Any:
        spent.append(time.perf_counter())
        return review(run)

    TrainingRun._review = timed_review  # type: ignore[method-assign]
    start = time.perf_counter()
    estimator = trained(case, epochs=5)
    end = time.perf_counter()
    TrainingRun._review = review  # type: ignore[method-assign]

    def added(Z: Any, repeats: int) -> str:
        times: list[list[float]] = [[], []]
        for _ in range(repeats):
            for unchecked, own in enumerate(times):
                before = time.perf_counter()
                ne.estimate(estimator, Z, extrapolate=bool(unchecked), **case.options)
                own.append(time.perf_counter() - before)
        with_checks, without = map(statistics.median, times)
        return f"{with_checks / without - 1:.0%} of {1000 * without:.3g} ms"

    Z = case.simulator(case.sampler(2000, rng), rng)
    return [name, added(Z[:1], 1000), added(Z, 7), f"{(end - spent[0]) / (spent[0] - start):.1%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", help=f"any of {', '.join(CASES)}; by default all")
    parser.add_argument("--cost", action="store_true", help="measure the time that the checks add, and not their rates")
    parser.add_argument("-K", type=int, default=10_000, help="that of train, of which half as many validate")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.cost:
        header = ["Model", "Added to one estimate", "To 2000 in one call", "To five epochs of training"]
        print_table(header, map(cost, options.models or ["fields", "gaps", "vectors", "extremes"]))
    else:
        header = ["Model", "Own data flagged", "Any warning", "Other data flagged"]
        print_table(header, (rates(name, options.K) for name in options.models or CASES))


if __name__ == "__main__":
    main()
