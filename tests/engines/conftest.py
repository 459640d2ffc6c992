import os

import pytest
import upstream

from pyneuralestimators import engines
from pyneuralestimators.engines.julia import engine as julia_engine

SLOW = pytest.mark.skipif(not os.environ.get("SLOW_TESTS"), reason="set SLOW_TESTS=1")
JLARRAYS = [pytest.mark.julia, pytest.mark.skipif(not os.environ.get("JLARRAYS"), reason="set JLARRAYS=1")]
WAYS = [
    "torch",
    pytest.param("torch on CUDA", marks=pytest.mark.cuda),
    pytest.param("julia", marks=pytest.mark.julia),
    pytest.param("julia on CUDA", marks=[pytest.mark.julia, pytest.mark.cuda]),
    pytest.param("julia, upstream steps", marks=[pytest.mark.julia, SLOW]),
    pytest.param("julia on JLArrays", marks=JLARRAYS),
    pytest.param("julia on JLArrays, fast steps", marks=JLARRAYS),
]


@pytest.fixture(params=WAYS)
def way(request, monkeypatch):
    """An engine, which becomes the default, and ``use_gpu``."""
    engine = request.param[:5]
    if "steps" in request.param:
        monkeypatch.setenv(julia_engine.STEPS, request.param.split()[-2])
    if "JLArrays" in request.param:
        monkeypatch.setattr(julia_engine, "find_device", lambda use_gpu: ("cuda", upstream.jlarrays()))
    monkeypatch.setenv(engines.VARIABLE, engine)
    return engine, "CUDA" in request.param
