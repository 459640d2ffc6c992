import os
import shutil
import socket
import subprocess
import sys
import time

import pytest

import pyneuralestimators as ne
from pyneuralestimators import cli, engines
from pyneuralestimators.engines import VARIABLE
from pyneuralestimators.engines.julia import environment as julia_environment
from pyneuralestimators.engines.julia.environment import EXE, PROJECT


@pytest.fixture
def port():
    """It refuses connections, or after ``listen`` takes them and never answers."""
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        yield server


@pytest.fixture
def command(port, tmp_path):
    """Runs the command with no package server. A variable that is ``None`` is unset."""

    def run(*arguments, **variables):
        offline = {"JULIA_PKG_SERVER": f"http://127.0.0.1:{port.getsockname()[1]}", "no_proxy": "127.0.0.1"}
        variables = {
            name: str(value) for name, value in (os.environ | offline | variables).items() if value is not None
        }
        line = [sys.executable, "-m", "pyneuralestimators", *arguments]
        return subprocess.run(line, env=variables, cwd=tmp_path, capture_output=True, text=True)

    return run


def managed(project):
    return {EXE: None, PROJECT: None, VARIABLE: None, "PYTHON_JULIAPKG_PROJECT": project}


@pytest.mark.parametrize("silent", [False, True])
def test_setup_with_no_network_fails_within_a_minute_and_names_the_ways_out(command, port, tmp_path, silent):
    if silent:
        port.listen()
    start = time.monotonic()
    result = command("setup", *["--cuda"] * silent, **managed(tmp_path / "project"))
    assert time.monotonic() - start < 60
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert all(
        words in result.stderr for words in ("Installing Julia", "out of reach", "[torch]", "JULIA_PKG_SERVER", PROJECT)
    )
    assert not (tmp_path / "project").exists()


def test_doctor_with_no_julia(command, tmp_path):
    result = command("doctor", **managed(tmp_path / "project"))
    assert result.returncode == 0, result.stderr
    for words in (ne.__version__, "julia engine is not set up", "torch engine works, on: cpu", "engine is torch"):
        assert words in result.stdout
    assert not (tmp_path / "project").exists()


def test_doctor_with_no_engine_that_trains(monkeypatch, tmp_path, capsys):
    monkeypatch.delenv(VARIABLE)
    monkeypatch.setenv(EXE, str(tmp_path / "julia"))
    monkeypatch.setenv(PROJECT, str(tmp_path))
    monkeypatch.setattr(engines, "_automatic", "numpy")
    monkeypatch.setattr(cli, "_version", lambda package: None)
    assert cli.main(["doctor"]) == 1 and "default engine is numpy" in capsys.readouterr().out
    monkeypatch.setenv(VARIABLE, "numpy")
    assert cli.main(["doctor"]) == 0


@pytest.mark.julia
def test_doctor_with_julia(command):
    result = command("doctor", **{VARIABLE: None})
    assert result.returncode == 0, result.stderr
    upstream = julia_environment.find().packages["NeuralEstimators"]
    for words in (f"NeuralEstimators {upstream}", "julia engine works, on: cpu", "engine is julia"):
        assert words in result.stdout


@pytest.mark.julia
def test_setup_leaves_a_working_environment_alone_and_needs_no_network(command, tmp_path):
    (tmp_path / "juliapkg.json").write_text('{"julia": "=0.1.0"}')  # juliapkg would resolve again for this.
    manifest = julia_environment.find().project / "Manifest.toml"
    before = manifest.stat().st_mtime_ns
    result = command("setup")
    assert result.returncode == 0, result.stderr
    assert "Julia engine works" in result.stdout and manifest.stat().st_mtime_ns == before


@pytest.mark.julia
def test_a_depot_without_the_packages_is_named(command, tmp_path):
    depot = f"{tmp_path}{os.pathsep}"  # The empty entry keeps Julia's own compiled libraries.
    result = command("doctor", **{VARIABLE: None}, JULIA_DEPOT_PATH=depot, HOME=tmp_path)
    assert result.returncode == 1 and f"JULIA_DEPOT_PATH is {depot!r}" in result.stdout


@pytest.mark.julia
def test_a_setup_that_fails_leaves_the_environment_as_it_was(command, tmp_path):
    real, project = julia_environment.find(), tmp_path / "project"
    if julia_environment.out_of_range(real.packages | {"julia": real.julia}, own=False):
        pytest.skip("setup would not have installed these versions")
    (project / "pyjuliapkg").mkdir(parents=True)
    (project / "pyjuliapkg/meta.json").write_text(f'{{"executable": "{real.executable}"}}')
    for name in ("Project.toml", "Manifest.toml"):
        shutil.copy(real.project / name, project)
    # Requirements that cannot be met stop juliapkg before it asks any server.
    (project / "pyjuliapkg/juliapkg.json").write_text('{"julia": "=0.1.0"}')
    before = {path: path.read_bytes() for path in project.rglob("*.[jt]*")}
    result = command("setup", "--cuda", **managed(project), JULIA_PKG_SERVER="")
    assert result.returncode == 1 and "empty intersection" in result.stderr and "ways out" in result.stderr
    assert {path: path.read_bytes() for path in project.rglob("*.[jt]*")} == before
