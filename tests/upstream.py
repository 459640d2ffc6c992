"""Estimators written twice, with ``nn`` and as a Julia user would, and what upstream makes of the second.

``python tests/upstream.py`` rewrites ``fixtures/upstream.npz`` and ``fixtures/best_trainstate.bson``. It needs Julia,
and calls NeuralEstimators.jl, Flux and Zygote directly.
"""

import functools
import math
import os
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import pyneuralestimators as ne
from pyneuralestimators import engines, nn
from pyneuralestimators.data.dimensions import Geometry
from pyneuralestimators.data.layout import join_weights
from pyneuralestimators.data.read import read
from pyneuralestimators.data.scaling import Affine
from pyneuralestimators.estimators.build import Architecture, inputs_for
from pyneuralestimators.estimators.fit import Fit
from pyneuralestimators.estimators.link import Link

FIXTURES = Path(__file__).parent / "fixtures"
M = (1, 5, 3, 2, 4)
RATE = 1e-3
ADAM_RATE, ADAM_TARGETS = 0.02, (0.3, 40.0, -6.0, 0.1, 3.0)
"""Five steps, each towards the parameters times one of these, so that some gradients are clipped and some are not."""


@dataclass(frozen=True)
class Case:
    estimator: object
    julia: str
    replicate: tuple
    d: int = 2
    q: int = 0
    loss: object = None
    julia_loss: str = "NeuralEstimators.mae"
    m: tuple = M

    def data(self):
        rng = np.random.default_rng(0)
        Z = [rng.normal(size=(m, *self.replicate)).astype("f4") for m in self.m]
        X = rng.normal(size=(len(Z), self.q)).astype("f4")
        return Z, X, rng.uniform(0.1, 0.9, (len(Z), self.d)).astype("f4")

    def build(self):
        """The estimator with arbitrary weights and no scaling, and those weights in Flux's shapes."""
        Z, X, _ = self.data()
        estimator = self.estimator
        if not estimator.names:
            estimator = replace(estimator, parameter_names=[f"θ{j + 1}" for j in range(self.d)])
        data, rng = read(Z, Geometry(None), several=True, X=X), np.random.default_rng(1)
        inputs = inputs_for(estimator, data.geometry, data.sets.m.max())
        inputs = inputs.scaled_to(list(data.sets.blocks()), rng).unscaled()
        architecture, arrays = Architecture.of(estimator, inputs), []
        for shape, rule in zip(architecture.plan.shapes, architecture.rules, strict=True):
            fan = shape[1] if len(shape) == 2 else math.prod(shape[:-1]) if len(shape) > 2 else 20
            values = (2 * rng.random(shape) - 1) * math.sqrt(3 / fan) + (rule == "ones")
            order = np.roll(np.arange(shape[0]), 1 if rule == "order" else -1) + 1
            arrays.append((order if rule.endswith("order") else values).astype("f4"))
        link = Link.onto(estimator.limits, Affine.identity(len(estimator.names)))
        return replace(estimator, fit=Fit(join_weights(arrays), inputs, link)), arrays


def built(estimator, engine, use_gpu=False):
    return engines.build(engine, Architecture.of(estimator, estimator.fit.inputs).plan, estimator.fit.weights, use_gpu)


def gradient(network, batch, target, objective):
    """An engine's gradient of the mean loss. Its weights stay as they are."""
    found = []
    network.train(batch, target, objective, len(target), lambda values: found.append(values.copy()) or 0 * values, 0)
    return found[0]


def chain(*widths, last="identity"):
    return nn.Chain(*(nn.Dense(width, "relu") for width in widths[:-1]), nn.Dense(widths[-1], last))


SUMMARY = nn.DeepSet(chain(4, last="tanh"), chain(3))
JULIA_SUMMARY = "DeepSet(Chain(Dense(3 => 4, tanh)), Chain(Dense(4 => 3)))"
GRID = nn.DeepSet(
    nn.Chain(nn.Conv((3, 2), 4, "relu"), nn.MaxPool((2, 2)), nn.Conv((2, 3), 3, "relu"), nn.Flatten()), chain(5, 2)
)
JULIA_GRID = """PointEstimator(DeepSet(
    Chain(Conv((3, 2), 2 => 4, relu), MaxPool((2, 2)), Conv((2, 3), 4 => 3, relu), Flux.flatten),
    Chain(Dense(18 => 5, relu), Dense(5 => 2))))"""

CASES = {
    "grid": Case(ne.PointEstimator(GRID), JULIA_GRID, (9, 11, 2)),
    "squared": Case(ne.PointEstimator(GRID), JULIA_GRID, (9, 11, 2), loss="squared-error", julia_loss="Flux.mse"),
    "tanh": Case(
        ne.PointEstimator(GRID),
        JULIA_GRID,
        (9, 11, 2),
        loss=ne.tanhloss(0.7),
        julia_loss="(a, b) -> NeuralEstimators.tanhloss(a, b, 0.7)",
    ),
    "strides": Case(
        ne.PointEstimator(
            nn.DeepSet(
                nn.Chain(
                    nn.Conv((2, 3), 3, "gelu", stride=(2, 1), pad="same"),
                    nn.MeanPool((2, 3), stride=(1, 2)),
                    nn.Conv((3, 3), 3, "elu", pad=1),
                    nn.LayerNorm("swish"),
                    nn.Parallel(
                        nn.Chain(nn.GlobalMaxPool(), nn.Flatten()),
                        nn.Chain(nn.Conv((2, 2), 2, "abs2"), nn.GlobalMeanPool(), nn.Flatten()),
                    ),
                ),
                nn.Chain(nn.Dense(4, "leakyrelu"), nn.Dense(2)),
                "sum",
                S="logsamplesize",
            ),
            bounds=[(0, 1), (-1, 2)],
        ),
        """PointEstimator(DeepSet(
            Chain(Conv((2, 3), 2 => 3, gelu; stride = (2, 1), pad = (1, 0, 1, 1)), MeanPool((2, 3); stride = (1, 2)),
                Conv((3, 3), 3 => 3, elu; pad = 1), LayerNorm((3, 4, 3), swish; eps = EPS),
                Parallel(vcat, Chain(GlobalMaxPool(), Flux.flatten),
                    Chain(Conv((2, 2), 3 => 2, abs2), GlobalMeanPool(), Flux.flatten))),
            Chain(Dense(8 => 4, leakyrelu), Dense(4 => 2)), sum; S = logsamplesize),
            Compress([0f0, -1f0], [1f0, 2f0]))""",
        (7, 10, 2),
        q=2,
    ),
    "residual": Case(
        ne.PointEstimator(
            nn.Chain(nn.ResidualBlock((3, 3), 3, 2), nn.ResidualBlock((3, 3), 3), nn.Flatten(), nn.Dense(2, "softplus"))
        ),
        """PointEstimator(Chain(ResidualBlock((3, 3), 2 => 3; stride = 2), ResidualBlock((3, 3), 3 => 3), Flux.flatten,
            Dense(36 => 2, softplus)))""",
        (5, 8, 2),
        m=(1,) * 5,
    ),
    "series": Case(
        ne.PointEstimator(
            nn.DeepSet(nn.Chain(nn.Conv(3, 2, "sigmoid"), nn.MaxPool(2), nn.Flatten()), chain(2), "maximum")
        ),
        """PointEstimator(DeepSet(Chain(Conv((3,), 6 => 2, sigmoid), MaxPool((2,)), Flux.flatten), Dense(6 => 2),
            maximum))""",
        (8, 3, 2),
    ),
    "volume": Case(
        ne.PointEstimator(nn.DeepSet(nn.Chain(nn.Conv((2, 3, 2), 2, "tanh"), nn.Flatten()), chain(2))),
        "PointEstimator(DeepSet(Chain(Conv((2, 3, 2), 1 => 2, tanh), Flux.flatten), Dense(32 => 2)))",
        (3, 4, 5),
    ),
    "statistics": Case(
        ne.PointEstimator(replace(SUMMARY, S=("samplecovariance", "samplecorrelation", "invsqrtsamplesize"))),
        """PointEstimator(DeepSet(Dense(3 => 4, tanh), Dense(14 => 3);
            S = z -> [samplecovariance(z); samplecorrelation(z); invsqrtsamplesize(z)]))""",
        (3,),
        d=3,
        m=(4, 5, 3, 6, 7),
    ),
    "interval": Case(ne.IntervalEstimator(SUMMARY), f"IntervalEstimator({JULIA_SUMMARY}, 2, 3)", (3,)),
    "quantile": Case(ne.QuantileEstimator(SUMMARY), f"QuantileEstimator({JULIA_SUMMARY}, 2, 3)", (3,)),
    "mixture": Case(
        ne.PosteriorEstimator(SUMMARY, q="GaussianMixture"),
        f"PosteriorEstimator({JULIA_SUMMARY}, GaussianMixture(2, 3))",
        (3,),
    ),
    "flow": Case(
        ne.PosteriorEstimator(SUMMARY, q="NormalisingFlow", num_coupling_layers=2),
        f"PosteriorEstimator({JULIA_SUMMARY}, NormalisingFlow(3, 3; num_coupling_layers = 2))",
        (3,),
        d=3,
    ),
    "ratio": Case(ne.RatioEstimator(SUMMARY), f"RatioEstimator({JULIA_SUMMARY}, 2, 3)", (3,)),
}

HELPERS = """
using NeuralEstimators, Flux, Logging
disable_logging(Logging.Info)
const BSON = Base.get_extension(NeuralEstimators, :NeuralEstimatorsFluxExt).BSON
const EPS = pkgversion(Flux) < v"0.16.11" ? 1f-5 : 1f-10  # Either adds 1e-10 to the variance.
weights(e) = filter(a -> a isa DenseArray && eltype(a) != Float64, Flux.Functors.fleaves(e))

# Python's Z[i, r, c] is Julia's Z[r, c, 1, i]. Channel axes merge in column-major order.
function layout(z, ndim)
    moved = permutedims(Array(z), (2:ndims(z)..., 1))
    reshape(moved, size(moved)[1:ndim]..., :, size(z, 1))
end

layouts(Z, ndim) = [Float32.(layout(z, ndim)) for z in Z]
in_mode(@nospecialize(e), Z, training) = permutedims(testmode!(e, !training)(Z))
is_trained(net) = [any(t -> t === a, net.trained) for a in net.arrays]

function prepare(e, arrays, Z, X, ndim, deepset)
    for (destination, source) in zip(weights(e), arrays)
        @assert all(size(destination, i) == size(source, i) for i in 1:5)
        destination .= source
    end
    Z = [layout(z, ndim) for z in Z]
    !deepset ? cat(Z...; dims = ndim + 2) : size(X, 2) == 0 ? Z : (Z, permutedims(Array(X)))
end

function outputs(e, Z, θ)
    e isa RatioEstimator && return logratio(e, Z; grid = θ)
    e isa PosteriorEstimator || return permutedims(estimate(e, Z))
    t = summarystatistics(e, Z)
    permutedims(e.q isa GaussianMixture ? e.q.inference_network(t) : NeuralEstimators.inverse(e.q, θ, t))
end

function step(e, Z, θ, loss, rate)
    input, output = e isa PosteriorEstimator ? ((Z, θ), θ) : (Z, θ)
    if e isa RatioEstimator
        K = size(θ, 2)
        input, output = (vcat(Z, Z), hcat(θ, reverse(θ; dims = 2))), [ones(Float32, 1, K) zeros(Float32, 1, K)]
    end
    loss = NeuralEstimators._loss(e, loss)
    risk = loss(e(input), output)
    state = NeuralEstimators._construct_train_state(e, Flux.Adam(rate))
    NeuralEstimators._train_step(state, loss, [(input, output)], identity, Flux.AutoZygote())
    leaves = Flux.Functors.fleaves(state.optimizer_state; exclude = x -> x isa Flux.Optimisers.Leaf || x === ())
    moments = [vec(leaf.state[1]) for leaf in leaves if leaf isa Flux.Optimisers.Leaf]
    risk, reduce(vcat, vec.(weights(e))), reduce(vcat, moments)
end

# Flux clips each array by itself, so the weights go as one vector.
function adam_steps(e, Z, θ, rate, targets)
    flat, rebuild = Flux.destructure(e)
    state = Flux.setup(OptimiserChain(ClipNorm(2), Adam(rate)), flat)
    norms = map(collect(Float32, targets)) do target
        gradient = only(Flux.gradient(flat -> Flux.mse(rebuild(flat)(Z), target .* θ), flat))
        norm = sqrt(sum(abs2, gradient))
        Flux.update!(state, flat, gradient)
        norm
    end
    flat, norms
end
"""


@functools.cache
def julia():
    """A module of our own, which shares nothing with the package but the running Julia."""
    ne.juliaeval("nothing")
    import juliacall

    space = juliacall.newmodule("Upstream")
    space.seval(HELPERS)
    return space


def quietly(function, *arguments):
    """Call upstream, and put back the stderr that it points at stdout."""
    saved, stream = os.dup(2), julia().seval("stderr")
    try:
        return function(*arguments)
    finally:
        julia().seval("stream -> setglobal!(Base, :stderr, stream)")(stream)
        os.dup2(saved, 2)
        os.close(saved)


JLARRAYS = """
using JLArrays
JLArrays.allowscalar(false)

# NNlib has convolutions and pooling for the CPU and for cuDNN alone, so these go through the CPU.
for f in (:conv!, :∇conv_data!, :∇conv_filter!, :maxpool!, :meanpool!, :∇maxpool!, :∇meanpool!)
    inputs = f in (:maxpool!, :meanpool!) ? 1 : f in (:∇maxpool!, :∇meanpool!) ? 3 : 2
    names = [Symbol(:x, i) for i in 1:inputs]
    Dims = occursin("pool", string(f)) ? NNlib.PoolDims : NNlib.DenseConvDims
    for N in 3:5
        typed = [:($x::JLArray{Float32, $N}) for x in names]
        @eval function NNlib.$f(y::JLArray{Float32, $N}, $(typed...), dims::$Dims; options...)
            return copyto!(y, NNlib.$f(Array(y), map(Array, ($(names...),))..., dims; options...))
        end
    end
end

to_device(x) = x isa AbstractArray{<:Number} && !(x isa AbstractRange) ? jl(x) : x
to_device(::Flux.Random.TaskLocalRNG) = JLArrays.GPUArrays.RNG{JLArray}()
to_device
"""


@functools.cache
def jlarrays():
    """A function that moves an array to JLArrays.jl, which behaves as a GPU does but runs on the CPU."""
    return julia().seval(JLARRAYS)


def prepared(case):
    """Upstream's estimator with the case's weights, and its data and parameters."""
    jl, (estimator, arrays), (Z, X, theta) = julia(), case.build(), case.data()
    e, inputs = jl.seval(case.julia), estimator.fit.inputs
    data = jl.prepare(e, arrays, Z, X, inputs.ndim, inputs.deepset)
    return e, data, jl.Array(theta.T)


def outputs(case):
    return np.array(julia().outputs(*prepared(case)))


def thinned(values):
    """At most about 400 of a long vector's values."""
    return values[:: max(len(values) // 400, 1)]


def gappy():
    rng = np.random.default_rng(2)
    return np.where(rng.random((3, 4, 5, 2)) < 0.3, np.nan, rng.normal(size=(3, 4, 5, 2))).astype("f4")


def encoded():
    jl = julia()
    encode = jl.seval("z -> encodedata(replace(layout(z, 2), NaN32 => missing); c = 0f0)")
    return np.array(encode(gappy()))


def assessed():
    """Upstream's table for two parameter vectors with two data sets each."""
    jl = julia()
    table = jl.seval("(e, Z, θ) -> assess(e, θ[:, 1:2], Z[1:4]; use_gpu = false).estimates")(*prepared(CASES["grid"]))
    return {str(name): np.array(list(jl.getproperty(table, jl.Symbol(name)))) for name in jl.names(table)}


def _trained_state(folder):
    """Have upstream's own train write a state, and return what its estimator says of the grid case's data."""
    e, Z, theta = prepared(CASES["grid"])
    train = julia().seval(
        "(e, Z, θ, p) -> train(e, θ, θ, Z, Z; epochs = 3, batchsize = 5, savepath = p, use_gpu = false)"
    )
    return np.array(julia().outputs(train(e, Z, theta, folder), Z, theta))


def main():
    jl = julia()
    results = {"encodedata": encoded()} | {f"assess/{name}": column for name, column in assessed().items()}
    for name, case in CASES.items():
        print(name, flush=True)
        results[f"{name}/outputs"] = outputs(case)
        risk, weights, moments = jl.step(*prepared(case), jl.seval(case.julia_loss), RATE)
        size = case.build()[0].fit.weights.size
        results[f"{name}/risk"], results[f"{name}/weights"] = risk, thinned(np.array(weights, "f4")[:size])
        results[f"{name}/gradient"] = thinned(np.array(moments) / np.linalg.norm(moments))
    weights, norms = jl.adam_steps(*prepared(CASES["volume"]), ADAM_RATE, ADAM_TARGETS)
    results["adam/weights"], results["adam/norms"] = np.array(weights), np.array(norms)
    with tempfile.TemporaryDirectory() as folder:
        results["trained/outputs"] = _trained_state(folder)
        shutil.copy(Path(folder, "best_trainstate.bson"), FIXTURES)
    np.savez_compressed(FIXTURES / "upstream.npz", **results)


if __name__ == "__main__":
    main()
