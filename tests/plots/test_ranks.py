from itertools import product

import numpy as np
import pandas as pd
import pytest

from pyneuralestimators.plots.ranks import band, central_coverage, ecdf, ranks


def test_band_has_its_level_by_enumeration():
    points = np.array([0, 0.25, 0.5, 0.75, 1])
    lower, upper = band(7, points, 0.8)
    curves = (np.array(list(product(range(4), repeat=7)))[:, :, None] < np.arange(5)).mean(axis=1)
    assert 0.8 <= ((curves >= lower) & (curves <= upper)).all(axis=1).mean() < 0.93


@pytest.mark.parametrize("statistic", [ecdf, central_coverage])
@pytest.mark.parametrize(("N", "level"), [(10, 0.8), (149, 0.95)])
def test_exact_normal_posterior_passes_at_the_stated_rate_and_a_narrow_one_fails(statistic, N, level):
    K, rng = 150, np.random.default_rng(1)
    lower, upper = band(K, statistic(np.zeros(K), N).nominal, level)

    def passes(scale):
        theta = rng.normal(size=(K, 1))
        draws = (theta + rng.normal(size=(K, 1))) / 2 + scale * np.sqrt(0.5) * rng.normal(size=(K, N))
        observed = statistic((draws < theta).sum(axis=1), N).observed
        return ((observed >= lower - 1e-12) & (observed <= upper + 1e-12)).all()

    assert np.mean([passes(1) for _ in range(1000)]) == pytest.approx(
        level, abs=3.5 * np.sqrt(level * (1 - level) / 1000)
    )
    assert not any(passes(0.4) for _ in range(30))


def test_ties_are_shared_evenly():
    samples = pd.DataFrame({"k": np.arange(3000).repeat(4), "j": 1, "truth": 1.0, "value": [0.0, 1, 1, 2] * 3000})
    found, N = ranks(samples, np.random.default_rng(0))
    assert N == 4
    assert np.bincount(found, minlength=5) / 3000 == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3, 0], abs=0.03)
    with pytest.raises(ValueError, match="same number of draws"):
        ranks(samples[1:], np.random.default_rng(0))
