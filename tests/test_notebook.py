"""What a user sees in a real Jupyter kernel."""

import nbformat
from nbclient import NotebookClient

CELLS = {
    "start": """
import sys
import numpy as np
import pyneuralestimators as ne
ne.set_engine({engine!r})
data = dict(sampler=lambda K, rng: rng.normal(size=K), simulator=lambda t, rng: rng.normal(t[:, None], 1, (len(t), 5)))
untrained = ne.PointEstimator(ne.nn.mlp(), parameter_names=["<μ>"])
""",
    "quiet": "estimator = ne.train(untrained, **data, K=1000, epochs=2, seed=1, verbose=False)",
    "loud": "estimator = ne.train(untrained, **data, K=1000, epochs=3, seed=1)",
    "streams": "print('θ' * 50_000); print('σ', file=sys.stderr)",
    "estimator": "estimator",
    "assessment": "ne.assess(estimator, [0.5], data['simulator'](np.full(9, 0.5), np.random.default_rng(0)))",
}
JULIA_CELLS = {"julia": """ne.jl.eval('println("θ = 1"); @warn "σ"; print("end")')""", "after": "pass"}


def test_a_notebook_shows_progress_and_results_and_nothing_else(engine):
    cells = CELLS | JULIA_CELLS if engine == "julia" else CELLS
    notebook = nbformat.v4.new_notebook()
    notebook.cells = [nbformat.v4.new_code_cell(source.format(engine=engine)) for source in cells.values()]
    NotebookClient(notebook, timeout=900, kernel_name="python3").execute()
    outputs = {name: cell.outputs for name, cell in zip(cells, notebook.cells, strict=True)}

    def stream(cell, name):
        return "".join(output.text for output in outputs[cell] if output.get("name") == name)

    assert outputs["start"] == outputs["quiet"] == []
    (bar,) = (output.data["text/plain"] for output in outputs["loud"] if output.output_type == "display_data")
    assert "epoch 3/3" in bar and "training risk" in bar and "validation risk" in bar and "\n" not in bar
    assert stream("loud", "stdout").startswith("The best network") and not stream("loud", "stderr")
    assert (stream("streams", "stdout"), stream("streams", "stderr")) == ("θ" * 50_000 + "\n", "σ\n")
    for name in ("estimator", "assessment"):
        (shown,) = outputs[name]
        assert "&lt;μ&gt;" in shown.data["text/html"] and len(shown.data["text/plain"].splitlines()) < 10
    if engine == "julia":  # Julia's output reaches the cell that caused it.
        assert stream("julia", "stdout") == "θ = 1\nend" and "Warning: σ" in stream("julia", "stderr")
        assert outputs["after"] == []
