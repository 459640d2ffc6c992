import importlib.util
import json
import ssl
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import toys

import pyneuralestimators as ne
from pyneuralestimators import engines
from pyneuralestimators.engines import julia_environment, julia_runtime
from pyneuralestimators.engines.julia_environment import EXE, PACKAGE, PROJECT


@pytest.fixture
def undecided(monkeypatch):
    monkeypatch.delenv(engines.VARIABLE)
    for name, value in {"_set": None, "_automatic": None, "_reported": False}.items():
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


def test_with_neither_it_is_julia_and_the_choice_is_made_once(undecided, no_julia, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(importlib.util, "find_spec", lambda name: None)
        assert engines.choose() == "julia"
        with pytest.raises(ImportError, match=r"extra \[torch\]"):
            toys.quick(engine="torch")
    assert engines.choose() == "julia"


def test_julia_source_always_runs_on_julia(undecided):
    ne.set_engine("torch")
    assert engines.choose(julia_source=True) == "julia"
    with pytest.raises(ValueError, match="only on Julia"):
        engines.choose("torch", julia_source=True)


def test_an_unknown_engine_is_refused(undecided, monkeypatch):
    for function in (ne.set_engine, engines.choose):
        with pytest.raises(ValueError, match="'julia', 'torch'; got 'jax'"):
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


def test_half_of_the_pair_of_variables_is_explained(no_julia, monkeypatch):
    monkeypatch.delenv(EXE)
    with pytest.raises(RuntimeError, match="only one of"):
        julia_environment.install()


@pytest.mark.julia
@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("[deps.Flux", "[deps.Other", "lacks Flux"),
        ('version = "0.2.1"', 'version = "0.2.0"', "has NeuralEstimators 0.2.0, and 0.2.1 is needed"),
        ("[[deps.Flux]]", "[[deps.Flux", "no Julia environment"),
    ],
)
def test_an_unsuitable_environment_does_not_count_as_installed(monkeypatch, tmp_path, old, new, reason):
    real = julia_environment.find()
    (tmp_path / "Manifest.toml").write_text((real.project / "Manifest.toml").read_text().replace(old, new))
    monkeypatch.setenv(EXE, real.executable)
    monkeypatch.setenv(PROJECT, str(tmp_path))
    assert reason in julia_environment.find()


@pytest.mark.skipif(ssl.OPENSSL_VERSION_INFO >= (3, 5), reason="this Python's OpenSSL suits every Julia")
def test_an_openssl_that_is_too_old_is_explained():
    maps = Path("/proc/self/maps")
    if not maps.exists() or "/libcrypto.so.3" not in maps.read_text():
        pytest.skip("this Python loads no OpenSSL that Julia would share")
    julia_runtime._check_openssl("1.11.7")
    with pytest.raises(RuntimeError, match=r"Julia 1\.12\.5 needs OpenSSL 3\.5.*Julia 1\.11"):
        julia_runtime._check_openssl("1.12.5")


def test_the_lists_of_julia_requirements_agree():
    top, own = (json.loads((folder / "juliapkg.json").read_text()) for folder in (Path(__file__).parents[2], PACKAGE))
    bundled = own["packages"].pop("PyNeuralEstimators")
    assert top == own
    project = tomllib.loads((PACKAGE / bundled["path"] / "Project.toml").read_text())
    assert (bundled["uuid"], bundled["version"]) == (project["uuid"], f"={project['version']}")
    for name, package in top["packages"].items():
        assert (package["uuid"], package["version"]) == (project["deps"][name], project["compat"][name])
