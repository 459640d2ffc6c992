"""Finding and installing the Julia environment, without starting Julia in this process."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tomllib
import urllib.error
import urllib.request
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
CUDA = {"CUDA": "052768ef-5323-5732-b1bb-66c8b64840ba", "cuDNN": "02a925ec-e4fe-4b08-9a7e-0d78e3d38ccd"}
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


def find() -> Environment | str:
    """The installed environment, or the reason that there is none. This only reads files."""
    executable, project = os.environ.get(EXE), os.environ.get(PROJECT)
    try:
        if not (executable and project):
            from juliapkg.state import STATE  # juliapkg's public functions would install.

            project, executable = STATE["project"], json.loads(Path(STATE["meta"]).read_text())["executable"]
            if not Path(executable).exists():
                return f"Julia is no longer at {executable}"
        manifest = tomllib.loads(Path(project, "Manifest.toml").read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return f"no Julia environment is installed{f' in {project}' if project else ''}"
    packages = {name: entries[0].get("version", "") for name, entries in manifest.get("deps", {}).items()}
    bundled = manifest.get("deps", {}).get("PyNeuralEstimators", [{}])[0].get("path", ".")
    if not Path(project, bundled).exists():
        return f"the Julia environment in {project} is for a copy of this package that has gone from {bundled}"
    pinned = json.loads((PACKAGE / "juliapkg.json").read_text())["packages"]["NeuralEstimators"]["version"]
    for name, wanted in {"NeuralEstimators": pinned[1:], "PythonCall": version("juliacall"), "Flux": ""}.items():
        if name not in packages or wanted not in ("", packages[name]):
            return f"the Julia environment in {project} lacks {name} {wanted}".strip()
    return Environment(executable, Path(project), manifest.get("julia_version", "unknown"), packages)


def installed() -> bool:
    return isinstance(find(), Environment)


def install(cuda: bool = False) -> None:
    """Have juliapkg install and precompile Julia and our packages, in a child process whose output is passed on."""
    if os.environ.get(EXE) or os.environ.get(PROJECT):
        found = find()
        if isinstance(found, str) or (cuda and not CUDA.keys() <= found.packages.keys()):
            raise RuntimeError(
                f"{found if isinstance(found, str) else 'CUDA.jl is not installed'}. {EXE} and {PROJECT} name an "
                "environment of your own: add the packages there, or unset both to have one installed"
            )
        return
    _check_network()
    script = "import juliapkg\n"
    if cuda:
        script += "".join(f"juliapkg.add({name!r}, {uuid!r})\n" for name, uuid in CUDA.items())
    # -P keeps the working directory, and any juliapkg.json in it, out of the requirements.
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(PACKAGE.parent)]))
    command = [sys.executable, "-P", "-u", "-c", script + f"juliapkg.resolve(force={not installed()})"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        command, env=os.environ | {"PYTHONPATH": path}, encoding="utf-8", errors="replace", **pipes
    ) as child:  # type: ignore[call-overload]
        for line in child.stdout:
            print(line, end="", file=sys.stderr, flush=True)
    found = find()
    if child.returncode or isinstance(found, str):
        raise RuntimeError(f"Julia could not be set up: {found if isinstance(found, str) else 'see above'}. {WAYS_OUT}")


def _check_network() -> None:
    """Fail soon, and before juliapkg has removed the manifest of an environment that works."""
    from juliapkg import install_julia

    server = os.environ.get("JULIA_PKG_SERVER", install_julia._julia_versions_url)
    if not server:  # Julia's way to say that its registries are elsewhere.
        return
    try:
        request = urllib.request.Request(server if "://" in server else f"https://{server}", method="HEAD")
        urllib.request.urlopen(request, timeout=6).close()
    except urllib.error.HTTPError:
        pass  # The server answered.
    except OSError as error:
        raise RuntimeError(f"Julia cannot be installed, as {server} is out of reach ({error}). {WAYS_OUT}") from None
