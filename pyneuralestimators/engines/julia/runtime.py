"""Starting Julia, once, and calling our Julia package from any thread."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import signal
import sys
import threading
import tomllib
import warnings
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np

from . import environment as julia_environment
from .environment import EXE, PACKAGE, PROJECT, Environment

THREADS = "PYTHON_JULIACALL_THREADS"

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
        if threading.current_thread() is not threading.main_thread():
            _share_event_loop()
        arrays = {i: np.ascontiguousarray(a) for i, a in enumerate(arguments) if isinstance(a, np.ndarray)}
        headers = {i: np.array([a.ctypes.data, a.ndim, *a.shape], np.int64) for i, a in arrays.items()}
        try:
            return _functions[name](*(headers[i].ctypes.data if i in headers else a for i, a in enumerate(arguments)))
        except sys.modules["juliacall"].JuliaError as error:
            message = _text(error)
    raise JuliaError(f"in Julia: {message}")


def in_project(*names: str) -> bool:
    """Whether Julia's active project lists these packages. Those of the user's global environment do not count."""
    project = tomllib.loads(Path(call("active_project")).read_text(encoding="utf-8"))
    return set(names) <= project.get("deps", {}).keys()


def is_live(value: Any) -> bool:
    """Whether ``value`` is a Julia object."""
    return isinstance(value, getattr(sys.modules.get("juliacall"), "AnyValue", ()))


@functools.cache
def _share_event_loop() -> None:
    """Otherwise only Julia's first thread does I/O, and a print or a warning from another waits for it for ever."""
    sys.modules["juliacall"].Base.seval("ccall(:jl_enter_threaded_region, Cvoid, ())")


def _start() -> Any:
    global _process
    if _package is not None:
        return _package
    main = threading.current_thread() is threading.main_thread()
    found = None
    if "juliacall" not in sys.modules:
        if _process is not None:  # Julia would crash if it were initialised again.
            raise RuntimeError("the start of Julia failed or was interrupted, and cannot be repeated; restart Python")
        found = julia_environment.install()
        _check_openssl(found.julia)
    elif not main and _process is None:
        raise RuntimeError("juliacall was imported directly, so call juliaeval('') in the main thread first")
    _process = os.getpid()
    if main:
        with _ctrl_c_put_off():
            _load(found)
        return _package
    return _start_in_thread(found)


def _start_in_thread(environment: Environment | None) -> Any:
    """Julia's first thread must outlive all use of it, and the caller's may not."""
    result: Future = Future()

    def host() -> None:
        try:
            _load(environment)
            result.set_result(_package)
        except BaseException as error:
            result.set_exception(error)
        threading.Event().wait()

    def flush(status: int) -> None:
        if os.getpid() == _process:
            juliacall.Base.seval("flush(stdout); flush(stderr)")

    threading.Thread(target=host, name="julia", daemon=True).start()
    package, juliacall = result.result(), sys.modules["juliacall"]
    # juliacall calls this at exit. Julia's own hook hangs in the main thread, and in the host it crashes Python.
    juliacall.CONFIG["lib"].jl_atexit_hook = flush
    return package


@contextlib.contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    """Until the start is over, as half of one cannot be repeated."""
    pressed: list[bool] = []
    handler = signal.signal(signal.SIGINT, lambda *_: pressed.append(True))
    try:
        with _ahead_of_julia(pressed) if sys.platform == "linux" else contextlib.nullcontext():
            yield
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL if handler is None else handler)
        if pressed:
            signal.raise_signal(signal.SIGINT)


@contextlib.contextmanager
def _ahead_of_julia(pressed: list[bool]) -> Iterator[None]:
    """A threaded Julia waits for Ctrl-C in a thread of its own, and can hang if it gets one while it starts.

    Linux offers the signal to older threads first, so one of ours waits for it too.
    """
    waiting, over = threading.Event(), threading.Event()

    def wait() -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        waiting.set()
        while signal.sigwait([signal.SIGINT]) and not over.is_set():
            pressed.append(True)

    thread = threading.Thread(target=wait, name="ctrl-c", daemon=True)
    thread.start()
    waiting.wait()
    try:
        yield
    finally:
        over.set()
        with contextlib.suppress(ProcessLookupError):
            signal.pthread_kill(thread.ident or 0, signal.SIGINT)
        thread.join()


@contextlib.contextmanager
def _signals_taken_back() -> Iterator[None]:
    """A threaded Julia claims Ctrl-C and blocks other signals. Unlike ``signal.signal``, this works in any thread."""
    handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))(signal.SIGINT)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, []) if os.name == "posix" else None
    try:
        yield
    finally:
        ctypes.pythonapi.PyOS_setsig(signal.SIGINT, ctypes.c_void_p(handler))
        if mask is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _load(environment: Environment | None) -> None:
    """Start Julia on ``environment``, if one is given, and load our package."""
    global _package
    defaults = {}
    if environment:
        # Naming the environment bypasses juliapkg, which would lock it, and resolve it again from another folder.
        defaults = {EXE: environment.executable, PROJECT: str(environment.project)}
        defaults["PYTHON_JULIACALL_AUTOLOAD_IPYTHON_EXTENSION"] = "no"
        defaults[THREADS] = os.environ.get(THREADS) or os.environ.get("JULIA_NUM_THREADS") or "1"
        if defaults[THREADS] != "1":
            defaults["PYTHON_JULIACALL_HANDLE_SIGNALS"] = "yes"  # Its collector stops threads with a signal.
    defaults = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(defaults)
    try:
        with _signals_taken_back(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch was imported before juliacall")  # The tests cover that order.
            import juliacall
    except Exception as error:  # juliacall raises nothing more particular.
        raise _cannot_load(error) from None
    finally:
        for name in defaults:
            del os.environ[name]
    # An environment that juliapkg did not make need not list our package: it is found beside this file.
    space = juliacall.newmodule("PyNeuralEstimatorsLoader")
    space.seval("path -> push!(LOAD_PATH, path)")(str(PACKAGE / "julia"))
    try:
        _package = space.seval("import PyNeuralEstimators; PyNeuralEstimators")
    except juliacall.JuliaError as error:
        raise _cannot_load(error) from None
    finally:
        space.seval("pop!(LOAD_PATH)")
    if "lib" in juliacall.CONFIG:
        # Otherwise a collection that another thread starts waits for ever on this one, which is back in Python.
        # Each later call into Julia leaves the safe state for as long as it lasts.
        ctypes.PYFUNCTYPE(ctypes.c_int8)(space.seval("UInt(cglobal(:jl_gc_safe_enter))"))()


def _cannot_load(error: Exception) -> RuntimeError:
    depot = os.environ.get("JULIA_DEPOT_PATH")
    return RuntimeError(
        f"Julia cannot load its packages. JULIA_DEPOT_PATH is {'not set' if depot is None else repr(depot)}: give it "
        f"the value that it had at installation, or run `pyneuralestimators setup` to install here. {_text(error)}"
    )


def _text(error: Exception) -> str:
    return str(error).split("\nStacktrace:")[0]


def _check_openssl(julia: str) -> None:
    """Julia 1.12 needs OpenSSL 3.5, and dies if Python has loaded an older one under the same name."""
    import ssl

    maps = Path("/proc/self/maps")
    shared = maps.exists() and "/libcrypto.so.3" in maps.read_text()
    if shared and ssl.OPENSSL_VERSION_INFO < (3, 5) and not julia.startswith(("1.10.", "1.11.")):
        raise RuntimeError(
            f"Julia {julia} needs OpenSSL 3.5, but this Python has loaded {ssl.OPENSSL_VERSION}. Use a "
            "Python with a newer OpenSSL (conda-forge's has one), or Julia 1.10, which `pyneuralestimators setup` "
            "chooses for this Python, or engine='torch'"
        )
