# Upstream's way, which any network can take: its own forward pass, Zygote, and Optimisers.jl to find the weights.
# Also the test of whether a network may take the fast steps of backprop.jl instead.

const KNOWN_TYPES = Union{
    PointEstimator, IntervalEstimator, QuantileEstimator, PosteriorEstimator, RatioEstimator,
    GaussianMixture, NormalisingFlow, CouplingLayer, AffineCouplingBlock, ActNorm, Permutation, Compress,
    Chain, Parallel, SkipConnection, Dense, Flux.Scale, BatchNorm, LayerNorm, Dropout,
    MaxPool, MeanPool, GlobalMeanPool, GlobalMaxPool, Activation, Logarithms, NormalisedConv, FillGaps, Observed,
    Array{Float32}, Vector{Int}, Tuple, NamedTuple, Number, Symbol, Nothing, Colon, Random.TaskLocalRNG,
}
const AGGREGATIONS = (mean, sum, maximum, logmean)
const KNOWN_FUNCTIONS = Base.IdSet{Any}([
    identity, relu, leakyrelu, elu, gelu, swish, softplus, sigmoid, tanh, abs2, logsquare, softmax, Flux.flatten, vcat, +,
    samplesize, logsamplesize, invsqrtsamplesize, samplecovariance, samplecorrelation, AGGREGATIONS...,
])
const Aggregator = NeuralEstimators.ElementwiseAggregator  # What a DeepSet wraps its aggregation in. It has no public name.

function is_known_part(@nospecialize(part))
    part isa Conv && return !hasproperty(part, :pad_mode) || part.pad_mode === :zeros
    part isa DeepSet && return !isnothing(part.ψ) && part.a.a in AGGREGATIONS
    part isa Vector && !(eltype(part) <: Number) && return true
    return part isa KNOWN_TYPES || part isa Aggregator || part in KNOWN_FUNCTIONS
end

can_be_shared(@nospecialize(x)) = x isa Union{Array, BatchNorm}

first_layer(@nospecialize(x)) = x isa Chain && !isempty(x.layers) ? first_layer(first(x.layers)) : x

"Whether every part is of a known type, no weights are shared, and a DeepSet comes first if there is one."
function is_known(@nospecialize(estimator))
    all_parts = parts(estimator)
    all(is_known_part, all_parts) || return false
    uses = sum(part -> count(can_be_shared, children(part)), all_parts)
    uses == count(can_be_shared, all_parts) || return false  # `parts` lists a shared one just once.
    return count(part -> part isa DeepSet, all_parts) == (first_layer(summarynetwork(estimator)) isa DeepSet)
end

"The arrays that upstream's `train` would change, in the order of `stored`. A range stores no values, and is left out."
function trainables(@nospecialize(network), stored::Vector{Any})
    place = IdDict{Any, Int}(array => i for (i, array) in enumerate(stored))
    found = filter!(!isbits, collect(Any, Optimisers.trainables(network)))
    return sort!(found; by = array -> get(place, array, typemax(Int)))
end

"A rule of Optimisers.jl that takes no step. It adds each array's gradient, summed over all its uses, to a tape."
struct Collect <: Optimisers.AbstractRule
    tape::Tape
end

Optimisers.init(::Collect, ::AbstractArray) = nothing

function Optimisers.apply!(rule::Collect, state, array, gradient)
    isbits(array) || add!(rule.tape, array, similar(array, size(array)) .= gradient)
    return state, nothing
end

"As `fast_gradient!`."
function whole_gradient!(tape::Tape, body, head, objective, x, y, factor)
    t, back = pullback(apply, body, x)
    losses, dhead, dt = differentiate_by_zygote(objective, head, t, y, factor)
    dbody = first(something(back(dense(t, dt)), (nothing,)))
    Optimisers.update!(Optimisers.setup(Collect(tape), (body, head)), (body, head), (dbody, dhead))
    return losses
end
