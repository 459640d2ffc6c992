import os

import pytest

# Small networks gain nothing from threads, and on busy cores lose much. Tests that name no engine use the quick one.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("PYNEURALESTIMATORS_ENGINE", "torch")


def pytest_addoption(parser):
    parser.addoption("--require-julia", action="store_true", help="fail, and do not skip, where Julia is not set up")


def pytest_runtest_setup(item):
    if item.get_closest_marker("julia"):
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
