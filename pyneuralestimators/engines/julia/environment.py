"""Finding and installing the Julia environment, without starting Julia in this process."""

from __future__ import annotations

import ctypes.util
import http.client
import json
import os
import shutil
import subprocess
import sys
import tomllib
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ...progress import say

PACKAGE = Path(__file__).parents[2]
BUNDLED = "PyNeuralEstimators"
Packages = Mapping[str, Mapping[str, Any]]
"""Julia packages by name, each with its arguments for ``juliapkg.add``."""
GRAPHS: Packages = {"GraphNeuralNetworks": {"uuid": "cffab07f-9bc2-4db1-8861-388f63bf7694", "version": "=1.1.0"}}
CUDA: Packages = {
    "CUDA": {"uuid": "052768ef-5323-5732-b1bb-66c8b64840ba"},
    "cuDNN": {"uuid": "02a925ec-e4fe-4b08-9a7e-0d78e3d38ccd"},
}
CUDA_RUNTIME = "12.9"
EXE, PROJECT = "PYTHON_JULIACALL_EXE", "PYTHON_JULIACALL_PROJECT"
WAYS_OUT = f"""The ways out:
- Use the embedded engine: install the extra [torch], and call set_engine("torch") or set PYNEURALESTIMATORS_ENGINE.
- Point JULIA_PKG_SERVER at a mirror, or set HTTPS_PROXY, and run `pyneuralestimators setup` again.
- Set up where there is a network, and point {EXE} and {PROJECT} at the result."""


@dataclass(frozen=True)
class Environment:
    executable: str
    project: Path
    julia: str
    packages: dict[str, str]
    """The version of each Julia package."""


def cuda_packages(runtime: str | None = None) -> Packages:
    """CUDA.jl picks its runtime when it is installed, and with no driver to ask it picks none unless it is told."""
    if runtime is None and (ctypes.util.find_library("cuda") or ctypes.util.find_library("nvcuda")):
        return CUDA
    preferences = {"version": runtime or CUDA_RUNTIME}
    return {**CUDA, "CUDA_Runtime_jll": {"uuid": "76a88914-d11a-5bdc-97e0-2f5a05c973a2", "preferences": preferences}}


def find() -> Environment | str:
    """The installed environment, or the reason that there is none. This only reads files."""
    executable, project = os.environ.get(EXE), os.environ.get(PROJECT)
    if bool(executable) != bool(project):
        return f"only one of {EXE} and {PROJECT} is set"
    own = bool(project)
    try:
        if not (executable and project):
            from juliapkg.state import STATE  # juliapkg's public functions would install.

            project = STATE["project"]
            executable = json.loads(Path(STATE["meta"]).read_text())["executable"]
        manifest = tomllib.loads(Path(project, "Manifest.toml").read_text(encoding="utf-8"))
    except (OSError, ValueError, KeyError):
        return f"no Julia environment is installed in {project}"
    if not shutil.which(executable):
        return f"there is no Julia at {executable}"
    entries = {name: entry for name, (entry, *_) in manifest.get("deps", {}).items()}
    packages = {name: entry.get("version", "") for name, entry in entries.items()}
    if not Path(project, bundled := entries.get(BUNDLED, {}).get("path", ".")).exists():
        return f"the Julia environment in {project} is for a copy of this package that has gone from {bundled}"
    julia = manifest.get("julia_version", "unknown")
    if problem := out_of_range(packages | {"julia": julia}, own):
        return f"the Julia environment in {project} {problem}"
    return Environment(executable, Path(project), julia, packages)


def version_ranges(own: bool) -> dict[str, str]:
    """What ``setup`` installs from, or the wider ranges that a project of the user's ``own`` may hold."""
    required = json.loads((PACKAGE / "juliapkg.json").read_text())
    ranges = {name: package["version"] for name, package in required["packages"].items()}
    ranges |= {"julia": required["julia"], "PythonCall": f"={version('juliacall')}"}
    if own:
        compat = tomllib.loads((PACKAGE / "julia" / "Project.toml").read_text())["compat"]
        ranges |= {name: compat[name] for name in ranges.keys() & compat.keys()}
    return ranges


def out_of_range(versions: Mapping[str, str], own: bool) -> str | None:
    """What is wrong with these versions of Julia and its packages, if anything is."""
    from juliapkg.compat import Compat, Version

    for name, allowed in version_ranges(own).items():
        needed = allowed.replace("=", "").replace(", ", " or ").replace(" - ", " to ")
        if name not in versions and name != BUNDLED:  # Ours can be loaded from where it lies.
            return f"lacks {name} {needed}"
        if Version.is_valid(versions.get(name, "")) and Version.parse(versions[name]) not in Compat.parse(allowed):
            return f"has {name} {versions[name]}, and {needed} is needed"
    return None


def installed(extra: Packages | None = None) -> bool:
    found = find()
    return isinstance(found, Environment) and set(extra or ()) <= found.packages.keys()


def install(extra: Packages | None = None, again: bool = False) -> Environment:
    """Have juliapkg install and precompile Julia and our packages. A failure leaves a working environment as it was."""
    found, extra = find(), extra or {}
    if isinstance(found, Environment) and extra.keys() <= found.packages.keys() and not again:
        return found
    if isinstance(found, str):
        problem = found
    elif lacking := [name for name in extra if name not in found.packages]:
        problem = f"the environment lacks {' and '.join(lacking)}"
    else:
        problem = "the environment has to be made again"
    if os.environ.get(EXE) or os.environ.get(PROJECT):
        raise RuntimeError(
            f"{EXE} and {PROJECT} name a Julia environment of your own, but {problem}. "
            "Mend it, or unset both to have one installed"
        )
    say(f"Installing Julia and its packages, as {problem}. This takes some minutes.", sys.stderr)
    _check_network()
    from juliapkg.state import STATE

    project, meta = Path(STATE["project"]), Path(STATE["meta"])
    files = (project / "Project.toml", project / "Manifest.toml", Path(STATE["deps"]), meta)
    working = {} if isinstance(found, str) else {file: file.read_bytes() if file.exists() else None for file in files}
    try:
        # Without this record juliapkg resolves. Unlike force=True, it does so just once for jobs that start together.
        if again or not installed(extra):
            meta.unlink(missing_ok=True)
    except OSError as error:
        raise RuntimeError(f"Julia cannot be installed in {project} ({error}). {WAYS_OUT}") from None
    try:
        found = find() if _resolve(extra) else "see the messages above"
        if isinstance(found, str):
            raise RuntimeError(f"Julia could not be set up: {found}. {WAYS_OUT}")
    except BaseException:
        for file, content in working.items():  # juliapkg removes the manifest before it knows that it can make one.
            file.unlink(missing_ok=True) if content is None else file.write_bytes(content)
        raise
    return found


def _resolve(extra: Packages) -> bool:
    """Run juliapkg in a child, passing its output on. -P keeps it from the working directory's ``juliapkg.json``."""
    script = [
        "import socket, sys, juliapkg",
        "socket.setdefaulttimeout(20)",
        f"sys.path.insert(0, {str(PACKAGE.parent)!r})",
        *(f"juliapkg.add({name!r}, **{arguments!r})" for name, arguments in extra.items()),
        "juliapkg.resolve()",
    ]
    options = [f"-X{name}={value}" for name, value in sys._xoptions.items() if name.startswith("juliapkg")]
    command = [sys.executable, "-P", "-u", *options, "-c", "\n".join(script)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", errors="replace"
    ) as child:
        for line in child.stdout or ():
            say(line, sys.stderr, end="")
    return not child.returncode


def _check_network() -> None:
    """Fail in seconds where Julia's package manager would try for many minutes."""
    server = os.environ.get("JULIA_PKG_SERVER", "pkg.julialang.org")
    if not server:  # Julia's way to say that its registries are elsewhere.
        return
    try:
        request = urllib.request.Request(server if "://" in server else f"https://{server}", method="HEAD")
        urllib.request.urlopen(request, timeout=5).close()
    except urllib.error.HTTPError:
        pass  # The server answered.
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise RuntimeError(f"Julia cannot be installed, as {server} is out of reach ({error}). {WAYS_OUT}") from None
