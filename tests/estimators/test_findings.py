"""Data that the model cannot have made, and results that say little, are reported. The model's own data are not."""

import functools
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter
from toys import fixed, normal_mean, normal_prior, quick, small

import pyneuralestimators as ne
from pyneuralestimators import models, nn
from pyneuralestimators.data.collection import Collection

FIELD = models.GaussianProcess((12, 20), spacing=1, range=(0, 6))
RAMP = np.add.outer(np.linspace(-1, 1, 12), np.linspace(-1, 1, 20))


def gappy(theta, rng, pattern="random"):
    return ne.removedata(FIELD.simulate(theta, rng), (0.2, 0.5), rng, pattern=pattern)


def series(theta, rng, second=0):
    return np.array([[lfilter([1], [1, -a / 8, -second], rng.normal(size=150))] for a in np.ravel(theta)])


def vectors(theta, rng, shape=(3,), m=(40, 120)):
    return [rng.normal(t / 3, 1, (rng.integers(m[0], m[1] + 1), *shape)) for t in np.ravel(theta)]


MODELS = {
    "fields": (nn.cnn(channels=4), None, FIELD.simulate),
    "standardised": (nn.cnn(channels=4), ne.Standardising(), FIELD.simulate),
    "gaps": (nn.cnn(channels=4), ne.Masking(), gappy),
    "series": (nn.cnn(channels=4), None, series),
    "vectors": (nn.mlp(8, 2), None, vectors),
    "one long vector": (nn.mlp(8, 2), None, functools.partial(vectors, shape=(60,), m=(1, 1))),
    "one number": (nn.mlp(8, 2), None, functools.partial(vectors, shape=(), m=(1, 1))),
    "volumes": (nn.cnn(3, 2), None, functools.partial(vectors, shape=(4, 5, 3, 2), m=(1, 3))),
    "limit": (nn.mlp(8, 2), ne.Censoring(threshold=0), vectors),
}


@functools.cache
def trained(name, kind=ne.PointEstimator):
    network, encoding, simulator = MODELS[name]
    estimator = kind(network, bounds=FIELD.bounds, parameter_names=["range"], encoding=encoding)
    return quick(estimator, sampler=FIELD.prior, simulator=simulator, K=2000, K_val=2500, epochs=3, engine="torch")


def messages(function, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(*arguments, **options)
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize("name", MODELS)
def test_at_most_one_in_a_hundred_of_the_models_own_data_sets_is_flagged(name):
    Z = MODELS[name][2](FIELD.prior(4000, 5), np.random.default_rng(6))
    assert (ne.outlierscore(trained(name), Z) > 1.3).mean() <= 0.01
    assert not [text for text in messages(ne.estimate, trained(name), Z) if "unlike" in text or "bound" in text]


def field_with(**parts):
    return models.GaussianProcess((12, 20), **{"spacing": 1} | parts).simulate


def after(simulator, change):
    return lambda theta, rng: [change(z, rng) for z in simulator(theta, rng)]


OF_FIELDS = {
    "smoother": (field_with(smoothness=1.5), "variogram|curvature"),
    "stretched": (field_with(spacing=(1, 0.25)), "along"),
    "rounded": (after(FIELD.simulate, lambda z, rng: z.round(1)), "tied values is too high"),
    "zeros": (after(FIELD.simulate, lambda z, rng: z * (rng.random(z.shape) > 0.2)), "tied values is too high"),
    "log-normal": (after(FIELD.simulate, lambda z, rng: np.exp(z)), "skewness|kurtosis"),
    "ramp": (after(FIELD.simulate, lambda z, rng: RAMP[None] * rng.uniform(0.7, 1)), "curvature"),
}
MISFITS = {(model, name): case for model in ("fields", "standardised") for name, case in OF_FIELDS.items()} | {
    ("fields", "doubled"): (after(FIELD.simulate, lambda z, rng: 2 * z), "the spread is too high"),
    ("gaps", "block"): (functools.partial(gappy, pattern="block"), "clustering of gaps"),
    ("gaps", "stripes"): (functools.partial(gappy, pattern="stripes"), "clustering of gaps"),
    ("series", "second order"): (functools.partial(series, second=-0.6), "variogram at lag|curvature"),
    ("vectors", "skewed"): (after(vectors, lambda z, rng: rng.exponential(size=z.shape)), "skewness|kurtosis"),
    ("vectors", "dependent"): (
        after(vectors, lambda z, rng: (z + 3 * z[:, :1]) / 3.4),
        "disagreement .*columns.* too low",
    ),
    ("one long vector", "sorted"): (after(MODELS["one long vector"][2], lambda z, rng: np.sort(z)), "across the col"),
    ("limit", "rounded"): (after(vectors, lambda z, rng: z.round()), "tied values"),
}


@pytest.mark.parametrize("case", MISFITS, ids=" ".join)
def test_a_misfit_is_flagged_and_named_and_still_gets_its_estimate(case):
    (simulator, feature), estimator = MISFITS[case], trained(case[0])
    Z = list(simulator(np.linspace(2, 5, 100), np.random.default_rng(1)))
    scores = ne.outlierscore(estimator, Z)
    assert (scores > 1.3).mean() >= 0.9
    Z = [z for z, score in zip(Z, scores, strict=True) if score <= 2.5]
    with pytest.warns(ne.MisfitWarning, match=f"unlike the model's simulations: in \\d+, [^;]*({feature})"):
        estimates = ne.estimate(estimator, Z)
    assert_allclose(estimates, ne.estimate(estimator, Z, extrapolate=True))


@pytest.mark.parametrize(
    ("kind", "function"),
    [
        (ne.PointEstimator, functools.partial(ne.bootstrap, B=5, simulator=FIELD.simulate)),
        (ne.PointEstimator, ne.summarystatistics),
        (ne.IntervalEstimator, ne.interval),
        (ne.QuantileEstimator, ne.estimate),
        (ne.PosteriorEstimator, ne.sampleposterior),
        (ne.RatioEstimator, functools.partial(ne.logratio, grid=[[1.0]])),
    ],
)
def test_every_kind_and_function_reports_a_ramp_once_on_each_engine(engine, kind, function, tmp_path):
    ne.save(ne.Ensemble([trained("fields", kind)] * 2), tmp_path / "e.npz")
    estimator = ne.load(tmp_path / "e.npz")
    estimator = estimator.first if function is ne.summarystatistics else estimator
    assert sum("curvature" in text for text in messages(function, estimator, RAMP)) == 1
    assert not messages(function, estimator, RAMP, extrapolate=True)
    assert not messages(function, estimator, FIELD.simulate([2.0], 1)[0])


def test_one_clear_misfit_among_a_thousand_is_reported():
    Z = FIELD.simulate(FIELD.prior(1000, 1), 2)
    Z[700] = RAMP
    with pytest.warns(ne.MisfitWarning):
        ne.estimate(trained("fields"), Z)


def test_the_statistics_are_what_their_names_say_whatever_the_company():
    fit = trained("gaps").fit
    Z = gappy([1.0, 3.0], np.random.default_rng(0))
    both = [np.concatenate(Z), Z[0], Z[1]]
    found = fit.features(fit.inputs.prepare(Collection.of(both).take(np.arange(3))))
    for row, z in zip(found, both, strict=True):
        values, seen = dict(zip(fit.features.names, row, strict=True)), z[~np.isnan(z)]
        assert np.sinh(values["the skewness"]) == pytest.approx(stats.skew(seen), abs=1e-4)
        assert np.exp(values["the kurtosis"]) - 1 == pytest.approx(stats.kurtosis(seen, fisher=False), abs=1e-4)
        variogram = np.nanmean((z[:, 2:] - z[:, :-2]) ** 2) / seen.var()
        assert np.exp(values["the variogram at lag 2 along axis 0"]) / 4 == pytest.approx(variogram, rel=1e-3)
        curvature = np.nanmean(np.diff(z, 2, axis=2) ** 2) / seen.var()
        assert np.exp(values["the curvature along axis 1"]) == pytest.approx(curvature, rel=1e-3)


def test_a_map_keeps_the_estimates_of_misfits_and_marks_them(capsys):
    good = FIELD.simulate([2.0, 3.0], 1)[:, 0]
    field = xr.DataArray(np.hstack([good[0], RAMP, np.nan * RAMP, good[1]]), dims=("y", "x"))
    with pytest.warns(ne.MisfitWarning, match="the first is 1"):
        result = ne.estimatemap(trained("fields"), field)
    assert result.status.values.tolist() == [[0, 3, 1, 0]] and result.misfit == 1
    assert np.isfinite(result[0, 1]) and "do not fit the model: the curvature" in capsys.readouterr().out
    xr.testing.assert_allclose(ne.estimatemap(trained("fields"), field.chunk(x=20)).compute(), result, atol=1e-5)
    (hatching,) = [one for one in ne.plotmap(result).axes[0].collections if one.get_gid() == "misfit"]
    assert hatching.get_array().mask.tolist() == [[True, False, True, True]]
    plt.close("all")


def mean_and_idle(theta, rng):
    return normal_mean(theta[:, 0], rng, 200)


@functools.cache
def on_a_box(kind):
    estimator = kind(nn.mlp(16, 1), bounds={"mu": (0, 1), "idle": (0, 1)})
    return quick(estimator, sampler=lambda K, rng: rng.random((K, 2)), simulator=mean_and_idle, K=4000, epochs=6)


@pytest.mark.parametrize("kind", [ne.PointEstimator, ne.QuantileEstimator, ne.PosteriorEstimator, ne.RatioEstimator])
@pytest.mark.parametrize(("mu", "side"), [(-0.4, "lower"), (0.5, None), (1.4, "upper")])
def test_one_result_at_a_bound_is_reported_and_so_is_one_that_is_only_the_prior(kind, mu, side):
    Z = mean_and_idle(np.array([[mu]]), np.random.default_rng(0))[0]
    found = messages(ne.estimate, on_a_box(kind), Z)
    pinned, vague = (
        [text.split(" for 1 of 1")[0] for text in found if word in text] for word in ("pinned", "little more")
    )
    assert pinned == ([f"the estimate of mu is pinned at the {side} bound of the prior"] if side else [])
    assert side or vague == ["the result for idle is little more than the prior"]


def test_only_the_data_sets_that_say_little_are_called_vague():
    def simulator(theta, rng):
        noise = rng.choice([0.1, 30], (len(theta), 1))
        return rng.normal(theta, noise, (len(theta), 5)), np.log(noise)

    estimator = quick(nn.mlp(), sampler=normal_prior, simulator=simulator, K=4000, epochs=12)
    Z = np.array([-1.0, 0.3, 0, 1, -0.4])
    assert not messages(ne.estimate, estimator, 0.1 * Z, np.log(0.1))
    assert "little more than the prior" in messages(ne.estimate, estimator, 30 * Z, np.log(30))[0]


def with_wild_x(theta, rng):
    return theta + rng.standard_cauchy((len(theta), 3)), rng.lognormal(0, 2, (len(theta), 1))


def test_long_tails_from_the_simulator_end_no_call(engine):
    rng = np.random.default_rng(3)
    estimator = quick(ne.IntervalEstimator(small()), sampler=normal_prior, simulator=with_wild_x, K=500, epochs=1)
    theta = normal_prior(20_000, rng)
    Z, X = with_wild_x(theta, rng)
    assert X.max() > 1.25 * estimator.fit.support.ranges[1, 2]
    Z[5, 0], X[9] = 1e15, 1e15
    with pytest.warns(ne.MisfitWarning):
        assessment = ne.assess(estimator, theta, Z, X)
        ne.calibrate(estimator, theta, Z, X)
    reasons = assessment.flagged.set_index("k").reason
    assert len(assessment.estimates) == 20_000 and len(reasons) < 400 and "are flagged" in repr(assessment)
    assert "far from all" in reasons[6] and "X[0] outside" in reasons[10]
    with pytest.raises(ValueError, match=r"X\[0\] = 1e\+15"):
        ne.interval(estimator, Z[9], X[9])
    with pytest.warns(ne.MisfitWarning, match=r"X\[0\] outside"):
        ne.interval(estimator, Z[0], 3 * estimator.fit.support.ranges[1, 2])
    with pytest.raises(ValueError, match="far from all"):
        ne.assess(estimator, theta[:20], Z[:20] + 1e20, X[10:30])


def test_few_validation_data_are_made_up_from_those_of_training():
    rng = np.random.default_rng(0)
    theta = normal_prior(3000, rng)
    Z = normal_mean(theta, rng, 100)
    estimator = quick(**fixed(theta, Z) | {"theta_val": theta[-20:], "Z_val": Z[-20:]})
    assert (ne.outlierscore(estimator, rng.exponential(size=(100, 100))) > 1.3).mean() >= 0.9
