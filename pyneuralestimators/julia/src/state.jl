# States in the R package's layout: BSON with `Flux.state(estimator)` under the key `model_state`.

"The state, with the version of Flux beside it, since that decides what a `LayerNorm`'s `eps` means."
function state_bytes(estimator)
    buffer = IOBuffer()
    BSON.bson(buffer, Dict(:model_state => Flux.state(estimator), :flux_version => string(pkgversion(Flux))))
    return take!(buffer)
end

const ELEMENTS = Dict(string(T) => T for T in (Float16, Float32, Float64, Int32, Int64))

struct State
    fields::Vector{String}    # for each numeric array, its field's name and its shape
    values::Vector{Float32}
    settings::Vector{String}  # for each convolution, pooling and LayerNorm, what its arrays do not show
end

read_state(path::String) = parse_state(BSON.parse(path))
own_state(estimator) = parse_state(BSON.parse(IOBuffer(state_bytes(estimator))))

"""
The lines of `State.fields`, the values, the lines of `State.settings`, and the version of Flux if it is recorded.

`BSON.parse` gives plain dictionaries. `BSON.load` would go on to build the types that the file names, which runs code.
"""
function parse_state(document)
    haskey(document, :model_state) || error("it has no model_state; its keys are $(join(keys(document), ", "))")
    state = State([], [], [])
    read_node!(state, document[:model_state], "model_state", Base.IdSet{Any}())
    return join(state.fields, "\n"), state.values, join(state.settings, "\n"), get(document, :flux_version, "")
end

"The type of a closure may have no name."
type_name(node) = last(get(node[:type], :name, [""]))

function read_node!(state::State, @nospecialize(node), name::String, seen)
    node isa Vector{Any} && return foreach(item -> read_node!(state, item, name, seen), node)
    node isa AbstractDict && !(node in seen) || return
    push!(seen, node)
    if node[:tag] == "array" && node[:data] isa Vector{UInt8}
        element = get(ELEMENTS, type_name(node), nothing)
        isnothing(element) && return
        push!(state.fields, join([name; node[:size]], " "))
        append!(state.values, reinterpret(element, node[:data]))
    elseif node[:tag] == "struct" && type_name(node) == "NamedTuple"
        names = [field[:name] for field in node[:type][:params][1][:data]]
        read_settings!(state, Dict{String, Any}(zip(names, node[:data])))
        foreach((item, field) -> read_node!(state, item, field, seen), node[:data], names)
    elseif node[:tag] in ("tuple", "array")
        read_node!(state, node[:data], name, seen)
    end
end

function read_settings!(state::State, layer::Dict{String, Any})
    if haskey(layer, "diag") && haskey(layer, "ϵ")
        eps = layer["ϵ"]  # BSON holds a Float32 as a struct of bytes.
        push!(state.settings, "LayerNorm $(eps isa Real ? eps : only(reinterpret(Float32, eps[:data])))")
    elseif haskey(layer, "pad") && haskey(layer, "stride")
        sizes(name) = Tuple(layer[name][:data])
        stride, pad = sizes("stride"), sizes("pad")
        pad = length(pad) == length(stride) ? Tuple(repeat(collect(pad); inner = 2)) : pad
        options = ["stride = $stride", "pad = $pad"]
        haskey(layer, "k") && pushfirst!(options, "window = $(sizes("k"))")
        haskey(layer, "dilation") && any(!=(1), sizes("dilation")) && push!(options, "dilation = $(sizes("dilation"))")
        mode = haskey(layer, "pad_mode") ? layer["pad_mode"][:name] : "zeros"
        mode == "zeros" || push!(options, "pad_mode = :$mode")
        push!(state.settings, join(options, ", "))
    end
end

"Overwrite the arrays that `own_state` lists."
function set_state!(estimator, address::Int)
    listed = filter!(array -> eltype(array) in values(ELEMENTS), arrays(Flux.state(estimator), children))
    fill_from!(listed, fetch_array(Float32, address))
    return estimator
end
