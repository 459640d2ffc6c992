"""Training."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import checks, engines, nn
from ..estimators.base import Ensemble, PointEstimator, members_of
from ..estimators.losses import tanhloss
from ..evaluation import Evaluator
from ..io import files
from ..io.archive import StrPath
from . import sources
from .checkpoint import Folder
from .feeds import Simulated, Stream, stream
from .fit import calibrated, run
from .loop import Settings


def train(
    estimator: Any,
    *,
    sampler: Callable[..., Any] | None = None,
    simulator: Callable[..., Any] | None = None,
    theta_train: Any = None,
    theta_val: Any = None,
    Z_train: Any = None,
    Z_val: Any = None,
    X_train: Any = None,
    X_val: Any = None,
    dims: Sequence[str] | None = None,
    K: int = 10_000,
    K_val: int | None = None,
    m: Any = None,
    sampler_args: Sequence[Any] = (),
    sampler_kwargs: Mapping[str, Any] | None = None,
    simulator_args: Sequence[Any] = (),
    simulator_kwargs: Mapping[str, Any] | None = None,
    epochs_per_Z_refresh: int = 1,
    epochs_per_theta_refresh: int | None = None,
    simulate_just_in_time: bool = False,
    n_jobs: int | None = None,
    loss: str | tanhloss | None = None,
    learning_rate: float = 5e-3,
    epochs: int = 50,
    batchsize: int = 64,
    stopping_epochs: int = 10,
    standardise: bool = True,
    savepath: StrPath | None = None,
    overwrite: bool = False,
    use_gpu: bool | None = None,
    verbose: bool = True,
    seed: int | np.random.Generator | None = None,
    engine: str | None = None,
) -> Any:
    """A new estimator with the weights that did best on the validation data. A trained one goes on from its weights.

    A bare network is trained as a ``PointEstimator``. The data come in one of three ways:

    - ``sampler(K, rng)`` gives ``(K, d)``, and ``simulator(theta, rng)`` gives ``(K, m, *replicate)``, a list of K data
      sets, or a tuple ``(Z, X)``. They are called for a block of data sets at a time.
    - ``theta_train``, ``theta_val`` and ``simulator``.
    - ``theta_train``, ``theta_val``, ``Z_train`` and ``Z_val``, and perhaps ``X_train`` and ``X_val``.

    Args:
        dims: For xarray, the dimensions that hold a replicate, the grid first.
        K: The number of data sets in an epoch, with a sampler.
        K_val: The number for validation; by default half of K, and at most 5000.
        m: Passed to the simulator as ``m=``.
        sampler_args: With ``sampler_kwargs``, further arguments for the sampler. Likewise for the simulator.
        epochs_per_Z_refresh: The number of epochs that simulated data serve.
        epochs_per_theta_refresh: The same for sampled parameters: a multiple of that, and by default equal to it.
        simulate_just_in_time: Keep no data between epochs; simulate them again from the same seed.
        n_jobs: The number of joblib workers that simulate while the network trains. It does not change the result.
        loss: For a point estimator: ``"absolute-error"`` (the default), ``"squared-error"``, ``tanhloss(k)``, or Julia
            source for a function of the estimates and the truth.
        learning_rate: Adam's greatest rate. It falls along a cosine over ``epochs``, and is halved when gains stall.
        stopping_epochs: Stop after this many epochs with no gain in the validation risk.
        standardise: Bring data and parameters to unit scale inside the estimator.
        savepath: A folder for checkpoints and the result. The same call resumes an unfinished run.
        overwrite: Start afresh in a ``savepath`` that holds another run.
        use_gpu: By default a CUDA device is used if there is one. With ``True``, there must be.
        seed: Fixes the initial weights, the simulations and their order.
        engine: ``"julia"`` or ``"torch"``.

    An exception that ends training, Ctrl-C included, has the best network so far as its attribute ``estimator``.
    """
    estimator = PointEstimator(estimator) if isinstance(estimator, nn.Network) else estimator
    members = members_of(estimator, function="train")
    fixed = {"theta_train": theta_train, "theta_val": theta_val, "Z_train": Z_train, "Z_val": Z_val}
    checks.training_mode(sampler=sampler, simulator=simulator, **fixed, X_train=X_train, X_val=X_val)
    if m is not None and simulator is None:
        raise ValueError("m is passed to the simulator, and there is none")
    K, batchsize = checks.integer("K", K), checks.integer("batchsize", batchsize)
    K_val = min(K // 2 + 1, 5000) if K_val is None else checks.integer("K_val", K_val)
    Z_refresh = checks.integer("epochs_per_Z_refresh", epochs_per_Z_refresh)
    theta_refresh = Z_refresh if epochs_per_theta_refresh is None else epochs_per_theta_refresh
    if checks.integer("epochs_per_theta_refresh", theta_refresh) % Z_refresh:
        raise ValueError(f"epochs_per_theta_refresh must be a multiple of {Z_refresh}; got {theta_refresh}")
    engine = engines.choose(engine, any(isinstance(e.network, nn.JuliaNetwork) for e in members), verbose)
    schedule = (checks.positive("learning_rate", learning_rate), checks.integer("epochs", epochs), batchsize)
    stopping_epochs = checks.integer("stopping_epochs", stopping_epochs)

    def read(member: Any, seed: int) -> sources.Sources:
        reader = sources.Reader(member, dims)
        if simulator is None:
            return sources.fixed(reader, (theta_train, Z_train, X_train), (theta_val, Z_val, X_val), batchsize, seed)
        theta = None if sampler else reader.parameters(theta_train, "theta_train")
        held = None if sampler else reader.parameters(theta_val, "theta_val")
        feed = Simulated(
            _Bound(simulator, simulator_args, {**(simulator_kwargs or {}), **({} if m is None else {"m": m})}),
            sampler and _Bound(sampler, sampler_args, sampler_kwargs or {}),
            theta,
            K if theta is None else len(theta),
            reader,
            batchsize,
            seed,
            n_jobs,
            Z_refresh,
            theta_refresh,
            keep=not simulate_just_in_time,
        )
        return sources.simulated(reader, feed, K_val if held is None else len(held), held)

    root = int(np.random.default_rng(seed).integers(2**63))
    ensemble = isinstance(estimator, Ensemble)
    results: list[Any] = []
    whole = Path(savepath, "ensemble.npz") if savepath is not None and ensemble else None
    if whole and whole.exists() and not overwrite:
        raise FileExistsError(
            f"{str(whole)!r} is a finished run; load it, choose another folder, or pass overwrite=True"
        )
    try:
        for j, member in enumerate(members):
            path = savepath if whole is None else whole.with_name(f"estimator{j + 1}")
            folder = None if path is None else Folder(path, overwrite)
            own = int(stream(root, Stream.MEMBER, j).integers(2**63))
            own = folder.found.seed if folder and folder.found and seed is None else own
            data = read(member, own)
            settings = Settings(loss, *schedule, stopping_epochs, engine, own)
            results.append(run(data, settings, folder, standardise, use_gpu, verbose))
            if whole:  # One that is being overwritten must not block a resume.
                whole.unlink(missing_ok=True)
    except BaseException as error:
        if results:  # The members that were finished, and any start on the next.
            error.estimator = Ensemble(results + ([error.estimator] if hasattr(error, "estimator") else []))  # type: ignore[attr-defined]
        raise
    if not ensemble:
        return results[0]
    result = calibrated(Ensemble(results), data, Evaluator(engine, use_gpu), own)
    if whole:
        files.save(result, whole)
    return result


@dataclass(frozen=True)
class _Bound:
    """A sampler or simulator with its further arguments, in a form that pickles."""

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    def __call__(self, first: Any, rng: np.random.Generator) -> Any:
        return self.function(first, rng, *self.args, **self.kwargs)
