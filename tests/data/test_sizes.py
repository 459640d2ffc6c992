"""Grids and series of several sizes, and space-time cubes."""

import functools

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from toys import fixed, normal_prior, quick

import pyneuralestimators as ne
from pyneuralestimators import models, nn
from pyneuralestimators.data.sizes import rounded_up

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore:EM did not converge")


def noise(theta, rng, shape=None, ranges=((10, 40), (12, 20)), m=1, gaps=False):
    """White noise about θ, each data set on a grid of its own."""
    Z = [rng.normal(t, 1, (m, *(shape or [rng.integers(a, b + 1) for a, b in ranges]))) for t in np.ravel(theta)]
    return ne.removedata(Z, (0, 0.3), rng) if gaps else Z


@functools.cache
def trained(kind=ne.PointEstimator, encoding=None, m=1):
    gaps = ne.Masking() in (encoding or ())
    estimator = kind(nn.cnn(channels=4, width=16), encoding=encoding)
    return quick(estimator, sampler=normal_prior, simulator=functools.partial(noise, gaps=gaps, m=m), K=200, epochs=1)


def test_padding_adds_at_most_half_and_never_cuts():
    sizes = np.arange(16, 5000)
    padded = rounded_up(sizes)
    assert (padded >= sizes).all() and (padded < 1.5 * sizes).all() and (rounded_up(padded) == padded).all()


def test_intervals_narrow_with_the_length_as_the_exact_ones_do(engine):
    simulator = functools.partial(noise, ranges=((6, 100),))
    estimator = quick(
        ne.PosteriorEstimator(nn.cnn(channels=4)), sampler=normal_prior, simulator=simulator, K=3000, epochs=9
    )
    rng = np.random.default_rng(0)
    for n in (9, 33, 95):
        Z = np.array(noise(normal_prior(40, rng), rng, (n,)))
        draws = ne.sampleposterior(estimator, Z, seed=1)[..., 0]
        sd = (n + 1) ** -0.5
        assert np.abs(draws.mean(axis=1) - Z.sum(axis=(1, 2)) / (n + 1)).mean() < 0.35 * sd
        assert draws.std(axis=1).mean() == pytest.approx(sd, rel=0.2)


@pytest.mark.parametrize(
    ("kind", "encoding"),
    [
        (ne.PointEstimator, None),
        (ne.QuantileEstimator, (ne.Masking(),)),
        (ne.PosteriorEstimator, (ne.Standardising(), ne.Masking())),
        (ne.RatioEstimator, (ne.Transforming("asinh"),)),
        (ne.PointEstimator, (ne.Censoring(threshold=-1.0),)),
        (ne.PointEstimator, (ne.Censoring(0.5, "componentwise"),)),
    ],
)
def test_a_result_does_not_depend_on_the_other_data_sets_or_the_engine(kind, encoding, engine, tmp_path):
    estimator, rng = trained(kind, encoding, 4), np.random.default_rng(1)
    Z = noise(normal_prior(12, rng) / 3, rng, m=4, gaps=ne.Masking() in (encoding or ()))
    alone = [ne.estimate(estimator, z, engine="torch") for z in Z]
    ne.save(estimator, tmp_path / "e.npz")
    assert np.ptp(alone) > 1e-3
    assert_allclose(
        ne.estimate(ne.load(tmp_path / "e.npz"), Z), alone, atol=2e-3 if kind is ne.RatioEstimator else 1e-4
    )
    assert_allclose(ne.outlierscore(estimator, Z), [ne.outlierscore(estimator, z) for z in Z], atol=1e-3)


def test_every_way_of_giving_the_sizes_trains():
    rng = np.random.default_rng(1)
    theta = normal_prior(200, rng)
    Z = noise(theta, rng)

    def one_size_a_call(theta, rng):
        return np.array(noise(theta, rng, (rng.integers(10, 41), 16)))

    labelled = [xr.DataArray(z[0].T, {"x": np.arange(z.shape[2]) * 2.0, "y": np.arange(z.shape[1])}) for z in Z]
    own = nn.DeepSet(nn.Chain(nn.Conv((3, 3), 2), nn.GlobalMeanPool(), nn.Flatten()), nn.Dense(1))
    plain, from_labels = (quick(own, **fixed(theta, data)) for data in (Z, labelled))
    assert_allclose(ne.estimate(from_labels, labelled[:9]), ne.estimate(plain, Z[:9]), atol=1e-5)
    assert_allclose(ne.estimate(plain, [z[0] for z in Z[:9]]), ne.estimate(plain, Z[:9]))
    with pytest.raises(ValueError, match="spacing of 1"):
        ne.estimate(from_labels, labelled[0].assign_coords(x=labelled[0].x / 2))

    by_call = quick(own, sampler=normal_prior, simulator=one_size_a_call)
    assert ne.estimate(by_call, np.zeros((25, 16)), extrapolate=True).shape == (1,)
    with pytest.raises(ValueError, match=r"any size, 16"):
        ne.estimate(by_call, np.zeros((25, 17)))


def test_sizes_outside_the_range_are_refused_as_m_is():
    estimator, rng = trained(), np.random.default_rng(1)
    for shape, what in (((60, 16), "60 as its size along axis 0"), ((20, 7), "7 as its size along axis 1")):
        with pytest.raises(ValueError, match=f"data set 1 of Z has {what}, outside the trained range.*estimatemap"):
            ne.estimate(estimator, [rng.normal(size=(1, 20, 16)), rng.normal(size=(1, *shape))])
    with pytest.raises(ValueError, match="data set 1 of Z has NaN"):
        ne.estimate(estimator, [rng.normal(size=(1, 20, 16)), ne.removedata(rng.normal(size=(1, 19, 15)), 0.01)])
    with pytest.raises(ValueError, match=r"a missing share of 0\.8"):
        ne.estimate(trained(encoding=(ne.Masking(),)), ne.removedata(rng.normal(size=(20, 17)), 0.8))


def test_networks_that_cannot_take_several_sizes_say_so():
    data = {"sampler": normal_prior, "simulator": noise}
    with pytest.raises(ValueError, match="put GlobalMeanPool"):
        quick(nn.DeepSet(nn.Chain(nn.Conv((3, 3), 2), nn.Flatten()), nn.Dense(1)), **data)
    with pytest.raises(ValueError, match="only a DeepSet"):
        quick(nn.Chain(nn.Conv((3, 3), 2), nn.GlobalMeanPool(), nn.Flatten(), nn.Dense(1)), **data)
    with pytest.raises(ValueError, match="replicates of shape"):
        quick(nn.mlp(), **data)


@pytest.mark.julia
def test_julia_source_and_upstream_refuse_several_sizes():
    source = "DeepSet(Chain(Conv((3, 3), 1 => 2), GlobalMeanPool(), Flux.flatten), Dense(2 => 1))"
    with pytest.raises(ValueError, match="differ in size"):
        quick(ne.juliaeval(source), sampler=normal_prior, simulator=noise)
    with pytest.raises(ValueError, match="no counterpart"):
        ne.juliaestimator(trained())


def test_the_functions_that_copy_a_data_set_keep_its_size():
    estimator, rng = trained(m=4), np.random.default_rng(1)
    Z = noise(np.zeros(3), rng, m=4)
    seen = []

    def recording(theta, rng, shape=None):
        seen.append(shape)
        return noise(theta, rng, shape, m=4)

    assert ne.bootstrap(estimator, Z[0], 10, simulator=recording, seed=1).std() > 0
    assert set(seen) == {Z[0].shape[1:]}
    assert ne.bootstrap(estimator, Z[0], 10, seed=1).shape == (10, 1)
    table = ne.checkmodel(
        estimator, Z[1], lambda theta, rng: noise(theta, rng, (40, 20), m=4), B=30, seed=1, plot=False
    )
    assert table.set_index("statistic").observed["mean"] == pytest.approx(Z[1].mean())
    both = ne.assess({"ours": estimator, "size": np.size}, np.zeros((3, 1)), Z).estimates
    assert both[both.estimator == "size"].estimate.tolist() == [z.size for z in Z]

    def complete(z, theta, rng, nsims):
        return np.where(np.isnan(z), rng.normal(theta, 1, (nsims, *z.shape)), z)

    assert ne.EM(ne.removedata(Z[2][0], 0.2, 1), estimator, complete, 0.0, nsims=4, verbose=False).estimate.shape == (
        1,
    )


def test_a_run_resumes_and_can_be_frozen_at_a_larger_size(tmp_path):
    calls = []

    def failing(theta, rng):
        calls.append(1)
        if len(calls) == 18:
            raise KeyboardInterrupt
        return noise(theta, rng)

    options = {"sampler": normal_prior, "K": 128, "epochs": 4}
    start = ne.PointEstimator(nn.cnn(channels=2, width=8))
    with pytest.raises(KeyboardInterrupt):
        quick(start, simulator=failing, savepath=tmp_path, **options)
    whole = quick(start, simulator=noise, **options)
    resumed = quick(start, simulator=noise, savepath=tmp_path, **options)
    np.testing.assert_array_equal(resumed.fit.weights, whole.fit.weights)

    large = quick(whole, simulator=noise, simulator_kwargs={"shape": (70, 90)}, freeze_summary_network=True, **options)
    field = np.random.default_rng(0).normal(size=(70, 90))
    assert_allclose(ne.summarystatistics(large, field), ne.summarystatistics(whole, field, extrapolate=True))
    with pytest.raises(ValueError, match="outside the trained range of 70 to 70"):
        ne.estimate(large, field[:20, :16])


def test_maps_take_any_window_in_the_range():
    estimator, field = trained(), np.random.default_rng(1).normal(size=(45, 50))
    assert ne.estimatemap(estimator, field).shape == (4, 4, 1)
    assert_allclose(
        ne.estimatemap(estimator, field, window=(21, 17))[1, 1], ne.estimate(estimator, field[21:42, 17:34]), 1e-4
    )
    with pytest.raises(ValueError, match="a window has 30 as its size along axis 1"):
        ne.estimatemap(estimator, field, window=30)


def cubes(dims=("time", "y", "x"), shape=(5, 6, 7), **coords):
    rng = np.random.default_rng(1)
    theta = normal_prior(64, rng)
    return theta, xr.DataArray(rng.normal(theta[..., None, None], 1, (64, *shape)), coords, ("set", *dims))


@pytest.mark.parametrize(
    ("time", "coords"), [("time", {}), ("t", {}), ("when", {"when": np.arange(5).astype("M8[D]").astype("M8[ns]")})]
)
def test_a_named_cube_is_a_grid_of_three_axes(time, coords):
    theta, Z = cubes((time, "y", "x"), **coords)
    plain = quick(nn.cnn(ndim=3, channels=2), **fixed(theta, Z.values[:, None]))
    expected = ne.estimate(plain, Z.values[:, None])
    shuffled = Z.transpose("set", "x", time, "y")
    for given in (shuffled, list(shuffled)):
        assert_allclose(ne.estimate(quick(nn.cnn(channels=2), **fixed(theta, given)), shuffled), expected, atol=1e-5)
    assert_allclose(ne.estimate(plain, shuffled), expected, atol=1e-6)


def test_time_is_never_taken_for_channels_or_replicates_or_another_axis():
    theta, Z = cubes(shape=(6, 6, 6))
    with pytest.raises(ValueError, match="For a space-time cube"):
        quick(nn.cnn(ndim=2), **fixed(theta, Z))
    as_channels = quick(nn.cnn(ndim=2, channels=2), **fixed(theta, Z), dims=("y", "x", "time"))
    assert ne.estimate(as_channels, Z).shape == (64, 1)

    with_bands = quick(nn.cnn(channels=2), **fixed(theta, Z.values[:, None]))
    of_unknown_order = quick(nn.cnn(ndim=3, channels=2), **fixed(theta, Z.values[:, None]))
    replicated = quick(nn.cnn(channels=2), **fixed(theta, Z.values))
    for estimator, message in ((with_bands, "dims="), (of_unknown_order, "dims="), (replicated, "called 'replicate'")):
        with pytest.raises(ValueError, match=message):
            ne.estimate(estimator, Z)


def test_a_scene_that_the_model_does_not_fit_still_gets_a_sensible_answer():
    """The scenes are blurred, skewed and rough in patches. Their variance is still plain to see."""
    model = models.GaussianProcess(((16, 24), (16, 24)), spacing=1, range=(1, 4), variance=(1, 9), nugget=(0, 0.5))
    data = {"sampler": model.prior, "simulator": model.simulate, "K": 1500, "K_val": 200}
    tiles = quick(ne.PosteriorEstimator(nn.cnn(), bounds=model.bounds), **data)
    large = {"simulator_kwargs": {"shape": (96, 96)}, "freeze_summary_network": True, "learning_rate": 0.005}
    whole = quick(tiles, **data, **large, epochs=40)

    scenes = models.GaussianProcess((96, 96), spacing=1, smoothness=1.5).simulate(np.ones(8), 1)
    scenes = (scenes + 0.3 * scenes**2) * np.linspace(0.5, 1.5, 96)
    variances = np.linspace(2.5, 7, 8)
    scenes = (scenes - scenes.mean(axis=(2, 3), keepdims=True)) / scenes.std(axis=(2, 3), keepdims=True)
    found = ne.estimate(whole, scenes * np.sqrt(variances)[:, None, None, None], extrapolate=True)
    assert_allclose(found[:, 2], variances, rtol=0.35)


def test_training_on_squares_serves_oblongs_by_their_number_of_cells():
    def squares(theta, rng):
        return [
            rng.normal(t, 1, (1, n, n)) for t, n in zip(np.ravel(theta), rng.integers(6, 17, len(theta)), strict=True)
        ]

    estimator = quick(
        ne.PosteriorEstimator(nn.cnn(channels=4)), sampler=normal_prior, simulator=squares, K=3000, epochs=8
    )
    rng = np.random.default_rng(0)
    for shape in ((6, 16), (16, 6)):
        draws = ne.sampleposterior(estimator, rng.normal(size=(30, 1, *shape)), seed=1)
        assert draws.std(axis=1).mean() == pytest.approx(97**-0.5, rel=0.3)
