"""Whatever carries names or coordinates is matched by them, or refused."""

import collections
import functools
import itertools
from pathlib import Path

import dask
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from toys import fixed, normal_mean, normal_prior, quick

import pyneuralestimators as ne
from pyneuralestimators import models, nn
from pyneuralestimators.training.reader import TrainingReader
from pyneuralestimators.training.simulated import Bound, Simulated, Simulation

pytestmark = pytest.mark.filterwarnings("ignore::pyneuralestimators.ExtrapolationWarning", "ignore:training did not")

FOLDER = Path(__file__).parents[1] / "fixtures" / "format1"
RNG = np.random.default_rng(0)
THETA, PAIRS, X = RNG.random((80, 2)), RNG.normal(size=(80, 12, 2)), RNG.random((80, 2))
FIELD = RNG.normal(size=(5, 5))


def named(theta, columns="ab", **options):
    return pd.DataFrame(theta, columns=list(columns), **options)


@functools.cache
def on_tables():
    """Trained on a table for each data set, with named X."""
    Z, covariates = [named(z, "uv") for z in PAIRS], named(X, "pq")
    return quick(nn.mlp(), **fixed(named(THETA), Z), X_train=covariates[:60], X_val=covariates[60:])


def on_grid(**coords):
    Z = np.random.default_rng(1).normal(size=(80, 5, 5))
    Z = xr.DataArray(Z, coords, ("set", "y", "x")) if coords else Z[:, None]
    return quick(nn.cnn(), **fixed(THETA, Z))


def grid(y=range(5), x=range(5)):
    return xr.DataArray(FIELD, {"y": y, "x": x}, ("y", "x"))


def weights(**options):
    return quick(ne.PointEstimator(nn.mlp(), parameter_names=["a", "b"]), **options).fit.weights


# Parameters

THETA_FORMS = {
    "table": lambda theta, a, b: named(theta, (a, b))[[b, a]],
    "R's table": lambda theta, a, b: named(theta, (a, b))[[b, a]].T,
    "dict": lambda theta, a, b: {b: theta[:, 1], a: theta[:, :1]},
    "records": lambda theta, a, b: [{b: second, a: first} for first, second in theta],
    "named tuples": lambda theta, a, b: [collections.namedtuple("Record", (b, a))(*row[::-1]) for row in theta],
    "xarray": lambda theta, a, b: xr.DataArray(theta.T[::-1], {"parameter": [b, a]}, ("parameter", "set")),
    "xarray, any name": lambda theta, a, b: xr.DataArray(theta.T[::-1], {"name": [b, a]}, ("name", "set")),
    "Dataset": lambda theta, a, b: xr.Dataset({b: ("set", theta[:, 1]), a: ("set", theta[:, 0])}),
    "numbered columns": lambda theta, a, b: pd.DataFrame(theta)[[1, 0]],
    "tensor": lambda theta, a, b: torch.tensor(theta),
}


@pytest.mark.parametrize("form", THETA_FORMS.values(), ids=THETA_FORMS)
def test_a_simulator_gets_the_parameters_in_the_estimators_order(form):
    form = functools.partial(form, a="a", b="b")

    def simulator(theta, rng):
        theta = np.column_stack(list(theta.values())) if isinstance(theta, dict) else np.asarray(theta)
        return rng.normal(theta[:, None], 1, (len(theta), 4, 2))

    def sampler(K, rng):
        return rng.random((K, 2))

    expected = weights(sampler=sampler, simulator=simulator, K=64)
    assert_array_equal(weights(sampler=lambda K, rng: form(sampler(K, rng)), simulator=simulator, K=64), expected)
    many = np.random.default_rng(2).random((200, 2))
    expected = weights(theta_train=many, theta_val=THETA, simulator=simulator)
    assert_array_equal(weights(theta_train=form(many), theta_val=form(THETA), simulator=simulator), expected)


@pytest.mark.parametrize("answer", ["counts anew", "keeps the labels", "sorts by label", "table of X"])
@pytest.mark.parametrize("K", [40, 400])
def test_a_simulator_may_keep_the_labels_of_shuffled_parameters_or_count_anew(answer, K):
    def simulator(theta, rng):
        values = np.repeat(theta.to_numpy(), 5, axis=1)
        Z = xr.DataArray(values, {"set": np.asarray(theta.index)}, ("set", "replicate"))
        return {
            "counts anew": Z.assign_coords(set=np.arange(len(Z))),
            "keeps the labels": Z,
            "sorts by label": Z.sortby("set"),
            "table of X": (values, pd.DataFrame(values[:, :1])),
        }[answer]

    theta = pd.DataFrame({"mu": np.random.default_rng(0).normal(size=K)}).sort_values("mu")
    schedule = {"K": 0, "K_val": 0, "n_jobs": 1, "Z_refresh": 1, "theta_refresh": 1, "keep": True}
    how = Simulation(simulator=Bound(simulator, (), {}), sampler=None, theta_train=theta, theta_val=theta, **schedule)
    feed = Simulated(TrainingReader(ne.PointEstimator(nn.mlp()), None), how, 64, 1)
    blocks = [*feed.validation(), *next(epochs := feed.epochs(range(1, 2)))]
    epochs.close()
    assert sum(len(values) for values, _ in blocks) == 2 * K
    for values, sets in blocks:
        assert_array_equal(sets.rows[::5], values[:, 0])
        assert_array_equal(sets.X, values[:, : sets.X.shape[1]])


@pytest.mark.parametrize("form", THETA_FORMS.values(), ids=THETA_FORMS)
@pytest.mark.parametrize("model", [models.GaussianProcess((3, 4), nugget=(0, 1)), models.W(), models.HW()], ids=repr)
def test_models_read_parameters_by_name(model, form):
    theta = model.prior(3, 0)
    assert_array_equal(model.simulate(form(theta, *model.parameter_names), 1, m=4), model.simulate(theta, 1, m=4))


def test_one_named_vector_goes_wherever_a_vector_does():
    model, theta = models.W(), np.array([3.0, 0.2])
    Z, backwards = model.simulate(theta, 0, m=50)[0], pd.Series(theta, model.parameter_names)[::-1]
    for form in (backwards, backwards.to_dict(), backwards.rename_axis("parameter").to_xarray()):
        assert model.chi(form) == model.chi(theta)
        assert model.loglikelihood(form, Z) == model.loglikelihood(theta, Z)
        line = ne.plotchi(model, form, u=[0.5, 0.9]).axes[0].lines[0]
        assert_allclose(line.get_ydata(), model.chi(theta, [0.5, 0.9]))
        draws = pd.DataFrame(model.prior(20, 0), columns=model.parameter_names)
        assert [ax.lines[0].get_xdata()[0] for ax in ne.plotcorner(draws, truth=form).axes[::3]] == [3, 0.2]
    plt.close("all")
    unnamed = xr.DataArray(theta, {"parameter": ["θ1", "θ2"]})[::-1]  # As an estimator with no names gives them.
    assert model.chi(unnamed) == model.chi(theta)


def test_a_model_gets_estimates_in_its_own_order():
    calls = []

    class Model(models.GaussianProcess):
        def _parameters(self, theta):
            calls.append(super()._parameters(theta))
            return calls[-1]

    model = Model((5, 5), range=(0.01, 0.4), nugget=(2, 3))
    bounds = dict(zip(model.parameter_names[::-1], model.bounds[::-1], strict=True))
    backwards = ne.PointEstimator(nn.cnn(), bounds=bounds)
    with pytest.raises(ValueError, match=r"the model has them in the order \('range', 'nugget'\)"):
        quick(backwards, sampler=model.prior, simulator=lambda theta, rng: pytest.fail("it was called"))
    estimator = quick(
        backwards, sampler=lambda K, rng: named(model.prior(K, rng), model.parameter_names), simulator=model.simulate
    )
    ne.bootstrap(estimator, 2 * FIELD, B=2, simulator=model.simulate)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        ne.EM(ne.removedata(2 * FIELD, 0.2, 0), estimator, model.simulateconditional, [2.5, 0.2], niterations=2)
    assert all((theta[:, 0] <= 0.4).all() and (theta[:, 1] >= 2).all() for theta in calls)


def test_single_values_are_not_mistaken_for_names():
    model, estimate = models.GaussianProcess((3, 3)), xr.DataArray([3.0, 0.2], {"parameter": ["x", "y"]})
    for one in (pd.Series([0.2], ["run 7"], name="range"), xr.DataArray([0.2], {"set": [7]})):
        assert_array_equal(model.simulate(one, 0), model.simulate(0.2, 0))
    assert models.W().chi(list(estimate)) == models.W().chi([3, 0.2])


def test_names_that_fit_nothing_are_refused():
    for theta in (named(THETA, "ac"), named(THETA, "cd"), named(THETA, "aa")):
        with pytest.raises(ValueError, match=r"has the columns .* must be \('a', 'b'\)"):
            ne.assess(on_tables(), theta, PAIRS, X)
    with pytest.raises(ValueError, match=r"has the columns \('nugget',\)"):
        models.GaussianProcess().simulate(pd.Series([0.1, 0.2], name="nugget"))
    with pytest.raises(ValueError, match=r"X has the columns \('p', 'r'\)"):
        ne.estimate(on_tables(), PAIRS, named(X, "pr"))
    with pytest.raises(
        ValueError, match=r"labels \('u', 'w'\) along 'columns', but the training data had \('u', 'v'\)"
    ):
        ne.estimate(on_tables(), named(PAIRS[0], "uw"), X[0])


def test_new_names_never_move_to_another_parameter():
    table = ne.assess(on_tables(), THETA, PAIRS, X, parameter_names=["b", "a"]).estimates
    assert_array_equal(table.query("parameter == 'a'")["truth"], THETA[:, 0])
    table = ne.assess(on_tables(), named(THETA, "xy")[["y", "x"]], PAIRS, X, parameter_names=["x", "y"]).estimates
    assert_array_equal(table.query("parameter == 'x'")["truth"], THETA[:, 0])
    tree = ne.todatatree(named(THETA), ["b", "a"])
    assert_array_equal(tree["posterior"]["a"][0], THETA[:, 0])


@pytest.mark.parametrize(
    "bounds",
    [
        {"b": (2, 3), "a": (0, 1)},
        pd.Series({"b": (2, 3), "a": (0, 1)}),
        pd.DataFrame({"upper": [3, 1], "lower": [2, 0]}, index=["b", "a"]),
        pd.DataFrame({"b": [2, 3], "a": [0, 1]}),
        xr.DataArray([[3, 1], [2, 0]], {"bound": ["upper", "lower"], "parameter": ["b", "a"]}),
    ],
)
def test_bounds_are_matched_by_name(bounds):
    assert ne.PointEstimator(nn.mlp(), bounds=bounds, parameter_names=["a", "b"]).bounds == ((0, 1), (2, 3))


# Pairing


def by_set(values, labels, dim):
    return xr.DataArray(values, {"set": labels}, ("set", dim))


def test_pairings_that_could_go_two_ways_are_refused():
    labels = np.arange(80) + 100
    theta, covariates = by_set(THETA, labels, "parameter"), by_set(X, labels, "x")
    Z = xr.DataArray(PAIRS, {"set": labels}, ("set", "replicate", "variable"))
    for arguments, message in [
        ((theta[::-1], Z, X), "X has no labels to say which of them it follows"),
        ((theta[::-1], PAIRS, covariates), "Z has no labels to say which of them it follows"),
        ((theta.assign_coords(set=labels + 1), Z, covariates), r"parameters has the labels \(180,\) along set"),
        ((theta, Z, covariates[1:]), r"Z has the labels \(100,\) along set, which X lacks"),
        ((theta.assign_coords(set=labels // 2 + 50), Z, covariates), "some repeat"),
        ((named(THETA), Z.assign_coords(set=labels - 100)[::-1], X), "only pandas' default index"),
    ]:
        with pytest.raises(ValueError, match=message):
            ne.assess(on_tables(), *arguments)
    some = ne.assess(on_tables(), theta[7:2:-1], Z, covariates).estimates
    assert_allclose(some["estimate"], ne.estimate(on_tables(), PAIRS[7:2:-1], X[7:2:-1]).T.ravel(), atol=1e-6)


def test_parameters_may_run_over_several_dimensions_or_only_some():
    coords = {"year": [2001, 2002], "site": list("uvw")}
    Z = xr.DataArray(PAIRS[:6].reshape(2, 3, 12, 2), coords, (*coords, "replicate", "variable"))
    theta = xr.DataArray(THETA[:6].reshape(2, 3, 2), coords | {"parameter": ["a", "b"]})
    covariates = xr.DataArray(X[:3], {"site": coords["site"], "x": ["p", "q"]})
    expected = ne.risk(ne.assess(on_tables(), THETA[:6], PAIRS[:6], np.tile(X[:3], (2, 1))))["risk"]
    long = theta.to_dataset("parameter").to_dataframe().sample(frac=1, random_state=0).swaplevel()
    for form in (theta[::-1, ::-1].T, long):
        found = ne.risk(ne.assess(on_tables(), form, Z.T, covariates.to_pandas()[::-1]))["risk"]
        assert_allclose(found, expected, atol=1e-6)


def test_the_items_of_a_list_keep_the_label_that_they_were_selected_by():
    Z = xr.DataArray(PAIRS[:5], {"set": list("vwxyz")}, ("set", "replicate", "variable"))
    theta, covariates = by_set(THETA[:5], Z.set, "parameter"), by_set(X[:5], Z.set, "x")
    table = ne.assess(on_tables(), theta, list(Z)[::-1], covariates).estimates
    assert_allclose(table["estimate"], ne.estimate(on_tables(), PAIRS[:5], X[:5]).T.ravel(), atol=1e-6)
    assert_allclose(ne.estimate(on_tables(), list(Z)[::-1], covariates)[::-1].T.ravel(), table["estimate"], atol=1e-6)


def test_blocks_follow_the_labels_of_the_replicates():
    Z, blocks = named(PAIRS[0], "uv", index=range(1990, 2002)), pd.Series(np.arange(12) // 5, range(1990, 2002))
    draws = functools.partial(ne.bootstrap, on_tables(), B=5, X=X[0], fixed_X=True, seed=1)
    assert_allclose(draws(Z, blocks=blocks.sample(frac=1, random_state=1)), draws(PAIRS[0], blocks=blocks.to_numpy()))


# Tables of data


def test_the_columns_of_tables_are_matched_in_training_and_after_it(tmp_path):
    ne.save(on_tables(), tmp_path / "e.npz")
    expected = ne.estimate(on_tables(), PAIRS[:2], X[:2])
    for estimator in (on_tables(), ne.load(tmp_path / "e.npz")):
        tables = [named(PAIRS[0], "uv")[["v", "u"]], named(PAIRS[1], "uv")]
        assert_allclose(ne.estimate(estimator, tables, named(X[:2], "pq")[["q", "p"]]), expected, atol=1e-6)
        assert_allclose(ne.estimate(estimator, tables[0], {"q": X[0, 1], "p": X[0, 0]}), expected[0], atol=1e-6)
    mixed = [named(z, "uv").iloc[:, :: (-1) ** k] for k, z in enumerate(PAIRS)]
    assert_array_equal(weights(**fixed(THETA, mixed)), weights(**fixed(THETA, PAIRS)))


def test_labels_that_would_be_lost_in_a_nested_list_are_refused():
    with pytest.raises(TypeError, match="join them with concat"):
        ne.estimate(on_tables(), [[pd.Series(pair, ["v", "u"]) for pair in PAIRS[0]]], X[:1])


class Frame:
    """All that we ask of another library's table, such as one of polars."""

    def __init__(self, **columns):
        self.columns, self._values = list(columns), columns

    def __getitem__(self, name):
        return self._values[name]


def test_a_table_of_another_library_is_matched_too():
    Z, covariates = Frame(v=PAIRS[0, :, 1], u=PAIRS[0, :, 0]), Frame(q=X[:1, 1], p=X[:1, 0])
    assert_allclose(ne.estimate(on_tables(), Z, covariates), ne.estimate(on_tables(), PAIRS[0], X[0]), atol=1e-6)


def test_each_column_of_numbers_is_a_data_set_with_its_label():
    estimator, Z = quick(), normal_mean([-1, 0, 1], np.random.default_rng(0))
    table = pd.DataFrame(Z.T, range(1990, 2000), pd.Index(list("xyz"), name="station"))
    result = ne.estimate(estimator, table)
    assert result.index.tolist() == list("xyz") and result.columns.tolist() == ["θ1"]
    assert_allclose(result, ne.estimate(estimator, Z), atol=1e-6)
    assert ne.bootstrap(estimator, table, B=4).sizes == {"station": 3, "draw": 4, "parameter": 1}
    truths = ne.assess(estimator, pd.Series({"z": 1.0, "x": -1.0, "y": 0.0}), table).estimates
    assert_allclose(truths["estimate"], result.loc[list("zxy"), "θ1"], atol=1e-6)
    with pytest.raises(ValueError, match="rows of a table are replicates"):
        ne.assess(estimator, [[-1], [0], [1]], table.T)
    for one in (table["y"], table[["y"]]):
        assert_allclose(ne.estimate(estimator, one), result.loc["y"], atol=1e-6)
    assert_allclose(ne.estimate(estimator, [table[["x"]], table["y"]]), result[:2], atol=1e-6)


# Coordinates


@pytest.mark.parametrize(("rows", "columns"), list(itertools.product([1, -1], repeat=2)))
def test_a_field_is_turned_the_way_of_training(rows, columns, tmp_path):
    ne.save(on_grid(y=np.arange(5)[::rows], x=np.arange(5)[::columns]), tmp_path / "e.npz")
    estimator = ne.load(tmp_path / "e.npz")
    expected = ne.estimate(estimator, FIELD[::rows, ::columns])
    by_aux = (
        grid()
        .rename(y="row", x="col")
        .drop_vars(["row", "col"])
        .assign_coords(lat=("row", range(5)), lon=("col", range(5)))
    )
    for field in (
        grid(),
        grid()[::-1].T,
        grid(y=range(50, 55))[[2, 0, 4, 1, 3]],
        by_aux[::-1],
        grid().to_pandas()[::-1].T,
    ):
        assert_allclose(ne.estimate(estimator, field), expected, atol=1e-6)


def test_along_a_plain_array_the_coordinates_increase():
    estimator = on_grid()
    assert_allclose(ne.estimate(estimator, grid()[::-1, ::-1]), ne.estimate(estimator, FIELD), atol=1e-6)


def test_coordinates_of_two_dimensions_give_the_direction():
    rows, columns = np.indices((5, 5))
    estimator = on_grid()
    for bend in (0, 0.1):
        coords = {"lat": (("y", "x"), rows + bend * columns**2), "lon": (("y", "x"), columns - bend * rows)}
        field = xr.DataArray(FIELD, coords, ("y", "x"))
        assert_allclose(ne.estimate(estimator, field[::-1, ::-1].T), ne.estimate(estimator, FIELD), atol=1e-6)


def test_a_grid_in_a_table_is_read_by_the_names_of_its_index_and_columns():
    estimator, table, model = on_grid(), grid().to_pandas().T[::-1], models.GaussianProcess((5, 5), spacing=(1, 0.1))
    for found in (ne.estimate(estimator, [table]), ne.estimatemap(estimator, table, verbose=False)):
        assert_allclose(np.ravel(found), ne.estimate(estimator, FIELD), atol=1e-6)
    assert model.loglikelihood(0.3, table) == pytest.approx(model.loglikelihood(0.3, FIELD))


def test_an_estimator_whose_file_has_no_record_reads_a_field_as_it_is_stored():
    estimator, Z = ne.load(FOLDER / "masked.npz"), np.load(FOLDER / "expected.npz")["masked/Z"][0, 0]
    field = xr.DataArray(Z, {"lat": np.arange(6)[::-1], "lon": np.arange(5)})
    assert_allclose(ne.estimate(estimator, field), ne.estimate(estimator, Z))


def test_dimensions_under_other_names_keep_their_roles():
    Z = xr.DataArray(np.random.default_rng(1).normal(size=(80, 5, 5)), dims=("set", "y", "x"))
    estimator = quick(nn.cnn(), **fixed(THETA, Z), dims=("x", "y"))
    assert_allclose(ne.estimate(estimator, grid().rename(y="lat", x="lon")), ne.estimate(estimator, FIELD.T), atol=1e-6)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (2 * np.arange(5), "'y' of .* has a spacing of 2, but the training data had a spacing of 1 km"),
        (1.1 * np.arange(5), "a spacing of 1.1"),
        ([0, 1, 2, 4, 5], "unevenly spaced, with steps from 1 to 2"),
        ([0, 1, 1, 2, 3], "unevenly spaced"),
        (("y", np.arange(5), {"units": "m"}), "a spacing of 1 m, but"),
        (list("abcde"), "has the labels"),
    ],
)
def test_another_spacing_is_refused(y, message):
    estimator = on_grid(y=("y", np.arange(5.0), {"units": "km"}), x=np.arange(5))
    for function in (ne.estimate, ne.estimatemap, ne.outlierscore):
        with pytest.raises(ValueError, match=message):
            function(estimator, grid(y=y))
    if "spac" in message:
        assert_allclose(ne.estimate(estimator, grid(y=y), extrapolate=True), ne.estimate(estimator, FIELD), atol=1e-6)


def test_uneven_coordinates_are_refused_unless_training_had_the_same():
    uneven = np.array([0, 1, 3, 7, 15])
    with pytest.raises(ValueError, match="unevenly spaced"):
        ne.estimate(on_grid(), grid(y=uneven))
    with pytest.raises(ValueError, match="unevenly spaced"):
        models.GaussianProcess((5, 5)).loglikelihood(0.2, grid(y=uneven))
    estimator = on_grid(y=uneven)
    assert_allclose(ne.estimate(estimator, grid(y=uneven + 9)[::-1]), ne.estimate(estimator, FIELD), atol=1e-6)
    with pytest.raises(ValueError, match=r"training data had the positions \('0', '1', '3'"):
        ne.estimate(estimator, grid())


def test_coordinates_as_files_hold_them_count_as_even():
    estimator = on_grid(y=np.arange(5) / 12, x=np.arange(5) / 100)
    field = grid(y=(40 + np.arange(5) / 12).round(2), x=(179.95 + np.arange(5) / 100).astype("f4"))
    assert_allclose(ne.estimate(estimator, field), ne.estimate(estimator, FIELD), atol=1e-6)


@pytest.mark.parametrize("network", [nn.cnn(), nn.mlp()], ids=repr)
def test_a_series_is_read_by_its_dates(network):
    def months(start):
        return pd.date_range(start, periods=12, freq="MS")

    Z = xr.DataArray(PAIRS[..., 0], {"time": months("1990-01-01")}, ("set", "time"))
    estimator, values = quick(network, **fixed(THETA, Z)), PAIRS[0, :, 0]
    calendar = xr.date_range("2003-02-01", periods=12, freq="MS", calendar="360_day", use_cftime=True)
    series = pd.Series(values, months("2003-02-01"))
    forms = [series[::-1], series.sort_values(), series.to_period()[::-1], series.tz_localize("UTC")[::-1]]
    for form in [*forms, xr.DataArray(values, {"time": calendar})[::-1]]:
        assert_allclose(ne.estimate(estimator, form), ne.estimate(estimator, values), atol=1e-6)
    with pytest.raises(ValueError, match="has a spacing of 86400 seconds"):
        ne.estimate(estimator, pd.Series(values, pd.date_range("2003-01-01", periods=12)))


def test_numbered_channels_are_names_and_not_positions():
    Z = xr.DataArray(RNG.normal(size=(80, 4, 4, 3)), {"band": [4, 3, 8]}, ("set", "y", "x", "band"))
    estimator = quick(nn.cnn(), **fixed(THETA, Z))
    assert_allclose(ne.estimate(estimator, Z[0].sortby("band")), ne.estimate(estimator, Z[0].values), atol=1e-6)
    with pytest.raises(ValueError, match=r"labels \('5', '4', '9'\) along 'band'"):
        ne.estimate(estimator, Z[0].assign_coords(band=Z.band + 1))


@pytest.mark.parametrize("labels", [[11, 12, 1], [12345678, 12345679, 12345680], [850.0, 500.0, 92.5]])
def test_numbers_that_are_not_space_or_time_are_names(labels):
    Z = xr.DataArray(RNG.normal(size=(80, 4, 3)), {"id": labels}, ("set", "replicate", "id"))
    plain, estimator = (quick(nn.mlp(), **fixed(THETA, form)) for form in (Z.values, Z))
    expected = ne.estimate(plain, Z[0].values)
    assert_allclose(ne.estimate(plain, Z[0]), expected)
    assert_allclose(ne.estimate(estimator, Z[0, :, [1, 0, 2]]), expected)
    with pytest.raises(ValueError, match="has the labels"):
        ne.estimate(estimator, Z[0].assign_coords(id=Z.id + 1))


def test_members_that_read_labels_differently_make_no_ensemble():
    with pytest.raises(ValueError, match="differ in their labels"):
        ne.Ensemble([on_grid(y=np.arange(5)), on_grid(y=-np.arange(5))])


def test_training_that_goes_on_records_the_labels_that_it_lacked():
    estimator = quick(quick(nn.mlp(), **fixed(THETA, PAIRS)), **fixed(THETA, [named(z, "uv") for z in PAIRS]))
    assert_allclose(ne.estimate(estimator, named(PAIRS[0], "uv")[["v", "u"]]), ne.estimate(estimator, PAIRS[0]))


# Models and gaps


@pytest.mark.parametrize("stack", [False, True])
def test_a_field_comes_back_from_a_model_as_it_went_in(stack):
    model = models.GaussianProcess((3, 4), spacing=(1, 0.1))
    Z = ne.removedata(model.simulate(0.3, 0, m=2)[0], 0.3, 0)
    field = xr.DataArray(Z, {"lat": [1, 2, 3], "lon": [5, 6, 7, 8]}, ("day", "lat", "lon"))
    if not stack:
        Z, field = Z[0], field[0]
    stored = field.isel(lat=[2, 1, 0], lon=[1, 0, 3, 2]).T
    assert model.loglikelihood(0.3, stored) == pytest.approx(model.loglikelihood(0.3, Z))
    filled = model.krige(stored, 0.3)
    xr.testing.assert_allclose(filled, field.copy(data=model.krige(Z, 0.3)).reindex_like(stored).T)
    drawn = model.simulateconditional(stored, 0.3, 1, 2)
    assert drawn.dims == ("replicate", "lon", "lat") and drawn.lon.values.tolist() == [6, 5, 8, 7]
    assert_allclose(drawn.sortby(["lat", "lon"]).transpose(..., "lon"), model.simulateconditional(Z, 0.3, 1, 2))


def test_pairs_and_levels_are_read_by_their_labels():
    Z = models.W().simulate([3, 0.2], 0, m=50)[0]
    assert_array_equal(
        models.empirical_chi(xr.DataArray(Z.T, dims=("variable", "day")), 0.5), models.empirical_chi(Z, 0.5)
    )
    u1, u2 = (pd.Series(u, list("abc")) for u in Z[:3].T)
    assert_array_equal(models.W().cdf([3, 0.2], u1, u2[::-1]), models.W().cdf([3, 0.2], *Z[:3].T))
    assert models.W({models.W.parameter_names[1]: (0, 0.5)}).bounds == (models.W().bounds[0], (0, 0.5))


def test_gaps_keep_the_labels_and_a_labelled_mask_is_matched():
    assert list(ne.removedata(named(PAIRS[0], "uv"), 0.5, 0)) == ["u", "v"]
    mask = grid() > 0.5
    assert_array_equal(np.isnan(ne.removedata(grid(), pattern=mask[::-1].T)), mask)


def test_em_refuses_to_take_further_dimensions_for_replicates():
    with pytest.raises(ValueError, match=r"also runs over \['day'\]"):
        ne.EM(grid().expand_dims(day=2), on_grid(), print, [0, 0])


# Results


def test_results_keep_every_coordinate_that_has_a_meaning():
    field = xr.DataArray(RNG.normal(size=(2, 10, 5)), {"day": [3, 4], "crs": 7}, ("day", "y", "x"))
    field = field.assign_coords(weekday=("day", ["mon", "tue"]), height=(("y", "x"), np.arange(50).reshape(10, 5)))
    result = ne.estimatemap(on_grid(), field, verbose=False)
    assert result.crs == 7 and result.weekday.values.tolist() == ["mon", "tue"]
    assert result.height.values.tolist() == [[12], [37]]
    ends = ne.interval(ne.bootstrap(quick(), field.isel(x=0).rename(y="replicate"), B=5))
    assert ends.dims == ("day", "parameter", "bound") and {"crs", "weekday", "day"} <= set(ends.coords)
    ratio = quick(ne.RatioEstimator(nn.mlp()))
    points = pd.DataFrame({"θ1": [0.0, 1.0]}, index=["null", "other"])
    assert ne.logratio(ratio, field[0, :, 0].rename(y="replicate"), points).point.values.tolist() == ["null", "other"]


def test_a_map_across_the_date_line_is_drawn_in_one_piece():
    field = xr.DataArray(FIELD, {"lat": range(5), "lon": [178.0, 179, -180, -179, -178]})
    assert ne.plotfields(field).axes[0].get_xlim() == (177.5, 182.5)
    plt.close("all")


@pytest.mark.parametrize("chunks", [{"site": 1}, {"year": 1, "site": 2}])
def test_draws_on_dask_are_lazy_and_those_of_the_data_in_memory(chunks):
    Z = xr.DataArray(RNG.normal(size=(2, 3, 10)), dims=("year", "site", "replicate"))
    posterior, point = quick(ne.PosteriorEstimator(nn.mlp())), quick()
    for draw in (functools.partial(ne.sampleposterior, posterior, N=4), functools.partial(ne.bootstrap, point, B=4)):
        with dask.config.set(scheduler=lambda *_, **__: pytest.fail("something was computed")):
            lazy = draw(Z=Z.chunk(chunks), seed=1)
        for _ in range(2):
            assert_allclose(lazy.compute(), draw(Z=Z, seed=1), atol=1e-5)
        rng = np.random.default_rng(1)
        assert not np.allclose(*(draw(Z=Z.chunk(chunks), seed=rng) for _ in range(2)))


SPOILT = {
    "is wholly missing": (ne.Masking(), np.nan, 1),
    "has NaN or masked": (None, np.nan, 1),
    "has an infinite value": (None, np.inf, 2),
    "is far from all the training data": (None, 1e4, 2),
    "is constant": (ne.Standardising(), 3.0, 1),
    "has no exceedance": (ne.Censoring(threshold=-1.0), -5.0, 1),
    "has a constant column": (ne.Censoring(0.5), 0.0, 1),
    "has NaN in its X": (None, None, 1),
}


@pytest.mark.parametrize("reason", SPOILT)
@pytest.mark.parametrize("kind", [ne.PointEstimator, ne.QuantileEstimator, ne.PosteriorEstimator])
def test_a_data_set_that_cannot_be_used_is_nan_counted_and_explained(kind, reason, capsys):
    encoding, value, status = SPOILT[reason]

    def simulator(theta, rng):
        Z = rng.normal(theta[..., None, None] / 4, 1, (len(theta), 6, 3, 3))
        return ne.removedata(Z, (0, 0.3), rng) if encoding == ne.Masking() else Z, rng.random(len(theta))

    estimator = quick(kind(nn.cnn(channels=2), encoding=encoding), sampler=normal_prior, simulator=simulator, epochs=1)
    values, covariates = simulator(np.zeros((4, 1)), np.random.default_rng(0))
    expected = ne.estimate(estimator, values, covariates)
    expected[2] = np.nan
    if value is None:
        covariates[2] = np.nan
    else:
        values[2] = value
    with pytest.raises(ValueError, match="data set 2 of Z"):
        ne.estimate(estimator, values, covariates)

    Z = xr.DataArray(values, dims=("cell", "replicate", "y", "x"))
    for form in (Z, Z.chunk(cell=1)):
        with pytest.warns(ne.UnusableWarning, match=f"1 of . data sets cannot be used.*1 × “{reason}"):
            assert_allclose(ne.estimate(estimator, form, covariates).compute(), expected, atol=1e-5)
    with pytest.warns(ne.UnusableWarning):
        assert ne.estimate(estimator, Z, covariates).attrs == {
            "too_little_data": 2 - status,
            "out_of_range": status - 1,
        }
    with pytest.raises(ValueError, match="data set 0 of Z"):
        ne.estimate(estimator, Z[2:3], covariates[2:3])

    field = xr.DataArray(np.concatenate(values, axis=-1), dims=("replicate", "y", "x"))
    result = ne.estimatemap(estimator, field, X=covariates[None])
    assert_allclose(result[0], expected, atol=1e-5)
    assert result.status.values.tolist() == [[0, 0, status, 0]] and reason in capsys.readouterr().out


def test_a_wrong_sample_size_is_an_error_at_once_even_on_dask():
    with pytest.raises(ValueError, match="m = 50, outside the trained range of 10 to 10"):
        ne.estimate(quick(), xr.DataArray(np.zeros((3, 50)), dims=("site", "replicate")).chunk(site=1))
