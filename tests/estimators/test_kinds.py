"""What every kind of estimator must do."""

import dataclasses
import pickle

import numpy as np
import pytest
from toys import normal_mean, quick, small

import pyneuralestimators as ne
from pyneuralestimators import models, nn
from pyneuralestimators.estimators.base import kinds

SHARED = {"bounds": [(0, 1), (2, 3)], "parameter_names": ("a", "b"), "encoding": ne.Masking()}
SETTINGS = {
    ne.PointEstimator: SHARED,
    ne.IntervalEstimator: SHARED | {"probs": (0.1, 0.9)},
    ne.QuantileEstimator: SHARED | {"probs": (0.3, 0.6)},
    ne.PosteriorEstimator: SHARED | {"q": "NormalisingFlow", "num_coupling_layers": 2},
    ne.RatioEstimator: SHARED,
    ne.ModelClassifier: {"models": ("a", "b"), "encoding": ne.Masking()},
}


def settings(estimator):
    return {field.name: getattr(estimator, field.name) for field in dataclasses.fields(estimator)}


@pytest.mark.parametrize("kind", kinds())
def test_wrapping_keeps_every_setting_that_is_not_given_anew(kind):
    inner = kind(nn.mlp(), **SETTINGS[kind])
    assert settings(kind(inner)) == settings(inner)
    assert settings(pickle.loads(pickle.dumps(kind(inner, encoding=None)))) == settings(inner) | {"encoding": None}


def test_a_setting_that_is_given_anew_wins_even_if_it_is_the_default():
    inner = ne.IntervalEstimator(nn.mlp(), probs=(0.1, 0.9), bounds={"a": (0, 1), "b": (2, 3)})
    assert ne.IntervalEstimator(inner, probs=(0.025, 0.975)).probs == (0.025, 0.975)
    assert ne.IntervalEstimator(inner, parameter_names=["b", "a"]).bounds == ((2, 3), (0, 1))


def test_what_cannot_be_wrapped():
    with pytest.raises(TypeError, match="got a trained PointEstimator"):
        ne.PointEstimator(quick(), bounds=(0, 1))
    with pytest.raises(TypeError, match="got an untrained PointEstimator"):
        ne.PosteriorEstimator(ne.PointEstimator(small()))
    source = ne.PosteriorEstimator(ne.engines.JuliaNetwork("", 0, True, True, True, True), q="NormalisingFlow")
    with pytest.raises(ValueError, match="source fixes q='NormalisingFlow'"):
        ne.PosteriorEstimator(source, q="GaussianMixture")


def test_an_ensemble_has_the_names_and_bounds_of_its_members():
    ensemble = ne.Ensemble([ne.PointEstimator(nn.mlp(), **SHARED)] * 2)
    assert (ensemble.parameter_names, ensemble.bounds) == (("a", "b"), ((0, 1), (2, 3)))


def test_a_function_that_a_kind_lacks_names_the_kinds_that_have_it():
    with pytest.raises(
        TypeError, match="takes a PosteriorEstimator or RatioEstimator, or an Ensemble of them; got Point"
    ):
        ne.sampleposterior(quick(), normal_mean([0], np.random.default_rng(0)))


def test_any_models_can_be_candidates():
    rough, smooth = (models.GaussianProcess((6, 6), range=(0.2, 0.4), smoothness=nu) for nu in (0.5, 2.5))
    candidates = models.Candidates([rough, smooth])
    assert candidates.names == ("GaussianProcess 1", "GaussianProcess 2")
    classifier = ne.ModelClassifier(nn.cnn(), models=candidates.names)
    classifier = quick(classifier, sampler=candidates.prior, simulator=candidates.simulate, K=1000)
    labels = candidates.prior(200, 0)
    assert np.diag(ne.confusion(ne.assess(classifier, labels, candidates.simulate(labels, 1)))).min() > 0.9
