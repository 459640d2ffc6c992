# The engine interface: see `engines.base.Network` in the Python package.

mutable struct Network
    estimator::Any
    body::Any           # from the data to the summaries, or to the estimates of a point estimator
    head::Any           # from those to the rest
    device::Any
    arrays::Vector{Any}
    trained::Vector{Any}
    adam::Any
    tape::Tape
    separable::Bool     # whether a batch may be cut into pieces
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
    separable = !gpu && !any(part -> part isa BatchNorm, parts(estimator))
    return Network(estimator, body, head, device, arrays(estimator), trained, adam, Tape(), separable)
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
    tape = rewind!(net.tape)
    if stop
        summary = net.estimator.summary_network
        return summary isa DeepSet ? Flux.flatten(pooled(summary, data, tape)) : forward(summary, data, tape)
    end
    t = forward(net.body, data, tape)
    return net.head isa Union{IntervalEstimator, QuantileEstimator} ? net.head(t) : t
end

function evaluate(net::Network, rows::Int, m::Int, X::Int, stop::Bool)
    return Array{Float32}(outputs(net, packed(net, rows, m, X), stop))
end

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

"""
The data sets `first + 1` to `last`, whose rows follow the row `start`, in pieces. Each piece is data and targets.

On the CPU a large batch is cut up, so that its activations stay in the cache. That needs a loss that is a mean over
data sets, and a network that treats each alone.
"""
function pieces(net::Network, b::Block, first::Int, last::Int, start::Int)
    rows, m = b.data.rows, b.data.m
    cells = prod(size(rows)[1:(end - 2)]; init = 1)
    limit = net.separable && isnothing(b.objective.source) ? (cells == 1 ? 2^11 : 2^14 ÷ cells) : typemax(Int)
    result, count = Any[], 0
    for k in (first + 1):last
        count += m[k]
        count >= limit || k == last || continue
        sets = (first + 1):k
        push!(result, (Packed(columns(rows, (start + 1):(start + count)), m[sets], b.data.X[:, sets]), b.target[:, sets]))
        first, start, count = k, start + count, 0
    end
    return result
end

function risk!(net::Network, b::Block, first::Int, last::Int, start::Int)
    for (data, y) in pieces(net, b, first, last, start)
        b.total = b.total .+ loss(b.objective, net.head, forward(net.body, data, rewind!(net.tape)), y) .* size(y, 2)
    end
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

function step!(net::Network, b::Block, first::Int, last::Int, start::Int, rate::Float64, factor::Float64, clip::Float64)
    tape = net.tape
    empty!(tape.gradients)
    with_rng(b.rng) do
        for (data, y) in pieces(net, b, first, last, start)
            t, back = backprop(net.body, data, rewind!(tape), false)
            losses, dhead, dt = differentiate(b.objective, net.head, t, y, factor * size(y, 2) / (last - first))
            gather!(tape, net.head, dhead)
            back(dense(t, dt))
            b.total = b.total .+ losses .* size(y, 2)
        end
    end
    update!(net, rate, Float32(clip))
    return nothing
end

function update!(net::Network, rate::Float64, clip::Float32)
    gradient, runs = zero(net.adam[1]), spans(Int[length(array) for array in net.trained])
    for (array, run) in zip(net.trained, runs)
        haskey(net.tape.gradients, array) && copyto!(gradient, first(run), net.tape.gradients[array], 1, length(run))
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
