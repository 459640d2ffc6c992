import importlib.util
import subprocess
import sys

import pytest
import toys

import pyneuralestimators as ne
from pyneuralestimators import engines
from pyneuralestimators.engines.julia.environment import EXE, PROJECT

SOURCE = engines.JuliaNetwork("Dense(1 => 1)", 0, False, False, True, True)


@pytest.fixture
def undecided(monkeypatch):
    monkeypatch.delenv(engines.VARIABLE)
    for name, value in {"_set": None, "_automatic": None, "_reported": None}.items():
        monkeypatch.setattr(engines, name, value)


@pytest.fixture
def no_julia(monkeypatch, tmp_path):
    monkeypatch.setenv(EXE, str(tmp_path / "julia"))
    monkeypatch.setenv(PROJECT, str(tmp_path))


def test_the_argument_beats_set_engine_which_beats_the_variable(undecided, no_julia, monkeypatch, capsys):
    monkeypatch.setenv(engines.VARIABLE, "julia")
    assert engines.choose() == "julia"
    ne.set_engine("torch")
    assert (engines.choose(), engines.choose("julia")) == ("torch", "julia")
    ne.set_engine(None)
    assert engines.choose() == "julia"
    assert capsys.readouterr() == ("", "")


@pytest.mark.julia
def test_an_installed_julia_beats_torch(undecided, capsys):
    assert engines.choose() == "julia"
    assert "set_engine('torch')" in capsys.readouterr().err


def test_torch_beats_installing_julia_and_the_choice_is_reported_once(undecided, no_julia, capsys):
    toys.quick()
    assert capsys.readouterr() == ("", "")
    assert [engines.choose(), engines.choose()] == ["torch", "torch"]
    (line,) = capsys.readouterr().err.splitlines()
    assert "torch engine" in line and "pyneuralestimators setup" in line


def test_with_neither_numpy_evaluates_until_training_takes_julia(undecided, no_julia, monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(importlib.util, "find_spec", lambda name: None)
        assert engines.choose() == "numpy"
        assert "only evaluates" in capsys.readouterr().err
        assert engines.choose(training=True) == "julia"
        with pytest.raises(ImportError, match=r"extra \[torch\]"):
            toys.quick(engine="torch")
    assert engines.choose() == "julia"


def test_julia_source_always_runs_on_julia(undecided):
    ne.set_engine("torch")
    assert engines.choose(None, [SOURCE]) == "julia"
    with pytest.raises(ValueError, match="only on Julia"):
        engines.choose("torch", [SOURCE])


def test_an_unknown_engine_is_refused(undecided, monkeypatch):
    for function in (ne.set_engine, engines.choose):
        with pytest.raises(ValueError, match="'julia', 'torch', 'numpy'; got 'jax'"):
            function("jax")
    monkeypatch.setenv(engines.VARIABLE, "jax")
    with pytest.raises(ValueError, match=engines.VARIABLE):
        engines.choose()


def test_no_name_loads_an_engine_and_a_failure_of_julia_does_not_fall_back_on_torch(no_julia):
    script = """if True:
        import sys
        import pyneuralestimators as ne
        assert not {"numpy", "juliapkg"} & sys.modules.keys()
        from pyneuralestimators import *
        model = models.GaussianProcess(shape=(4, 4))
        for _ in range(2):
            try:
                train(nn.cnn(), sampler=model.prior, simulator=model.simulate, K=64, engine="julia")
            except RuntimeError as error:
                print(error)
        assert not {"torch", "juliacall"} & sys.modules.keys()
    """
    child = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    assert child.stdout.count("no Julia environment is installed") == 2
