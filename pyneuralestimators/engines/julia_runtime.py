"""Starting Julia, once, and calling our Julia package from any thread."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import threading
import warnings
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np

from . import julia_environment
from .julia_environment import EXE, PACKAGE, PROJECT, Environment

_lock = threading.RLock()
_package: Any = None
_process: int | None = None
_functions: dict[str, Any] = {}


class JuliaError(ValueError):
    """An error in Julia, as text."""


def call(name: str, *arguments: Any) -> Any:
    """Call a function of our Julia package. A numpy array goes as the address that ``fetch_array`` reads."""
    if _process not in (None, os.getpid()):
        raise RuntimeError(
            "Julia was started before this process was forked, and cannot run in it. Start workers with "
            "multiprocessing.get_context('spawn') or with joblib, or pass engine='torch'"
        )
    with _lock:
        if name not in _functions:
            _functions[name] = getattr(_start(), name)
        arrays = {i: np.ascontiguousarray(a) for i, a in enumerate(arguments) if isinstance(a, np.ndarray)}
        headers = {i: np.array([a.ctypes.data, a.ndim, *a.shape], np.int64) for i, a in arrays.items()}
        try:
            return _functions[name](*(headers[i].ctypes.data if i in headers else a for i, a in enumerate(arguments)))
        except sys.modules["juliacall"].JuliaError as error:
            message = str(error).split("\nStacktrace:")[0]
    raise JuliaError(f"in Julia: {message}")


def _start() -> Any:
    global _package, _process
    if _package is not None:
        return _package
    if "juliacall" in sys.modules:  # The user has started it.
        if threading.current_thread() is not threading.main_thread():
            raise RuntimeError("juliacall was imported directly, so call juliaeval('') in the main thread first")
        _process, _package = os.getpid(), _load(None)
        return _package
    found = julia_environment.find()
    if isinstance(found, str):
        julia_environment.install()
        found = julia_environment.find()
    assert isinstance(found, Environment)
    _check_openssl(found)
    _process = os.getpid()
    if threading.current_thread() is threading.main_thread():
        _package = _load(found)
        return _package
    result: Future = Future()

    def host() -> None:
        """Julia's first thread must outlive all use of it, and the caller's may not."""
        try:
            result.set_result(_load(found))
        except BaseException as error:
            result.set_exception(error)
        threading.Event().wait()

    threading.Thread(target=host, name="julia", daemon=True).start()
    _package = result.result()
    return _package


def _load(environment: Environment | None) -> Any:
    """Start Julia on ``environment``, if one is given, and load our package."""
    defaults = {}
    if environment:
        # Naming the environment bypasses juliapkg, which would lock it, and resolve it again from another folder.
        defaults = {EXE: environment.executable, PROJECT: str(environment.project)}
        defaults["PYTHON_JULIACALL_AUTOLOAD_IPYTHON_EXTENSION"] = "no"
        if os.environ.get("PYTHON_JULIACALL_THREADS", os.environ.get("JULIA_NUM_THREADS", "1")) != "1":
            defaults["PYTHON_JULIACALL_HANDLE_SIGNALS"] = "yes"  # Its collector stops threads with a signal.
    defaults = {name: value for name, value in defaults.items() if name not in os.environ}
    handler = signal.getsignal(signal.SIGINT)
    os.environ.update(defaults)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch was imported before juliacall")  # The tests cover that order.
            import juliacall
    finally:
        for name in defaults:
            del os.environ[name]
    if juliacall.CONFIG.get("opt_handle_signals") == "yes" and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, handler)  # Take Ctrl-C back.
        if hasattr(signal, "pthread_sigmask"):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    # An environment that juliapkg did not make need not list our package: it is found beside this file.
    space = juliacall.newmodule("PyNeuralEstimatorsLoader")
    space.seval("path -> push!(LOAD_PATH, path)")(str(PACKAGE / "julia"))
    package = space.seval("import PyNeuralEstimators; pop!(LOAD_PATH); PyNeuralEstimators")
    if "lib" in juliacall.CONFIG:
        # Otherwise a collection that another thread starts waits for ever on this one, which is back in Python.
        # Each later call into Julia leaves the safe state for as long as it lasts.
        ctypes.PYFUNCTYPE(ctypes.c_int8)(space.seval("UInt(cglobal(:jl_gc_safe_enter))"))()
    return package


def _check_openssl(environment: Environment) -> None:
    """Julia 1.12 needs OpenSSL 3.5, and dies if Python has loaded an older one under the same name."""
    import ssl

    maps = Path("/proc/self/maps")
    shared = maps.exists() and "/libcrypto.so.3" in maps.read_text()
    if shared and ssl.OPENSSL_VERSION_INFO < (3, 5) and not environment.julia.startswith(("1.10.", "1.11.")):
        raise RuntimeError(
            f"Julia {environment.julia} needs OpenSSL 3.5, but this Python has loaded {ssl.OPENSSL_VERSION}. Use a "
            "Python with a newer OpenSSL (conda-forge's has one), or Julia 1.11, which `pyneuralestimators setup` "
            "chooses for this Python, or engine='torch'"
        )
