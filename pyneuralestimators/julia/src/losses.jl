# See `engines.base.Objective` in the Python package. A loss here is a vector: a mean over data sets for each output.

struct Objective{kind, V, F}
    shift::V
    gain::V
    offset::V
    linear::V
    logistic::V
    soft::V
    mean::V
    sd::V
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

# `head` is the estimator without its summary network, and `t` the summaries.
loss(o::Objective{:absolute}, head, t, y) = NE.mae(link(o, head(t)), y; agg = by_output)
loss(o::Objective{:squared}, head, t, y) = Flux.mse(link(o, head(t)), y; agg = by_output)
loss(::Objective{:crossentropy}, head, t, y) = Flux.logitcrossentropy(head(t), y; agg = by_output)
loss(::Objective{:density}, head, t, y) = -by_output(head((t, y)))

# Upstream's tanhloss calls a function that it never imports.
loss(o::Objective{:tanh}, head, t, y) = by_output(tanh.(sum(o.level .* abs.(link(o, head(t)) .- y); dims = 1)))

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
    value = o.source(o.mean .+ o.sd .* link(o, head(t)), o.mean .+ o.sd .* y)
    value isa Real || error("the loss must return one number, such as a mean; got a $(typeof(value))")
    return [value]
end
