# Forward and backward passes, one layer at a time.
#
# Zygote compiles for minutes on each new type of `Chain`. Here containers are walked at run time and the common layers
# have rules of their own, so only single layers are ever compiled, and those ahead of time. Zygote takes the other
# layers. Only networks that pass `is_known` come here.
#
# `backprop(layer, x, tape, need)` returns the output and a function. That takes the output's gradient, adds those of
# the weights to `tape`, and returns the input's gradient if `need` is true.

"The gradients of the weights, and memory for large activations that one pass after another uses again."
mutable struct Tape
    gradients::IdDict{Any, Any}
    buffers::Vector{Vector{Float32}}
    used::Int
    patches::Dict{Any, Array{Int32}}  # from `patch_sources`
end
Tape() = Tape(IdDict(), [], 0, Dict())

"Begin a pass. The arrays that the last one was given are no longer valid."
rewind!(tape::Tape) = (tape.used = 0; tape)

scratch(::Tape, x, shape::Int...) = similar(x, shape)
function scratch(tape::Tape, ::Array{Float32}, shape::Int...)
    (tape.used += 1) > length(tape.buffers) && push!(tape.buffers, Float32[])
    length(tape.buffers[tape.used]) < prod(shape) && (tape.buffers[tape.used] = Vector{Float32}(undef, 2 * prod(shape)))
    return unsafe_wrap(Array, pointer(tape.buffers[tape.used]), shape)
end

product(tape::Tape, W, x) = mul!(scratch(tape, x, size(W, 1), size(x, 2)), W, x)

function add!(tape::Tape, array, gradient)
    haskey(tape.gradients, array) ? (tape.gradients[array] .+= gradient) : (tape.gradients[array] = gradient)
    return nothing
end

"Add a gradient that Zygote has given in the structure of `x`."
function gather!(tape::Tape, @nospecialize(x), @nospecialize(gradient))
    gradient isa Ref && (gradient = gradient[])
    if x isa Weights
        gradient isa AbstractArray && add!(tape, x, copyto!(similar(x), gradient))
    elseif gradient isa NamedTuple
        for name in keys(gradient)
            gather!(tape, getfield(x, name), getfield(gradient, name))
        end
    elseif gradient isa Union{Tuple, AbstractVector} && !(x isa AbstractArray{<:Number})
        for i in 1:length(x)
            gather!(tape, x[i], gradient[i])
        end
    end
end

dense(x, ::Nothing) = zero(x)
dense(x, gradient) = typeof(gradient) == typeof(x) ? gradient : (similar(x) .= gradient)
apply(layer, x) = layer(x)

"""
`Zygote.pullback`, hidden from inference so that none of the code that Zygote generates is precompiled. Its forward and
backward passes are generated apart, and one from the cache need not match one from this process.
"""
pullback(arguments...) = Base.inferencebarrier(Zygote.pullback)(arguments...)

function zygote(@nospecialize(layer), @nospecialize(x), tape::Tape, need::Bool)
    y, back = pullback(apply, layer, x)
    return y, function (dy)
        both = something(back(dy), (nothing, nothing))
        gather!(tape, layer, both[1])
        return need ? dense(x, both[2]) : nothing
    end
end

joins(layer) = layer isa Parallel && layer.connection === vcat

function forward(@nospecialize(layer), @nospecialize(x), tape::Tape)
    if layer isa Chain
        for part in children(layer.layers)
            x = forward(part, x, tape)
        end
        return x
    end
    joins(layer) && return reduce(vcat, Any[forward(part, x, tape) for part in children(layer.layers)])
    layer isa DeepSet && return forward(layer.ϕ, with_inputs(layer, pooled(layer, x, tape), x), tape)
    layer isa Union{FillGaps, Observed} && return around(forward_only, layer, x, tape, false)[1]
    layer isa Dense && x isa AbstractMatrix{Float32} && return rule(layer, x, tape, false)[1]
    layer isa Union{Conv, Activation, GlobalMeanPool} && return rule(layer, x, tape, false)[1]
    return layer(x)
end

forward_only(@nospecialize(layer), @nospecialize(x), tape::Tape, ::Bool) = forward(layer, x, tape), nothing

pooled(layer::DeepSet, data::Packed, tape::Tape) = pool(layer.a.a, forward(layer.ψ, data.rows, tape), data.m, tape)[1]

function backprop(@nospecialize(layer), @nospecialize(x), tape::Tape, need::Bool)
    layer isa Chain && return through(children(layer.layers), x, tape, need)
    joins(layer) && return beside(children(layer.layers), x, tape, need)
    layer isa DeepSet && return deepset(layer, x, tape)
    layer isa Union{FillGaps, Observed} && return around(backprop, layer, x, tape, need)
    return rule(layer, x, tape, need)
end

function through(layers::Vector{Any}, @nospecialize(x), tape::Tape, need::Bool)
    backs = Any[]
    for (i, layer) in enumerate(layers)
        x, back = backprop(layer, x, tape, need || i > 1)
        push!(backs, back)
    end
    return x, dy -> foldr((back, gradient) -> back(gradient), backs; init = dy)
end

function beside(layers::Vector{Any}, @nospecialize(x), tape::Tape, need::Bool)
    results = Any[backprop(layer, x, tape, need) for layer in layers]
    outputs = Any[result[1] for result in results]
    return reduce(vcat, outputs), function (dy)
        rows = spans(Int[size(y, 1) for y in outputs])
        dxs = Any[result[2](copy(selectdim(dy, 1, span))) for (result, span) in zip(results, rows)]
        return need ? reduce(add_to!, dxs) : nothing
    end
end

add_to!(total, x) = total .+= x

function deepset(layer::DeepSet, data::Packed, tape::Tape)
    y, back_ψ = backprop(layer.ψ, data.rows, tape, false)
    t, back_pool = pool(layer.a.a, y, data.m, tape)
    result, back_ϕ = backprop(layer.ϕ, with_inputs(layer, t, data), tape, true)
    return result, dy -> back_ψ(back_pool(copy(selectdim(back_ϕ(dy), 1, 1:size(t, 1)))))
end

function with_inputs(layer::DeepSet, t, data::Packed)
    isnothing(layer.S) || (t = vcat(t, like(t, Float32.(reduce(hcat, [vcat(layer.S(z)) for z in unpacked(data)])))))
    return size(data.X, 1) == 0 ? t : vcat(t, data.X)
end

"Aggregate the replicates of each data set. Returns the result and its pullback."
function pool(a, y::AbstractArray, m::Vector{Int}, ::Tape)
    runs = spans(m)
    t, back = pullback(y -> reduce(hcat, [vec(a(y[:, run]; dims = 2)) for run in runs]), Flux.flatten(y))
    return reshape(t, size(y)[1:(end - 1)]..., :), dt -> dense(y, reshape(back(Flux.flatten(dt))[1], size(y)))
end

function pool(a::Union{typeof(sum), typeof(mean), typeof(logmean)}, y::AbstractArray, m::Vector{Int}, tape::Tape)
    owner = like(y, reduce(vcat, [fill(k, count) for (k, count) in enumerate(m)]))
    share = like(y, reshape(a === sum ? ones(Float32, length(m)) : 1 ./ Float32.(m), 1, :))
    t = NNlib.scatter(+, Flux.flatten(y), owner; dstsize = (length(y) ÷ length(owner), length(m))) .* share
    slope = a === logmean ? share ./ (t .+ 1.0f-4) : share
    result = reshape(a === logmean ? log.(t .+ 1.0f-4) : t, size(y)[1:(end - 1)]..., :)
    return result, function (dt)
        dy = scratch(tape, y, size(t, 1), length(owner))
        return reshape(NNlib.gather!(dy, Flux.flatten(dt) .* slope, owner), size(y))
    end
end

"Add the gradient of `factor` times the mean loss to `tape`, and return the loss."
function fast_gradient!(tape::Tape, @nospecialize(body), @nospecialize(head), objective, @nospecialize(x), y, factor)
    t, back = backprop(body, x, rewind!(tape), false)
    losses, dhead, dt = differentiate(objective, head, t, y, factor)
    gather!(tape, head, dhead)
    back(dense(t, dt))
    return losses
end
