"""The commands ``pyneuralestimators setup`` and ``pyneuralestimators doctor``."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
import re
import subprocess
import sys
from collections.abc import Sequence

from . import __version__, engines
from .engines.julia import environment as julia_environment
from .progress import say

PROBES = {
    "julia": "from pyneuralestimators.engines.julia.engine import has_cuda; print('cpu' + ', cuda' * has_cuda())",
    "torch": "import torch; print('cpu' + ', cuda' * torch.cuda.is_available())",
}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("pyneuralestimators", description="Set up and check the engines.")
    commands = parser.add_subparsers(dest="command", required=True)
    command = commands.add_parser("setup", help="install and precompile Julia, NeuralEstimators.jl and Flux")
    command.add_argument("--cuda", action="store_true", help="add CUDA.jl and cuDNN.jl")
    command.add_argument(
        "--cuda-runtime",
        metavar="VERSION",
        type=_runtime,
        help="with --cuda: the CUDA runtime to install; by default the newest that the driver takes, or "
        f"{julia_environment.CUDA_RUNTIME} on a machine with no driver",
    )
    command.add_argument("--graphs", action="store_true", help="add GraphNeuralNetworks.jl, for ne.jl.spatialgraph")
    commands.add_parser("doctor", help="report versions, engines and devices")
    options = parser.parse_args(arguments)
    try:
        return doctor() if options.command == "doctor" else setup(options.cuda, options.cuda_runtime, options.graphs)
    except (RuntimeError, ValueError) as error:
        say(error, sys.stderr)
        return 1


def _runtime(text: str) -> str:
    if not re.fullmatch(r"\d+\.\d+", text):
        raise argparse.ArgumentTypeError(f"it must be like {julia_environment.CUDA_RUNTIME}; got {text!r}")
    return text


def setup(cuda: bool, runtime: str | None, graphs: bool) -> int:
    """An environment that works is left alone, and one that does not start is installed again."""
    extra = dict(julia_environment.GRAPHS if graphs else {})
    if cuda or runtime:
        own = julia_environment.PROJECT in os.environ and not runtime  # Its runtime is the user's to set.
        extra |= julia_environment.CUDA if own else julia_environment.cuda_packages(runtime)
    if runtime:
        attempts = [True]
    elif julia_environment.installed(extra):
        attempts = [False, True]
    else:
        attempts = [False]
    for again in attempts:
        julia_environment.install(extra, again)
        say("Starting Julia, which compiles for some minutes the first time ...")
        works, state = _try("julia")
        say(f"The Julia engine {state}")
        if works:
            return 0
    return 1


def _try(engine: str) -> tuple[bool, str]:
    """Start an engine in a child process, which may crash without harm."""
    script = f"import sys; sys.path.append({str(julia_environment.PACKAGE.parent)!r}); {PROBES[engine]}"
    child = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True, errors="replace")
    if child.returncode:
        reason = re.split(r"Traceback \(most recent call last\):\n(?: .*\n)*", child.stderr)
        return False, f"fails to start: {''.join(reason).strip()[-2000:] or f'exit status {child.returncode}'}"
    return True, f"works, on: {child.stdout.splitlines()[-1]}"


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def doctor() -> int:
    """Succeeds if the engine that would be chosen works. numpy, which cannot train, counts only if it was asked for."""
    say(f"pyneuralestimators {__version__}, Python {platform.python_version()}, {platform.platform()}")
    say(", ".join(f"{name} {_version(name)}" for name in ("numpy", "xarray", "pandas", "juliacall", "juliapkg")))
    found, states = julia_environment.find(), {}
    if isinstance(found, str):
        states["julia"] = False, f"is not set up ({found}); run `pyneuralestimators setup`"
    else:
        packages = ("NeuralEstimators", "Flux", "NNlib", "PythonCall", "CUDA", "GraphNeuralNetworks")
        versions = ", ".join(f"{name} {found.packages.get(name, 'absent')}" for name in packages)
        say(f"Julia {found.julia} at {found.executable}, project {found.project}\n{versions}")
        states["julia"] = _try("julia")
    if _version("torch"):
        say(f"torch {_version('torch')}")
        states["torch"] = _try("torch")
    else:
        states["torch"] = False, "is not installed; install the extra [torch]"
    states["numpy"] = bool(os.environ.get(engines.VARIABLE)), "works, but only evaluates trained estimators"
    for engine, (_, state) in states.items():
        say(f"The {engine} engine {state}")
    chosen = engines.choose(verbose=False)
    say(f"The default engine is {chosen}.")
    return int(not states[chosen][0])
