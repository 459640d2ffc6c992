"""Upstream's ``train``, as the R package calls it."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import checks
from ..data.simulators import in_form_of, split_output
from ..engines.julia.engine import has_cuda
from ..engines.julia.runtime import call, is_live
from ..estimators.point import tanhloss
from ..io.archive import StrPath
from .console import shown
from .datasets import Reader, remember
from .values import callback, to_julia, to_numpy

if TYPE_CHECKING:
    from juliacall import AnyValue

RISKS = re.compile(r"(?:Training risk: (\S+) .*|Initial )[Vv]alidation risk(?::| =) (\S+)")


def train(
    estimator: Any,
    sampler: Any = None,
    simulator: Any = None,
    theta_train: Any = None,
    theta_val: Any = None,
    Z_train: Any = None,
    Z_val: Any = None,
    *,
    X_train: Any = None,
    X_val: Any = None,
    dims: Sequence[str] | None = None,
    m: Any = None,
    sampler_args: Sequence[Any] | None = None,
    sampler_kwargs: Mapping[str, Any] | None = None,
    simulator_args: Sequence[Any] | None = None,
    simulator_kwargs: Mapping[str, Any] | None = None,
    loss: Any = "absolute-error",
    learning_rate: float | None = None,
    savepath: StrPath | None = None,
    verbose: bool = True,
    seed: int | None = None,
    **keywords: Any,
) -> AnyValue:
    """Train a copy of a Julia estimator, through upstream's ``train``.

    Pass ``sampler`` and ``simulator``; or fixed parameters and ``simulator``; or fixed parameters and fixed data.

    Args:
        estimator: A Julia estimator. A bare network is trained as a ``PointEstimator``.
        sampler: ``sampler(K, rng)``, which draws ``(K, d)`` from the prior, or a Julia function as upstream takes it.
        simulator: ``simulator(theta, rng)``, which gives ``(K, m, *replicate)`` or a list of K data sets, or a Julia
            function as upstream takes it.
        theta_train: Fixed parameters to train on, ``(K, d)``.
        theta_val: Fixed parameters to validate on.
        Z_train: A data set for each row of ``theta_train``, as ``(K, m, *replicate)`` or a list.
        Z_val: A data set for each row of ``theta_val``.
        X_train: Inputs that belong to a whole data set of ``Z_train``, ``(K, q)``.
        X_val: The same for ``Z_val``.
        dims: For an xarray, the dimensions that hold one replicate, in the order that the network takes them.
        m: Passed to a Python simulator as ``m=``, and to a Julia one as its second argument.
        sampler_args: Further positional arguments of the sampler.
        sampler_kwargs: Further keyword arguments of the sampler.
        simulator_args: Further positional arguments of the simulator.
        simulator_kwargs: Further keyword arguments of the simulator.
        loss: ``"absolute-error"``, ``"squared-error"``, ``tanhloss(k)``, Julia source or a Julia function.
        learning_rate: The step size of the optimiser, Adam.
        savepath: A folder for upstream's files. By default none is written.
        verbose: Whether upstream's log is shown. Training stops early either way.
        seed: Seeds Julia's generator, which also fixes the ``rng`` of a Python sampler and simulator.
        **keywords: Further arguments of upstream's function, which has their defaults: ``K``, ``epochs``,
            ``batchsize``, ``stopping_epochs``, ``use_gpu`` and the rest.

    Returns:
        The trained Julia estimator. ``estimator`` keeps its weights.

    Examples:
        >>> from pyneuralestimators import jl
        >>> def sampler(K, rng):
        ...     return rng.normal(size=(K, 2))
        >>> def simulator(theta, rng):
        ...     return rng.normal(theta[:, None], 0.5, (len(theta), 8, 2))
        >>> _ = jl.eval("psi = Chain(Dense(2 => 16, tanh)); phi = Chain(Dense(16 => 16, tanh), Dense(16 => 2))")
        >>> untrained = jl.eval("PointEstimator(DeepSet(psi, phi))")
        >>> settings = dict(K=2000, epochs=5, learning_rate=0.01, seed=1, verbose=False)
        >>> estimator = jl.train(untrained, sampler, simulator, **settings)
        >>> jl.estimate(estimator, np.tile([1.0, -1.0], (8, 1))).round()
        array([ 1., -1.])
    """
    reader = Reader(estimator, dims, training=True)
    data = {"theta_train": theta_train, "theta_val": theta_val, "Z_train": Z_train, "Z_val": Z_val}
    checks.training_mode(m, sampler=sampler, simulator=simulator, **data, X_train=X_train, X_val=X_val)
    _check_estimator(estimator)
    if keywords.get("use_gpu", True):
        has_cuda()  # Upstream uses CUDA.jl only if it is loaded.
    if seed is not None:
        call("seed!", checks.integer("seed", seed, 0))

    if simulator is None:
        training = _fixed(reader, theta_train, Z_train, X_train, "train")
        validation = _fixed(reader, theta_val, Z_val, X_val, "val")
        arguments = [training[0], validation[0], training[1], validation[1]]
    else:
        model = _Model(reader, theta_train)
        if sampler is None:
            arguments = [reader.parameters(theta_train, "theta_train"), reader.parameters(theta_val, "theta_val")]
        else:
            arguments = [model.sampler(sampler, checks.arguments(sampler_args), sampler_kwargs or {})]
        arguments.append(model.simulator(simulator, m, checks.arguments(simulator_args), simulator_kwargs or {}))

    keywords |= {"savepath": savepath, "verbose": True}  # Upstream stops early only when it is verbose.
    if learning_rate is not None:
        keywords["optimiser"] = call("adam", checks.positive("learning_rate", learning_rate))
    if is_live(loss) or loss != "absolute-error":
        keywords["loss"] = _loss(loss)
    risks = reader.record.risks

    def watch(line: str) -> None:
        if found := RISKS.search(line):
            initial, risk = not found[1], float(found[2])
            if initial and not math.isfinite(risk):
                raise ValueError("the validation risk is NaN or infinite before training, so no epoch could improve it")
            if initial:
                risks.append([])
            risks[-1].append((float(found[1] or "nan"), risk))

    given = to_julia(tuple(arguments)), to_julia(keywords)
    result, changed = shown("train_copy", estimator, *given, verbose=verbose, watch=watch)
    diverged = not all(math.isfinite(risk) for member in risks for _, risk in member)
    if diverged and not changed:
        raise ValueError("the risk became NaN or infinite before any epoch improved it; lower learning_rate")
    if diverged or not changed:
        checks.warn("the risk became NaN or infinite" if diverged else "no epoch improved on the starting weights")
    remember(result, reader.record)
    return result


def _fixed(reader: Reader, theta: Any, Z: Any, X: Any, part: str) -> tuple[Any, Any]:
    """The parameters and the data as upstream takes them."""
    data = reader(Z, X, f"Z_{part}", reader.truth(theta, f"theta_{part}"))
    if data.theta is None:
        return reader.parameters(theta, f"theta_{part}"), data.value
    return to_julia(data.theta.T), data.value


def _check_estimator(estimator: Any) -> None:
    if levels := list(call("levels", estimator)):
        checks.levels(levels)  # The outputs increase, whatever order the levels are in.
    if call("is_gaussian_flow", estimator):
        checks.warn("a NormalisingFlow of one parameter can only be Gaussian; use q = GaussianMixture")


def _loss(loss: Any) -> Any:
    if isinstance(loss, tanhloss):
        loss = f"(x, y) -> tanhloss(x, y, {loss.k})"
    if isinstance(loss, str):
        return shown("loss_from", "Flux.mse" if loss == "squared-error" else loss)
    return to_julia(loss)


class _Model:
    """A sampler and a simulator as upstream calls them. The simulator gets parameters in the form that they came in."""

    def __init__(self, reader: Reader, theta: Any) -> None:
        self.reader, self.form = reader, theta
        self.rng = np.random.default_rng(call("peek_seed"))

    def sampler(self, function: Callable, args: tuple, kwargs: Mapping[str, Any]) -> Any:
        def sample(K: int) -> Any:
            if is_live(function):
                theta = call("apply_to", function, to_julia((K, *args)), to_julia(kwargs))
            else:
                theta = self.form = function(K, self.rng, *args, **kwargs)
            return self.reader.parameters(theta, "the sampler's output", K=K)

        return callback(sample)

    def simulator(self, function: Callable, m: Any, args: tuple, kwargs: Mapping[str, Any]) -> Any:
        def simulate(theta: Any) -> Any:
            if is_live(function):
                more = args if m is None else (m, *args)
                Z = call("apply_to", function, to_julia((theta, *more)), to_julia(kwargs))
                return self.reader.live(Z, None, "the simulator's output").value
            values = self._in_form(theta)
            result = function(values, self.rng, *args, **kwargs, **({} if m is None else {"m": m}))
            truth = self.reader.truth(values, "theta")
            return self.reader(*split_output(result), "the simulator's output", truth, simulated=True).value

        return callback(simulate)

    def _in_form(self, theta: Any) -> Any:
        values = to_numpy(theta)
        if values is None:
            raise TypeError("a Python simulator needs the parameters as a matrix")
        if self.form is None or is_live(self.form):
            return values.T
        return in_form_of(self.form, values.T, self.reader.record.names)
