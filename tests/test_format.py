"""Files of format 1 keep loading, and keep giving what they gave. ``python tests/test_format.py`` wrote them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from toys import quick

import pyneuralestimators as ne
from pyneuralestimators import nn

FOLDER = Path(__file__).parent / "fixtures" / "format1"
KINDS = ["point", "masked", "interval", "quantile", "mixture", "flow", "ratio", "classifier", "ensemble", "source"]

READ = """
import json, sys
import numpy as np
import pyneuralestimators as ne

folder, engine, *kinds = sys.argv[1:]
cases, results = np.load(f"{folder}/expected.npz"), {}
ne.set_engine(engine)
for kind in kinds:
    estimator, Z = ne.load(f"{folder}/{kind}.npz", trust=kind == "source"), cases[f"{kind}/Z"]
    if kind in ("mixture", "flow"):
        output = ne.sampleposterior(estimator, Z, 5, seed=1)
    elif kind == "ratio":
        output = ne.logratio(estimator, Z, [[0.2, 0.3, 0.4], [0.9, 0.1, 0.5]])
    elif kind in ("interval", "quantile", "point"):
        output = ne.interval(estimator, Z)
    else:
        output = ne.estimate(estimator, Z, tau=0.6 if kind == "classifier" else None)
    results[kind] = [getattr(estimator, "members", [estimator])[0].names, output.tolist()]
print(json.dumps(results))
"""


def read_in_a_fresh_process(engine, kinds):
    command = [sys.executable, "-c", READ, str(FOLDER), engine, *kinds]
    return json.loads(subprocess.run(command, capture_output=True, check=True, text=True).stdout)


@pytest.mark.parametrize("engine", ["numpy", "torch", pytest.param("julia", marks=pytest.mark.julia)])
def test_each_kind_gives_its_output_and_its_names_with_no_simulator_defined(engine):
    expected = np.load(FOLDER / "expected.npz")
    kinds = KINDS if engine == "julia" else KINDS[:-1]
    results = read_in_a_fresh_process(engine, kinds)
    for kind in kinds:
        names, output = results[kind]
        assert names == ["α", "b$", "c"]
        assert_allclose(output, expected[f"{kind}/output"], atol=1e-4, err_msg=kind)


@pytest.mark.parametrize("kind", KINDS)
def test_saving_a_loaded_file_loses_nothing(kind, tmp_path):
    ne.save(ne.load(FOLDER / f"{kind}.npz", trust=True), tmp_path / "again.npz")
    with np.load(FOLDER / f"{kind}.npz") as first, np.load(tmp_path / "again.npz") as again:
        assert first.files == again.files
        assert all(np.array_equal(first[name], again[name], equal_nan=True) for name in first)


def main():
    def sampler(K, rng):
        return rng.random((K, 3))

    def vectors(theta, rng):
        return rng.normal(np.reshape(theta, (len(theta), 1, -1)), 1, (len(theta), 8, 3))

    def fields(theta, rng):
        return ne.removedata(rng.normal(theta[:, :1, None, None], 1, (len(theta), 1, 6, 5)), 0.2, rng)

    names = ["α", "b$", "c"]
    common = {"bounds": [(0, 1), (0, None), (None, None)], "parameter_names": names}
    normalised = nn.DeepSet(nn.Chain(nn.Dense(4), nn.BatchNorm("relu")), nn.Chain(nn.Dropout(0.1), nn.Dense(3)))
    estimators = {
        "point": ne.PointEstimator(normalised, **common),
        "masked": ne.PointEstimator(nn.cnn(channels=2, width=4), encoding=(ne.Standardising(), ne.Masking()), **common),
        "interval": ne.IntervalEstimator(normalised, **common),
        "quantile": ne.QuantileEstimator(normalised, probs=(0.1, 0.5), **common),
        "mixture": ne.PosteriorEstimator(normalised, num_components=2, **common),
        "flow": ne.PosteriorEstimator(normalised, q="NormalisingFlow", num_coupling_layers=1, **common),
        "ratio": ne.RatioEstimator(normalised, **common),
        "classifier": ne.ModelClassifier(normalised, models=names, encoding=ne.Censoring((0.5, 0.7))),
        "ensemble": ne.Ensemble([ne.PointEstimator(normalised, **common)] * 2),
        "source": ne.PointEstimator(ne.juliaeval("DeepSet(Dense(3 => 4, relu), Dense(4 => 3))"), **common),
    }
    FOLDER.mkdir(exist_ok=True)
    rng, arrays = np.random.default_rng(0), {}
    for kind, estimator in estimators.items():
        simulator = fields if kind == "masked" else vectors
        draw = (lambda K, rng: rng.integers(3, size=K)) if kind == "classifier" else sampler
        data = {"theta_train": draw(300, rng), "theta_val": draw(100, rng), "simulator": simulator}
        estimator, theta = quick(estimator, **data, engine=None if kind == "source" else "torch"), draw(50, rng)
        if kind == "point":
            estimator = ne.calibrate(estimator, theta, vectors(theta, rng), B=10)
        ne.save(estimator, FOLDER / f"{kind}.npz")
        arrays[f"{kind}/Z"] = simulator(theta[:2], rng)
    np.savez(FOLDER / "expected.npz", **arrays)
    outputs = read_in_a_fresh_process("torch", KINDS)
    np.savez(FOLDER / "expected.npz", **arrays, **{f"{kind}/output": output for kind, (_, output) in outputs.items()})


if __name__ == "__main__":
    main()
