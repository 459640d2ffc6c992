# The engine interface: see `engines.base.Network` in the Python package.

mutable struct Network
    estimator::Any
    body::Any           # from the data to the summaries, or to the estimates of a point estimator
    head::Any           # from those to the rest
    device::Any
    arrays::Vector{Any}
    trained::Vector{Any}
    adam::Any
end

function Network(@nospecialize(estimator), gpu::Bool)
    device = gpu ? gpu_device(; force = true) : identity
    estimator = device(estimator)
    if estimator isa PointEstimator
        body, head = Chain(Any[estimator.summary_network, estimator.inference_network]), identity
    else
        body, head = estimator.summary_network, setsummarynetwork(estimator, identity)
    end
    trained = filter!(array -> eltype(array) <: AbstractFloat, arrays(estimator, trainable_children))
    adam = Optimisers.init(Optimisers.Adam(), device(zeros(Float32, sum(length, trained; init = 0))))
    return Network(estimator, body, head, device, arrays(estimator), trained, adam)
end

"Whether CUDA.jl and cuDNN.jl are installed and have a device."
function cuda()
    any(isnothing ∘ Base.find_package, ("CUDA", "cuDNN")) && return false
    return Core.eval(Module(), :(import CUDA, cuDNN; Base.invokelatest(() -> CUDA.functional())))::Bool
end

weights(net::Network) = flattened(net.arrays)
set_weights!(net::Network, address::Int) = fill_from!(net.arrays, fetch_array(Float32, address))
optimiser(net::Network) = Float32[Array(net.adam[1]); Array(net.adam[2]); net.adam[3]...]

function set_optimiser!(net::Network, address::Int)
    state = fetch_array(Float32, address)
    fill_from!(Any[net.adam[1], net.adam[2]], state[1:(end - 2)])
    net.adam = (net.adam[1], net.adam[2], (state[end - 1], state[end]))
    return nothing
end

function packed(net::Network, rows::Int, m::Int, X::Int)
    return Packed(net.device(fetch_array(Float32, rows)), fetch_array(Int, m), net.device(fetch_array(Float32, X)))
end

function outputs(net::Network, data::Packed, stop::Bool)
    if stop
        summary = net.estimator.summary_network
        return summary isa DeepSet ? Flux.flatten(pooled(summary, data)) : forward(summary, data)
    end
    t = forward(net.body, data)
    return net.head isa Union{IntervalEstimator, QuantileEstimator} ? net.head(t) : t
end

evaluate(net::Network, rows::Int, m::Int, X::Int, stop::Bool) = Array{Float32}(outputs(net, packed(net, rows, m, X), stop))

function conditional(net::Network, summaries::Int, values::Int)
    t, x = net.device(fetch_array(Float32, summaries)), net.device(fetch_array(Float32, values))
    net.head isa RatioEstimator && return Array{Float32}(net.head(t, x))
    q = net.head.q
    return Array{Float32}(q isa GaussianMixture ? q.inference_network(t) : NE.inverse(q, x, t))
end

"Data on the device, with the loss that has been summed over them so far."
mutable struct Block
    data::Packed
    target::AbstractMatrix
    objective::Objective
    rng::Random.Xoshiro
    total::Any
end

function block(net::Network, rows::Int, m::Int, X::Int, target::Int, kind::String, table::Int, source::String, seed::Int)
    o = objective(Symbol(kind), net.device(fetch_array(Float32, table)), isempty(source) ? nothing : loss_from(source))
    return Block(packed(net, rows, m, X), net.device(fetch_array(Float32, target)), o, Random.Xoshiro(seed), false)
end

total(b::Block) = Vector{Float64}(Array(b.total))

"The data sets `first + 1` to `last`, whose rows are `start + 1` to `stop`, and their targets."
function batch(b::Block, first::Int, last::Int, start::Int, stop::Int)
    sets = (first + 1):last
    return Packed(columns(b.data.rows, (start + 1):stop), b.data.m[sets], b.data.X[:, sets]), b.target[:, sets]
end

function risk!(net::Network, b::Block, first::Int, last::Int, start::Int, stop::Int)
    data, y = batch(b, first, last, start, stop)
    b.total = b.total .+ loss(b.objective, net.head, forward(net.body, data), y) .* (last - first)
    return nothing
end

"Run `f` on the stream `rng` in place of the default one, which is what Flux's layers draw from."
function with_rng(f, rng::Random.Xoshiro)
    saved = copy(Random.default_rng())
    copy!(Random.default_rng(), rng)
    try
        return f()
    finally
        copy!(rng, Random.default_rng())
        copy!(Random.default_rng(), saved)
    end
end

function step!(net::Network, b::Block, first::Int, last::Int, start::Int, stop::Int, rate::Float64, factor::Float64, clip::Float64)
    data, y = batch(b, first, last, start, stop)
    grads = Grads()
    t, back = with_rng(() -> backprop(net.body, data, grads, false), b.rng)
    losses, dhead, dt = with_rng(() -> differentiate(b.objective, net.head, t, y, factor), b.rng)
    gather!(grads, net.head, dhead)
    back(dense(t, dt))
    update!(net, grads, rate, Float32(clip))
    b.total = b.total .+ losses .* (last - first)
    return nothing
end

function differentiate(o::Objective, head, t, y, factor::Float64)
    losses, back = Zygote.pullback((head, t) -> loss(o, head, t, y), head, t)
    return losses, back(fill!(similar(losses), factor / length(losses)))...
end

function update!(net::Network, grads::Grads, rate::Float64, clip::Float32)
    gradient, runs = zero(net.adam[1]), spans(Int[length(array) for array in net.trained])
    for (array, run) in zip(net.trained, runs)
        haskey(grads, array) && copyto!(gradient, first(run), grads[array], 1, length(run))
    end
    net.adam, change = adam!(net.adam, gradient, rate, clip)
    for (array, run) in zip(net.trained, runs)
        subtract!(array, change, run)
    end
end

function adam!(state, gradient, rate::Float64, clip::Float32)
    gradient .*= clip ./ max.(sqrt.(sum(abs2, gradient; dims = 1)), clip)  # An array, so a GPU need not wait.
    state, change = Optimisers.apply!(Optimisers.Adam(rate), state, gradient, gradient)
    return state, Broadcast.materialize(change)
end

subtract!(array, change, run) = (vec(array) .-= view(change, run); nothing)
