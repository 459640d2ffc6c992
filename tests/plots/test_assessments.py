import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose

import pyneuralestimators as ne

POINTS = pd.DataFrame({"parameter": list("aabb"), "truth": [1.0, 2, 3, 4], "estimate": [1.5, 2.5, 2, 5]})
FIXED = pd.DataFrame(
    {"k": 1, "j": [*range(5)] * 2, "parameter": np.repeat(["a", "b"], 5), "truth": np.repeat([2.5, 25], 5)}
).assign(estimate=[1.0, 2, 3, 4, 5, 50, 40, 30, 20, 10])
QUANTILES = pd.DataFrame(
    {"parameter": "a", "prob": np.repeat([0.1, 0.5, 0.9], 2), "truth": [1.0, 5] * 3, "estimate": [0.0, 1, 2, 3, 4, 6]}
)
INTERVALS = pd.DataFrame({"parameter": "a", "truth": [1.0, 5], "lower": [0.0, 1], "upper": [4.0, 3], "α": 0.2})
FIRST = np.array([0.9, 0.7, 0.2, 0.4])
CLASSES = pd.DataFrame(
    {"model": np.repeat(["W", "_E"], 4), "probability": np.r_[FIRST, 1 - FIRST]}
    | {"truth": ["W", "W", "W", "_E"] * 2, "estimate": ["W", "W", "_E", "_E"] * 2}
)


def posterior():
    """Four data sets, whose truths have the ranks 0, 0, 1 and 3 among the draws 1, 2, 3."""
    table = pd.DataFrame({"k": range(4), "j": 1, "parameter": "a", "truth": [0, 0.5, 1.5, 4], "estimate": 2.0})
    return ne.Assessment(table, pd.DataFrame(), table.merge(pd.DataFrame({"value": [1.0, 2, 3]}), how="cross"))


def points(ax):
    return sorted(ax.collections[-1].get_offsets().tolist())


def test_estimates_have_a_panel_for_each_parameter_and_the_identity():
    a, b = ne.plotestimates(POINTS).axes
    assert (a.get_title(), points(a), points(b)) == ("a", [[1, 1.5], [2, 2.5]], [[3, 2], [4, 5]])
    assert_allclose(*b.lines[0].get_data())
    assert b.get_xlim() == b.get_ylim()


def test_each_estimator_has_the_colour_of_its_legend_entry():
    figure = ne.plotestimates(pd.concat([POINTS.assign(estimator="x"), POINTS.assign(estimator="y", estimate=9.0)]))
    cloud = figure.axes[0].collections[0]
    x, y = (to_hex(handle.get_color()) for handle in figure.legends[0].legend_handles)
    assert x != y
    assert [to_hex(c) for c in cloud.get_facecolors()] == [y if p[1] == 9 else x for p in cloud.get_offsets()]


def test_intervals_and_quantiles_beside_point_estimates():
    tables = {"i": INTERVALS, "q": QUANTILES, "p": POINTS[:1]}
    (ax,) = ne.plotestimates(pd.concat([t.assign(estimator=name) for name, t in tables.items()])).axes
    assert_allclose(ax.collections[0].get_segments(), [[[1, 0], [1, 4]], [[5, 1], [5, 3]]])
    assert_allclose(ax.collections[1].get_segments(), [[[1, 0], [1, 4]], [[5, 1], [5, 6]]])
    assert points(ax) == [[1, 1.5], [1, 2], [5, 3]]


@pytest.mark.parametrize("flip", [False, True])
def test_boxes_span_the_quartiles(flip):
    ax = ne.plotdistribution(FIXED, flip=flip).axes[1]
    assert set(ax.patches[0].get_path().vertices[:, int(not flip)]) == {20, 40}
    assert list(ax.lines[-1].get_data()[int(not flip)]) == [25, 25]


def test_density_has_unit_mass_about_the_mean():
    x, height = ne.plotdistribution(FIXED, "density").axes[1].lines[0].get_data()
    assert_allclose([np.trapezoid(height, x), np.trapezoid(x * height, x)], [1, 30], rtol=0.01)


@pytest.mark.parametrize(("pairs", "panel"), [(False, 0), (True, 2)])
def test_scatter_pairs_the_estimates_of_one_data_set(pairs, panel):
    ax = ne.plotdistribution(FIXED.iloc[[4, 2, 0, 1, 3, 5, 6, 7, 8, 9]], "scatter", pairs=pairs).axes[panel]
    assert points(ax) == [[1, 50], [2, 40], [3, 30], [4, 20], [5, 10]]
    assert ax.lines[0].get_xydata().tolist() == [[2.5, 25]]


def test_ranks_and_coverage_of_draws():
    (ax,) = ne.plotranks(posterior()).axes
    assert_allclose(ax.lines[0].get_data(), [[0, 0.25, 0.5, 0.75, 1], [0, 0.25, 0.25, 0, 0]])
    assert_allclose(ne.plotcoverage(posterior()).axes[0].lines[0].get_data(), [[0, 0.5, 1], [0, 0.25, 1]])


def test_coverage_of_intervals_and_quantiles():
    assert_allclose(ne.plotcoverage(INTERVALS).axes[0].lines[0].get_data(), [[0.8], [0.5]])
    assert_allclose(ne.plotcoverage(QUANTILES).axes[0].lines[0].get_data(), [[0.1, 0.5, 0.9], [0, 0.5, 1]])


def test_confusion_has_true_models_in_rows():
    (ax,) = ne.plotconfusion(CLASSES).axes
    assert_allclose(ax.images[0].get_array(), [[2 / 3, 1 / 3], [0, 1]])
    assert {text.get_position(): text.get_text() for text in ax.texts}[1, 0] == "0.33"


def test_reliability_has_wilson_intervals():
    line, _, (bars,) = ne.plotreliability(CLASSES, bins=2).axes[0].containers[0]
    assert_allclose(line.get_xydata(), [[0.3, 0.5], [0.8, 1]])
    assert_allclose(bars.get_segments()[1][:, 1], [2 / (2 + 1.96**2), 1], atol=1e-4)


@pytest.mark.parametrize(
    ("assessment", "expected"),
    [
        (POINTS, ["True value"] * 2),
        (INTERVALS, ["True value", "Nominal coverage"]),
        (posterior(), ["True value", "Nominal coverage", "Fractional rank"]),
        (CLASSES, ["Chosen model", "Predicted probability"]),
    ],
)
def test_diagnostics_suit_the_estimator(assessment, expected):
    assert [ax.get_xlabel() for ax in ne.plotdiagnostics(assessment).axes] == expected


@pytest.mark.parametrize("name", ["$x_$", r"_a\$ 'θ' $\nonsense$", "two\nlines $$"])
def test_names_reach_the_page_as_they_are(name, monkeypatch):
    shown = []
    monkeypatch.setattr(
        "matplotlib.backends.backend_agg.RendererAgg.draw_text",
        lambda self, gc, x, y, s, prop, angle, ismath=False, mtext=None: shown.append((s, ismath)),
    )
    before = dict(mpl.rcParams)
    ne.plotdistribution(FIXED[:5].assign(parameter=name, estimator=name)).canvas.draw()  # Title, tick and legend
    ne.plotdiagnostics(CLASSES.replace("W", name)).canvas.draw()  # Two ticks and legend
    assert [shown.count((line, False)) for line in name.split("\n")] == [6] * len(name.split("\n"))
    assert dict(mpl.rcParams) == before


def test_labels_may_be_mathtext():
    assert [ax.get_title() for ax in ne.plotestimates(POINTS, None, {"a": r"$\rho$"}).axes] == [r"$\rho$", "b"]


def test_given_axes_are_used():
    figure = plt.figure()
    axes = figure.subfigures(1, 2)[0].subplots(2)
    assert ne.plotestimates(POINTS, ax=axes) is figure
    assert points(axes[1]) == [[3, 2], [4, 5]]
    with pytest.raises(ValueError, match=r"must hold 2 Axes.*got 1"):
        ne.plotestimates(POINTS, ax=axes[0])


def test_a_notebook_that_shows_the_result_does_not_show_it_again(monkeypatch):
    figure = ne.plotestimates(POINTS)
    figure._repr_html_()
    assert plt.get_fignums() == [figure.number]
    monkeypatch.setattr(mpl, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    figure._repr_html_()
    assert not plt.get_fignums()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ne.plotestimates(np.ones(3)), "result of assess"),
        (lambda: ne.plotestimates(CLASSES), "see plotconfusion"),
        (lambda: ne.plotestimates(POINTS[:0]), "no rows"),
        (lambda: ne.plotestimates(POINTS[["truth"]]), "needs the columns"),
        (lambda: ne.plotestimates(POINTS, parameter_labels={"c": "C"}), "the names are"),
        (lambda: ne.plotestimates(POINTS, ax=plt), "must be a matplotlib Axes"),
        (lambda: ne.plotconfusion(POINTS), "ModelClassifier"),
        (lambda: ne.plotranks(INTERVALS), "see plotcoverage"),
        (lambda: ne.plotranks(posterior(), 95), "between 0 and 1"),
        (lambda: ne.plotcoverage(POINTS), "needs draws"),
        (lambda: ne.plotdistribution(FIXED.assign(k=range(10))), "10 values of k"),
        (lambda: ne.plotdistribution(FIXED.assign(m=range(10))), "10 values of m"),
        (lambda: ne.plotdistribution(POINTS), "truth varies"),
        (lambda: ne.plotdistribution(FIXED[:5], "scatter"), "two parameters"),
        (lambda: ne.plotdistribution(FIXED, "violin"), "'box', 'density', 'scatter'"),
    ],
)
def test_wrong_input_is_explained_and_leaves_no_figure(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
    assert not plt.get_fignums()
