import pytest

import pyneuralestimators as ne


def test_a_mix_of_trained_and_untrained_members_is_refused_as_such():
    untrained = ne.PointEstimator(ne.nn.mlp())
    trained = ne.train(
        untrained,
        sampler=lambda K, rng: rng.normal(size=(K, 1)),
        simulator=lambda theta, rng: rng.normal(theta, 1, (len(theta), 20)),
        K=200,
        epochs=1,
        seed=1,
        verbose=False,
    )
    with pytest.raises(
        ValueError, match="members 0 and 1 of the ensemble differ in their state: trained and untrained"
    ):
        ne.Ensemble([trained, untrained])
