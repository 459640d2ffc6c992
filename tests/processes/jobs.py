"""What the tests run in fresh processes. A start of Julia is slow, so one job makes many observations."""

import contextlib
import copy
import faulthandler
import importlib
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import joblib
import numpy as np
import toys

import pyneuralestimators as ne
from pyneuralestimators import nn

NEIGHBOURS = ("torch", "matplotlib.pyplot", "pandas", "scipy.linalg", "ssl")
FIELDS = np.random.default_rng(0).normal(size=(200, 2, 12, 10)).clip(-3, 3)


def start(job, *arguments, cwd=None, **variables):
    """Run a function of this file in a new process. Its output goes to pipes."""
    path = os.pathsep.join([str(Path(toys.__file__).parent), str(Path(ne.__file__).parents[1])])
    command = [sys.executable, "-c", f"import sys; from processes import jobs; jobs.{job}(*sys.argv[1:])"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    variables = os.environ | {"PYTHONPATH": path} | variables
    return subprocess.Popen([*command, *map(str, arguments)], cwd=cwd, env=variables, **pipes)


def on_fields():
    def simulator(theta, rng):
        return rng.normal(0.3 * theta[:, :, None, None], 1, (len(theta), *FIELDS.shape[1:]))

    psi = nn.Chain(nn.Conv((3, 3), 8, "relu"), nn.MaxPool((2, 2)), nn.Flatten())
    estimator = ne.PointEstimator(nn.DeepSet(psi, nn.Dense(1)))
    return toys.quick(estimator, sampler=toys.normal_prior, simulator=simulator, engine="torch")


def long_run(savepath=None, epochs=8, **options):
    """It has all that a checkpoint must carry: dropout, running statistics, and data that serve several epochs."""
    psi = nn.Chain(nn.Dense(16), nn.BatchNorm("relu"), nn.Dropout(0.1))
    options = {"K": 256, "stopping_epochs": epochs, "epochs_per_Z_refresh": 2, "epochs_per_theta_refresh": 4} | options
    return toys.quick(ne.PointEstimator(nn.DeepSet(psi, nn.Dense(1))), savepath=savepath, epochs=epochs, **options)


def to_be_killed(savepath, epochs):
    long_run(savepath, int(epochs))


def copied_then_killed(epochs):
    """At 20 random times, copy what a kill would leave of the folder ``run``. The last time, die."""
    long_run(epochs=1)
    begun, rng, copies = time.perf_counter(), np.random.default_rng(1), iter(range(19))
    long_run("run", int(epochs))
    gap = (time.perf_counter() - begun) / 8

    def strike(*_):
        if (number := next(copies, None)) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        shutil.copytree("run", str(number))
        signal.setitimer(signal.ITIMER_REAL, rng.uniform(1e-4, gap))

    signal.signal(signal.SIGALRM, strike)
    signal.setitimer(signal.ITIMER_REAL, gap)
    while True:
        long_run("run", int(epochs), overwrite=True)


def press_ctrl_c(delay):
    """From another process, as Julia holds the GIL. It prints when."""
    script = f"import os, time; time.sleep({delay}); print(time.time()); os.kill({os.getpid()}, 2)"
    return subprocess.Popen([sys.executable, "-S", "-c", script], stdout=subprocess.PIPE)


def interrupted(simulating):
    calls, finger = 0, None

    def simulator(theta, rng):
        nonlocal calls, finger
        calls += 1
        if calls == 30:
            finger = press_ctrl_c(0.1)
            while simulating:
                rng.normal(size=1000)
        return toys.normal_mean(theta, rng)

    try:
        toys.quick(sampler=toys.normal_prior, simulator=simulator, epochs=10**6, stopping_epochs=10**6)
    except KeyboardInterrupt as error:
        return time.time() - float(finger.communicate()[0]), error.estimator, toys.quick().fit.weights


def interrupted_start(function, *arguments):
    """Ctrl-C just as Julia's library is loaded."""
    fingers = []

    def hook(event, arguments):
        if event == "ctypes.dlopen" and "libjulia" in str(arguments[0]) and not fingers:
            fingers.append(press_ctrl_c(0.3))

    sys.addaudithook(hook)
    try:
        function(*arguments)
    except KeyboardInterrupt:
        return fingers[0].wait() == 0
    return False


def threaded_start():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if interrupted_start(ne.juliaeval, "1"):
        print("the start was interrupted", flush=True)
    assert ne.juliaeval("1") == 1


def broken_start():
    """The start fails once, just as Julia's library is loaded."""
    failures = [InterruptedError()]

    def hook(event, arguments):
        if event == "ctypes.dlopen" and "libjulia" in str(arguments[0]) and failures:
            raise failures.pop()

    sys.addaudithook(hook)
    with contextlib.suppress(RuntimeError):
        ne.juliaeval("1")
    ne.juliaeval("1")


def from_threads(estimator):
    barrier = threading.Barrier(4)

    def work(_):
        barrier.wait()
        results = []
        for _ in range(3):
            results.append(ne.estimate(copy.deepcopy(estimator), FIELDS))
            if "juliacall" in sys.modules:
                ne.juliaeval('GC.gc(false); print(stderr, "."); sleep(0.001)')
        return results

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(4)))
    return [*np.concatenate(results), ne.estimate(estimator, FIELDS)]


def in_child(method, estimator):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply_async(ne.estimate, (estimator, FIELDS)).get(30 if method == "fork" else 300)


def neighbours():
    torch, pyplot, pandas, linalg, ssl = map(importlib.import_module, NEIGHBOURS)
    pyplot.figure().canvas.draw()
    ssl.create_default_context()
    return linalg.det(pandas.DataFrame((torch.eye(3) @ torch.eye(3) * 2).numpy()))


def daily_work(number, first):
    """Writes ``{what: result or exception}``. ``first`` is what comes first: ``"imports"`` or ``"threads"``."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A run in the background inherits "ignore".
    report, estimator = {}, joblib.load("estimator.joblib")

    def observe(what, function, *arguments, **options):
        faulthandler.dump_traceback_later(200, exit=True)  # A hang shows where it is.
        try:
            report[what] = function(*arguments, **options)
        except Exception as error:
            error.add_note(traceback.format_exc())
            report[what] = error

    if first == "imports":
        neighbours()
        if number == "0":
            observe("interrupted start", interrupted_start, ne.estimate, estimator, FIELDS)
        ne.estimate(estimator, FIELDS)
    observe("threads", from_threads, estimator)
    observe("neighbours", neighbours)
    observe("shared seed", toys.quick, epochs=100, stopping_epochs=1, verbose=first == "imports")
    observe("own seed", toys.quick, seed=int(number), savepath=f"run{number}")
    observe("bad input", toys.quick, **toys.fixed(np.zeros(8), np.zeros((12, 3))))
    observe("Ctrl-C in training", interrupted, simulating=False)
    observe("Ctrl-C in simulation", interrupted, simulating=True)
    observe("fork", in_child, "fork", estimator)
    if number == "0":
        observe("spawn", in_child, "spawn", estimator)
    if "juliacall" in sys.modules:
        observe("Julia's threads", ne.juliaeval, 'print(stderr, "Julia\'s stderr "); Threads.nthreads()')
    os.write(2, b"Python's stderr")
    Path(f"report{number}.pickle").write_bytes(pickle.dumps(report))
