# The thin layer's side of `ne.jl`: Julia values from Python's, and calls of upstream's own functions.

is_exported(name::String) = Symbol(name) in names(NeuralEstimators) && isdefined(NeuralEstimators, Symbol(name))

function exported(name::String)
    supply_missing_import()
    return getglobal(NeuralEstimators, Symbol(name))
end

apply_to(@nospecialize(f), @nospecialize(arguments), @nospecialize(keywords)) = f(arguments...; keywords...)

float_array(address::Int) = fetch_array(Float64, address)
single_array(address::Int) = fetch_array(Float32, address)
integer_array(address::Int) = fetch_array(Int, address)
append(items::Union{Nothing, Vector{Any}}, @nospecialize(item)) = push!(something(items, Any[]), item)
vector_of(items) = isnothing(items) ? Any[] : [item for item in items]  # with the narrowest type of element
tuple_of(items) = Tuple(vector_of(items))
named_tuple(names::String, items) = NamedTuple{Tuple(Symbol.(split(names)))}(tuple_of(items))
adam(rate::Float64) = Optimisers.Adam(rate)
seed!(seed::Int) = (Random.seed!(seed); nothing)

"A number that follows from the state of Julia's generator, and leaves that as it is."
peek_seed() = rand(copy(Random.default_rng()), UInt32)

"A Python function, which takes a box for its result and then its arguments, as a Julia function."
function callback(f)
    return function (arguments...)
        box = Ref{Any}()
        f(box, arguments...)
        return box[]
    end
end
set_box!(box::Ref, @nospecialize(value)) = (box[] = value; nothing)

"Data sets from their values end to end, and a column of `shapes` for each."
function datasets(values::Int, shapes::Int)
    data, sizes = fetch_array(Float32, values), fetch_array(Int, shapes)
    runs = spans(vec(prod(sizes; dims = 1)))
    return [reshape(data[run], shape...) for (run, shape) in zip(runs, eachcol(sizes))]
end

"The replicates of data sets that have one each, as the one array that a network with no DeepSet takes."
joined(sets::Vector) = reshape(reduce(vcat, map(vec, sets)), Base.front(size(first(sets)))..., :)

has_deepset(@nospecialize(estimator)) = holds(estimator, DeepSet)
is_sets(@nospecialize(Z)) = Z isa AbstractVector && !(eltype(Z) <: Union{Missing, Number})

"""
Whether data that are a Julia value already are one bare data set for a DeepSet, and the data as a vector if so.
Upstream 0.2.1 would cut such a data set into pieces of 32 replicates, and estimate from each.
"""
function as_sets(@nospecialize(estimator), @nospecialize(Z))
    if Z isa Tuple
        single, sets = as_sets(estimator, first(Z))
        return single, (sets, Base.tail(Z)...)
    end
    single = (Z isa AbstractArray{<:Number} || nameof(typeof(Z)) == :GNNGraph) && has_deepset(estimator)
    return single, single ? [Z] : Z
end

count_sets(@nospecialize(Z)) = Flux.numobs(Z isa Tuple ? first(Z) : Z)
count_replicates(@nospecialize(Z)) = is_sets(Z) ? numberreplicates(only(Z)) : 1
is_network(@nospecialize(x)) = x isa AnyEstimator || !isempty(kind(x))
is_finite(@nospecialize(x)) = all(array -> all(value -> isfinite(Float32(value)), array), arrays(x, children))

"The estimator itself, or the first member of an ensemble or a piecewise estimator."
first_member(@nospecialize(x)) = x isa Union{Ensemble, PiecewiseEstimator} ? first_member(first(x.estimators)) : x

function member_kind(@nospecialize(x))
    member = first_member(as_estimator(x))
    return member isa QuantileEstimator && !isnothing(member.i) ? "conditional" : string(nameof(typeof(member)))
end

levels(@nospecialize(x)) = Vector{Float64}(hasproperty(first_member(x), :probs) ? first_member(x).probs : [])

function is_gaussian_flow(@nospecialize(x))
    return any(part -> part isa NormalisingFlow && part.d == 1, parts(x))
end

"Why the network does not take one data set of this shape, or `\"\"` if it does."
function objection(@nospecialize(estimator), sets::Vector, @nospecialize(X))
    member = first_member(as_estimator(estimator))
    input = has_deepset(member) ? sets : joined(sets)
    if !isnothing(X) && member_kind(member) != "conditional"
        input = (input, X)
    end
    network = member isa PointEstimator ? member : summarynetwork(member)
    try
        output = with_rng(() -> network(input), Random.Xoshiro(0))
        return ndims(output) == 2 && size(output, 2) == 1 ? "" : "it gives an output of size $(size(output))"
    catch error
        error isa InterruptException && rethrow()
        return first(split(sprint(showerror, error), '\n'))
    end
end

"Upstream's `train`, on a copy. Returns the result, and whether it differs from the start."
function train_copy(@nospecialize(estimator), @nospecialize(arguments), @nospecialize(keywords))
    start = as_estimator(estimator)
    if start isa Ensemble && !applicable(train, start, arguments...)  # In 0.2.1, two methods claim fixed data.
        result = Base.invoke(train, Tuple{Ensemble, Vararg{Any}}, deepcopy(start), arguments...; keywords...)
    else
        result = train(deepcopy(start), arguments...; keywords...)
    end
    return result, !isequal(flattened(arrays(result)), flattened(arrays(start)))
end

"Upstream's `encodedata` of a vector, whose gaps are NaN: the filled values, and then the mask."
function encoded(values::Int, c::Float64)
    return encodedata(Union{Missing, Float64}[isnan(z) ? missing : z for z in fetch_array(Float64, values)]; c)
end

"A result as one plain array, with any vector of arrays along a new last axis. Otherwise `nothing`."
function numeric(@nospecialize(x))
    x isa AbstractArray{<:Real} && return Array{Float64}(x)
    x isa AbstractVector{<:AbstractArray{<:Real}} && allequal(map(size, x)) && return stack(numeric, x)
    return nothing
end

column_names(table) = join(propertynames(table), "\n")

"A column of numbers; or for one of text, the number of each entry among the distinct ones, from 0, and those."
function column(table, name::String)
    values = getproperty(table, Symbol(name))
    eltype(values) <: Real && return collect(values), nothing
    distinct = unique(values)
    return Vector{Int}(indexin(values, distinct)) .- 1, Tuple(string.(distinct))
end
