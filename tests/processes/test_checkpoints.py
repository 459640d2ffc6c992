import errno
import os
import signal
import time

import numpy as np
import pytest
import toys
from processes import jobs

import pyneuralestimators as ne
from pyneuralestimators.io import archive
from pyneuralestimators.training import checkpoint


def contents(folder):
    return {path.name: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.iterdir()}


def epoch_in(folder):
    path = folder / "checkpoint.npz"
    return len(archive.read(path, checkpoint.TYPES).progress.scores) - 1 if path.exists() else -1


def wait_for(epoch, folder, child, rng):
    """Return at a random moment after the checkpoint of ``epoch``."""
    while epoch_in(folder) < epoch:
        assert child.poll() is None, child.communicate()
        time.sleep(0.001)
    time.sleep(rng.uniform(0, 0.005))


def assert_resumes_to(unbroken, folder):
    resumed = jobs.long_run(folder, len(unbroken.history) - 1)
    np.testing.assert_array_equal(resumed.fit.weights, unbroken.fit.weights)
    np.testing.assert_array_equal(resumed.fit.history[:, :3], unbroken.fit.history[:, :3])
    np.testing.assert_array_equal(ne.load(folder / "estimator.npz").fit.weights, unbroken.fit.weights)
    assert contents(folder).keys() == {"checkpoint.npz", "estimator.npz", "loss_per_epoch.csv"}


def test_a_run_resumes_from_what_a_kill_would_leave_at_20_random_times(engine, tmp_path):
    child = jobs.start("copied_then_killed", 8, cwd=tmp_path, PYNEURALESTIMATORS_ENGINE=engine)
    output = child.communicate(timeout=600)
    assert child.returncode == -signal.SIGKILL, output
    unbroken, folders = jobs.long_run(epochs=8), list(tmp_path.iterdir())
    assert len(folders) == 20 and len(set(map(epoch_in, folders))) > 2
    for folder in folders:
        assert_resumes_to(unbroken, folder)


@pytest.mark.skipif(not os.environ.get("SLOW_TESTS"), reason="it starts an engine 20 times; set SLOW_TESTS=1")
def test_a_run_that_is_killed_and_resumed_20_times_ends_like_an_unbroken_one(engine, tmp_path):
    rng = np.random.default_rng(2)
    for _ in range(20):
        with jobs.start("to_be_killed", tmp_path, 200, PYNEURALESTIMATORS_ENGINE=engine) as child:
            wait_for(epoch_in(tmp_path) + rng.integers(1, 4), tmp_path, child, rng)
            child.kill()
        assert child.returncode == -signal.SIGKILL
    assert_resumes_to(jobs.long_run(epochs=200), tmp_path)


def fail_at_write(monkeypatch, number):
    """The disk is full from the write with this number on."""
    writes, fsync = iter(range(number - 1)), os.fsync

    def full(descriptor):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", full)


@pytest.mark.parametrize("write", [1, 2, 4, 6, 7])
def test_a_full_disk_keeps_the_last_good_checkpoint(engine, tmp_path, monkeypatch, write):
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
        fail_at_write(patch, write)
        jobs.long_run(tmp_path, 4)
    assert epoch_in(tmp_path) == min(write - 2, 4)
    assert not list(tmp_path.glob(".*"))
    np.testing.assert_array_equal(jobs.long_run(tmp_path, 4).fit.weights, jobs.long_run(epochs=4).fit.weights)


def test_a_folder_that_cannot_be_made_fails_before_any_simulation(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(NotADirectoryError):
        toys.quick(sampler=pytest.fail, simulator=pytest.fail, savepath=tmp_path / "file/run")


def test_a_finished_run_is_returned_and_its_files_are_not_touched(engine, tmp_path):
    first, before = toys.quick(savepath=tmp_path), contents(tmp_path)
    for seed in (1, None):
        np.testing.assert_array_equal(toys.quick(savepath=tmp_path, seed=seed).fit.weights, first.fit.weights)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 2},
        {"epochs": 3},
        {"K": 640},
        {"loss": "squared-error"},
        {"learning_rate": 1e-3},
        {"estimator": ne.PointEstimator(toys.small(), parameter_names=["μ"])},
        {"sampler": toys.normal_prior, "simulator": lambda theta, rng: 2 * toys.normal_mean(theta, rng)},
    ],
    ids=lambda change: list(change)[-1],
)
def test_a_different_run_is_refused_unless_overwrite_is_passed(tmp_path, change):
    toys.quick(savepath=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(FileExistsError, match=r"different run.*overwrite=True"):
        toys.quick(savepath=tmp_path, **change)
    assert contents(tmp_path) == before
    other = toys.quick(savepath=tmp_path, overwrite=True, **change)
    np.testing.assert_array_equal(ne.load(tmp_path / "estimator.npz").fit.weights, other.fit.weights)


def test_one_changed_value_in_fixed_data_makes_a_different_run(tmp_path):
    rng = np.random.default_rng(1)
    theta = toys.normal_prior(4000, rng)
    Z = toys.normal_mean(theta, rng)
    toys.quick(savepath=tmp_path, **toys.fixed(theta, Z))
    Z[2500, 3] += 0.01
    with pytest.raises(FileExistsError):
        toys.quick(savepath=tmp_path, **toys.fixed(theta, Z))


def test_results_with_no_checkpoint_are_not_overwritten(tmp_path):
    toys.quick(savepath=tmp_path)
    (tmp_path / "checkpoint.npz").unlink()
    with pytest.raises(FileExistsError):
        toys.quick(savepath=tmp_path)


def test_a_kill_as_an_overwrite_begins_does_not_leave_the_old_result(tmp_path, monkeypatch):
    toys.quick(savepath=tmp_path)
    old = (tmp_path / "estimator.npz").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(OSError):
        fail_at_write(patch, 2)
        toys.quick(savepath=tmp_path, seed=2, overwrite=True)
    (tmp_path / "estimator.npz").write_bytes(old)
    new = toys.quick(savepath=tmp_path, seed=2)
    np.testing.assert_array_equal(ne.load(tmp_path / "estimator.npz").fit.weights, new.fit.weights)


def hold_open(monkeypatch, name, attempts):
    """As on Windows, where a file that another process has open cannot be replaced."""
    refusals, rename = iter(range(attempts)), os.replace

    def replace(draft, path):
        if path.name == name and path.exists() and next(refusals, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied")
        rename(draft, path)

    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(time, "sleep", lambda seconds: None)


def test_a_checkpoint_that_is_open_for_a_moment_is_written_after_it(tmp_path, monkeypatch, recwarn):
    hold_open(monkeypatch, "checkpoint.npz", 2)
    toys.quick(savepath=tmp_path)
    assert epoch_in(tmp_path) == 2 and not recwarn


def test_a_checkpoint_that_stays_open_does_not_end_training(tmp_path, monkeypatch):
    hold_open(monkeypatch, "checkpoint.npz", 10**6)
    unbroken = toys.quick()
    for _ in range(2):  # The second call resumes from the checkpoint of the start.
        with pytest.warns(UserWarning, match="checkpoint was not updated"):
            toys.quick(savepath=tmp_path)
        np.testing.assert_array_equal(ne.load(tmp_path / "estimator.npz").fit.weights, unbroken.fit.weights)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("members", [0, 2])
@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-200], lambda data: data[:3000] + b"x" + data[3001:]]
)
def test_damaged_results_are_repaired_from_the_checkpoint(tmp_path, members, damage):
    estimator = ne.Ensemble([ne.PointEstimator(toys.small())] * members) if members else None
    toys.quick(estimator, savepath=tmp_path)
    files = [path for path in tmp_path.rglob("*.*") if path.name != "checkpoint.npz"]
    risks = {path: path.read_text() for path in files if path.suffix == ".csv"}
    weights = {path: ne.load(path).first.fit.weights for path in files if path.suffix == ".npz"}
    for path in files:
        path.write_bytes(damage(path.read_bytes()))
    toys.quick(estimator, savepath=tmp_path)
    assert all(path.read_text() == text for path, text in risks.items())
    assert all(np.array_equal(ne.load(path).first.fit.weights, values) for path, values in weights.items())
