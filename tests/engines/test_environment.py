"""Which Julia environments count as installed, and what is asked of juliapkg."""

import ctypes.util
import json
import re
import ssl
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from juliapkg.compat import Compat
from juliapkg.deps import PkgSpec
from juliapkg.state import STATE

import pyneuralestimators as ne
from pyneuralestimators.engines.julia import environment as julia_environment
from pyneuralestimators.engines.julia import runtime as julia_runtime
from pyneuralestimators.engines.julia.environment import EXE, PACKAGE, PROJECT

RUN = {"julia": "1.12.5", "NeuralEstimators": "0.2.1", "Flux": "0.16.9", "NNlib": "0.9.36"}


@pytest.fixture
def find(monkeypatch, tmp_path):
    """What ``find`` says of a manifest with some versions changed. Only files are read, so no Julia is needed."""

    def found(own, **changes):
        versions = RUN | {"PythonCall": version("juliacall")} | changes
        lines = [f'julia_version = "{versions.pop("julia")}"']
        lines += [f'[[deps.{name}]]\nversion = "{number}"' for name, number in versions.items() if number]
        (tmp_path / "Manifest.toml").write_text("\n".join(lines))
        (tmp_path / "meta.json").write_text(json.dumps({"executable": sys.executable}))
        monkeypatch.setitem(STATE, "project", str(tmp_path))
        monkeypatch.setitem(STATE, "meta", str(tmp_path / "meta.json"))
        monkeypatch.setenv(EXE, sys.executable if own else "")
        monkeypatch.setenv(PROJECT, str(tmp_path) if own else "")
        return julia_environment.find()

    return found


@pytest.mark.parametrize(
    ("name", "number", "managed", "own"),
    [
        ("Flux", "0.16.8", False, False),
        ("Flux", "0.16.9", True, True),
        ("Flux", "0.16.10", True, True),
        ("Flux", "0.16.11", False, True),
        ("Flux", "0.16.12", False, True),
        ("Flux", "0.16.13", False, False),
        ("Flux", "0.17.0", False, False),
        ("NNlib", "0.9.42", False, True),
        ("NeuralEstimators", "0.2.0", False, False),
        ("NeuralEstimators", "0.3.0", False, True),
        ("NeuralEstimators", "0.4.0", False, False),
        ("PythonCall", "0.9.20", False, False),
        ("julia", "1.10.4", True, True),
        ("julia", "1.11.7", False, True),
        ("julia", "1.13.0", False, False),
    ],
)
def test_only_versions_in_range_count_as_installed(find, name, number, managed, own):
    for is_own, accepted in ((False, managed), (True, own)):
        found = find(is_own, **{name: number})
        if accepted:
            assert (found.packages | {"julia": found.julia})[name] == number
        else:
            assert re.search(rf"has {name} {number}, and .*\d is needed", found)


def test_a_missing_package_or_a_damaged_manifest_is_named(find):
    assert "lacks Flux 0.16.9 to 0.16.12" in find(True, Flux=None)
    assert "no Julia environment" in find(True, Flux='"')


def test_half_of_the_pair_of_variables_is_explained(monkeypatch, tmp_path):
    monkeypatch.delenv(EXE, raising=False)
    monkeypatch.setenv(PROJECT, str(tmp_path))
    with pytest.raises(RuntimeError, match="only one of"):
        julia_environment.install()


def test_a_project_of_ones_own_is_told_what_it_lacks(find):
    find(True)
    with pytest.raises(RuntimeError, match="lacks GraphNeuralNetworks"):
        julia_environment.install(julia_environment.GRAPHS)


@pytest.mark.parametrize(
    ("driver", "asked", "pinned"),
    [(None, None, "12.9"), ("libcuda.so.1", None, None), ("libcuda.so.1", "12.4", "12.4")],
)
def test_with_no_driver_the_cuda_runtime_is_set(monkeypatch, driver, asked, pinned):
    monkeypatch.setattr(ctypes.util, "find_library", lambda name: driver)
    specs = {name: PkgSpec(name, **more) for name, more in julia_environment.cuda_packages(asked).items()}
    assert {"CUDA", "cuDNN"} <= specs.keys()
    assert (specs["CUDA_Runtime_jll"].preferences["version"] if "CUDA_Runtime_jll" in specs else None) == pinned


@pytest.mark.skipif(ssl.OPENSSL_VERSION_INFO >= (3, 5), reason="this Python's OpenSSL suits every Julia")
def test_an_openssl_that_is_too_old_is_explained():
    maps = Path("/proc/self/maps")
    if not maps.exists() or "/libcrypto.so.3" not in maps.read_text():
        pytest.skip("this Python loads no OpenSSL that Julia would share")
    julia_runtime._check_openssl("1.11.7")
    with pytest.raises(RuntimeError, match=r"Julia 1\.12\.5 needs OpenSSL 3\.5.*Julia 1\.10"):
        julia_runtime._check_openssl("1.12.5")


def test_the_lists_of_julia_requirements_agree():
    top, own = (json.loads((folder / "juliapkg.json").read_text()) for folder in (Path(__file__).parents[2], PACKAGE))
    bundled = own["packages"].pop("PyNeuralEstimators")
    assert top == own
    project = tomllib.loads((PACKAGE / bundled["path"] / "Project.toml").read_text())
    assert (bundled["uuid"], bundled["version"]) == (project["uuid"], f"={project['version']}")
    assert all(package["uuid"] == project["deps"][name] for name, package in top["packages"].items())
    wider = julia_environment.version_ranges(own=True)
    for name, installed in julia_environment.version_ranges(own=False).items():
        assert Compat.parse(installed) & Compat.parse(wider[name]) == Compat.parse(installed), name


@pytest.mark.julia
def test_our_julia_code_uses_only_exported_or_documented_names_of_flux_and_nnlib():
    code = "\n".join(path.read_text(encoding="utf-8") for path in (PACKAGE / "julia/src").glob("*.jl"))
    used = set(re.findall(r"\b(Flux|NNlib)\.([@∇\w!]+)", code))
    is_public = ne.jl.eval("""(space, name) -> let space = getglobal(Flux, Symbol(space)), name = Symbol(name)
        binding = Docs.Binding(space, name)
        name in names(space) || haskey(Docs.meta(binding.mod), binding)
    end""")
    assert len(used) > 10 and not is_public("Flux", "conv_dims")
    assert [pair for pair in used if not is_public(*pair)] == []


@pytest.mark.julia
def test_packages_of_the_global_environment_do_not_count(tmp_path):
    (tmp_path / "Project.toml").write_text('[deps]\nCUDA = "052768ef-5323-5732-b1bb-66c8b64840ba"')
    in_ours = julia_runtime.in_project("CUDA")
    ne.jl.eval("path -> push!(LOAD_PATH, path)")(str(tmp_path))
    try:
        assert ne.jl.eval('!isnothing(Base.identify_package("CUDA"))')
        assert julia_runtime.in_project("CUDA") == in_ours and julia_runtime.in_project("Flux")
    finally:
        ne.jl.eval("pop!(LOAD_PATH)")
