"""An engine checks each network that it builds against the output that was stored with the estimator."""

from dataclasses import replace

import numpy as np
import pytest
from toys import fixed, normal_mean, quick, small

import pyneuralestimators as ne

KINDS = [ne.PointEstimator(small()), ne.IntervalEstimator(small(3)), ne.PosteriorEstimator(small(3))]


@pytest.mark.parametrize("untrained", [*KINDS, ne.RatioEstimator(small(3))], ids=lambda e: type(e).__name__)
def test_a_network_that_answers_otherwise_is_refused(untrained, engine, tmp_path):
    ne.save(quick(untrained, engine="torch"), tmp_path / "e.npz")
    estimator, Z = ne.load(tmp_path / "e.npz"), np.zeros((2, 10))
    assert ne.summarystatistics(estimator, Z, extrapolate=True).shape == (2, 16)
    weights = estimator.fit.weights.copy()
    weights[-1] += 0.1  # The last bias, which is in the head if there is one.
    changed = replace(estimator, fit=replace(estimator.fit, weights=weights))
    for use in (lambda: ne.summarystatistics(changed, Z, extrapolate=True), lambda: quick(changed)):
        with pytest.raises(ValueError, match="no longer gives the output"):
            use()


def test_the_probe_holds_none_of_the_training_data():
    rng = np.random.default_rng(0)
    first, second = (quick(**fixed(theta, normal_mean(theta, rng))) for theta in rng.normal(size=(2, 200, 1)))
    assert np.array_equal(first.fit.probe.rows, second.fit.probe.rows)
    assert not np.array_equal(first.fit.probe.outputs, second.fit.probe.outputs)
