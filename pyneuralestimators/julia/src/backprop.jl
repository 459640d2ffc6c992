# Forward and backward passes, one layer at a time.
#
# Zygote compiles for minutes on each new type of `Chain`. Here containers are walked at run time and the common layers
# have rules of their own, so only single layers are ever compiled, and those ahead of time. Zygote takes all the rest.
#
# `backprop(layer, x, grads, need)` returns the output and a function. That takes the output's gradient, adds those of
# the weights to `grads`, and returns the input's gradient if `need` is true.

const Grads = IdDict{Any, Any}

add!(grads::Grads, array, gradient) = (grads[array] = haskey(grads, array) ? grads[array] + gradient : gradient; nothing)

"Add a gradient that Zygote has given in the structure of `x`."
function gather!(grads::Grads, @nospecialize(x), @nospecialize(gradient))
    gradient isa Ref && (gradient = gradient[])
    if x isa Weights
        gradient isa AbstractArray && add!(grads, x, copyto!(similar(x), gradient))
    elseif gradient isa NamedTuple
        for name in keys(gradient)
            gather!(grads, getfield(x, name), getfield(gradient, name))
        end
    elseif gradient isa Union{Tuple, AbstractVector} && !(x isa AbstractArray{<:Number})
        for i in 1:length(x)
            gather!(grads, x[i], gradient[i])
        end
    end
end

dense(x, ::Nothing) = zero(x)
dense(x, gradient) = typeof(gradient) == typeof(x) ? gradient : (similar(x) .= gradient)
apply(layer, x) = layer(x)

function zygote(@nospecialize(layer), @nospecialize(x), grads::Grads, need::Bool)
    input = x isa Packed ? upstream_input(layer, x) : x
    y, back = Zygote.pullback(apply, layer, input)
    return y, function (dy)
        both = something(back(dy), (nothing, nothing))
        gather!(grads, layer, both[1])
        return need ? dense(input, both[2]) : nothing
    end
end

joins(layer) = layer isa Parallel && layer.connection === vcat

function forward(@nospecialize(layer), @nospecialize(x))
    if layer isa Chain
        for part in children(layer.layers)
            x = forward(part, x)
        end
        return x
    end
    joins(layer) && return reduce(vcat, Any[forward(part, x) for part in children(layer.layers)])
    layer isa DeepSet && x isa Packed && return forward(layer.ϕ, with_inputs(layer, pooled(layer, x), x))
    return layer(x isa Packed ? upstream_input(layer, x) : x)
end

pooled(layer::DeepSet, data::Packed) = first(pool(layer.a.a, forward(layer.ψ, data.rows), data.m))

function backprop(@nospecialize(layer), @nospecialize(x), grads::Grads, need::Bool)
    layer isa Chain && return through(children(layer.layers), x, grads, need)
    joins(layer) && return beside(children(layer.layers), x, grads, need)
    x isa Packed || return rule(layer, x, grads, need)
    layer isa DeepSet && return deepset(layer, x, grads)
    return any(part -> part isa DeepSet, parts(layer)) ? zygote(layer, x, grads, false) : rule(layer, x.rows, grads, false)
end

function through(layers::Vector{Any}, @nospecialize(x), grads::Grads, need::Bool)
    backs = Any[]
    for (i, layer) in enumerate(layers)
        x, back = backprop(layer, x, grads, need || i > 1)
        push!(backs, back)
    end
    return x, dy -> foldr((back, gradient) -> back(gradient), backs; init = dy)
end

function beside(layers::Vector{Any}, @nospecialize(x), grads::Grads, need::Bool)
    results = Any[backprop(layer, x, grads, need) for layer in layers]
    outputs = Any[result[1] for result in results]
    return reduce(vcat, outputs), function (dy)
        rows = spans(Int[size(y, 1) for y in outputs])
        dxs = Any[result[2](copy(selectdim(dy, 1, span))) for (result, span) in zip(results, rows)]
        return need ? sum(dxs) : nothing
    end
end

function deepset(layer::DeepSet, data::Packed, grads::Grads)
    y, back_ψ = backprop(layer.ψ, data.rows, grads, false)
    t, back_pool = pool(layer.a.a, y, data.m)
    result, back_ϕ = backprop(layer.ϕ, with_inputs(layer, t, data), grads, true)
    return result, dy -> back_ψ(back_pool(copy(selectdim(back_ϕ(dy), 1, 1:size(t, 1)))))
end

function with_inputs(layer::DeepSet, t, data::Packed)
    isnothing(layer.S) || (t = vcat(t, like(t, Float32.(reduce(hcat, [vcat(layer.S(z)) for z in unpacked(data)])))))
    return size(data.X, 1) == 0 ? t : vcat(t, data.X)
end

"Aggregate the replicates of each data set. Returns the result and its pullback."
function pool(a, y::AbstractArray, m::Vector{Int})
    runs = spans(m)
    t, back = Zygote.pullback(y -> reduce(hcat, [vec(a(y[:, run]; dims = 2)) for run in runs]), Flux.flatten(y))
    return reshape(t, size(y)[1:(end - 1)]..., :), dt -> dense(y, reshape(back(Flux.flatten(dt))[1], size(y)))
end

function pool(a::Union{typeof(sum), typeof(mean), typeof(logmean)}, y::AbstractArray, m::Vector{Int})
    owner = like(y, reduce(vcat, [fill(k, count) for (k, count) in enumerate(m)]))
    share = like(y, reshape(a === sum ? ones(Float32, length(m)) : 1 ./ Float32.(m), 1, :))
    t = NNlib.scatter(+, Flux.flatten(y), owner; dstsize = (length(y) ÷ length(owner), length(m))) .* share
    slope = a === logmean ? share ./ (t .+ 1.0f-4) : share
    result = reshape(a === logmean ? log.(t .+ 1.0f-4) : t, size(y)[1:(end - 1)]..., :)
    return result, dt -> reshape(NNlib.gather(Flux.flatten(dt) .* slope, owner), size(y))
end

# Rules for single layers. Each may overwrite the gradient that it is handed.

rule(layer, x, grads::Grads, need::Bool) = zygote(layer, x, grads, need)
rule(::typeof(identity), x, ::Grads, ::Bool) = x, identity
rule(::typeof(Flux.flatten), x, ::Grads, ::Bool) = Flux.flatten(x), dy -> reshape(dy, size(x))

function rule(layer::GlobalMeanPool, x::AbstractArray{T, N}, ::Grads, ::Bool) where {T, N}
    cells = prod(size(x)[1:(N - 2)])
    y = sum(reshape(x, cells, :); dims = 1) ./ T(cells)
    back(dy) = reshape(similar(x, cells, length(y)) .= reshape(dy, 1, :) ./ T(cells), size(x))
    return reshape(y, ntuple(one, N - 2)..., size(x, N - 1), size(x, N)), back
end

"`σ.(z .+ b)`, which may overwrite `z`, and its pullback."
activate!(::typeof(identity), z, b) = (z .+= b), identity
activate!(::typeof(relu), z, b) = (z .= ifelse.(z .+ b .< 0, 0.0f0, z .+ b)), dy -> (dy .= ifelse.(z .> 0, dy, 0.0f0))
activate!(::typeof(abs2), z, b) = abs2.(z .+= b), dy -> (dy .*= 2 .* z)
function activate!(σ, z, b)
    y, back = Zygote.pullback(z -> σ.(z), z .+= b)
    return y, dy -> dense(z, back(dy)[1])
end

function rule(layer::Dense, x::AbstractMatrix{Float32}, grads::Grads, need::Bool)
    y, back = activate!(layer.σ, layer.weight * x, layer.bias)
    return y, function (dy)
        dz = back(dy)
        add!(grads, layer.weight, dz * x')
        layer.bias isa Weights && add!(grads, layer.bias, vec(sum(dz; dims = 2)))
        return need ? layer.weight' * dz : nothing
    end
end

function rule(layer::Conv, x::AbstractArray{Float32, N}, grads::Grads, need::Bool) where {N}
    dims = Flux.conv_dims(layer, x)
    y, back = activate!(layer.σ, conv(x, layer.weight, dims), Flux.conv_reshape_bias(layer))
    return y, function (dy)
        dz = back(dy)
        add!(grads, layer.weight, NNlib.∇conv_filter(x, dz, dims))
        layer.bias isa Weights && add!(grads, layer.bias, channel_sums(dz))
        return need ? NNlib.∇conv_data(dz, layer.weight, dims) : nothing
    end
end

channel_sums(x::AbstractArray{T, N}) where {T, N} = vec(sum(reshape(x, :, size(x, N - 1), size(x, N)); dims = (1, 3)))

function rule(layer::NormalisedConv, x::AbstractArray{Float32, N}, grads::Grads, need::Bool) where {N}
    need && return zygote(layer, x, grads, need)
    z, w, kernel, c, dims = unpack(layer, x)
    total, count = conv(z, kernel, dims), conv(w, kernel, dims)
    y = contrast.(z, w, total, count, c)
    return reshape(y, size(x)[1:(N - 2)]..., :, size(x, N)), function (dy)
        dy = reshape(dy, size(y))
        dtotal = @. -2 * dy * (z - total / (count + c)) * w * count / ((count + 1) * (count + c))
        dc = @. -dtotal * total / (count + c)
        dcount = @. dc + dy * (z - total / (count + c))^2 * w / (count + 1)^2
        add!(grads, layer.weight, (NNlib.∇conv_filter(z, dtotal, dims) .+ NNlib.∇conv_filter(w, dcount, dims)) .* kernel)
        add!(grads, layer.bias, channel_sums(dc) .* vec(c))
        return nothing
    end
end
