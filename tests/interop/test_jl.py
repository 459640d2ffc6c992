"""The thin layer gives what upstream gives when it is called in Julia, and guards against its silent traps."""

import doctest
import os
import signal

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import upstream
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from toys import quick

import pyneuralestimators as ne
from pyneuralestimators import jl
from pyneuralestimators.engines.julia.runtime import in_project

pytestmark = pytest.mark.julia

DEEPSET = "DeepSet(Chain(Dense({} => 16, tanh)), Chain(Dense({} => 16, tanh), Dense(16 => {})))"
POINT = f"PointEstimator({DEEPSET.format(2, 16, 2)})"
QUIET = {"verbose": False, "seed": 1}


def sampler(K, rng):
    return rng.normal(size=(K, 2)) * [1, 0.5]


def simulator(theta, rng, m=8):
    return rng.normal(np.asarray(theta)[:, None], 0.5, (len(theta), m, 2))


THETA = sampler(256, np.random.default_rng(0))
Z = simulator(THETA, np.random.default_rng(1))
FIXED = {"theta_train": THETA[:192], "theta_val": THETA[192:], "Z_train": Z[:192], "Z_val": Z[192:]}


def in_julia(source, *arguments):
    """Call a function in a module that shares no code with the package."""
    return upstream.julia().seval(source)(*arguments)


def sets(Z, ndim=0):
    return upstream.julia().layouts(list(Z), ndim)


def directly(estimator, Z, ndim=0):
    return np.array(in_julia("(e, Z) -> e(Z)", estimator, sets(Z, ndim))).T


def weights(estimator):
    return np.array(in_julia("e -> reduce(vcat, vec.(weights(e)))", estimator))


@pytest.fixture(scope="module")
def trained():
    def named(K, rng):
        return pd.DataFrame(sampler(K, rng), columns=["a", "b"])

    def by_name(theta, rng, m):
        return simulator(theta[["a", "b"]], rng, m)

    return jl.train(jl.eval(POINT), named, by_name, m=8, K=2048, epochs=8, learning_rate=0.01, **QUIET)


def test_one_seed_gives_the_weights_of_upstreams_own_train():
    start = jl.eval(POINT)
    before = weights(start)
    ours = jl.train(start, **FIXED, epochs=3, **QUIET)
    assert_array_equal(weights(start), before)
    source = """(e, θ, Z) -> (Flux.Random.seed!(1); θ = permutedims(Array(θ));
        train(e, θ[:, 1:192], θ[:, 193:end], Z[1:192], Z[193:end]; epochs = 3, savepath = nothing))"""
    theirs = upstream.quietly(in_julia, source, start, THETA, sets(Z))
    assert_array_equal(weights(ours), weights(theirs))
    assert np.abs(weights(ours) - before).max() > 1e-3


def test_python_simulators_train_to_near_the_bayes_risk(trained):
    posterior_mean = Z.mean(axis=1) * 32 / (32 + np.array([1, 4]))
    assert np.abs(jl.estimate(trained, Z) - THETA).mean() < 1.15 * np.abs(posterior_mean - THETA).mean()


def test_julia_and_python_functions_mix_and_a_seed_repeats():
    start = jl.eval(DEEPSET.format(2, 16, 2))
    julia_sampler = jl.eval("K -> randn(2, K)")
    julia_simulator = jl.eval("(θ, m) -> [Float32.(t .+ randn(2, m)) for t in eachcol(θ)]")
    for functions in ((julia_sampler, simulator), (sampler, julia_simulator)):
        first, again = (jl.train(start, *functions, m=8, K=64, epochs=2, **QUIET) for _ in range(2))
        assert_array_equal(weights(first), weights(again))
        assert np.abs(weights(first) - weights(start)).max() > 1e-4


def test_every_form_of_data_gives_upstreams_estimates(trained):
    expected = directly(trained, Z[:6])
    labelled = xr.DataArray(Z[:6].reshape(2, 3, 8, 2), dims=["year", "site", "replicate", "variable"])
    assert_allclose(jl.estimate(trained, Z[:6]), expected, atol=1e-6)
    assert_allclose(jl.estimate(trained, list(Z[:6])), expected, atol=1e-6)
    assert_allclose(jl.estimate(trained, sets(Z[:6])), expected, atol=1e-6)
    assert_allclose(jl.estimate(trained, pd.DataFrame(Z[0])), expected[0], atol=1e-6)
    assert_allclose(
        jl.estimate(trained, labelled.T, dims=["variable"]), expected.reshape(2, 3, 2).swapaxes(0, 1), atol=1e-6
    )
    assert_allclose(jl.estimate(trained, [z.T for z in labelled[0]]), expected[:3], atol=1e-6)
    with pytest.raises(ValueError, match="dims="):
        jl.estimate(trained, labelled)
    with pytest.raises(ValueError, match="does not take Z"):
        jl.estimate(trained, np.zeros((4, 8, 3)))


def test_rows_columns_and_channels_stay_in_place_on_grids_of_any_size():
    psi = "Chain(Conv((2, 3), 2 => 3, tanh), GlobalMeanPool(), Flux.flatten)"
    estimator, rng = jl.eval(f"PointEstimator(DeepSet({psi}, Dense(3 => 2)))"), np.random.default_rng(0)
    fields = [rng.normal(size=(3, 5, 7, 2)), rng.normal(size=(1, 6, 4, 2))]
    expected = directly(estimator, fields, 2)
    assert_allclose(jl.estimate(estimator, fields), expected, atol=1e-6)
    labelled = xr.DataArray(fields[0], dims=["replicate", "lat", "lon", "band"])
    assert_allclose(jl.estimate(estimator, labelled.T), expected[0], atol=1e-6)
    assert_allclose(jl.estimate(estimator, fields[1][0]), expected[1], atol=1e-6)


def test_a_network_with_no_deepset_and_one_with_covariates():
    plain = jl.eval("Dense(2 => 3)")
    expected = Z[:4, 0] @ np.array(plain.weight).T
    assert_allclose(jl.estimate(plain, Z[:4, 0]), expected, atol=1e-6)
    assert_allclose(jl.estimate(plain, Z[:4, :1]), expected, atol=1e-6)
    with_x = jl.eval("DeepSet(identity, identity)")
    assert_allclose(jl.estimate(with_x, Z[:40], THETA[:40]), np.hstack([Z[:40].mean(axis=1), THETA[:40]]), atol=1e-6)


def test_one_large_data_set_is_not_cut_into_pieces(trained):
    large = simulator(THETA[:1], np.random.default_rng(2), m=100)
    for form in (large[0], sets(large)[0]):
        assert_allclose(jl.estimate(trained, form), directly(trained, large)[0], atol=1e-6)


@pytest.mark.parametrize("bad", [np.nan, 1e39])
@pytest.mark.parametrize("name", FIXED)
def test_values_that_would_leave_the_network_untrained_are_refused(name, bad):
    spoilt = FIXED[name].copy()
    spoilt[5].flat[-1] = bad
    with pytest.raises(ValueError, match=rf"{name} has .* data set 5|data set 5 of {name}"):
        jl.train(jl.eval(POINT), **FIXED | {name: spoilt}, **QUIET)


def test_a_risk_that_is_nan_is_an_error():
    with pytest.raises(ValueError, match="before training"):
        jl.train(jl.eval(POINT), **FIXED, loss="(x, y) -> NaN32", **QUIET)
    with pytest.raises(ValueError, match="lower learning_rate"):
        jl.train(jl.eval(POINT), **FIXED, learning_rate=1e38, epochs=2, **QUIET)


def test_the_log_goes_to_python_and_training_stops_early_without_it(capfd):
    options = FIXED | {"epochs": 40, "stopping_epochs": 1, "learning_rate": 0.1, "seed": 1}
    start = jl.eval(POINT)
    capfd.readouterr()
    quiet = jl.train(start, **options, verbose=False)
    os.write(2, b"still stderr")
    assert capfd.readouterr() == ("", "still stderr")
    loud = jl.train(start, **options)
    log = capfd.readouterr().out
    assert "Stopping early" in log
    assert_array_equal(weights(quiet), weights(loud))
    assert len(ne.plotrisk(quiet).axes[0].lines[1].get_ydata()) == log.count("Epoch:") + 1
    plt.close("all")


def test_errors_and_ctrl_c_in_a_simulator_arrive_as_they_are(capfd):
    for error, fail in ((ZeroDivisionError, lambda: 1 / 0), (KeyboardInterrupt, lambda: signal.raise_signal(2))):
        handler = signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(error):
            jl.train(jl.eval(POINT), sampler, lambda theta, rng, fail=fail: fail(), **QUIET)
        signal.signal(signal.SIGINT, handler)
    with pytest.raises(ValueError, match="33 parameter vectors for 1 data sets"):
        jl.train(jl.eval(POINT), sampler, lambda theta, rng: simulator(theta, rng)[:, 0], K=64, **QUIET)


def test_ctrl_c_stops_training_on_fixed_data(trained):
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.alarm(2)
    try:
        with pytest.raises(KeyboardInterrupt):
            jl.train(trained, **FIXED, epochs=100_000, stopping_epochs=100_000, **QUIET)
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert_allclose(jl.estimate(trained, Z[:2]), directly(trained, Z[:2]), atol=1e-6)


def test_assess_gives_upstreams_table_and_matches_labels(trained):
    theta = np.tile(THETA[:3], (2, 1))
    data = simulator(theta, np.random.default_rng(3))
    table = jl.assess(trained, theta, data, estimator_names="NBE", verbose=False).estimates
    assert list(table) == ["m", "k", "j", "parameter", "estimate", "truth", "estimator"]
    assert table.loc[:5, ["m", "k", "j"]].values.tolist() == [[8, k, j] for j in (1, 2) for k in (1, 2, 3)]
    assert table["parameter"].tolist() == ["a"] * 6 + ["b"] * 6
    assert_allclose(table["estimate"], directly(trained, data).T.ravel(), atol=1e-6)
    assert_allclose(table["truth"], theta.T.ravel())

    coords = {"set": list("uvwxyz"), "parameter": ["a", "b"]}
    shuffled = xr.DataArray(theta, coords).isel(parameter=[1, 0]).T
    labelled = xr.DataArray(data, {"set": coords["set"]}, ["set", "replicate", "variable"])[[3, 0, 5, 1, 2, 4]]
    for parameters, given in ((shuffled, labelled), (pd.DataFrame(theta[:, ::-1], columns=["b", "a"]), data)):
        pd.testing.assert_frame_equal(jl.assess(trained, parameters, given).estimates, table.drop(columns="estimator"))
    for one in (theta[0], pd.Series({"b": theta[0, 1], "a": theta[0, 0]})):
        assert_allclose(jl.assess(trained, one, data).estimates["truth"], np.repeat(theta[0], 6))
    with pytest.raises(ValueError, match="either of two orders"):
        jl.assess(trained, theta[:3], data)


def test_a_trained_network_serves_estimate_assess_em_and_the_plots(trained):
    expected = directly(trained, Z[:40])
    assert_allclose(ne.estimate(trained, Z[:40]), expected, atol=1e-6)
    labelled = xr.DataArray(Z[:40], {"set": np.arange(40) + 7}, ["set", "replicate", "variable"])
    result = ne.estimate(trained, labelled.T)
    assert_allclose(result.sel(set=9, parameter="b"), expected[2, 1], atol=1e-6)

    own = quick(ne.PointEstimator(ne.nn.mlp(), parameter_names=["a", "b"]), **FIXED)
    assessment = ne.assess({"upstream": trained, "ours": own}, THETA[:40], Z[:40])
    risks = jl.risk(assessment).set_index(["estimator", "parameter"])["risk"]
    assert_allclose(risks["upstream"], np.abs(expected - THETA[:40]).mean(axis=0), atol=1e-6)
    assert len(ne.plotestimates(assessment).axes) == 2
    plt.close("all")

    def complete(z, theta, rng, nsims):
        return np.where(np.isnan(z), rng.normal(theta, 0.5, (nsims, 2)), z)

    def analytic(completed, theta):
        return directly(trained, [completed])[0]

    z, options = np.array([0.7, np.nan]), {"nsims": 8, "niterations": 3, "verbose": False, "seed": 1}
    with pytest.warns(RuntimeWarning, match="did not converge"):
        found, expected = (ne.EM(z, step, complete, [0, 0], **options).iterates for step in (trained, analytic))
    assert_allclose(found, expected, atol=1e-6)
    with pytest.raises(TypeError, match=r"ne\.jl"):
        ne.train(trained, **FIXED)


def test_bootstrap(trained):
    data = simulator(THETA[:1], np.random.default_rng(4), m=40)[0]
    jl.eval("import Random; Random.seed!(2)")
    ours = jl.bootstrap(trained, data, B=32, blocks=np.repeat(list("abcd"), 10))
    blocks = "repeat(0:3; inner = 10)"
    source = f"(e, Z) -> (Flux.Random.seed!(2); bootstrap(e, Z; B = 32, blocks = {blocks}))"
    assert_allclose(ours, np.array(upstream.quietly(in_julia, source, trained, sets([data]))).T, atol=1e-6)
    assert_allclose(jl.interval(ours), np.quantile(ours, [0.05, 0.95], axis=0).T)
    assert_allclose(jl.bootstrap(trained, Z[:5]), directly(trained, Z[:5]), atol=1e-6)
    with pytest.raises(ValueError, match="resamples of one replicate"):
        jl.bootstrap(trained, data[:1])


def test_posterior_draws_ratios_and_intervals_have_our_layout():
    summary = DEEPSET.format(2, 16, 4)
    posterior = jl.eval(f"PosteriorEstimator({summary}, GaussianMixture(2, 4; num_components = 1))")
    mixture = np.array(in_julia("(e, Z) -> e.q.inference_network(e.summary_network(Z))", posterior, sets(Z[:3]))).T
    draws = jl.sampleposterior(posterior, Z[:3], N=20_000)
    assert draws.shape == (3, 20_000, 2) and jl.sampleposterior(posterior, Z[0], N=5).shape == (5, 2)
    assert_allclose(np.hstack([draws.mean(axis=1), draws.std(axis=1)]), mixture[:, 1:], atol=0.03)
    assert_allclose(jl.posteriormean(draws), draws.mean(axis=1))
    assert ne.assess(posterior, THETA[:3], Z[:3], N=7).samples.shape == (3 * 7 * 2, 6)

    ratio = jl.eval(f"RatioEstimator({summary}, 2, 4)")
    theirs = in_julia("(e, Z, θ) -> e(Z, Float32.(permutedims(θ)))", ratio, sets(Z[:3]), THETA[:3])
    assert_allclose(np.diag(jl.logratio(ratio, Z[:3], THETA[:5])), np.array(theirs)[0], atol=1e-6)
    only_second = jl.sampleposterior(ratio, Z[0], 4, grid=THETA[:3], logprior=lambda t: -1e3 * abs(t[0] - THETA[1, 0]))
    assert_allclose(only_second, np.tile(THETA[1], (4, 1)), atol=1e-6)

    interval = jl.eval(f"IntervalEstimator({summary}, 2, 4)")
    assert_allclose(jl.interval(interval, Z[:3]), directly(interval, Z[:3]).reshape(3, 2, 2).swapaxes(1, 2), atol=1e-6)
    with pytest.raises(ValueError, match="increasing order"):
        jl.train(jl.eval(f"IntervalEstimator({summary}, 2, 4; probs = [0.9, 0.1])"), **FIXED)


def test_what_the_engine_lacks(trained):
    other = jl.eval(POINT)
    piecewise = jl.PiecewiseEstimator([trained, other], [5])
    expected = [directly(trained, [Z[0, :5]])[0], directly(other, [Z[0]])[0]]
    assert_allclose(ne.estimate(piecewise, [Z[0, :5], Z[0]]), expected, atol=1e-6)

    conditional = jl.eval(f"QuantileEstimator({DEEPSET.format(2, 16, 4)}, 2, 4; i = 1)")
    theirs = in_julia("(e, Z, θ) -> e(Z, Float32.(permutedims(θ)))", conditional, sets(Z[:4]), THETA[:4, 1:])
    assert_allclose(jl.estimate(conditional, Z[:4], THETA[:4, 1]), np.array(theirs).T, atol=1e-6)

    ensemble = jl.train(jl.Ensemble([other, other]), **FIXED, epochs=1, **QUIET)
    members = [directly(member, Z[:3]) for member in ensemble.estimators]
    assert_allclose(jl.estimate(ensemble, Z[:3]), np.mean(members, axis=0), atol=1e-6)


def test_other_exports_are_reachable_and_guess_no_layout():
    assert_allclose(jl.expandgrid([1.0, 2.0], [3.0]), [[1, 3], [2, 3]])
    network = jl.DeepSet(jl.eval("identity"), jl.eval("identity"), S=jl.samplesize)
    assert_allclose(jl.estimate(network, Z[:1]), [[*Z[0].mean(axis=0), 8]], atol=1e-6)
    assert jl.numberreplicates(jl.datasets(Z[:2])).tolist() == [8, 8]
    with pytest.raises(TypeError, match="Julia's layout"):
        jl.samplecovariance(Z[0])
    with pytest.raises(AttributeError, match="exports no"):
        getattr(jl, "run(`true`)")


def test_encodedata_is_upstreams():
    assert_array_equal(jl.encodedata(upstream.gappy(), c=2), ne.encodedata(upstream.gappy(), c=2))
    assert_array_equal(jl.encodedata([np.array([1.0, np.nan]), np.zeros(3)])[0], [[1, 1], [0, 0]])


def test_states_go_between_the_two_levels(trained, tmp_path):
    jl.savestate(trained, tmp_path / "state.bson")
    fresh = jl.eval(POINT)
    jl.loadstate(fresh, tmp_path / "state.bson")
    assert_array_equal(weights(fresh), weights(trained))
    ported = ne.loadstate(ne.juliaeval(POINT), tmp_path / "state.bson", replicate=(2,))
    assert_allclose(ne.estimate(ported, Z[:3]), directly(trained, Z[:3]), atol=1e-6)
    with pytest.raises(ValueError, match="the state has the arrays"):
        jl.loadstate(jl.eval("Dense(2 => 2)"), tmp_path / "state.bson")


def test_graph_networks():
    rng = np.random.default_rng(0)
    S, theta = rng.random((12, 2)), rng.uniform(0.5, 2, (96, 1))
    data = theta[:, :, None] * rng.normal(size=(96, 3, 12))
    if not in_project("GraphNeuralNetworks"):
        with pytest.raises(RuntimeError, match="setup --graphs"):
            jl.spatialgraph(S, data)
        pytest.skip("GraphNeuralNetworks.jl is not installed; run `pyneuralestimators setup --graphs`")
    graphs = jl.spatialgraph(S, data, k=4, r=1)
    start = jl.eval("""using GraphNeuralNetworks
        PointEstimator(DeepSet(GNNSummary(SpatialGraphConv(1 => 4; w_width = 4), GlobalPool(mean)), Dense(4 => 1)))""")
    options = {"theta_train": theta, "theta_val": theta, "Z_train": graphs, "Z_val": graphs}
    estimator = jl.train(start, **options, epochs=15, learning_rate=0.05, **QUIET)
    assert ne.risk(ne.assess(estimator, theta, graphs))["risk"].item() < 0.25  # The prior's median gives 0.375.

    source = "(e, S, Z) -> e([spatialgraph(Array(S), permutedims(Z); k = 4, r = 1.0)])"
    expected = np.array(in_julia(source, estimator, S, data[0]))[:, 0]
    sites = pd.DataFrame(S, index=list("abcdefghijkl"))
    for given in (data[0], pd.DataFrame(data[0], columns=sites.index).iloc[:, ::-1]):
        assert_allclose(jl.estimate(estimator, jl.spatialgraph(sites, given, k=4, r=1)), expected, atol=1e-6)
    assert jl.estimate(estimator, jl.spatialgraph([S, S[:7]], [data[0], data[1, :, :7]])).shape == (2, 1)


def test_labels_of_training_are_matched_here_too():
    def tables(Z, columns=("u", "v")):
        return [pd.DataFrame(z, columns=["u", "v"])[list(columns)] for z in Z]

    X = pd.DataFrame(np.random.default_rng(0).random((256, 2)), columns=["p", "q"])
    start = jl.eval(DEEPSET.format(2, 18, 2))
    options = {"X_train": X[:192], "X_val": X[192:], "epochs": 1, **QUIET}
    plain = jl.train(start, **FIXED, **options)
    backwards = {"Z_train": tables(Z[:192]), "Z_val": tables(Z[192:], "vu"), "X_val": X[192:][["q", "p"]]}
    estimator = jl.train(start, **FIXED | options | backwards)
    assert_array_equal(weights(estimator), weights(plain))
    expected = jl.estimate(plain, Z[:3], X[:3].to_numpy())
    for function in (jl.estimate, ne.estimate):
        assert_allclose(function(estimator, tables(Z[:3], "vu"), X[:3][["q", "p"]]), expected, atol=1e-6)
    with pytest.raises(ValueError, match="has the labels"):
        jl.estimate(estimator, pd.DataFrame(Z[0], columns=["u", "w"]), X[:1])


def test_a_field_is_turned_and_a_table_of_stations_has_a_data_set_in_each_column():
    gridded = jl.eval("DeepSet(Chain(Conv((2, 2), 1 => 3, tanh), Flux.flatten), Dense(18 => 2))")
    field = xr.DataArray(Z[:6, 0].reshape(3, 4), {"lat": [1, 2, 3], "lon": [5, 6, 7, 8]})
    assert_allclose(jl.estimate(gridded, field[::-1].T), directly(gridded, [field.values[None]], 2)[0], atol=1e-6)
    scalar = jl.eval(DEEPSET.format(1, 16, 2))
    found = ne.estimate(scalar, pd.DataFrame(Z[:3, :, 0].T, columns=list("abc")))
    assert found.index.tolist() == list("abc")
    assert_allclose(found, directly(scalar, Z[:3, :, :1]), atol=1e-6)


NEED_JULIA = {f"jl.{name}": getattr(jl, name) for name in jl.__all__}
NEED_JULIA |= {name: getattr(ne, name) for name in ("juliaeval", "juliaestimator", "savestate", "loadstate")}


@pytest.mark.parametrize("name", NEED_JULIA)
def test_the_example_in_the_docstring(name, tmp_path, monkeypatch):
    """``--doctest-modules`` leaves these modules out, as it would run them where there is no Julia."""
    if name == "jl.spatialgraph" and not in_project("GraphNeuralNetworks"):
        pytest.skip("GraphNeuralNetworks.jl is not installed; run `pyneuralestimators setup --graphs`")
    monkeypatch.chdir(tmp_path)
    (example,) = doctest.DocTestFinder().find(NEED_JULIA[name], globs={"np": np})
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed
