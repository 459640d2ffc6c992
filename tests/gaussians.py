"""The Matérn correlation written out, and the exact moments of a simulator that is linear in its noise."""

import numpy as np
from scipy import special


def correlation(h, range, smoothness):
    x = np.where(h > 0, h / range, 1)
    return np.where(
        h > 0, 2 ** (1 - smoothness) / special.gamma(smoothness) * x**smoothness * special.kv(smoothness, x), 1
    )


class Impulse(np.random.Generator):
    """Its normal variates are all zero, but for a one in the given place of the stream."""

    def __init__(self, place):
        super().__init__(np.random.PCG64(0))
        self.place, self.used = place, 0

    def standard_normal(self, size):
        values = np.zeros(size)
        if 0 <= self.place - self.used < values.size:
            values.flat[self.place - self.used] = 1
        self.used += values.size
        return values


def moments(draw):
    """The exact mean and covariance of ``draw(rng)``, which is linear in the normal variates that it uses."""
    mean = draw(rng := Impulse(-1)).ravel()
    responses = np.array([draw(Impulse(place)).ravel() - mean for place in range(rng.used)])
    return mean, responses.T @ responses


def random_settings(rng):
    return {
        "range": rng.uniform(0.05, 1),
        "smoothness": rng.choice([0.5, 1.5, 2.5, rng.uniform(0.2, 2)]),
        "nugget": rng.choice([0, rng.uniform(0, 1)]),
        "variance": rng.uniform(0.2, 5),
    }
