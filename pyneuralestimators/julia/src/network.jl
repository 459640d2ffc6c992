# The engine interface: see `engines.base.Trainable` in the Python package.

mutable struct Network
    estimator::Any
    body::Any           # from the data to the summaries, or to the estimates of a point estimator
    head::Any           # from those to the rest
    device::Any
    arrays::Vector{Any}
    trained::Vector{Any}
    places::Vector{UnitRange{Int}}  # those of the trained arrays in a gradient
    generators::Vector{Any}
    tape::Tape
    deepset::Bool
    fast::Bool          # whether it takes the steps of backprop.jl, and not those of whole.jl
    separable::Bool     # whether a batch may be cut into pieces
    losses::Dict{String, Any}
    world::UInt         # methods that are defined after this do not change what it answers
end

"`fast` allows the fast steps, which are taken only if the whole network is known to them."
function Network(@nospecialize(estimator), @nospecialize(device), fast::Bool)
    fast = fast && is_known(estimator)
    separable = fast && !holds(estimator, BatchNorm)
    leave_training_mode!(estimator)
    estimator, stored = on_device(device, estimator, arrays(estimator))
    if !(estimator isa PointEstimator)
        body, head = summarynetwork(estimator), setsummarynetwork(estimator, identity)
    elseif fast
        body, head = Chain(Any[estimator.summary_network, estimator.inference_network]), identity
    else
        body, head = estimator, identity
    end
    if fast  # Optimisers.jl would compile for each type of network.
        trained = filter!(array -> eltype(array) <: AbstractFloat, arrays(estimator, trainable_children))
    else
        trained = Base.inferencebarrier(trainables)(estimator, stored)
    end
    generators = filter!(part -> part isa Random.AbstractRNG && part !== Random.default_rng(), parts(estimator))
    places = places_of(trained, stored)
    deepset, world = holds(body, DeepSet), Base.get_world_counter()
    return Network(
        estimator, body, head, device, stored, trained, places, generators, Tape(), deepset, fast, separable, Dict(), world
    )
end

"A gradient is laid out as the `stored` arrays are. Any trained array that only wraps one of those follows them."
function places_of(trained::Vector{Any}, stored::Vector{Any})
    all_arrays = vcat(stored, filter(array -> !any(own -> own === array, stored), trained))
    place = IdDict{Any, UnitRange{Int}}(zip(all_arrays, spans(Int[length(array) for array in all_arrays])))
    return UnitRange{Int}[place[array] for array in trained]
end

"A layer that was made with `active = true` would train while it is evaluated. Upstream's `estimate` resets it too."
function leave_training_mode!(@nospecialize(estimator))
    for part in parts(estimator)
        part isa Union{Dropout, AlphaDropout, BatchNorm, InstanceNorm} && part.active === true && testmode!(part, :auto)
    end
end

is_fast(net::Network) = net.fast
weights(net::Network) = flattened(net.arrays)
set_weights!(net::Network, address::Int) = fill_from!(net.arrays, fetch_array(Float32, address))
is_separable(net::Network) = net.separable
gradient_size(net::Network) = max(sum(length, net.arrays; init = 0), maximum(last, net.places; init = 0))

function packed(net::Network, rows::Int, m::Int, X::Int)
    return Packed(net.device(fetch_array(Float32, rows)), fetch_array(Int, m), net.device(fetch_array(Float32, X)))
end

"The data as the network's first layer takes them."
function input(net::Network, data::Packed)
    net.deepset || return data.rows
    return net.fast ? data : deepset_input(data)
end

"The output of `layer`, which is the network's body or starts it."
function through_body(net::Network, @nospecialize(layer), data::Packed)
    return net.fast ? forward(layer, input(net, data), rewind!(net.tape)) : layer(input(net, data))
end

function outputs(net::Network, data::Packed, stop::Bool)
    if !stop
        t = through_body(net, net.body, data)
        return net.head isa Union{IntervalEstimator, QuantileEstimator} ? net.head(t) : t
    end
    summary = summarynetwork(net.estimator)
    summary isa DeepSet || return through_body(net, summary, data)
    net.fast && return Flux.flatten(pooled(summary, data, rewind!(net.tape)))
    return Flux.flatten(DeepSet(summary.ψ, identity, summary.a, nothing)(unpacked(data)))
end

"Upstream's DeepSet compiles anew for each number of data sets, and slowly for a large one, so it gets 32 at a time."
function all_outputs(net::Network, data::Packed, stop::Bool)
    (net.fast || !net.deepset) && return outputs(net, data, stop)
    rows = spans(data.m)
    results = map(Iterators.partition(eachindex(data.m), 32)) do sets
        span = first(rows[first(sets)]):last(rows[last(sets)])
        return outputs(net, Packed(columns(data.rows, span), data.m[sets], data.X[:, sets]), stop)
    end
    return reduce(hcat, results)
end

function evaluate(net::Network, rows::Int, m::Int, X::Int, stop::Bool)
    return Array{Float32}(Base.invoke_in_world(net.world, all_outputs, net, packed(net, rows, m, X), stop))
end

head_outputs(head::RatioEstimator, t, θ) = head(t, θ)

# No public function of upstream gives a mixture's parameters, or a flow's value at given normal draws.
function head_outputs(head::PosteriorEstimator, t, u)
    return head.q isa GaussianMixture ? head.q.inference_network(t) : NeuralEstimators.inverse(head.q, u, t)
end

function conditional(net::Network, summaries::Int, values::Int)
    t, x = net.device(fetch_array(Float32, summaries)), net.device(fetch_array(Float32, values))
    return Array{Float32}(Base.invoke_in_world(net.world, head_outputs, net.head, t, x))
end

function density(net::Network, summaries::Int, values::Int)
    t, θ = net.device(fetch_array(Float32, summaries)), net.device(fetch_array(Float32, values))
    return vec(Array{Float32}(Base.invoke_in_world(net.world, logdensity, net.head, net.head.q, θ, t)))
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
    custom = isempty(source) ? nothing : get!(() -> loss_from(source), net.losses, source)
    o = objective(Symbol(kind), net.device(fetch_array(Float32, table)), custom)
    for (i, generator) in enumerate(net.generators)  # Dropout on a device has its own.
        Random.seed!(generator, seed ⊻ i)
    end
    return Block(packed(net, rows, m, X), net.device(fetch_array(Float32, target)), o, Random.Xoshiro(seed), false)
end

total(b::Block) = Vector{Float64}(Array(b.total))

"The data sets `first + 1` to `last`, whose rows follow the row `start`, and their targets."
function piece(b::Block, first::Int, last::Int, start::Int)
    sets = (first + 1):last
    m = b.data.m[sets]
    return Packed(columns(b.data.rows, start .+ (1:sum(m))), m, b.data.X[:, sets]), b.target[:, sets]
end

function add_risk!(net::Network, b::Block, first::Int, last::Int, start::Int)
    data, y = piece(b, first, last, start)
    b.total = b.total .+ loss(b.objective, net.head, through_body(net, net.body, data), y) .* size(y, 2)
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

"Add to the tape `factor` times the gradient of the loss, summed over a piece."
function add_gradient!(net::Network, b::Block, first::Int, last::Int, start::Int, factor::Float64)
    data, y = piece(b, first, last, start)
    find! = net.fast ? fast_gradient! : Base.inferencebarrier(whole_gradient!)
    losses = with_rng(b.rng) do
        find!(net.tape, net.body, net.head, b.objective, input(net, data), y, factor * size(y, 2))
    end
    b.total = b.total .+ losses .* size(y, 2)
    return nothing
end

"Move the gradient from the tape to the numpy vector of zeros at `address`."
function take_gradient!(net::Network, address::Int)
    gradient = numpy_memory(Float32, address)
    for (array, place) in zip(net.trained, net.places)
        haskey(net.tape.gradients, array) && copyto!(gradient, first(place), net.tape.gradients[array], 1, length(place))
    end
    empty!(net.tape.gradients)
    return nothing
end

function subtract!(net::Network, address::Int)
    change = net.device(numpy_memory(Float32, address))
    for (array, place) in zip(net.trained, net.places)
        subtract!(array, change, place)
    end
end

subtract!(array, change, place) = (vec(array) .-= view(change, place); nothing)
