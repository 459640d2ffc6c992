# States in the R package's layout: BSON with `Flux.state(estimator)` under the key `model_state`.

function state_bytes(estimator)
    buffer = IOBuffer()
    BSON.bson(buffer, Dict(:model_state => Flux.state(estimator)))
    return take!(buffer)
end

const ELEMENTS = Dict(string(T) => T for T in (Float16, Float32, Float64, Int32, Int64))

"""
The numeric arrays of a state: a line for each with its field's name and its shape, and all their values.

`BSON.parse` gives plain dictionaries. `BSON.load` would go on to build the types that the file names, which runs code.
"""
function read_state(path::String)
    document = BSON.parse(path)
    haskey(document, :model_state) || error("it has no model_state; its keys are $(join(keys(document), ", "))")
    lines, values, seen = String[], Float32[], Base.IdSet{Any}()
    function walk(node, name)
        node isa Vector{Any} && return foreach(item -> walk(item, name), node)
        node isa AbstractDict && !(node in seen) || return
        push!(seen, node)
        if node[:tag] == "array" && node[:data] isa Vector{UInt8}
            element = get(ELEMENTS, last(node[:type][:name]), nothing)
            isnothing(element) && return
            push!(lines, join([name; node[:size]], " "))
            append!(values, reinterpret(element, node[:data]))
        elseif node[:tag] == "struct" && last(node[:type][:name]) == "NamedTuple"
            foreach((item, field) -> walk(item, field[:name]), node[:data], node[:type][:params][1][:data])
        elseif node[:tag] in ("tuple", "array")
            walk(node[:data], name)
        end
    end
    walk(document[:model_state], "model_state")
    return join(lines, "\n"), values
end
