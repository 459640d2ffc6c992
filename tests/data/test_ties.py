"""Under ranks, ties either leave the fit as it was or are refused with the remedy."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import rankdata
from toys import quick

import pyneuralestimators as ne
from pyneuralestimators import models, nn
from pyneuralestimators.data.ranks import STEP, coarseness

pytestmark = pytest.mark.filterwarnings("ignore::pyneuralestimators.ExtrapolationWarning")

MODEL = models.W()


def amounts(theta, rng):
    return -np.log1p(-MODEL.simulate(theta, rng, m=500, margins="uniform"))


@functools.cache
def network(rule, step=0):
    def simulator(theta, rng):
        return np.round(amounts(theta, rng) / step) if step else amounts(theta, rng)

    estimator = ne.PointEstimator(nn.mlp(16, 2), bounds=MODEL.bounds, encoding=ne.Censoring(tau=0.8, rule=rule))
    return quick(estimator, sampler=MODEL.prior, simulator=simulator)


FITS = {
    "estimate": lambda Z, rule: ne.estimate(network(rule), Z),
    "mle": lambda Z, rule: models.mle(MODEL, Z, 0.8, rule).estimate,
}
Z = amounts([2, 0.3], 1)[0]


def dry(share):
    return np.where(-np.log1p(-share) > Z, 0, Z)


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_dry_days_are_refused_and_the_remedy_gives_the_fit_without_them(fit):
    with pytest.raises(ValueError, match=r"tied values.*componentwise"):
        fit(dry(0.6), "joint")
    assert_allclose(fit(dry(0.6), "componentwise"), fit(Z, "componentwise"), rtol=1e-6)
    with pytest.raises(ValueError, match="tau above their share"):
        fit(dry(0.9), "componentwise")


@pytest.mark.parametrize("rule", ["joint", "componentwise"])
@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_fine_rounding_changes_little_and_coarse_rounding_or_a_cap_is_refused(fit, rule):
    assert_allclose(fit(Z.round(2), rule), fit(Z, rule), rtol=0.05, atol=0.03)
    for coarse in (Z.round(), np.round(2 * Z), np.minimum(Z, 2.2), np.column_stack([Z[:, 0], Z[:, 1].round()])):
        with pytest.raises(ValueError, match="tied values"):
            fit(coarse, rule)


def test_an_estimator_that_was_trained_on_rounded_data_takes_them():
    assert np.isfinite(ne.estimate(network("joint", step=1), Z.round())).all()


@pytest.mark.parametrize("step", [0.05, 0.1])
def test_coarseness_is_the_step_of_rounding_on_the_exponential_scale(step):
    values = np.round(np.random.default_rng(0).exponential(size=(2, 20_000)) / step)
    u = rankdata(values, axis=1) / 20_001
    assert coarseness(u, 0.8, joint=False) * STEP == pytest.approx(1 - np.exp(-step), rel=0.05)
