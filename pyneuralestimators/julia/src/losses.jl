# See `engines.base.Objective` in the Python package. A loss here is a vector: a mean over data sets for each output.

struct Objective{kind, V, F}
    shift::V
    gain::V
    offset::V
    linear::V
    logistic::V
    soft::V
    sd::V
    rate::V
    level::V
    source::F
end

function objective(kind::Symbol, table::AbstractMatrix, source)
    vectors = [table[:, j] for j in 1:9]
    return Objective{kind, eltype(vectors), typeof(source)}(vectors..., source)
end

squash(u, linear, logistic, soft) = linear * u + logistic * sigmoid(u) + soft * softplus(u)
link(o::Objective, v) = o.offset .+ squash.(o.shift .+ o.gain .* v, o.linear, o.logistic, o.soft)
by_output(losses) = vec(mean(losses; dims = 2))

"The target of a point estimator has two halves: what the link is to give, and the parameters in their own units."
errors(o::Objective, v, y) = link(o, v) .- y[1:length(o.sd), :]
truth(o::Objective, y) = y[(length(o.sd) + 1):end, :]

miss(e, θ, sd, rate) = sd * e + θ * expm1(rate * e)

"It is told whether `rate` is positive, since a dual number that is zero can compare as greater than zero."
deviance(e, rate, is_logged::Bool) = is_logged ? 2 * (expm1(-rate * e) + rate * e) / rate^2 : e * e

# `head` is the estimator without its summary network, and `t` the summaries.
loss(o::Objective{:absolute}, head, t, y) = by_output(abs.(errors(o, head(t), y)))
loss(o::Objective{:squared}, head, t, y) = by_output(deviance.(errors(o, head(t), y), o.rate, o.rate .> 0))
loss(::Objective{:crossentropy}, head, t, y) = Flux.logitcrossentropy(head(t), y; agg = by_output)
loss(::Objective{:density}, head, t, y) = -by_output(logdensity(head, head.q, y, t))

logdensity(head, q, θ, t) = head((t, θ))

# Upstream's takes the logarithm of the weights, which turns NaN once an unused component's has underflowed.
function logdensity(head, q::GaussianMixture, θ, t)
    layers = q.inference_network.layers
    hidden = Chain(Base.front(layers))(t)
    weights, means, deviations = last(layers).layers
    μ = reshape(means(hidden), q.d, q.num_components, :)
    σ = reshape(max.(deviations(hidden), 1.0f-6), size(μ))
    normal = -abs2.((reshape(θ, q.d, 1, :) .- μ) ./ σ) ./ 2 .- log.(σ) .- log(2.0f0 * π) / 2
    return logsumexp(logsoftmax(weights.layers[1](hidden)) .+ dropdims(sum(normal; dims = 1); dims = 1); dims = 1)
end

misses(o::Objective, v, y) = miss.(errors(o, v, y), truth(o, y), o.sd, o.rate)
loss(o::Objective{:tanh}, head, t, y) = by_output(tanh.(sum(o.level .* abs.(misses(o, head(t), y)); dims = 1)))

# Upstream's quantileloss misreads a batch that has as many data sets as there are levels.
function loss(o::Objective{:quantile}, head, t, y)
    error = link(o, head(t)) .- y
    return by_output(relu.(error) .- o.level .* error)
end

function loss(::Objective{:contrast}, head, t, y)
    d = size(y, 1) ÷ 2
    return by_output(softplus.(-head(t, y[1:d, :])) .+ softplus.(head(t, y[(d + 1):end, :]))) ./ 2
end

function loss(o::Objective{:source}, head, t, y)
    value = o.source(truth(o, y) .+ misses(o, head(t), y), truth(o, y))
    value isa Real || error("the loss must return one number, such as a mean; got a $(typeof(value))")
    return [value]
end

"The loss, and the gradients of `factor` times its mean for the head and for the summaries."
function differentiate_by_zygote(o::Objective, head, t, y, factor::Float64)
    losses, back = pullback((head, t) -> loss(o, head, t, y), head, t)
    return losses, back(fill!(similar(losses), factor / length(losses)))...
end

differentiate(o::Objective, head, t, y, factor::Float64) = differentiate_by_zygote(o, head, t, y, factor)

# Point estimators, classifiers and the default posterior do without Zygote, and so start at once.
const Plain = Union{(Objective{kind} for kind in (:absolute, :squared, :tanh, :crossentropy, :gaussians))...}

function differentiate(o::Plain, ::typeof(identity), t, y, factor::Float64)
    losses = loss(o, identity, t, y)
    return losses, nothing, slope(o, t, y) .* Float32(factor / (length(losses) * size(t, 2)))
end

function link_slope(o::Objective, v)
    s = sigmoid.(o.shift .+ o.gain .* v)
    return @. o.gain * (o.linear + o.logistic * s * (1 - s) + o.soft * s)
end

deviance_slope(e, rate) = rate > 0 ? -2 * expm1(-rate * e) / rate : 2 * e

slope(o::Objective{:absolute}, v, y) = sign.(errors(o, v, y)) .* link_slope(o, v)
slope(o::Objective{:squared}, v, y) = deviance_slope.(errors(o, v, y), o.rate) .* link_slope(o, v)
slope(::Objective{:crossentropy}, v, y) = softmax(v) .- y

function slope(o::Objective{:tanh}, v, y)
    off = misses(o, v, y)
    outer = 1 .- tanh.(sum(o.level .* abs.(off); dims = 1)) .^ 2
    return outer .* o.level .* sign.(off) .* (o.sd .+ o.rate .* (truth(o, y) .+ off)) .* link_slope(o, v)
end
