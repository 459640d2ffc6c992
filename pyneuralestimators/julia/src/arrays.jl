# A network's arrays, found by reflection. Functors.jl would compile anew for each type of network.

const Weights = DenseArray{<:Real}

const Leaf = Union{Number, AbstractString, Symbol, Module, Type, Random.AbstractRNG, Weights}

"What `x` holds. A transposed, triangular or sparse array holds the plain arrays that store its values."
function children(@nospecialize(x))
    x isa Leaf && return Any[]
    x isa AbstractArray{<:Number} && !(eltype(x) <: AbstractFloat) && return Any[]
    x isa Union{Tuple, AbstractArray} && !(x isa AbstractArray{<:Number}) && return collect(Any, x)
    x isa AbstractDict && return Any[x[key] for key in sort!(collect(keys(x)); by = string)]
    levels = x isa Union{IntervalEstimator, QuantileEstimator} ? :probs : nothing
    return Any[getfield(x, name) for name in fieldnames(typeof(x)) if name !== levels && isdefined(x, name)]
end

"The same, without looking into arrays of numbers or into any field called `probs`."
function outer_children(@nospecialize(x))
    x isa AbstractArray{<:Number} && return Any[]
    hasfield(typeof(x), :probs) || return children(x)
    return filter!(child -> child !== getfield(x, :probs), children(x))
end

function trainable_children(@nospecialize(x))
    plain = x isa Union{Tuple, AbstractArray, Chain, Parallel, DeepSet, PointEstimator} || isempty(children(x))
    return plain ? children(x) : collect(Any, Optimisers.trainable(x))
end

"`x` and all that it holds, depth first, in the order of `Flux.state`. A shared part appears once."
function parts(@nospecialize(x), below = children)
    found, seen, stack = Any[], Base.IdSet{Any}(), Any[x]
    while !isempty(stack)
        part = pop!(stack)
        ismutable(part) && (part in seen ? continue : push!(seen, part))
        push!(found, part)
        append!(stack, reverse!(below(part)))
    end
    return found
end

arrays(@nospecialize(x), below) = Any[part for part in parts(x, below) if part isa Weights]

"The arrays that make up the vector of weights. The inner ones come last, since a saved vector may end before them."
function arrays(@nospecialize(x))
    outer = arrays(x, outer_children)
    seen = Base.IdSet{Any}(outer)
    return append!(outer, (array for array in arrays(x, children) if !(array in seen)))
end

holds(@nospecialize(x), @nospecialize(T::Type)) = any(part -> part isa T, parts(x))

function flattened(list::Vector{Any})
    result = Float32[]
    for array in list
        append!(result, vec(Array(array)))
    end
    return result
end

function fill_from!(list::Vector{Any}, values::Vector{Float32})
    needed, start = sum(length, list; init = 0), 0
    needed == length(values) || error("the network has $needed weights, but the estimator holds $(length(values))")
    for array in list
        copyto!(array, convert(Vector{eltype(array)}, values[start .+ (1:length(array))]))
        start += length(array)
    end
end

"That of a numpy array, reversed. `address` points to its data's address, its rank, and its shape."
function numpy_shape(address::Int)
    header = Ptr{Int}(address)
    return Int[unsafe_load(header, 2 + axis) for axis in unsafe_load(header, 2):-1:1]
end

"The values of a numpy array in place, which are valid only until the call returns."
function numpy_memory(::Type{T}, address::Int) where {T}
    return unsafe_wrap(Vector{T}, Ptr{T}(unsafe_load(Ptr{Int}(address))), prod(numpy_shape(address)))
end

"Copy a numpy array, with its axes reversed."
fetch_array(::Type{T}, address::Int) where {T} = reshape(copy(numpy_memory(T, address)), numpy_shape(address)...)
