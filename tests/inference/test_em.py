"""EM with analytic M-steps, against closed forms and chains whose limits are known."""

import warnings

import exact
import numpy as np
import pytest
from scipy import stats

from pyneuralestimators.data.gaps import removedata
from pyneuralestimators.inference.em import EM
from pyneuralestimators.models.gaussian.process import GaussianProcess

SERIES = np.array([1.0, 2.0, np.nan])


def complete(Z, theta, rng, nsims):
    """Independent normals with mean theta[0], and variance theta[1] or 1."""
    draws = rng.normal(theta[0], np.sqrt(theta[1]) if len(theta) > 1 else 1, size=(nsims, len(Z)))
    return np.where(np.isnan(Z), draws, Z)


def mean(completed, theta):
    return completed.mean()


def samples(K, proportion, centre, n=100):
    """K normal samples with gaps, whose observed values average exactly ``centre``."""
    Z = removedata(np.random.default_rng(1).normal(size=(K, n)), proportion, rng=1, axes=-1)
    return list(Z - np.nanmean(Z, axis=1, keepdims=True) + centre)


def run(*args, **kwargs):
    return EM(*args, **{"verbose": False, "seed": 1, **kwargs})


def test_normal_mean_and_variance():
    (Z,) = samples(1, 0.4, centre=3)
    result = run(Z, lambda completed, theta: [completed.mean(), completed.var()], complete, [0, 10], nsims=300)
    assert result.converged is True
    np.testing.assert_allclose(result.estimate, [3, np.nanvar(Z)], rtol=0.01)
    assert result.iterates[0].tolist() == [0, 10]


@pytest.mark.parametrize(("nsims", "centre"), [(1, 0), (1, 2), (30, 0)])
def test_noisy_runs_stop_without_leaning_and_know_their_error(nsims, centre):
    result = run(samples(60, 0.4, centre), mean, complete, 10, nsims=nsims)
    assert result.converged.all()
    errors = result.estimate[:, 0] - centre
    assert abs(errors.mean()) < 3 * errors.std() / np.sqrt(len(errors))
    assert 0.7 < errors.std() / result.standard_error.mean() < 1.4
    assert errors.std() < np.std([iterates[-1] for iterates in result.iterates]) / 2


def regression(Z, theta, rng, nsims):
    pairs = np.tile(Z, (nsims, 1))
    gaps = np.isnan(pairs[:, 1])
    pairs[gaps, 1] = rng.normal(theta[0] + theta[1] * pairs[gaps, 0], np.sqrt(theta[2]))
    return pairs


def least_squares(pairs, theta=None):
    x, y = pairs[~np.isnan(pairs[:, 1])].T
    slope = np.mean((x - x.mean()) * y) / x.var()
    return [y.mean() - slope * x.mean(), slope, np.var(y - slope * x)]


def filled_by(draw):
    return lambda Z, theta, rng, nsims: np.where(np.isnan(Z), draw(theta, rng, (nsims, len(Z))), Z)


PROBLEMS = {  # The data, the E-step, an M-step that also gives the limit from the observed values, and a far start.
    "mean": (lambda rng: rng.normal(size=200), complete, lambda z, _=0: [np.nanmean(z)], 5),
    "variance": (lambda rng: rng.normal(size=200), complete, lambda z, _=0: [np.nanmean(z), np.nanvar(z)], [5, 10]),
    "counts": (
        lambda rng: 1.0 * rng.poisson(4, 200),
        filled_by(lambda theta, rng, size: rng.poisson(theta, size)),
        lambda z, _=0: [np.nanmean(z)],
        30,
    ),
    "rate": (
        lambda rng: rng.exponential(1e-4, 200),
        filled_by(lambda theta, rng, size: stats.expon.rvs(scale=1 / theta, size=size)),
        lambda z, _=0: [1 / np.nanmean(z)],
        3e3,
    ),
    "regression": (lambda rng: rng.normal(size=(200, 2)).cumsum(axis=1), regression, least_squares, [2, -1, 5]),
}


@pytest.mark.filterwarnings("ignore:EM did not converge")
@pytest.mark.parametrize("share", [0.2, 0.6, 0.9])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_a_converged_run_has_its_limit_within_the_stated_error(problem, share):
    draw, simulate, maximise, start = PROBLEMS[problem]
    rng = np.random.default_rng(7)
    Z = [draw(rng) for _ in range(25)]
    for z in Z:
        z.reshape(200, -1)[: int(200 * share), -1] = np.nan
    result = run(Z, maximise, simulate, start, seed=3)
    z_scores = ((result.estimate - [maximise(z) for z in Z]) / result.standard_error)[result.converged]
    assert result.converged.mean() >= 0.9
    assert np.abs(z_scores).max() < 4 and 0.5 < np.sqrt(np.mean(z_scores**2)) < 1.3


@pytest.mark.parametrize(("origin", "unit"), [(273.15, 1), (-1e6, 1), (0, 1e-9), (5e8, 1e7)])
def test_the_origin_and_the_units_change_nothing(origin, unit):
    def result(origin, unit):
        def step(_, theta):  # Its noise, unlike that of completions, is the same whatever the data.
            return origin + 0.88 * (theta - origin) + 0.01 * unit * noise[-1]

        def simulate(Z, theta, rng, nsims):
            noise.append(rng.normal())
            return np.zeros((nsims, 3)) + np.nan_to_num(Z)

        noise = []
        return run(SERIES, step, simulate, origin + 5 * unit)

    plain, moved = result(0, 1), result(origin, unit)
    assert plain.converged and moved.converged
    np.testing.assert_allclose((moved.iterates - origin) / unit, plain.iterates, atol=1e-5)
    np.testing.assert_allclose(moved.standard_error / unit, plain.standard_error, rtol=1e-3)


def test_slow_runs_jump_ahead_unless_the_tolerance_is_zero():
    (Z,) = samples(1, 0.95, centre=0, n=1000)
    assert abs(run(Z, mean, complete, 20).iterates[20, 0]) < 0.2
    plain = run(Z, mean, complete, 20, tolerance=0, niterations=300)
    np.testing.assert_allclose(plain.iterates[:50, 0], 20 * 0.95 ** np.arange(50), atol=0.1)


def test_a_jump_to_where_the_model_fails_is_taken_back():
    def step(_, theta):
        if theta[0] <= 0:
            refused.append(theta)
            raise ValueError("a variance must be positive")
        return theta - 0.1 * (np.sqrt(theta) - np.sqrt(0.1))

    refused = []
    result = run(SERIES, step, complete, 9)
    assert refused and result.converged and result.estimate == pytest.approx(0.1, rel=1e-4)


def test_a_fill_value_is_an_error():
    with pytest.raises(ValueError, match="Z holds -9999, far from"):
        run(np.array([1.0, 2, 4, -9999, np.nan]), mean, complete, 0)


@pytest.mark.parametrize("limit", [0, 1e-3, -2, 1e6])
@pytest.mark.parametrize("rate", [0, 0.5, 0.85, -0.5])
def test_noiseless_runs_end_within_the_tolerance(limit, rate):
    result = run(SERIES, lambda _, theta: limit + rate * (theta - limit), complete, 1, niterations=200)
    assert result.converged
    assert result.estimate[0] == pytest.approx(limit, rel=0.01, abs=0 if limit else 1e-4)


@pytest.mark.parametrize(
    "step",
    [
        lambda _, theta: 1 + 0.999 * (theta - 1),  # every step is far under the tolerance
        lambda _, theta: [0.5 * theta[0] + theta[1], theta[1] + 0.001],  # the same, behind a fast drift
        lambda _, theta: 3 - theta,  # a cycle
    ],
)
def test_runs_that_go_nowhere_are_reported(step):
    with pytest.warns(RuntimeWarning, match="did not converge in 100 iterations"):
        result = run(SERIES, step, complete, [2, 2])
    assert result.converged is False
    assert result.iterates.shape == (101, 2)


def test_a_slow_drift_under_larger_noise_is_not_convergence():
    with pytest.warns(RuntimeWarning, match="of 30 data sets, first data set"):
        result = run(samples(30, 0.998, 0, n=500), mean, complete, 10, nsims=1)
    assert result.converged.mean() <= 0.1


@pytest.mark.parametrize("pattern", ["random", "block"])
def test_gaussian_process_reaches_the_exact_map(pattern):
    model = GaussianProcess((8, 8))
    Z = removedata(model.simulate([0.12, 0.2, 0.3], rng=1, m=2), 0.25, rng=1, pattern=pattern)
    ranges = np.linspace(0.002, 0.4, 200)
    C = np.exp(-exact.distances((8, 8)) / ranges[:, None, None])
    precisions, logdets = np.linalg.inv(C).reshape(len(C), -1), np.linalg.slogdet(C).logabsdet

    def maximise(completed, theta):
        fields = completed.reshape(len(completed), -1)
        return ranges[np.argmin(len(fields) * logdets + precisions @ (fields.T @ fields).ravel())]

    result = run(list(Z), maximise, model.simulateconditional, 0.05, tolerance=0.01)
    assert result.converged.all()
    np.testing.assert_allclose(result.estimate[:, 0], exact.posterior(Z).map(), atol=0.003)


def test_a_seed_gives_a_data_set_the_same_result_in_any_company():
    Z = samples(3, 0.3, centre=1)
    together, backwards = run(Z, mean, complete, 0), run(Z[::-1], mean, complete, np.zeros((3, 1)))
    np.testing.assert_array_equal(together.estimate, backwards.estimate[::-1])
    np.testing.assert_array_equal(together.iterates[1], run(Z[1], mean, complete, 0).iterates)
    assert together.estimate[1] != run(Z[1], mean, complete, 0, seed=2).estimate


def test_tolerance_zero_runs_every_iteration():
    with warnings.catch_warnings(action="error"):
        result = run(SERIES, lambda *_: 1.0, complete, 0, tolerance=0, niterations=60)
    assert result.iterates.shape == (61, 1)


@pytest.mark.parametrize(
    ("shape", "replicate_ndim", "expected"),
    [((4, 5), None, (7, 4, 5)), ((2, 4, 5), None, (14, 4, 5)), ((4, 5), 1, (28, 5))],
)
def test_without_gaps_nothing_is_simulated(shape, replicate_ndim, expected):
    seen = []
    result = run(
        np.full(shape, 2.0),
        lambda completed, theta: seen.append(completed.shape) or completed.mean(),
        lambda *_: pytest.fail("the simulator was called"),
        0,
        nsims=7,
        replicate_ndim=replicate_ndim,
    )
    assert seen == [expected]
    assert (result.converged, result.estimate, result.standard_error) == (True, 2, 0)
    assert result.iterates.tolist() == [[0], [2]]


@pytest.mark.parametrize("order", ["C", "F"])
def test_replicates_may_come_in_either_order_and_masked_data_arrive_as_given(order):
    Z = np.ma.masked_equal([1, 2, -9], -9)

    def simulate(given, theta, rng, nsims):
        assert given is Z
        return complete(SERIES, theta, rng, nsims).ravel(order)

    assert run(Z, mean, simulate, 0, nsims=500).estimate == pytest.approx(1.5, abs=0.03)


def test_only_verbose_runs_print(capsys):
    run(SERIES, mean, complete, 0)
    assert capsys.readouterr() == ("", "")
    run(SERIES, mean, complete, 0, verbose=True)
    assert "EM" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Z": [SERIES, SERIES * np.nan]}, "data set 1 is wholly missing"),
        ({"Z": []}, "empty list"),
        ({"Z": SERIES * np.inf}, "has inf"),
        ({"simulateconditional": lambda *a: complete(*a) + 1}, r"changed observed cells.*\(0,\) went from 1.0 to 2.0"),
        ({"simulateconditional": lambda Z, *_: np.tile(Z, (30, 1))}, "NaN in 30 cells"),
        ({"simulateconditional": lambda *a: complete(*a).T}, r"returned shape \(3, 30\).*\(30, 3\)"),
        ({"simulateconditional": lambda Z, *_: np.nan_to_num(Z, copy=False)}, "wrote into Z"),
        ({"simulateconditional": lambda *_: int("x")}, "raised by simulateconditional for Z"),
        ({"estimator": lambda *_: np.nan}, "got nan for Z in iteration 1"),
        ({"estimator": lambda *_: [1, 2]}, "must return 1 finite"),
        ({"estimator": "network"}, "estimator must be"),
        ({"theta_0": np.nan}, "theta_0"),
        ({"nsims": 0}, "nsims"),
        ({"burnin": -1}, "burnin"),
        ({"tolerance": -1}, "tolerance"),
    ],
)
def test_bad_input(change, message):
    arguments = {"Z": SERIES.copy(), "estimator": mean, "simulateconditional": complete, "theta_0": 0}
    with pytest.raises((ValueError, TypeError), match=message):
        run(**arguments | change)
