# A network from the user's source, out of reach of any code that runs later.
#
# It is built again in a module of its own, from source that stands alone and from the values that its functions' global
# variables had. These "constants" are bytes: the names on one line, then the numbers that each of them holds.

const BUILT = Dict{Tuple{String, Vector{UInt8}}, Any}()
const OUTLINES = Dict{Tuple{String, Vector{UInt8}}, Dict{Symbol, String}}()  # Of what the session had.

"Run `source` in the session. Returns its value, the source that stands alone, and the global names in its functions."
function juliaeval(source::String)
    before = length(STATEMENTS)
    value = quietly(() -> run_in_session(source))
    return value, standalone(STATEMENTS, source, length(STATEMENTS) - before)...
end

member_source(source::String, j::Int) = "include_string(@__MODULE__, $(repr(source))).estimators[$j]"

"The constants of `network`, a value of the session's whose functions look up `names`."
function capture(@nospecialize(network), source::String, names::Names)
    space = session()
    has_code = any(part -> parentmodule(typeof(part)) === space, parts(network))
    is_variable(name) = owns(space, name) && !(global_value(space, name) isa Type)
    variables = has_code ? sort!(filter(is_variable, collect(names))) : Symbol[]
    buffer = IOBuffer()
    isempty(variables) || println(buffer, join(variables, " "))
    for name in variables
        value = global_value(space, name)
        foreach(store -> write(buffer, store), is_scalar(value) ? [value] : stores(value))
    end
    constants = take!(buffer)
    OUTLINES[source, constants] = outlines(network, space, variables)
    has_code && :Main in names && (OUTLINES[source, constants][:Main] = "a variable outside the session")
    return copy(constants)
end

is_scalar(@nospecialize(x)) = x isa Union{Bool, Int32, Int64, Float32, Float64}
is_store(@nospecialize(x)) = x isa Union{BitArray, Array{<:Number}} && isbitstype(eltype(x))
stores(@nospecialize(x)) = filter!(is_store, parts(x))

"Give the global variables of `space` the values in `constants`, and return their names."
function restore!(space::Module, constants::Vector{UInt8})
    buffer = IOBuffer(constants)
    variables = Symbol.(split(readline(buffer)))
    for name in variables
        value = global_value(space, name)
        if is_scalar(value)
            kept = read(buffer, typeof(value))
            kept === value || Core.eval(space, :($name = $kept))
        else
            foreach(store -> read!(buffer, store), stores(value))
        end
    end
    return variables
end

"`x` as text, without the values that an estimator keeps as its weights."
function outline(@nospecialize(x))
    lines = map(parts(x)) do part
        part isa Weights && return string(eltype(part), size(part))
        part isa Ptr && return string(rand(Random.RandomDevice(), UInt))  # Memory outside Julia matches nothing.
        part isa Union{Number, AbstractString, Symbol, Char} && return repr(part)
        part isa AbstractArray{<:Number} && isempty(children(part)) && return repr(part)
        return filter(!isdigit, string(nameof(typeof(part))))  # Closures are numbered as they come.
    end
    return join(lines, "\n")
end

function outlines(@nospecialize(network), space::Module, variables::Vector{Symbol})
    result = Dict{Symbol, String}(name => outline(global_value(space, name)) for name in variables)
    result[Symbol("the network")] = outline(network)
    return result
end

function run_alone(source::String, seed::Int)
    space = workspace()
    return with_rng(() -> quietly(() -> include_string(space, source, "juliaeval")), Random.Xoshiro(seed)), space
end

function build(source::String, constants::Vector{UInt8})
    network, space = run_alone(source, 0)
    rebuilt = Base.invokelatest(outlines, network, space, restore!(space, constants))
    for (name, original) in get(OUTLINES, (source, constants), ())
        get(rebuilt, name, nothing) == original && continue
        error(
            "running the source again does not give $name as it was, so an estimator cannot keep it. " *
            "Let the source alone define it, and hold any random numbers in arrays",
        )
    end
    return network
end

"The network itself. Only copies of it are handed on."
function original(source::String, constants::Int)
    bytes = fetch_array(UInt8, constants)
    return get!(() -> build(source, bytes), BUILT, (source, bytes))
end

"A copy in single precision."
function single(@nospecialize(x))
    return any(array -> eltype(array) == Float64, arrays(x)) ? deepcopy(f32(x)) : deepcopy(x)
end

initial_weights(source::String, seed::Int) = Base.invokelatest(flattened ∘ arrays, first(run_alone(source, seed)))

"The estimator that `text` makes. There, `network` is a copy of `source`, which is a network or `nothing`."
function estimator_from(text::String, @nospecialize(source), weights::Int)
    network = QuoteNode(single(source))
    estimator = quietly(() -> Core.eval(@__MODULE__, :(let network = $network; $(Meta.parse(text)) end)))
    values, outer = fetch_array(Float32, weights), arrays(estimator, outer_children)
    fill_from!(length(values) == sum(length, outer; init = 0) ? outer : arrays(estimator), values)
    return estimator
end

as_estimator(@nospecialize(x)) = x isa AnyEstimator ? x : PointEstimator(x, identity)
trial_network(@nospecialize(source)) = Network(as_estimator(single(source)), identity, true)

"The shape of the output for some data sets, then the shape of each array; a line each."
function inspect(@nospecialize(source), rows::Int, m::Int, X::Int)
    net = trial_network(source)
    output, K = evaluate(net, rows, m, X, false), length(fetch_array(Int, m))
    size(output)[end] == K || error("$K data sets give an output of size $(size(output))")
    return join([join(shape, " ") for shape in [size(output)[1:(end - 1)], size.(net.arrays)...]], "\n")
end

"Refuse a network whose answers its weights do not fix. The data are two data sets."
function check_repeatable(@nospecialize(source), rows::Int, m::Int, X::Int)
    net = trial_network(source)
    all(array -> eltype(array) <: Real, net.trained) || error("the network has complex weights, which cannot be saved")
    if !allunique(UInt(pointer(array)) for array in arrays(source) if !isempty(array))
        error("two of the network's arrays share memory, as after `reshape`; tie weights as `W` and `W'` instead")
    end
    data = packed(net, rows, m, X)
    answer(data) = with_rng(() -> copy(outputs(net, data, false)[:, 1]), Random.Xoshiro(hash(data.rows)))
    same(a, b) = isapprox(a, b; rtol = 1.0e-4, nans = true) || isequal(a, b)
    expected = answer(data)

    others = copy(data.rows)
    selectdim(others, ndims(others), last(spans(data.m))) .*= 0.5f0
    if !same(answer(Packed(others, data.m, data.X)), expected)
        error("the network's answer for a data set depends on chance, on earlier calls or on the other data sets in a batch")
    end

    # The copy that is evaluated must not see a change in the original.
    own = filter!(array -> eltype(array) <: AbstractFloat, arrays(source))
    kept = copy.(own)
    try
        foreach(array -> array .*= 2, own)
        same(answer(data), expected) && return nothing
    finally
        foreach(copyto!, own, kept)
    end
    error("a function in the network reaches the network's weights through a global variable; bind it with `let` instead")
end
