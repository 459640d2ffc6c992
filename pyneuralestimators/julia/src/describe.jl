# What the Python package needs to know of a network from source, and estimators that it makes for upstream's use.

"The layers that meet the data first."
function first_layers(@nospecialize(x))
    if x isa Chain
        layers = filter(layer -> layer !== Flux.flatten, children(x.layers))
        return isempty(layers) ? Any[x] : first_layers(first(layers))
    end
    x isa Parallel && return reduce(vcat, map(first_layers, children(x.layers)))
    x isa SkipConnection && return first_layers(x.layers)
    x isa DeepSet && x.S in (nothing, samplesize, logsamplesize, invsqrtsamplesize) && return first_layers(x.ψ)
    return Any[x]
end

function last_layer(@nospecialize(x))
    x isa Chain && !isempty(x.layers) && return last_layer(last(children(x.layers)))
    x isa DeepSet && return last_layer(x.ϕ)
    x isa PointEstimator && return last_layer(x.inference_network === identity ? x.summary_network : x.inference_network)
    return x
end

function has_linear_output(@nospecialize(x))
    x isa IntervalEstimator && return x.c === identity
    x isa AnyEstimator && !(x isa PointEstimator) && return true
    final = last_layer(x)
    return final isa Dense && final.σ === identity
end

"The name of an estimator's type or posterior family, `\"Network\"`, or `\"\"` for a value that the engine does not train."
function kind(@nospecialize(x))
    x isa Ensemble && return any(isempty ∘ kind, x.estimators) ? "" : "Ensemble"
    x isa QuantileEstimator && !isnothing(x.i) && return ""
    x isa Union{PointEstimator, IntervalEstimator, QuantileEstimator, RatioEstimator} && return string(nameof(typeof(x)))
    x isa PosteriorEstimator && x.q isa Union{GaussianMixture, NormalisingFlow} && return string(nameof(typeof(x.q)))
    x isa Union{AnyEstimator, AbstractArray, Tuple, NamedTuple, AbstractDict, Leaf} && return ""
    holds(x, Union{Dense, Conv, CrossCor, DeepSet}) && return "Network"
    return !(x isa Function) && holds(x, Weights) && !isempty(methods(x)) ? "Network" : ""
end

"The fields of `nn.JuliaNetwork`, and any levels."
function describe(@nospecialize(x))
    convolutions = filter!(part -> part isa Union{Conv, CrossCor, NormalisedConv}, parts(x))
    ndim = isempty(convolutions) ? 0 : ndims(first(convolutions).weight) - 2
    whole = x isa AnyEstimator
    linear_input = all(layer -> layer isa Union{Dense, Conv, CrossCor}, first_layers(whole ? summarynetwork(x) : x))
    probs = x isa Union{IntervalEstimator, QuantileEstimator} ? join(x.probs, " ") : ""
    return ndim, holds(x, DeepSet), whole, linear_input, has_linear_output(x), probs
end

ensemble(members...) = Ensemble([members...])

"The estimator with its outputs kept between the two rows of `bounds`."
function compressed(e, bounds::Int)
    ends = fetch_array(Float32, bounds)
    c = Compress(ends[1, :], ends[2, :])
    e isa IntervalEstimator && return IntervalEstimator(e.summary_network, e.u, e.v, c, e.probs, e.g)
    return PointEstimator(e.summary_network, e.inference_network === identity ? c : Chain(e.inference_network, c))
end
