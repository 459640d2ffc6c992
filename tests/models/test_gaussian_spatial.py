"""Anisotropy, trends, sites, ranges of sizes and standard errors, against matrices written out in full."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from gaussians import correlation, moments, random_settings
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import pyneuralestimators as ne
from pyneuralestimators.models import GaussianProcess, Layouts
from pyneuralestimators.models.gaussian import circulant, kriging
from pyneuralestimators.models.gaussian.covariance import Covariance, Grid


def written_out(points, range, smoothness=0.5, nugget=0.0, variance=1.0, ratio=1.0, angle=0.0):
    along, across = np.array([np.cos(angle), np.sin(angle)]), np.array([-np.sin(angle), np.cos(angle)])
    metric = np.outer(along, along) + ratio**2 * np.outer(across, across)
    h = cdist(points, points, "mahalanobis", VI=metric)
    return variance * correlation(h, range, smoothness) + nugget * np.eye(len(points))


def cells(shape, spacing):
    """x runs along a row."""
    return np.array([(j * spacing[1], i * spacing[0]) for i, j in np.ndindex(shape)])


def anisotropic(seed):
    rng = np.random.default_rng(seed)
    return random_settings(rng) | {"ratio": rng.uniform(1, 5), "angle": rng.uniform(-3, 3)}


def conditional(C, gaps, z):
    weights = np.linalg.solve(C[~gaps][:, ~gaps], C[~gaps][:, gaps])
    return z[~gaps] @ weights, C[gaps][:, gaps] - C[gaps][:, ~gaps] @ weights


@pytest.mark.parametrize("shape", [(1, 5), (4, 1), (5, 5), (3, 7)])
def test_anisotropic_small_grids_are_exact(shape):
    settings = anisotropic(shape)
    model = GaussianProcess(shape, spacing=(0.2, 0.1), mean=(0, 1), **settings)
    _, C = moments(lambda rng: model.simulate([0.0], rng))
    assert_allclose(C, written_out(cells(shape, (0.2, 0.1)), **settings), atol=1e-11)


@pytest.mark.parametrize("seed", range(8))
def test_anisotropic_embeddings_have_the_covariance_at_every_lag(seed):
    shape, settings = [(20, 33), (40, 9), (1, 30), (25, 25)][seed % 4], anisotropic(seed)
    eigenvalues = circulant.embed(Grid(shape, (0.02, 0.03)), Covariance(**settings))
    on_torus, (i, j) = np.fft.ifft2(eigenvalues).real, np.indices(shape).reshape(2, -1)
    assert_allclose(
        on_torus[i[:, None] - i, j[:, None] - j], written_out(cells(shape, (0.02, 0.03)), **settings), atol=1e-9
    )


def test_anisotropic_circulant_draws_are_exact():
    settings = {"range": 0.3, "smoothness": 0.5, "nugget": 0.0, "variance": 2.0, "ratio": 3.0, "angle": 0.6}
    eigenvalues = circulant.embed(Grid((4, 5), (0.2, 0.2)), Covariance(**settings))

    def draw(rng):
        circulant.simulate(eigenvalues, out := np.empty((1, 4, 5)), rng)
        return out

    assert_allclose(moments(draw)[1], written_out(cells((4, 5), (0.2, 0.2)), **settings), atol=1e-10)


@pytest.mark.parametrize(("shape", "seed"), [((6, 9), 1), ((9, 6), 2), ((30, 40), 3), ((62, 70), 4)])
def test_kriging_with_a_trend_and_its_standard_errors(shape, seed):
    """The largest grid takes conjugate gradients for the means, and neighbours for the standard errors."""
    rng, settings = np.random.default_rng(seed), anisotropic(seed) | {"smoothness": 0.5 + seed % 2, "nugget": 0.02}
    height, spacing = rng.normal(size=shape), (0.02, 0.03)
    model = GaussianProcess(shape, spacing=spacing, mean=3, covariates={"height": height}, slopes=(-9, 9), **settings)
    Z = ne.removedata(model.simulate([2.0], rng)[0, 0], 0.4, rng, pattern="clouds")
    gaps, trend = np.isnan(Z), 3 + 2 * height
    C = written_out(cells(shape, spacing), **settings)
    mean, covariance = conditional(C, gaps.ravel(), (Z - trend).ravel())

    filled, se = model.krige(Z, 2.0, se=True)
    assert_allclose(filled[gaps], trend[gaps] + mean, atol=1e-5)
    assert (filled[~gaps] == Z[~gaps]).all() and not se[~gaps].any()
    excess = se[gaps] / np.sqrt(covariance.diagonal()) - 1
    assert excess.min() > -1e-6 and excess.max() < (0.05 if Z.size > 4096 else 1e-6) and excess.mean() < 0.02
    if Z.size < 100:
        seen = ~gaps.ravel()
        expected = stats.multivariate_normal(trend[~gaps], C[seen][:, seen]).logpdf(Z[~gaps])
        assert model.loglikelihood(2.0, Z) == pytest.approx(expected)


def test_labelled_covariates_and_scenes_are_matched_by_their_coordinates():
    rng = np.random.default_rng(1)
    height, Z = rng.normal(size=(2, 5, 7))
    Z[2, 1:4] = np.nan

    def labelled(values):
        return xr.DataArray(values, {"y": np.arange(5.0), "x": np.arange(7.0)})

    settings = {"spacing": 1, "range": (0, 9), "ratio": 3, "angle": 0.5, "slopes": 2}
    expected = GaussianProcess((5, 7), covariates={"h": height}, **settings).krige(Z, 3, se=True)
    model = GaussianProcess((5, 7), covariates={"h": labelled(height)[:, ::-1].T}, **settings)
    for found, own in zip(model.krige(labelled(Z)[::-1], 3, se=True), expected, strict=True):
        xr.testing.assert_allclose(found, labelled(own)[::-1])


def test_detrending_is_least_squares_on_what_was_observed():
    rng = np.random.default_rng(1)
    a, b, Z = rng.normal(size=(3, 4, 6))
    Z[0, :3] = np.nan
    model = GaussianProcess((4, 6), covariates={"a": a, "b": b}, slopes={"b": 1, "a": (0, 1)})
    assert model.parameter_names == ("range", "slope_a")
    residuals, (intercept, of_a, of_b) = model.detrend(Z)
    assert_allclose(residuals + intercept + of_a * a + of_b * b, Z)
    assert_allclose([np.nansum(residuals * column) for column in (1, a, b)], 0, atol=1e-12)


def test_a_range_of_sizes_keeps_the_spacing():
    model, theta = GaussianProcess(((10, 40), (20, 26)), spacing=0.05), np.full(150, 0.3)
    Z = model.simulate(theta, 1, m=(1, 2))
    shapes = np.array([z.shape for z in Z])
    assert shapes.min(axis=0).tolist() == [1, 10, 20] and shapes.max(axis=0).tolist() == [2, 40, 26]
    white = []
    for z in Z[:12]:
        factor = np.linalg.cholesky(written_out(cells(z.shape[1:], (0.05, 0.05)), 0.3))
        white.append(np.linalg.solve(factor, z[0].ravel()))
    assert stats.kstest(np.concatenate(white), "norm").pvalue > 0.001

    assert model.simulate([0.3], 1, shape=(3, 50)).shape == (1, 1, 3, 50)
    field = ne.removedata(Z[0][0], 0.2, 1)
    assert_allclose(model.krige(field, 0.3), GaussianProcess(field.shape, spacing=0.05).krige(field, 0.3))


@pytest.mark.parametrize("seed", range(4))
def test_sites_are_exact(seed):
    rng, settings = np.random.default_rng(seed), anisotropic(seed) | {"nugget": 0.1}
    S, height = rng.random((12, 2)), rng.normal(size=12)
    model = GaussianProcess(sites=S, mean=-1, covariates={"height": height}, slopes=(0, 3), **settings)
    C, trend = written_out(S, **settings), 2 * height - 1
    mean, found = moments(lambda rng: model.simulate([2.0], rng)[0].values)
    assert_allclose(mean, trend)
    assert_allclose(found, C, atol=1e-11)

    z, gaps = rng.normal(size=12), np.arange(12) % 3 == 0
    z[gaps] = np.nan
    expected = stats.multivariate_normal(trend[~gaps], C[~gaps][:, ~gaps]).logpdf(z[~gaps])
    assert model.loglikelihood(2.0, z) == model.loglikelihood(2.0, ne.spatialgraph(S, z)) == pytest.approx(expected)

    mean, covariance = conditional(C, gaps, z - trend)
    filled, se = model.krige(z, 2.0, se=True)
    assert_allclose([filled.values[0, gaps], se.values[0, gaps] ** 2], [trend[gaps] + mean, covariance.diagonal()])
    places = pd.DataFrame({"height": height, "y": S[:, 1], "x": S[:, 0]}, index=list("abcdefghijkl"))[gaps]
    predicted = model.krige(z, 2.0, at=places, se=True)
    assert_allclose(predicted, [trend[gaps] + mean, np.sqrt(covariance.diagonal())])
    assert predicted.mean.index.tolist() == list("adgj")
    drawn_mean, drawn = moments(lambda rng: model.simulateconditional(z, 2.0, rng).values[0, gaps])
    assert_allclose(drawn_mean, trend[gaps] + mean)
    assert_allclose(drawn, covariance, atol=1e-11)


@pytest.mark.parametrize("seed", range(3))
def test_a_field_that_is_singular_to_working_precision_is_kriged_at_sites_as_on_a_grid(seed):
    settings = {"range": (0, 9), "smoothness": 12}
    on_grid = GaussianProcess((12, 12), spacing=0.1, **settings)
    at_sites = GaussianProcess(sites=cells((12, 12), (0.1, 0.1)), **settings)
    truth = on_grid.simulate([0.3], seed)[0, 0]
    Z = ne.removedata(truth, 0.3, seed)
    with pytest.raises(ValueError, match="singular"):
        at_sites.loglikelihood(0.3, Z.ravel())
    assert_allclose(on_grid.krige(Z, 0.3, se=True).mean, truth, atol=1e-4)
    for found in (at_sites.krige(Z.ravel(), 0.3), at_sites.simulateconditional(Z.ravel(), 0.3, seed)):
        assert_allclose(found.values[0], truth.ravel(), atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 4), (70, 70)])
def test_with_nothing_to_go_by_kriging_gives_the_margin(shape):
    Z = np.full(shape, np.nan)
    mean, se = GaussianProcess(shape, mean=2, variance=3, nugget=1).krige(Z, 0.2, se=True)
    assert_allclose([mean, se], 2)
    Z[0] = 5
    mean, se = GaussianProcess(shape, mean=2, variance=0, nugget=4).krige(Z, 0.2, se=True)
    assert_allclose([mean[1:], se[1:]], 2)


def test_kriging_onto_a_grid_on_the_globe():
    """Distances are chords, here from the haversine formula, and the stations lie across the date line."""
    rng = np.random.default_rng(1)
    stations = pd.DataFrame({"lat": rng.uniform(50, 60, 20), "lon": (rng.uniform(170, 190, 20) + 180) % 360 - 180})
    grid, z = xr.Dataset(coords={"lon": [175.0, 180, 185], "lat": [58.0, 52]}), rng.normal(size=20)
    lat = np.radians([*stations.lat, *np.repeat(grid.lat.values, 3)])
    lon = np.radians([*stations.lon, *np.tile(grid.lon.values, 2)])
    haversine = (
        np.sin((lat - lat[:, None]) / 2) ** 2
        + np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon - lon[:, None]) / 2) ** 2
    )
    mean, _ = conditional(np.exp(-2 * 6371.0088 * np.sqrt(haversine) / 400), np.arange(26) >= 20, np.r_[z, [0] * 6])

    found = GaussianProcess(sites=Layouts()).krige(ne.spatialgraph(stations, z), 400, at=grid)
    xr.testing.assert_allclose(found, xr.DataArray(mean.reshape(2, 3), {"lat": grid.lat, "lon": grid.lon}))


def test_many_sites_are_kriged_from_their_neighbours_nearly_as_well(monkeypatch):
    model = GaussianProcess(sites=Layouts(1500, clustering=0.8), nugget=0.05)
    Z, places = model.simulate([0.2], 1, m=2)[0], np.random.default_rng(1).random((300, 2))
    exact = model.krige(Z, 0.2, at=places, se=True)
    monkeypatch.setattr(kriging, "DENSE", 100)
    near = model.krige(Z, 0.2, at=places, se=True)
    assert (near.se >= exact.se - 1e-9).all() and (near.se < 1.03 * exact.se).all()
    assert np.sqrt(np.mean(((near.mean - exact.mean) / exact.se) ** 2)) < 0.12


def test_layouts_run_from_uniform_to_clustered():
    def nearest(clustering):
        layouts = Layouts((200, 400), (3, 2), clustering)(30, 1)
        assert all(200 <= len(S) <= 400 and (S >= 0).all() and (S <= (3, 2)).all() for S in layouts)
        return np.mean([KDTree(S).query(S, 2)[0][:, 1].mean() * np.sqrt(len(S) / 6) for S in layouts])

    assert nearest(0) == pytest.approx(0.5, abs=0.025)  # Clark and Evans's mean for a Poisson process.
    assert nearest(1) < 0.35 < nearest(0.4) < 0.5


S = np.random.default_rng(0).random((6, 2))
TREND = {"covariates": {"h": np.arange(6.0)}, "slopes": (0, 1)}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GaussianProcess((4, 4), sites=S), "not both"),
        (lambda: GaussianProcess(((8, 4), 4)), "a range"),
        (lambda: GaussianProcess(ratio=0.5), "ratio must be 1 or more"),
        (lambda: GaussianProcess(slopes=1), "both covariates and slopes"),
        (lambda: GaussianProcess(sites=S, covariates={"h": np.ones(6)}, slopes={"k": 1}), "slopes has the names"),
        (lambda: GaussianProcess(sites=S, covariates={"h": np.full(6, np.nan)}, slopes=1), "has gaps"),
        (lambda: GaussianProcess((2, 3), **TREND), "the shape"),
        (lambda: GaussianProcess(sites=Layouts(), **TREND), "one fixed layout"),
        (lambda: GaussianProcess(sites=S, **TREND).simulate([[0.1, 1]], sites=S[::-1]), "only on its own"),
        (lambda: GaussianProcess(sites=S, **TREND).krige(ne.spatialgraph(S[::-1], np.ones(6)), [1, 1]), "own sites"),
        (lambda: GaussianProcess(sites=S, **TREND).krige(np.ones(6), [1, 1], at=S), "the covariate 'h'"),
        (
            lambda: GaussianProcess(sites=S).krige(np.ones(6), 1, at=pd.DataFrame(S, columns=["lon", "lat"])),
            "same kind",
        ),
        (lambda: GaussianProcess().krige(np.ones((16, 16)), 1, at=S), "at is for data at sites"),
        (lambda: GaussianProcess(sites=Layouts()).krige(np.ones(6), 1), "must be spatialgraph"),
        (lambda: GaussianProcess(sites=Layouts(10_001)).simulate([0.1]), "up to 10000 sites"),
        (lambda: Layouts(2), "at least 3"),
        (lambda: Layouts(clustering=(0, 2)), "a share"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
