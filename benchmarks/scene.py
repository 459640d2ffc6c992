"""One fit for a 300 × 500 field with clouds, beside the truth and Vecchia's likelihood: python benchmarks/scene.py."""

from __future__ import annotations

from typing import Any

import numpy as np
from common import header, main, row, timed, trained
from joblib import Parallel, delayed
from numpy.typing import NDArray
from scipy.optimize import minimize

import pyneuralestimators as ne
from pyneuralestimators import models, nn
from pyneuralestimators.data.neighbours import conditioned, earlier_neighbours

SHAPE = (300, 500)
BOUNDS = {"range": (2, 60), "nugget": (0, 1), "mean": (30, 60), "variance": (4, 30)}
MODEL = models.GaussianProcess(((32, 64), (32, 64)), spacing=1, **BOUNDS)


def simulator(theta: NDArray, rng: np.random.Generator, shape: Any = None) -> Any:
    return ne.removedata(MODEL.simulate(theta, rng, shape=shape), (0.1, 0.5), rng, pattern="clouds")


def fitted() -> Any:
    estimator = ne.PosteriorEstimator(nn.cnn(), bounds=BOUNDS, encoding=ne.Masking())
    data = {"sampler": MODEL.prior, "simulator": simulator}
    tiles, first = timed(lambda: trained("scene-tiles", estimator, **data, epochs=5, K_val=1000))
    large = {"simulator_kwargs": {"shape": SHAPE}, "K": 6000, "K_val": 400, "freeze_summary_network": True}
    scene, second = timed(lambda: trained("scene", tiles, **data, **large, learning_rate=0.005))
    print(f"Training took {first:.0f} s on tiles and {second:.0f} s on scenes.\n")
    return scene


def vecchia(field: NDArray, k: int = 20) -> NDArray:
    """The maximum of Vecchia's likelihood in a random order, with the mean and the variance profiled out."""
    cells = np.random.default_rng(0).permutation(np.argwhere(~np.isnan(field)))
    members = np.vstack([earlier_neighbours(cells, k).T, np.arange(len(cells))])[:, k:]
    members = members[:, (members >= 0).all(axis=0)]
    y, x = cells.T[:, members].astype(np.float32)
    values = field[tuple(cells.T)][members]
    parts = [slice(start, start + 512) for start in range(0, members.shape[1], 512)]
    distances = [np.hypot(y[:, None, part] - y[:, part], x[:, None, part] - x[:, part]) for part in parts]

    def profile(point: NDArray) -> tuple[float, NDArray]:
        reach, share = np.exp(point[0]), point[1] / np.exp(point[0])
        nugget = share * np.eye(k + 1)[..., None]
        weights, variances = map(
            np.hstack, zip(*(conditioned(np.exp(h / -reach) + nugget) for h in distances), strict=True)
        )
        residuals, ones = values[k] - (weights * values[:k]).sum(axis=0), 1 - weights.sum(axis=0)
        mean = (residuals * ones / variances).sum() / (ones**2 / variances).sum()
        variance = np.mean((residuals - mean * ones) ** 2 / variances)
        return np.log(variance * variances).sum() / 2, np.array([reach, share * variance, mean, variance])

    limits = [np.log(BOUNDS["range"]), (0, 15)]
    best = minimize(lambda point: profile(point)[0], [3, 1], bounds=limits, options={"eps": 1e-5, "ftol": 1e-7})
    return np.clip(profile(best.x)[1], *np.transpose(MODEL.bounds))


def scenes() -> None:
    estimator, rng = fitted(), np.random.default_rng(2024)
    theta = MODEL.prior(400, rng)
    Z = simulator(theta, rng, SHAPE)
    low, median, high = np.moveaxis(ne.quantiles(estimator, Z, extrapolate=True), -1, 0)
    ours = np.median([timed(lambda z=z: ne.quantiles(estimator, z))[1] for z in Z[:9]])
    fits, theirs = zip(*Parallel(-1)(delayed(timed)(lambda z=z: vecchia(z[0])) for z in Z[:30]), strict=True)

    header("Parameter", "Error of the prior", "Ours", "Coverage of 95%", "Ours, first 30 scenes", "Vecchia, on those")
    errors, of_prior = np.abs(median - theta), np.abs(theta - np.median(theta, axis=0))
    columns = of_prior, errors, (low <= theta) & (theta <= high), errors[:30], np.abs(fits - theta[:30])
    for j, name in enumerate(BOUNDS):
        row([name, *(column[:, j].mean() for column in columns)])
    print(f"\nOne fit takes {ours:.3f} s, and one of Vecchia's {np.median(theirs):.1f} s.")


if __name__ == "__main__":
    main(__doc__, {"scenes": scenes})
