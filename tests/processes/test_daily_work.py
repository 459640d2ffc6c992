"""Four jobs start together in one folder. They differ in what they do first, and in their number of threads."""

import pickle
from types import SimpleNamespace

import joblib
import numpy as np
import pandas as pd
import pytest
import toys
from processes import jobs

import pyneuralestimators as ne

KINDS = [("imports", 1), ("threads", 1), ("imports", 2), ("threads", 2)]


@pytest.fixture(scope="module")
def batch(engine_name, tmp_path_factory):
    folder, temporary = tmp_path_factory.mktemp("jobs"), tmp_path_factory.mktemp("temporary")
    estimator = jobs.on_fields()
    joblib.dump(estimator, folder / "estimator.joblib")
    shared = {"cwd": folder, "PYNEURALESTIMATORS_ENGINE": engine_name, "TMPDIR": str(temporary)}
    children = [
        jobs.start("daily_work", i, first, JULIA_NUM_THREADS=str(threads), OMP_NUM_THREADS=str(threads), **shared)
        for i, (first, threads) in enumerate(KINDS)
    ]
    try:
        outputs = [child.communicate(timeout=600) for child in children]
    finally:
        for child in children:
            child.kill()
    assert [child.returncode for child in children] == [0] * 4, outputs
    reports = [pickle.loads((folder / f"report{i}.pickle").read_bytes()) for i in range(4)]
    expected = ne.estimate(estimator, jobs.FIELDS, engine="torch")
    return SimpleNamespace(reports=reports, outputs=outputs, folder=folder, temporary=temporary, expected=expected)


def seen(batch, what):
    results = [report[what] for report in batch.reports if what in report]
    assert results
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def test_other_libraries_work_whether_imported_before_or_after(batch):
    assert seen(batch, "neighbours") == pytest.approx([8] * 4)


def test_four_threads_get_the_right_estimates_from_the_first_call(batch):
    results = np.array(seen(batch, "threads"))
    np.testing.assert_allclose(results, np.broadcast_to(batch.expected, results.shape), atol=1e-5)


def only_on_julia(engine_name):
    if engine_name != "julia":
        pytest.skip("the other engines have no start and no threads of their own")


def test_ctrl_c_does_not_break_the_start_of_julia(batch, engine_name):
    only_on_julia(engine_name)
    assert seen(batch, "interrupted start") == [True]


@pytest.mark.julia
def test_ctrl_c_in_a_threaded_start_is_noticed_and_breaks_nothing():
    child = jobs.start("threaded_start", PYNEURALESTIMATORS_ENGINE="julia", JULIA_NUM_THREADS="2")
    stdout, stderr = child.communicate(timeout=600)
    assert "the start was interrupted" in stdout, stderr
    assert child.returncode == 0, stderr


@pytest.mark.julia
def test_after_a_broken_start_the_next_call_asks_for_a_restart():
    child = jobs.start("broken_start", PYNEURALESTIMATORS_ENGINE="julia")
    stderr = child.communicate(timeout=600)[1]
    assert child.returncode == 1 and "restart Python" in stderr, stderr


def test_julia_has_the_threads_that_were_asked_for(batch, engine_name):
    only_on_julia(engine_name)
    assert seen(batch, "Julia's threads") == [threads for _, threads in KINDS]


@pytest.mark.parametrize("during", ["training", "simulation"])
def test_ctrl_c_is_prompt_and_keeps_the_best_network_and_the_next_call_works(batch, engine, during):
    undisturbed = toys.quick().fit.weights
    for seconds, best, afterwards in seen(batch, f"Ctrl-C in {during}"):
        assert seconds < 2
        assert len(best.history) > 1
        assert np.isfinite(ne.estimate(best, np.zeros((3, 10)), extrapolate=True)).all()
        np.testing.assert_allclose(afterwards, undisturbed, atol=1e-5)


def test_a_forked_child_gets_a_clear_error_from_julia_and_an_answer_from_torch(batch, engine_name):
    if engine_name == "julia":
        assert all("forked" in str(report["fork"]) and "spawn" in str(report["fork"]) for report in batch.reports)
    else:
        np.testing.assert_allclose(seen(batch, "fork"), [batch.expected] * 4, atol=1e-5)


def test_a_spawned_child_works(batch):
    np.testing.assert_allclose(seen(batch, "spawn")[0], batch.expected, atol=1e-5)


def test_one_seed_gives_the_same_weights_and_stops_early_with_verbose_on_or_off(batch):
    results = seen(batch, "shared seed")
    for loud, quiet in (results[:2], results[2:]):
        np.testing.assert_array_equal(loud.fit.weights, quiet.fit.weights)
        assert len(loud.history) == len(quiet.history) < 100
    assert ["validation risk" in stdout if stdout else None for stdout, _ in batch.outputs] == [True, None] * 2


def test_stderr_stays_stderr_even_after_an_error(batch, engine_name):
    """Upstream's ``train`` and ``estimate`` point it at stdout, or after an error at nothing."""
    assert all(isinstance(report["bad input"], ValueError) for report in batch.reports)
    for stdout, stderr in batch.outputs:
        assert stderr.endswith("Julia's stderr " * (engine_name == "julia") + "Python's stderr")
        assert "stderr" not in stdout


def test_each_job_has_its_own_history(batch):
    """Upstream writes every run's history to the same names in the temporary folder."""
    estimators = seen(batch, "own seed")
    for i, estimator in enumerate(estimators):
        written = pd.read_csv(batch.folder / f"run{i}/loss_per_epoch.csv", index_col="epoch")
        pd.testing.assert_frame_equal(written, estimator.history, check_index_type=False)
    assert len({estimator.history.validation_risk[1] for estimator in estimators}) == 4
    assert not [path for path in batch.temporary.rglob("*") if path.is_file()]
