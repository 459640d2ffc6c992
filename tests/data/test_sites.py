"""Data at irregular sites: their reading, the residuals that a network sees, and every function on them."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import cdist
from toys import fixed, quick

import pyneuralestimators as ne
from pyneuralestimators import jl, models, nn
from pyneuralestimators.data.neighbours import conditioned, earlier_neighbours
from pyneuralestimators.data.residuals import PANEL, Residuals
from pyneuralestimators.engines.julia.runtime import in_project

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MODEL = models.GaussianProcess(sites=models.Layouts((20, 40), 100), range=(5, 50), nugget=(0.05, 1))
KINDS = [ne.PointEstimator, ne.IntervalEstimator, ne.QuantileEstimator, ne.PosteriorEstimator, ne.RatioEstimator]


@functools.cache
def trained(kind=ne.PointEstimator, encoding=None, m=(1, 6), directions=False):
    estimator = kind(
        nn.gnn(8, 2, directions), bounds=MODEL.bounds, parameter_names=MODEL.parameter_names, encoding=encoding
    )
    return quick(estimator, sampler=MODEL.prior, simulator=MODEL.simulate, m=m, K=256, epochs=1, engine="torch")


def example(seed=1, m=5):
    graph = MODEL.simulate([[20, 0.3]], seed, m, sites=models.Layouts(30, 100, 0.3))[0]
    return graph.sites, graph.values


def estimate(S, Z=None, estimator=None, **options):
    return ne.estimate(estimator or trained(), ne.spatialgraph(S, Z), **options)


@pytest.mark.parametrize("n", [1, 5, 300, 2000])
def test_neighbours_are_the_nearest_earlier_ones(n):
    points = np.random.default_rng(n).random((n, 2))
    distances = np.where(np.tri(n, k=-1, dtype=bool), cdist(points, points), np.inf)
    expected = np.sort(np.pad(distances, ((0, 0), (0, 10)), constant_values=np.inf))[:, :10]
    neighbours = earlier_neighbours(points, 10)
    found = np.where(neighbours >= 0, np.take_along_axis(distances, neighbours, axis=1), np.inf)
    is_right = np.isclose(found, expected, rtol=1e-4)
    assert is_right[:300].all() and is_right.mean() > 0.999 and (neighbours[~is_right] == -1).all()


def test_conditioning_is_a_linear_solve():
    roots = np.random.default_rng(0).normal(size=(7, 5, 9))
    C = roots @ roots.mT
    weights, variances = conditioned(np.moveaxis(C, 0, -1).copy())
    assert_allclose(weights.T, np.linalg.solve(C[:, :4, :4], C[:, :4, 4:])[..., 0])
    assert_allclose(variances, 1 / np.linalg.inv(C)[:, 4, 4])


def test_with_every_earlier_site_as_a_neighbour_the_inputs_give_the_exact_likelihood():
    rng = np.random.default_rng(1)
    S, Z = rng.random((11, 2)), rng.normal(2, 1, (3, 11))
    one, residuals = ne.spatialgraph(S, Z).one, Residuals(0.05, 0.4)
    _, extra = residuals(Z.ravel()[one.patterns[0].places.ravel(), None], [one])
    found = iter(extra[0, : 3 * residuals.count].reshape(3, -1).T)
    for kernel in PANEL:
        x = cdist(S, S) / (0.05 * 8**kernel.reach)
        for nugget, (log_variance, mean, log_deviation) in zip(kernel.nuggets, found, strict=False):
            C = (1 + x * kernel.is_smooth) * np.exp(-x) + nugget * np.eye(11)
            weights = np.linalg.solve(C, np.ones(11))
            assert mean == pytest.approx((Z @ weights).mean() / weights.sum(), abs=2e-3)
            exact = stats.multivariate_normal(np.full(11, mean), np.exp(log_variance) * C).logpdf(Z).mean() / 11
            assert -(np.log(2 * np.pi) + 1 + log_variance) / 2 - log_deviation == pytest.approx(exact, abs=1e-3)


def test_training_comes_near_the_exact_posterior_median(engine):
    model = models.GaussianProcess(sites=models.Layouts((25, 40)), range=(0.02, 0.6), nugget=0.05)
    estimator = quick(
        ne.PointEstimator(nn.gnn(), bounds=model.bounds),
        sampler=model.prior,
        simulator=model.simulate,
        K=2000,
        epochs=6,
    )
    theta, grid = model.prior(150, 1), np.linspace(0.02, 0.6, 41)
    Z, medians = model.simulate(theta, 2), []
    for graph in Z:
        weights = np.exp(model.loglikelihood((grid[1:, None] + grid[:-1, None]) / 2, graph))
        medians.append(np.interp(0.5, np.r_[0, weights.cumsum()] / weights.sum(), grid))
    assert np.abs(ne.estimate(estimator, Z)[:, 0] - medians).mean() < 0.35 * np.abs(medians - theta[:, 0]).mean()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("regular", [False, True])
def test_listing_shifting_and_turning_the_sites_change_nothing(seed, regular):
    (S, Z), rng = example(seed), np.random.default_rng(seed)
    if regular:  # All its distances tie.
        S = np.indices((5, 6)).reshape(2, -1).T * 15.1
    Z[1, 3:6] = np.nan
    expected, order, angle = estimate(S, Z), rng.permutation(30), rng.uniform(0, 6)
    assert_allclose(estimate(S[order] + rng.uniform(-1e6, 1e6, 2), Z[::-1, order]), expected, 1e-5)
    turned = S @ [[np.cos(angle), np.sin(angle)], [np.sin(angle), -np.cos(angle)]]
    if not regular:
        assert_allclose(estimate(turned, Z), expected, 1e-4)
    assert np.abs(estimate(S, Z[:, order], extrapolate=True) / expected - 1).max() > 0.01


def test_directions_are_seen_when_they_are_asked_for():
    model = models.GaussianProcess(sites=models.Layouts(40), range=0.5, nugget=0.01, ratio=6, angle=(0, np.pi / 2))
    data = {"sampler": model.prior, "simulator": model.simulate, "K": 1000}
    estimator = quick(ne.PointEstimator(nn.gnn(directions=True), bounds=model.bounds), **data)
    theta = model.prior(100, 1)
    assert (
        np.abs(ne.estimate(estimator, model.simulate(theta, 2)) - theta).mean() < 0.6 * np.pi / 8
    )  # The prior's error.


@pytest.mark.parametrize(
    "encoding", [None, ne.Masking(), ne.Standardising(), ne.Censoring(threshold=0.0), ne.Censoring(0.5)]
)
def test_a_missing_station_or_replicate_is_one_that_was_left_out(encoding):
    (S, Z), estimator = example(m=6), trained(encoding=encoding, m=(4, 6))
    gappy = Z.copy()
    gappy[:, :4] = gappy[2] = np.nan
    assert_allclose(estimate(S, gappy, estimator), estimate(S[4:], np.delete(Z, 2, 0)[:, 4:], estimator), 1e-5)


@pytest.mark.parametrize("rule", ["joint", "componentwise"])
def test_censored_values_and_margins_do_not_count(rule):
    S, Z = example(m=6)
    Z[0] = -np.abs(Z[0]) - 3
    censored = Z <= -0.5 if rule == "componentwise" else np.arange(6)[:, None] == 0
    limited = trained(encoding=ne.Censoring(threshold=-0.5, rule=rule), m=6)
    assert_allclose(estimate(S, np.where(censored, -0.5, Z), limited), estimate(S, Z, limited))
    assert (estimate(S, np.where(censored, Z, Z + 0.1), limited) != estimate(S, Z, limited)).all()
    ranked = trained(encoding=ne.Censoring((0.3, 0.7), rule), m=6)
    assert_allclose(estimate(S, np.exp(Z * np.arange(1, 31) / 30), ranked, tau=0.5), estimate(S, Z, ranked, tau=0.5))


def forms(S, Z):
    names, order = [f"station {i}" for i in range(30)], np.random.default_rng(0).permutation(30)
    table = pd.DataFrame({"height": 1.0, "northing": S[:, 1], "easting": S[:, 0]}, names)
    array = xr.DataArray(
        Z, {"station": names, "x": ("station", S[:, 0]), "y": ("station", S[:, 1])}, ("replicate", "station")
    )
    yield S.tolist(), Z.tolist()
    yield table, pd.DataFrame(Z, columns=names).iloc[:, order]
    yield table, array[:, order].T
    yield array.T, None
    yield S, array.drop_vars("station")[:, order]
    yield array.to_dataset(name="z"), array[:, order]
    yield xr.DataArray(S.T[::-1], {"axis": ["y", "x"], "station": names}), array[:, order]
    yield S, np.ma.masked_invalid(Z)
    yield table.reset_index(drop=True), array[:, order]
    yield table, array.assign_coords(x=1000 * array.x)[:, order]  # The labels pair them.
    yield S, array.drop_vars("station").assign_coords(x=array.x.variable.round(2))


def test_every_form_of_the_sites_gives_the_same():
    S, Z = example()
    Z[0, 0] = np.nan
    estimator = trained(directions=True)
    for given in forms(S, Z):
        assert_allclose(estimate(*given, estimator), estimate(S, Z, estimator), 1e-5)


@pytest.fixture(params=["spatialgraph", "covariate", pytest.param("jl.spatialgraph", marks=pytest.mark.julia)])
def first_replicate(request):
    """For each function that pairs values with sites: the first replicate as it holds it, in the order of the sites."""

    def in_graph(S, Z):
        return ne.spatialgraph(S, Z).values[0]

    def in_trend(S, Z):
        first = Z.isel(replicate=0) if isinstance(Z, xr.DataArray) else pd.DataFrame(Z).iloc[0]
        model = models.GaussianProcess(sites=S, variance=0, covariates={"h": first}, slopes=1)
        return model.simulate([1.0], 1)[0].values[0]

    def in_julia(S, Z):
        return np.array(jl.eval("graph -> graph.ndata.Z[1, 1, :]")(jl.spatialgraph(S, Z, k=3)))

    if request.param == "jl.spatialgraph" and not in_project("GraphNeuralNetworks"):
        pytest.skip("GraphNeuralNetworks.jl is not installed; run `pyneuralestimators setup --graphs`")
    return {"spatialgraph": in_graph, "covariate": in_trend, "jl.spatialgraph": in_julia}[request.param]


def test_values_are_paired_with_their_own_sites(first_replicate):
    S, Z = example()
    for sites, data in forms(S, Z):
        assert_allclose(first_replicate(sites, sites if data is None else data), Z[0], 1e-6)


def test_values_at_other_sites_are_refused(first_replicate):
    S, Z = example()
    moved = np.where(np.arange(30)[:, None] == 4, S + 5, S)
    for own in (moved, moved[::-1], 1000 * S[::-1], S[::-1].round(1), S[:, ::-1]):
        data = xr.DataArray(Z, {"x": ("site", own[:, 0]), "y": ("site", own[:, 1])}, ("replicate", "site"))
        for sites, given in ((S, data), (pd.DataFrame(S), data.assign_coords(site=np.arange(100, 130)))):
            with pytest.raises(ValueError, match="coordinates of its own that are not those of the sites"):
                first_replicate(sites, given)
    with pytest.raises(ValueError, match="the same site in rows 1 and 3"):
        first_replicate(S[[0, 1, 2, 1]], Z[:, :4])


@pytest.mark.parametrize(("lon", "lat"), [(5, 0), (179.7, 60), (-70, -45)])
def test_longitudes_and_latitudes_are_kilometres(lon, lat):
    """A small region is nearly flat. The sites are placed by their bearing and distance from its middle."""
    S, Z = example()
    S = S - S.mean(axis=0)
    bearing, arc, start = np.arctan2(*S.T), np.hypot(*S.T) / 6371, np.radians(lat)
    north = np.arcsin(np.sin(start) * np.cos(arc) + np.cos(start) * np.sin(arc) * np.cos(bearing))
    east = np.arctan2(np.sin(bearing) * np.sin(arc) * np.cos(start), np.cos(arc) - np.sin(start) * np.sin(north))
    table = pd.DataFrame({"Latitude": np.degrees(north), "Longitude": (lon + np.degrees(east) + 180) % 360 - 180})
    estimator = trained(directions=True)
    assert_allclose(estimate(table, Z, estimator), estimate(S, Z, estimator), 1e-3)
    plain = ne.spatialgraph(table.values[:, ::-1], Z, lonlat=True)
    assert_allclose(ne.estimate(estimator, plain), estimate(S, Z, estimator), 1e-3)
    with pytest.raises(ValueError, match="in the units of training"):
        estimate(table.values, Z)


def test_time_runs_over_data_sets_and_a_bad_one_gets_nan():
    S, Z = example()
    Z[3] = np.nan
    coords = {"time": pd.date_range("2020", periods=5), "x": ("station", S[:, 0]), "y": ("station", S[:, 1])}
    with pytest.warns(ne.UnusableWarning):
        result = estimate(xr.DataArray(Z.T, coords, ("station", "time")))
    assert result.dims == ("time", "parameter") and result.time[-1] == np.datetime64("2020-01-05")
    assert result[3].isnull().all()
    assert_allclose(result[[0, 1, 2, 4]], estimate(S, Z[[0, 1, 2, 4], None]), 1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_on_each_engine_and_from_a_file(kind, engine, tmp_path):
    estimator, theta = trained(kind), MODEL.prior(6, 1)
    Z = MODEL.simulate(theta, 2, m=(1, 6))
    result = ne.estimate if kind is ne.PointEstimator else ne.interval
    alone = [result(estimator, graph, engine="torch") for graph in Z]
    ne.save(estimator, tmp_path / "e.npz")
    for given in (Z, list(Z), pickle.loads(pickle.dumps(Z))):
        assert_allclose(result(ne.load(tmp_path / "e.npz"), given), alone, 0.02 if kind is ne.RatioEstimator else 1e-3)
    assert ne.assess(estimator, theta, Z).estimates.m[:6].isin([len(graph.values) for graph in Z]).all()


def test_a_classifier_an_ensemble_fixed_data_and_frozen_summaries():
    theta = MODEL.prior(400, 1)
    Z, labels = MODEL.simulate(theta, 2), np.arange(400) % 2
    skewed = [
        ne.spatialgraph(one.sites, np.exp(one.values) if label else one.values)
        for one, label in zip(Z, labels, strict=True)
    ]
    classifier = ne.ModelClassifier(nn.gnn(8), models=["Gaussian", "log-normal"], encoding=ne.Standardising())
    classifier = quick(classifier, **fixed(labels, skewed), epochs=8)
    assert (ne.estimate(classifier, skewed[300:]).argmax(axis=1) == labels[300:]).mean() > 0.85

    with_X = {**fixed(theta, Z), "X_train": theta[:300, :1], "X_val": theta[300:, :1]}
    ensemble = quick(ne.Ensemble([ne.IntervalEstimator(nn.gnn(8))] * 2), **with_X, epochs=1)
    assert ne.interval(ensemble, Z[:3], theta[:3, :1]).shape == (3, 2, 2)
    frozen = quick(trained(), **fixed(theta, Z), freeze_summary_network=True)
    assert_allclose(ne.summarystatistics(frozen, Z[:3]), ne.summarystatistics(trained(), Z[:3]))


@pytest.mark.parametrize("shared", [False, True])
def test_an_estimator_for_one_layout_bears_a_missing_station(shared):
    S, Z = example(m=3)
    model = models.GaussianProcess(
        sites=S if shared else lambda K, rng: [S + k for k in range(K)], range=(5, 50), nugget=0.3
    )
    estimator = quick(
        ne.PointEstimator(nn.gnn(8), bounds=model.bounds), sampler=model.prior, simulator=model.simulate, m=(1, 7)
    )
    whole = estimate(S, Z, estimator)
    Z[:, 0] = np.nan
    assert_allclose(estimate(S, Z, estimator), whole, atol=4)


def test_candidates_at_sites_train_a_classifier():
    layouts = models.Layouts(40)
    candidates = models.Candidates(
        [models.GaussianProcess(sites=layouts, range=(0.2, 0.4), smoothness=nu) for nu in (0.5, 1.5)]
    )
    classifier = ne.ModelClassifier(nn.gnn(8), models=candidates.names)
    classifier = quick(classifier, sampler=candidates.prior, simulator=candidates.simulate)
    labels = candidates.prior(50, 1)
    assert (ne.estimate(classifier, candidates.simulate(labels, 2)).argmax(axis=1) == labels).mean() > 0.9


def test_bootstraps_and_checks_stay_at_the_sites():
    (S, Z), estimator = example(m=2), trained()
    graph = ne.spatialgraph(S, Z)
    possible = estimate(S, Z[[[0, 0], [0, 1], [1, 1]]], extrapolate=True)
    assert cdist(ne.bootstrap(estimator, graph, 20, seed=1), possible).min(axis=1).max() < 1e-3
    assert ne.bootstrap(estimator, graph, 20, simulator=MODEL.simulate, seed=1).std(axis=0).all()
    with pytest.raises(ValueError, match="at the sites of Z"):
        ne.bootstrap(estimator, graph, 20, simulator=lambda theta, rng: MODEL.simulate(theta, rng, m=2))

    def overall(values):
        return ne.checkmodel(
            estimator, ne.spatialgraph(S, values), MODEL.simulate, B=200, seed=1, plot=False
        ).p_value.iloc[-1]

    assert overall(np.sign(Z)) < 0.02 < overall(Z)


S, Z = example(m=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ne.spatialgraph(S[[0, 1, 2, 1]], np.ones(4)), "the same site in rows 1 and 3"),
        (lambda: ne.spatialgraph(np.where(S[7, 1] == S, np.nan, S), Z), "NaN or infinite in row 7"),
        (lambda: ne.spatialgraph(S[:2], np.ones(2)), "three sites or more"),
        (lambda: ne.spatialgraph(S.T, Z), r"must be \(n, 2\)"),
        (lambda: ne.spatialgraph(S, Z.T), "n = 30 sites"),
        (lambda: ne.spatialgraph(S), "needs the data"),
        (lambda: ne.spatialgraph([S, S], [Z]), "2 layouts"),
        (lambda: ne.spatialgraph(pd.DataFrame(np.c_[S, S]), Z), "which columns"),
        (lambda: ne.spatialgraph(S + 50, Z, lonlat=True), "beyond those"),
        (lambda: ne.spatialgraph(pd.DataFrame(S, range(1, 31)), pd.Series(Z[0], range(2, 32))), "lacks"),
        (lambda: estimate(S[:5], Z[:, :5]), "5 as its number of sites, outside the trained range"),
        (lambda: estimate(S, np.where(np.arange(30) < 22, np.nan, Z)), "8 as its number of sites"),
        (lambda: estimate(S * 1000, Z), "spacing of the sites.*units of training"),
        (lambda: estimate(S, Z * 100), "far from all the training data"),
        (lambda: estimate(S, np.where(np.arange(30) < 2, -9999, Z)), "fill value"),
        (lambda: estimate(S, np.where(np.arange(30) < 2, np.inf, Z)), "infinite"),
        (lambda: estimate(S, np.tile(Z, (20, 1))), "sample size m = 20"),
        (lambda: estimate(S, Z, trained(encoding=ne.Censoring(0.5), m=(4, 6))), "has one replicate"),
        (lambda: ne.estimate(trained(), Z), "must be spatialgraph"),
        (lambda: estimate(S, Z, quick()), r"nn\.gnn"),
        (lambda: quick(nn.mlp(), sampler=MODEL.prior, simulator=MODEL.simulate), r"needs the network nn\.gnn"),
        (lambda: quick(nn.gnn()), "must be spatialgraph"),
        (lambda: ne.EM(ne.spatialgraph(S, Z), trained(), MODEL.simulateconditional, [9, 0.5]), "needs no EM"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
