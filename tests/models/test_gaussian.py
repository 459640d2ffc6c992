"""The Gaussian process against covariance matrices written out in full."""

import pickle
import tracemalloc

import exact
import numpy as np
import pytest
from gaussians import correlation, moments, random_settings
from scipy import integrate, stats
from scipy.spatial.distance import cdist

from pyneuralestimators.data.gaps import removedata
from pyneuralestimators.models.gaussian import circulant
from pyneuralestimators.models.gaussian.covariance import Covariance, Grid, matern
from pyneuralestimators.models.gaussian.process import GaussianProcess


def sites(shape, spacing):
    return np.indices(shape).reshape(2, -1).T * spacing


def covariance_matrix(model, range, smoothness=0.5, nugget=0.0, variance=1.0):
    s = sites(model.shape, model.spacing)
    return variance * correlation(cdist(s, s), range, smoothness) + nugget * np.eye(len(s))


@pytest.mark.parametrize("smoothness", [0.1, 0.5, 1, 1.5, 2.5, 7.3, 30])
def test_matern_is_a_gamma_mixture_of_gaussian_correlations(smoothness):
    h = np.array([0.05, 0.3, 2.0])
    mixture = [
        integrate.quad(lambda u, x=x: np.exp(-(x**2) / (4 * u)) * stats.gamma.pdf(u, smoothness), 0, 200, points=[1])[0]
        for x in h / 0.4
    ]
    np.testing.assert_allclose(matern(h, 0.4, smoothness), mixture, atol=1e-6)
    np.testing.assert_allclose(matern(np.array([0, 1e-300, 1e300]), 0.4, smoothness), [1, 1, 0], atol=1e-12)


def test_the_default_is_the_vignettes_model():
    model = GaussianProcess()
    assert (model.parameter_names, model.bounds) == (("range",), ((0, 0.4),))
    mean, C = moments(lambda rng: model.simulate([0.3], rng))
    assert not mean.any()
    np.testing.assert_allclose(C, np.exp(-exact.distances((16, 16)) / 0.3), atol=1e-12)


@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (5, 1), (2, 2), (3, 3), (7, 7), (6, 6), (4, 7), (5, 3), (2, 8)])
@pytest.mark.parametrize("spacing", [None, 0.1, (0.3, 0.07)])
def test_small_grids_are_exact(shape, spacing):
    settings = random_settings(np.random.default_rng([*shape, np.size(spacing)]))
    model = GaussianProcess(shape, spacing=spacing, mean=(-5, 5), **settings)
    mean, C = moments(lambda rng: model.simulate([2.0], rng))
    np.testing.assert_allclose(mean, 2)
    np.testing.assert_allclose(C, covariance_matrix(model, **settings), atol=1e-11)


def test_each_data_set_has_its_own_parameters_and_is_independent():
    model = GaussianProcess((3, 3), range=(0, 1), smoothness=(0.5, 9), nugget=(0, 1), mean=(-1, 1), variance=(1, 2))
    assert model.parameter_names == ("range", "smoothness", "nugget", "mean", "variance")
    theta = np.array([[0.3, 0.8, 0.2, -1, 2], [50, 9, 0, 0.5, 1]])  # the second is singular to working precision
    mean, C = moments(lambda rng: model.simulate(theta, rng, m=2))
    np.testing.assert_allclose(mean, np.repeat(theta[:, 3], 18))
    first, second = (covariance_matrix(model, *np.delete(row, 3)) for row in theta)
    expected = np.kron(np.diag([1, 1, 0, 0]), first) + np.kron(np.diag([0, 0, 1, 1]), second)
    np.testing.assert_allclose(C, expected, atol=1e-11)


@pytest.mark.parametrize("shape", [(16, 16), (23, 30)])
@pytest.mark.parametrize("m", [2, (1, 4), (1, 700)])
def test_draws_whiten_to_standard_normals(shape, m):
    model = GaussianProcess(shape)
    theta = model.prior(3 if m == (1, 700) else 40, rng=1)
    Z = model.simulate(theta, rng=2, m=m)
    assert isinstance(Z, list) == isinstance(m, tuple)
    D = exact.distances(shape)
    white = [
        np.linalg.solve(np.linalg.cholesky(np.exp(-D / t)), z.reshape(len(z), -1).T).ravel()
        for t, z in zip(theta, Z, strict=True)
    ]
    assert stats.kstest(np.concatenate(white), "norm").pvalue > 0.001


@pytest.mark.parametrize("shape", [(16, 16), (64, 80)])
def test_range_zero_is_white_noise(shape):
    Z = GaussianProcess(shape).simulate([0.0], rng=1, m=30)
    assert Z.var() == pytest.approx(1, abs=0.05)
    assert abs(np.mean(Z[..., 1:] * Z[..., :-1])) < 0.04


@pytest.mark.parametrize(("shape", "range"), [((5, 4), 0.1), ((5, 4), 1.5), ((1, 7), 1.0), ((6, 1), 3.0)])
def test_circulant_draws_are_exact(shape, range):
    model = GaussianProcess(shape)
    eigenvalues = circulant.embed(Grid(model.shape, model.spacing), Covariance(range, 0.5, 0.0, 2.0))

    def draw(rng):
        circulant.simulate(eigenvalues, out := np.empty((1, *shape)), rng)
        return out

    np.testing.assert_allclose(moments(draw)[1], covariance_matrix(model, range, variance=2), atol=1e-11)


@pytest.mark.parametrize("seed", range(20))
def test_embeddings_reproduce_every_lag(seed):
    rng = np.random.default_rng(seed)
    H, W = shape = tuple(rng.choice([1, 3, 20, 37, 64], size=2).tolist())
    grid, covariance = Grid(shape, tuple(rng.uniform(0.01, 0.03, 2))), Covariance(**random_settings(rng))
    eigenvalues = circulant.embed(grid, covariance)
    assert eigenvalues.min() >= 0
    h = np.hypot(*sites(shape, grid.spacing).T).reshape(shape)
    expected = covariance.variance * correlation(h, *covariance[:2]) + covariance.nugget * (h == 0)
    np.testing.assert_allclose(np.fft.ifft2(eigenvalues)[:H, :W], expected, rtol=0, atol=1e-10)


def test_a_million_cells_have_the_right_variogram():
    Z = GaussianProcess((1024, 1024)).simulate([0.4], rng=1)[0, 0]
    for axis in (0, 1):
        assert np.mean(np.diff(Z, axis=axis) ** 2) / 2 == pytest.approx(1 - np.exp(-1 / 1023 / 0.4), rel=0.01)


def test_without_an_embedding_middling_grids_are_factorised_and_large_ones_refused(monkeypatch):
    model = GaussianProcess((20, 20), smoothness=2.5)
    Z = model.simulate(np.full(100, 30.0), rng=1)
    bend = np.mean(np.diff(Z, 2) ** 2)
    assert bend == pytest.approx(correlation(np.arange(3) / 19, 30, 2.5) @ [6, -8, 2], rel=0.3)
    monkeypatch.setattr(circulant, "MAX_TORUS_CELLS", 2**18)
    with pytest.raises(ValueError, match=r"range=30.*no valid circulant embedding"):
        GaussianProcess((100, 100), smoothness=2.5).simulate([30.0])


def test_memory_beyond_the_output_is_flat():
    model = GaussianProcess((8, 8))
    model.simulate([0.1])

    def extra(K):
        theta = model.prior(K, rng=1)
        tracemalloc.start()
        size = model.simulate(theta, rng=1).nbytes
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak - size

    assert extra(20_000) < 1.3 * extra(4_000)


def test_seeds_and_pickles_reproduce():
    model = GaussianProcess((4, 5), nugget=(0, 1))
    theta = model.prior(3, rng=0)
    np.testing.assert_array_equal(model.simulate(theta, 1), pickle.loads(pickle.dumps(model)).simulate(theta, 1))
    assert not np.array_equal(model.simulate(theta, 1), model.simulate(theta, 2))
    assert model.simulate(theta[:0]).shape == (0, 1, 4, 5)
    fixed = GaussianProcess((4, 5), range=0.2)
    assert fixed.simulate(fixed.prior(3)).shape == (3, 1, 4, 5)


@pytest.mark.parametrize("seed", range(8))
def test_conditional_draws_have_the_kriging_mean_and_covariance(seed):
    rng = np.random.default_rng(seed)
    settings = random_settings(rng)
    model = GaussianProcess(tuple(rng.integers(2, 8, size=2)), mean=(0, 5), **settings)
    Z = removedata(model.simulate([3.0], rng)[0, 0], rng=rng)
    z, C = Z.ravel(), covariance_matrix(model, **settings)
    seen = ~np.isnan(z)
    gain = np.linalg.solve(C[seen][:, seen], C[seen]).T
    mean, covariance = moments(lambda rng: model.simulateconditional(Z, [3.0], rng))
    np.testing.assert_allclose(mean, 3 + gain @ (z[seen] - 3), atol=1e-7)
    np.testing.assert_allclose(covariance, C - gain @ C[seen], atol=1e-8)
    np.testing.assert_allclose(model.krige(Z, [3.0]), mean.reshape(Z.shape))
    density = stats.multivariate_normal(np.full(seen.sum(), 3), C[seen][:, seen]).logpdf(z[seen])
    assert model.loglikelihood([3.0], Z) == pytest.approx(density)


def test_data_sets_are_completed_one_after_another():
    model = GaussianProcess((5, 6))
    Z = removedata(model.simulate([0.3], rng=1, m=5)[0], 0.4, rng=1)
    Z[1], Z[2], Z[3] = Z[0] + 1, np.nan, 0  # shared gaps, nothing but gaps, and none
    masked = np.ma.array(np.nan_to_num(Z, nan=-999), mask=np.isnan(Z))
    completed = model.simulateconditional(masked, 0.3, rng=2, nsims=4000).reshape(4000, *Z.shape)
    assert (completed[:, ~np.isnan(Z)] == Z[~np.isnan(Z)]).all()
    np.testing.assert_allclose(completed.mean(axis=0), [model.krige(z, 0.3) for z in Z], atol=0.07)
    np.testing.assert_allclose(model.loglikelihood([0.1, 0.3], Z), exact.loglikelihood(Z[None], [0.1, 0.3])[0])


@pytest.mark.parametrize(("shape", "smoothness", "range"), [((16, 16), 8, 2.0), ((40, 40), 6, 1.0)])
def test_singular_covariances_can_be_conditioned_on(shape, smoothness, range):
    model = GaussianProcess(shape, smoothness=smoothness)
    truth = model.simulate([range], rng=1)[0, 0]
    completed = model.simulateconditional(removedata(truth, 0.3, rng=1), range, rng=2)
    np.testing.assert_allclose(completed[0], truth, atol=1e-4)  # so smooth a field is fixed by its neighbours
    with pytest.raises(ValueError, match=r"singular.*nugget"):
        model.loglikelihood(range, truth)


@pytest.mark.parametrize(("smoothness", "nugget", "proportion"), [(0.5, 0, 0.5), (1.5, 0, 0.7), (1, 0.2, 0.998)])
def test_iterative_kriging_agrees_with_a_dense_solve(smoothness, nugget, proportion):
    model = GaussianProcess((35, 44), smoothness=smoothness, nugget=nugget, mean=1)
    z = removedata(model.simulate([0.2], rng=1), proportion, rng=1, pattern="clouds").ravel()
    seen, s = ~np.isnan(z), sites(model.shape, model.spacing)
    C = correlation(cdist(s, s[seen]), 0.2, smoothness)
    expected = 1 + C @ np.linalg.solve(C[seen] + nugget * np.eye(seen.sum()), z[seen] - 1)
    np.testing.assert_allclose(model.krige(z.reshape(model.shape), 0.2).ravel()[~seen], expected[~seen], atol=1e-6)


def test_a_large_completion_is_distributed_like_a_complete_field():
    model = GaussianProcess((256, 256))
    Z = removedata(model.simulate([0.2], rng=1)[0, 0], 0.5, rng=1)
    (completed,) = model.simulateconditional(Z, 0.2, rng=2)
    np.testing.assert_array_equal(completed[~np.isnan(Z)], Z[~np.isnan(Z)])
    assert np.mean(np.diff(completed) ** 2) / 2 == pytest.approx(1 - np.exp(-1 / 255 / 0.2), rel=0.02)


def test_the_exact_posterior_agrees_with_quadrature():
    model = GaussianProcess((8, 8))
    Z = removedata(model.simulate([0.05, 0.2, 0.35], rng=1), (0, 0.9), rng=1)
    posterior = exact.posterior(Z)
    for z, (low, median), mode in zip(Z, posterior.quantiles([0.1, 0.5]), posterior.map(), strict=True):
        peak = model.loglikelihood(mode, z)
        assert peak >= model.loglikelihood(np.linspace(0, 0.4, 50), z).max() - 1e-4
        masses = [
            integrate.quad(lambda t, z=z, peak=peak: np.exp(model.loglikelihood(t, z) - peak), 0, end)[0]
            for end in (low, median, 0.4)
        ]
        np.testing.assert_allclose(np.divide(masses, masses[-1]), [0.1, 0.5, 1], atol=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GaussianProcess((16,)), r"shape.*\(16,\)"),
        (lambda: GaussianProcess((4, 0)), "shape"),
        (lambda: GaussianProcess(spacing=(1, 0)), r"spacing.*\(1, 0\)"),
        (lambda: GaussianProcess(range=(0.4, 0)), "range.*low < high"),
        (lambda: GaussianProcess(smoothness=0), "smoothness must be above 0"),
        (lambda: GaussianProcess(mean=np.inf), "mean must be finite"),
        (lambda: GaussianProcess().simulate([0.1, -0.2]), "range.*-0.2 in row 1"),
        (lambda: GaussianProcess().simulate([0.1], m=0), "m must be"),
        (lambda: GaussianProcess().krige(np.zeros((8, 8)), 0.1), r"\(16, 16\).*got \(8, 8\)"),
        (lambda: GaussianProcess().krige(np.zeros((16, 16)), [0.1, 0.2]), "one parameter vector"),
        (lambda: GaussianProcess().simulateconditional(np.zeros((16, 16)), 0.1, nsims=0), "nsims"),
        (lambda: GaussianProcess((128, 128)).loglikelihood(0.1, np.zeros((128, 128))), "got 16384"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
