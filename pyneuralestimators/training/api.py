"""The function ``train``."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .. import checks, engines
from ..data.distributions import Distributions
from ..data.failures import advice_on_failures
from ..data.simulators import Bound
from ..estimators import Ensemble, Estimator, PointEstimator
from ..estimators.base import accepted
from ..estimators.point import PythonLoss, tanhloss
from ..io import files
from ..io.archive import StrPath
from ..nn.base import Network
from ..nn.modules import Module, is_module
from ..seeds import Stream, stream
from .checkpoint import RunFolder, is_whole
from .feeds import Feed, Fixed
from .fit import TrainingRun
from .optimisers import OPTIMISERS
from .reader import TrainingReader
from .settings import Settings
from .simulated import Simulated, Simulation

if TYPE_CHECKING:
    from typing_extensions import TypeVar  # Python's own has a default only from 3.13.

    Trained = TypeVar("Trained", bound=Estimator | Ensemble, default=PointEstimator)


def train(
    estimator: Trained | Network | Module,
    *,
    sampler: Callable[..., Any] | Mapping[str, Any] | None = None,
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
    sampler_args: Sequence[Any] | None = None,
    sampler_kwargs: Mapping[str, Any] | None = None,
    simulator_args: Sequence[Any] | None = None,
    simulator_kwargs: Mapping[str, Any] | None = None,
    epochs_per_Z_refresh: int = 1,
    epochs_per_theta_refresh: int | None = None,
    simulate_just_in_time: bool = False,
    n_jobs: int | None = None,
    drop_failed: bool = False,
    loss: str | tanhloss | Callable[[Any, Any], Any] | None = None,
    optimiser: str | None = None,
    learning_rate: float | None = None,
    epochs: int | None = None,
    batchsize: int | None = None,
    stopping_epochs: int = 10,
    freeze_summary_network: bool = False,
    standardise: bool = True,
    savepath: StrPath | None = None,
    overwrite: bool = False,
    use_gpu: bool | None = None,
    verbose: bool = True,
    seed: int | np.random.Generator | None = None,
    engine: str | None = None,
) -> Trained:
    """Train an estimator on simulations. The estimator that is passed stays as it is.

    The simulations come in one of three ways:

    - ``sampler`` and ``simulator`` give new parameters and new data in each epoch, which is best.
    - ``theta_train`` and ``simulator`` give new data at fixed parameters.
    - ``theta_train`` and ``Z_train`` are fixed parameters and fixed data.

    An epoch is one pass over K data sets. After each, the risk is found on other data, which are for validation. An
    exception that ends training, Ctrl-C included, has the best network so far as its attribute ``estimator``.

    Args:
        estimator: An estimator or an ensemble. A trained one goes on from its weights, and a bare network is trained as
            a ``PointEstimator``.
        sampler: The prior. It is a dict of scipy distributions, which also gives the names and bounds of the
            parameters, or a function ``(K, rng)`` that returns ``(K, d)``, a dict of columns or a table.
        simulator: A function ``(theta, rng)`` that returns a data set for each row of ``theta``, as
            ``(K, m, *replicate)`` or as a list. It may also return a pair ``(Z, X)``. It is called for some hundreds
            of rows at a time, and ``vectorise`` makes one from a function of a single row.
        theta_train: Fixed parameters, ``(K, d)``.
        theta_val: Those for validation. If all that is for validation is left out, ``K_val`` rows are set aside at
            random.
        Z_train: Fixed data, ``(K, m, *replicate)`` or a list of K data sets. With any network but an untrained
            ``cnn()``, ``mlp()`` or ``gnn()``, the defaults are then Adam, 50 epochs and batches of 64.
        Z_val: Those for validation.
        X_train: Further inputs for each of the fixed data sets, ``(K, q)``, such as covariates.
        X_val: Those for validation.
        dims: For xarray, the dimensions that hold a replicate, the grid first.
        K: The number of data sets in an epoch, with a sampler.
        K_val: The number for validation. By default it is half of K with a sampler, or a fifth of the fixed parameters,
            and at most 5000.
        m: If it is given, it is passed to the simulator as ``m=``.
        sampler_args: Further positional arguments for the sampler.
        sampler_kwargs: Further keywords for the sampler.
        simulator_args: Further positional arguments for the simulator.
        simulator_kwargs: Further keywords for the simulator.
        epochs_per_Z_refresh: The number of epochs that simulated data serve.
        epochs_per_theta_refresh: The same for sampled parameters: a multiple of that, and by default equal to it.
        simulate_just_in_time: Keep no data between epochs, but simulate them again from the same seed.
        n_jobs: The number of joblib workers that simulate while the network trains. It does not change the result.
        drop_failed: Drop and count the simulations that have failed, in place of an error. Those are the data sets that
            are ``None``, empty, infinite or wholly missing, or have NaN with no ``Masking()``. The prior is then
            conditioned on success.
        loss: For a point estimator: ``"absolute-error"`` (the default), ``"squared-error"``, ``tanhloss(k)``, or a
            function of the estimates and the truth. That is Julia source, or a Python function from two torch tensors
            ``(K, d)`` to their mean loss or to the loss of each row.
        optimiser: ``"soap"`` or ``"adam"``. By default it is SOAP, unless the network has over 200,000 weights.
        learning_rate: The greatest rate: by default 0.01 for SOAP and 0.005 for Adam, and a tenth of that for a trained
            estimator. It falls as training goes on, and is halved when gains stall.
        epochs: By default training goes on until more would gain little, or for 200 epochs. Given a number, the rate
            falls along a cosine over that many.
        batchsize: The number of data sets in a step. By default it grows from 32 to 256 as training goes on.
        stopping_epochs: Stop after this many epochs with no gain in the validation risk.
        freeze_summary_network: Keep the ``psi`` of a trained DeepSet as it is. One epoch's data go through it once, and
            all the epochs train what follows on their pooled summaries. That makes a large m cheap.
        standardise: Bring data and parameters to unit scale inside the estimator, through logarithms where they span
            decades.
        savepath: A folder for checkpoints and the result. The same call resumes an unfinished run.
        overwrite: Start afresh in a ``savepath`` that holds another run.
        use_gpu: By default a CUDA device is used if there is one. With ``True``, there must be.
        verbose: Whether to show the progress.
        seed: Fixes the initial weights, the simulations and their order. A torch module starts from its own weights.
        engine: ``"julia"`` or ``"torch"``. By default it is the one that is installed.

    Returns:
        A new estimator of the same kind, or an ensemble for an ensemble, with the weights that did best on the
        validation data.

    Examples:
        >>> from scipy import stats
        >>> import pyneuralestimators as ne
        >>> def waiting_times(rate, rng):
        ...     return rng.exponential(1 / rate, 20)
        >>> estimator = ne.train(
        ...     ne.PointEstimator(ne.nn.mlp()), sampler={"rate": stats.gamma(2)}, simulator=ne.vectorise(waiting_times),
        ...     K=200, epochs=1, seed=1, verbose=False)
        >>> estimator.parameter_names, estimator.bounds
        (('rate',), ((0.0, inf),))
    """
    given: Any = estimator
    group = accepted(PointEstimator(given) if isinstance(given, Network) or is_module(given) else given, "train")
    fixed = {"theta_train": theta_train, "theta_val": theta_val, "Z_train": Z_train, "Z_val": Z_val}
    checks.training_mode(m, may_split=True, sampler=sampler, simulator=simulator, **fixed, X_train=X_train, X_val=X_val)
    if not (sampler is None or callable(sampler) or isinstance(sampler, Mapping)):
        raise TypeError(
            "sampler must be a function (K, rng), or a dict of scipy distributions such as {'rate': stats.gamma(2)}; "
            f"got {type(sampler).__name__}"
        )
    K = checks.integer("K", K)
    K_val = None if K_val is None else checks.integer("K_val", K_val)
    Z_refresh = checks.integer("epochs_per_Z_refresh", epochs_per_Z_refresh)
    theta_refresh = Z_refresh if epochs_per_theta_refresh is None else epochs_per_theta_refresh
    if checks.integer("epochs_per_theta_refresh", theta_refresh) % Z_refresh:
        raise ValueError(f"epochs_per_theta_refresh must be a multiple of {Z_refresh}; got {theta_refresh}")
    own_loss = PythonLoss.of(loss)
    parts = [member.network for member in group.members] + ([] if own_loss is loss else [own_loss])
    settings = Settings(
        loss=own_loss,
        learning_rate=None if learning_rate is None else checks.positive("learning_rate", learning_rate),
        epochs=None if epochs is None else checks.integer("epochs", epochs),
        batchsize=None if batchsize is None else checks.integer("batchsize", batchsize),
        stopping_epochs=checks.integer("stopping_epochs", stopping_epochs),
        optimiser=None if optimiser is None else checks.choice("optimiser", optimiser, OPTIMISERS),
        frozen=bool(freeze_summary_network),
        engine=engines.choose(engine, parts, verbose, training=True),
        seed=int(np.random.default_rng(seed).integers(2**63)),
    )

    for member in group.members if freeze_summary_network else ():
        if not member.fit:
            raise ValueError("freeze_summary_network needs a trained estimator, whose summaries are worth keeping")
        member.network.after_pooling()
    if simulator is None and not settings.frozen and not group.first.network.is_ready_made:
        settings = settings.against_overfitting()
    least_batch = settings.batch(0)

    def feed_for(member: Estimator, seed: int) -> Feed:
        if simulator is None:
            training, validation = (theta_train, Z_train, X_train), (theta_val, Z_val, X_val)
            return Fixed(TrainingReader(member, dims, drop_failed), training, validation, K_val, least_batch, seed)
        size = {} if m is None else {"m": m}
        simulate = Bound(simulator, checks.arguments(simulator_args), {**(simulator_kwargs or {}), **size})
        draw: Any = sampler
        if isinstance(sampler, Mapping):
            prior = Distributions(sampler)
            member = member.with_prior(prior.bounds)
            draw = prior.suited_to(simulate, member.parameter_names or prior.names)
        how = Simulation(
            simulator=simulate,
            sampler=None if draw is None else Bound(draw, checks.arguments(sampler_args), sampler_kwargs or {}),
            theta_train=theta_train,
            theta_val=theta_val,
            K=K,
            K_val=K_val,
            n_jobs=n_jobs,
            Z_refresh=Z_refresh,
            theta_refresh=theta_refresh,
            keep=not simulate_just_in_time,
        )
        return Simulated(TrainingReader(member, dims, drop_failed), how, least_batch, seed)

    def run_for(j: int, path: StrPath | None) -> TrainingRun:
        folder = None if path is None else RunFolder(path, overwrite)
        own = int(stream(settings.seed, Stream.MEMBER, j).integers(2**63))
        if folder and folder.found and seed is None:
            own = folder.found.seed
        return TrainingRun(feed_for(group.members[j], own), replace(settings, seed=own), folder, standardise, use_gpu)

    with advice_on_failures():
        if group is group.first:
            return cast("Trained", run_for(0, savepath).result(verbose))
        return cast("Trained", _ensemble(run_for, len(group.members), savepath, overwrite, verbose))


def _ensemble(
    run_for: Callable[[int, StrPath | None], TrainingRun],
    count: int,
    savepath: StrPath | None,
    overwrite: bool,
    verbose: bool,
) -> Ensemble:
    """Train each member in turn, in a folder of its own."""
    file = None if savepath is None else Path(savepath, "ensemble.npz")
    if file and not overwrite and is_whole(file):
        raise FileExistsError(
            f"{str(file)!r} is a finished run; load it, choose another folder, or pass overwrite=True"
        )
    members: list[Estimator] = []
    try:
        for j in range(count):
            run = run_for(j, file and file.with_name(f"estimator{j + 1}"))
            members.append(run.result(verbose))
            if file:  # One that is being overwritten must not block a resume.
                file.unlink(missing_ok=True)
    except BaseException as error:
        if members:  # Those that were finished, and any start on the next.
            started = [error.estimator] if hasattr(error, "estimator") else []
            error.estimator = Ensemble(members + started)  # type: ignore[attr-defined]
        raise
    result = run.finished(Ensemble(members))
    if file:
        files.save(result, file)
    return result
