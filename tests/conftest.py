import os
from pathlib import Path

import pytest

# Small networks gain nothing from threads, and on busy cores lose much. Tests that name no engine use the quick one.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("PYNEURALESTIMATORS_ENGINE", "torch")
# Julia's tests spend their time compiling code that runs once, and much of that goes to optimising it. The code that
# was compiled at installation is used as it is.
if not os.environ.get("SLOW_TESTS"):
    os.environ.setdefault("PYTHON_JULIACALL_OPTIMIZE", "0")

LONGEST_FIRST = [
    "julia",
    "tests/processes/test_daily_work.py",
    "tests/test_docs.py",
    "tests/inference/test_posterior.py",
    "tests/estimators/test_scales.py",
    "tests/data/test_sizes.py",
    "tests/estimators/test_findings.py",
    "tests/inference/test_neural_em.py",
    "tests/processes/test_checkpoints.py",
    "tests/test_notebook.py",
    "tests/test_format.py",
]
"""The units of work that start first, so that no worker is left with a long one at the end."""


def pytest_addoption(parser):
    parser.addoption("--require-julia", action="store_true", help="fail, and do not skip, where Julia is not set up")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """Files that are named on the command line run in one process. ``None`` leaves the number to pytest-xdist."""
    return 0 if all(Path(argument.split("::")[0]).is_file() for argument in config.args) else None


def unit_of(item):
    """A worker takes a unit whole. A file shares its trained estimators, and Julia's own tests their compiled code."""
    if item.get_closest_marker("julia") and "engine_name" not in item.fixturenames:
        return "julia"
    return item.nodeid.split("::")[0]


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    units = {item: unit_of(item) for item in items}
    for item, unit in units.items():
        item.add_marker(pytest.mark.xdist_group(unit))
    yield
    # pytest has put all the tests of one engine together, which would set up each file's fixtures twice.
    order = list(dict.fromkeys([*LONGEST_FIRST, *units.values()]))
    items.sort(key=lambda item: order.index(units[item]))


def pytest_runtest_setup(item):
    if item.get_closest_marker("julia"):
        if item.get_closest_marker("repeat_on_julia") and not os.environ.get("SLOW_TESTS"):
            pytest.skip("set SLOW_TESTS=1")
        from pyneuralestimators.engines.julia import environment as julia_environment

        found = julia_environment.find()
        if isinstance(found, str):
            stop = pytest.fail if item.config.getoption("--require-julia") else pytest.skip
            stop(f"{found}; run `pyneuralestimators setup`")
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("there is no CUDA device")


@pytest.fixture(scope="session", params=["torch", pytest.param("julia", marks=pytest.mark.julia)])
def engine_name(request):
    """For fixtures that train once on each engine."""
    return request.param


@pytest.fixture
def engine(engine_name):
    """Runs a test on each engine, as the default."""
    import pyneuralestimators as ne

    ne.set_engine(engine_name)
    yield engine_name
    ne.set_engine(None)


@pytest.fixture(scope="module")
def client():
    """A Dask cluster of two processes on loopback. A job that kills two of them fails."""
    import dask
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with dask.config.set({"distributed.scheduler.allowed-failures": 1}):
        cluster = LocalCluster(**options, dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False})
    with cluster, Client(cluster) as result:
        yield result
