# Julia source: the user's, and that which the Python package writes for its own networks.

function workspace()
    space = Module(:Workspace)
    Core.eval(space, :(using NeuralEstimators, Flux))
    for (name, value) in pairs((; mean, logmean, NormalisedConv))
        Core.eval(space, :($name = $value))
    end
    return space
end

"Upstream's constructors log advice that does not apply here."
quietly(f) = Logging.with_logger(f, Logging.ConsoleLogger(stderr, Logging.Warn))
run_source(space::Module, source::String) = quietly(() -> include_string(space, source, "juliaeval"))

const SESSION = Ref{Module}()
const STATEMENTS = Tuple{String, Set{Symbol}, Set{Symbol}}[]  # All that has run there: its text, what it sets and reads.
const VALUES = Dict{String, Any}()                            # The value of each source that stands alone.

session() = isassigned(SESSION) ? SESSION[] : (SESSION[] = workspace())
value_of(source::String) = get!(() -> single(run_source(workspace(), source)), VALUES, source)
loss_from(source::String) = get!(() -> run_source(session(), source), VALUES, source)
single(@nospecialize(x)) = any(array -> eltype(array) == Float64, arrays(x)) ? Base.invokelatest(f32, x) : x

symbols(x) = x isa Symbol ? Set([x]) : mapreduce(symbols, union!, x isa Expr ? x.args : (); init = Set{Symbol}())

"The names that a statement gives a value to."
function targets(x)
    x isa Expr || return Set{Symbol}()
    name(x) = x isa Expr && x.head != :tuple && !isempty(x.args) ? name(x.args[1]) : symbols(x)
    x.head in (:(=), :function) && return name(x.args[1])
    x.head == :struct && return name(x.args[2])
    inner = mapreduce(targets, union!, x.args; init = Set{Symbol}())
    if x.head == :macrocall || (x.head == :call && endswith(string(x.args[1]), '!'))  # These may change their arguments.
        union!(inner, (part for part in x.args[2:end] if part isa Symbol))
    end
    return inner
end

"Run `source` in the session. Returns its value, and the source with the earlier statements that it depends on."
function juliaeval(source::String)
    value = run_source(session(), source)
    earlier, needed, set, position = length(STATEMENTS), Set{Symbol}(), Set{Symbol}(), 1
    while position <= ncodeunits(source)
        statement, next = Meta.parse(source, position)
        assigns = Meta.isexpr(statement, :(=)) && statement.args[1] isa Symbol
        reads = symbols(assigns ? statement.args[2] : statement)
        writes = Meta.isexpr(statement, (:using, :import)) ? Set([:using]) : targets(statement)
        push!(STATEMENTS, (strip(source[position:prevind(source, next)]), writes, reads))
        union!(needed, setdiff(reads, set))
        assigns && union!(set, writes)
        position = next
    end
    for (text, writes, reads) in reverse(STATEMENTS[1:earlier])
        :using in writes || !isdisjoint(writes, needed) || continue
        source = text * "\n" * source
        startswith(text, r"(\s*#.*\n)*\s*\w+\s*=[^=]") && setdiff!(needed, writes)
        union!(needed, reads)
    end
    return value, source
end

first_layers(x) =
    x isa Chain ? first_layers(first(layer for layer in x.layers if layer !== Flux.flatten)) :
    x isa Parallel ? mapreduce(first_layers, vcat, x.layers) :
    x isa SkipConnection ? first_layers(x.layers) :
    x isa DeepSet && x.S in (nothing, samplesize, logsamplesize, invsqrtsamplesize) ? first_layers(x.ψ) : Any[x]

last_layer(x) =
    x isa Chain ? last_layer(last(x.layers)) :
    x isa DeepSet ? last_layer(x.ϕ) :
    x isa PointEstimator ? last_layer(x.inference_network === identity ? x.summary_network : x.inference_network) : x

"""
What Python needs to know of a value, as text: its kind, the number of axes that it convolves over, whether it has a
DeepSet, whether its input and its output may be standardised, and its levels or its number of members.
"""
function describe(@nospecialize(x), source::String)
    x isa Ensemble && return "Ensemble 0 false false false $(length(x.estimators))"
    x isa QuantileEstimator && !isnothing(x.i) && error("a QuantileEstimator of a full conditional is not supported")
    known = x isa Union{PointEstimator, IntervalEstimator, QuantileEstimator, PosteriorEstimator, RatioEstimator}
    all_parts = x isa Union{AbstractArray, Tuple, NamedTuple, AbstractDict} ? Any[] : parts(x)
    network = !(x isa NeuralEstimator) && any(part -> part isa Union{Dense, Conv, CrossCor, DeepSet}, all_parts)
    known || network || return ""
    VALUES[source] = single(deepcopy(x))
    kind = x isa PosteriorEstimator ? nameof(typeof(x.q)) : known ? nameof(typeof(x)) : :Network
    ranks = [ndims(part.weight) - 2 for part in all_parts if part isa Union{Conv, CrossCor, NormalisedConv}]
    linear_input = all(layer -> layer isa Union{Dense, Conv, CrossCor}, first_layers(known ? x.summary_network : x))
    final = last_layer(x)
    linear_output = final isa Dense ? final.σ === identity :
        x isa IntervalEstimator ? x.c === identity : known && final === x
    deepset = any(part -> part isa DeepSet, all_parts)
    probs = hasproperty(x, :probs) ? x.probs : []
    return join([kind, get(ranks, 1, 0), deepset, linear_input, linear_output, probs...], " ")
end

"The shape of the output for one data set of `rows`, then the shape of each array; a line each."
function inspect(source::String, rows::Int, m::Int, X::Int)
    x = value_of(source)
    net = Base.invokelatest(Network, x isa NeuralEstimator ? x : PointEstimator(x, identity), false)
    output = Base.invokelatest(evaluate, net, rows, m, X, false)
    return join([join(shape, " ") for shape in [size(output)[1:(end - 1)], size.(net.arrays)...]], "\n")
end

function initial_weights(source::String, seed::Int)
    return flattened(arrays(with_rng(() -> run_source(workspace(), source), Random.Xoshiro(seed))))
end

"The estimator that `text` makes. There, `network` is a copy of the value of `source`, if there is one."
function estimator_from(text::String, source::String, weights::Int)
    network = isempty(source) ? nothing : deepcopy(value_of(source))
    estimator = quietly(() -> Core.eval(@__MODULE__, :(let network = $(QuoteNode(network)); $(Meta.parse(text)) end)))
    fill_from!(arrays(estimator), fetch_array(Float32, weights))
    return estimator
end

member_source(source::String, j::Int) = "include_string(@__MODULE__, $(repr(source))).estimators[$j]"
ensemble(members...) = Ensemble([members...])

"The estimator with its outputs kept between the two rows of `bounds`."
function compressed(e, bounds::Int)
    ends = fetch_array(Float32, bounds)
    c = Compress(ends[1, :], ends[2, :])
    e isa IntervalEstimator && return IntervalEstimator(e.summary_network, e.u, e.v, c, e.probs, e.g)
    return PointEstimator(e.summary_network, e.inference_network === identity ? c : Chain(e.inference_network, c))
end
