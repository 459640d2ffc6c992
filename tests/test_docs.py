"""Every Python snippet of the README and the manual runs, and so does every vignette.

The pages show full-size calls, and the training is cut short from here. The snippets of a page run in order, in one
namespace, and those that start with ``# needs Julia`` run only under the marker ``julia``. A line that ends in a shape,
as in ``Z = model.simulate(theta, rng)  # shape (100, 1, 16, 16)``, is checked to have it.
"""

import ast
import re
import sys
import textwrap
from pathlib import Path

import distributed
import matplotlib.pyplot as plt
import numpy as np
import pytest

import pyneuralestimators as ne

ROOT = Path(__file__).parents[1]
SNIPPET = re.compile(r"^( *)```python\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
SHAPE = re.compile(r"  # (?:shape )?(\([\d, ]*\))")
NEEDS_JULIA = "# needs Julia"

LIMITS = {"K": 600, "K_val": 200, "epochs": 2, "n_jobs": 2}
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
FIXED_DATA = ("theta_train", "theta_val", "Z_train", "Z_val", "X_train", "X_val")


def snippets(page):
    return [textwrap.dedent(code) for _, code in SNIPPET.findall(page.read_text(encoding="utf-8"))]


def pages():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        needs_julia = [code.startswith(NEEDS_JULIA) for code in snippets(page)]
        if not all(needs_julia):
            yield pytest.param(page, False, id=page.name)
        if any(needs_julia):
            yield pytest.param(page, True, id=f"{page.name}-julia", marks=pytest.mark.julia)


def vignettes():
    for path in sorted((ROOT / "docs" / "vignettes").glob("*.py")):
        yield pytest.param(path, id=path.name, marks=[pytest.mark.julia] if path.stem.endswith("_jl") else [])


def cut_short(arguments, limits):
    """The arguments of ``train``, with few data sets and few epochs."""
    small = {"epochs": limits["epochs"], "seed": 1}
    if "Z_train" not in arguments:
        small |= {name: limits[name] for name in ("K", "K_val") if name in limits}
    small |= arguments
    for name, most in limits.items():
        if small.get(name) is not None:
            small[name] = min(small[name], most)
    fixed = {name: arguments[name] for name in FIXED_DATA if name in arguments}
    if all(isinstance(value, np.ndarray | list) for value in fixed.values()):
        small |= {name: value[: limits["K"]] for name, value in fixed.items()}
    return small


@pytest.fixture
def histories(monkeypatch, tmp_path, request):
    """Runs a page in an empty folder and cuts its training short. Collects the history of each first training."""
    found = []
    train, train_upstream = ne.train, ne.jl.train

    def brief(estimator, **arguments):
        result = train(estimator, **cut_short(arguments, LIMITS))
        if getattr(estimator, "fit", None) is None:
            found.extend(member.history for member in result.members)
        return result

    def brief_upstream(*given, **arguments):
        return train_upstream(*given, **cut_short(arguments, {"K": 2000, "epochs": 3}))

    class SmallCluster(distributed.Client):
        def __init__(self):
            super().__init__(n_workers=1, threads_per_worker=2, **LOOPBACK)
            request.addfinalizer(self.close)

    monkeypatch.setattr(ne, "train", brief)
    monkeypatch.setattr(ne.jl, "train", brief_upstream)
    monkeypatch.setattr(distributed, "Client", SmallCluster)
    monkeypatch.setattr(sys, "argv", ["vignette"])
    monkeypatch.chdir(tmp_path)
    yield found
    plt.close("all")


def run(code, name, space):
    """Run source a statement at a time, and check the shapes that its comments give."""
    lines = code.splitlines()
    for statement in ast.parse(code, name).body:
        line = lines[statement.end_lineno - 1]
        promised = SHAPE.search(line)
        if promised and isinstance(statement, ast.Expr):
            value = eval(compile(ast.Expression(statement.value), name, "eval"), space)
        else:
            exec(compile(ast.Module([statement], []), name, "exec"), space)
            if not (promised and isinstance(statement, ast.Assign)):
                continue
            value = eval(ast.unparse(statement.targets[0]), space)
        assert np.shape(value) == ast.literal_eval(promised[1]), line
        assert not np.isnan(np.asarray(value, float)).all(), line


def assert_learned(histories):
    for history in histories:
        risks = history["validation_risk"].to_numpy()
        assert risks[1:].min() < risks[0]


@pytest.mark.parametrize(("page", "julia"), list(pages()))
def test_the_snippets_run_and_their_estimators_learn(page, julia, histories):
    space = {"__name__": "__main__"}
    chosen = [code for code in snippets(page) if julia or not code.startswith(NEEDS_JULIA)]
    for code in chosen:
        run(code, page.name, space)
    assert_learned(histories)
    assert histories or any(SHAPE.search(code) for code in chosen), "train an estimator, or give a result's shape"


def check_gridded(space):
    """The prior's median, 0.2, has a mean absolute error of 0.1."""
    assert ne.risk(space["assessment"])["risk"].item() < 0.06


def check_gridded_jl(space):
    errors = np.abs(ne.jl.estimate(space["estimator"], space["Z"]) - space["theta"])
    assert errors.mean() < 0.08


def check_maps(space):
    """Kriging beats the mean of the field under the clouds."""
    errors, truth = space["errors"], space["truth"]
    assert np.sqrt((errors**2).mean()) < 0.85 * truth.std()
    assert space["covered"] > 0.85


def check_stations(space):
    """The exact posterior medians lie in the network's 95% intervals."""
    lower, _, upper = np.asarray(space["neural"]).T
    assert ((lower < space["exact"][:, 1]) & (space["exact"][:, 1] < upper)).all()


CHECKS = {"gridded": check_gridded, "gridded_jl": check_gridded_jl, "maps": check_maps, "stations": check_stations}


@pytest.mark.parametrize("path", list(vignettes()))
def test_the_vignettes_run_and_draw_their_figures(path, histories):
    code, space = path.read_text(encoding="utf-8"), {"__name__": "__main__"}
    run(code, path.name, space)
    assert_learned(histories)
    figures = re.findall(r'figures / "(.+\.png)"', code)
    assert figures
    for name in figures:
        assert plt.imread(Path("figures", name)).std() > 0
    if path.stem in CHECKS:
        CHECKS[path.stem](space)


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"^::: pyneuralestimators\.(\w+)$", (ROOT / "docs" / "api.md").read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(ne.__all__)
