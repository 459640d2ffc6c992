"""The Python snippets of the manual run, page by page."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import pyneuralestimators as ne

DOCS = Path(__file__).parents[1] / "docs"
PAGES = [
    (page, False) for page in ("index", "shapes", "incomplete", "spatial", "uncertainty", "porting", "gaussian-process")
]
JULIA_PAGES = [pytest.param(page, True, marks=pytest.mark.julia) for page in ("porting", "jl")]


@pytest.mark.parametrize(("page", "julia"), [*PAGES, *JULIA_PAGES])
def test_snippets_run(page, julia, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    space = {}
    for snippet in re.findall(r"```python\n(.*?)```", (DOCS / f"{page}.md").read_text(encoding="utf-8"), re.DOTALL):
        if julia or not snippet.startswith("# needs Julia"):
            exec(compile(snippet, f"{page}.md", "exec"), space)
    plt.close("all")
    if page == "jl":
        assert ne.jl.estimate(space["piecewise"], space["Z"][:2]).shape == (2, 2)
    else:
        assert any(isinstance(value, ne.estimators.Estimator) and value.fit for value in space.values())


def test_every_public_name_has_a_docstring_that_someone_wrote():
    for space in (ne, ne.jl, ne.nn, ne.models):
        for name in space.__all__:
            text = getattr(space, name).__doc__
            assert text and not text.startswith(f"{name}("), name  # A dataclass makes one up from its signature.
