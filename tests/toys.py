"""Small models with known answers, for the tests to train on."""

import numpy as np

import pyneuralestimators as ne
from pyneuralestimators import nn


def normal_prior(K, rng):
    return rng.normal(size=(K, 1))


def normal_mean(theta, rng, m=10):
    """Unit-variance draws about θ: (K, m), or a list where m is a range."""
    theta = np.ravel(theta)
    if np.ndim(m):
        return [rng.normal(t, 1, rng.integers(m[0], m[1] + 1)) for t in theta]
    return rng.normal(theta[:, None], 1, (len(theta), m))


def normal_posterior(Z):
    """The exact posterior means and standard deviations, under the standard normal prior."""
    m = np.array([len(z) for z in Z])
    return np.array([np.sum(z) for z in Z]) / (m + 1), (m + 1) ** -0.5


def small(outputs=1):
    return nn.DeepSet(nn.Chain(nn.Dense(16, "relu")), nn.Chain(nn.Dense(16, "relu"), nn.Dense(outputs)))


def quick(estimator=None, **options):
    """A brief, quiet, seeded training; on the normal mean unless other data are given."""
    defaults = {"epochs": 2, "seed": 1, "verbose": False}
    if not {"sampler", "theta_train"} & options.keys():
        defaults |= {"sampler": normal_prior, "simulator": normal_mean}
    if "theta_train" not in options:
        defaults["K"] = 512
    return ne.train(ne.PointEstimator(small()) if estimator is None else estimator, **defaults | options)


def fixed(theta, Z):
    """Arguments that train on the first three quarters and validate on the rest."""
    n = 3 * len(theta) // 4
    return {"theta_train": theta[:n], "Z_train": Z[:n], "theta_val": theta[n:], "Z_val": Z[n:]}
