# `backprop` for single layers. Each may overwrite the gradient that it is handed.

rule(layer, x, tape::Tape, need::Bool) = zygote(layer, x, tape, need)
rule(::typeof(identity), x, ::Tape, ::Bool) = x, identity
rule(::typeof(Flux.flatten), x, ::Tape, ::Bool) = Flux.flatten(x), dy -> reshape(dy, size(x))

function rule(layer::GlobalMeanPool, x::AbstractArray{T, N}, ::Tape, ::Bool) where {T, N}
    cells = prod(size(x)[1:(N - 2)])
    y = sum(reshape(x, cells, :); dims = 1) ./ T(cells)
    back(dy) = reshape(similar(x, cells, length(y)) .= reshape(dy, 1, :) ./ T(cells), size(x))
    return reshape(y, ntuple(one, N - 2)..., size(x, N - 1), size(x, N)), back
end

function rule(layer::Union{MaxPool, MeanPool}, x::AbstractArray, ::Tape, ::Bool)
    y, dims = layer(x), NNlib.PoolDims(x, layer.k; padding = layer.pad, stride = layer.stride)
    return y, dy -> (layer isa MaxPool ? NNlib.∇maxpool : NNlib.∇meanpool)(dy, y, x, dims)
end

const Smooth = Union{map(typeof, (swish, softplus, sigmoid, tanh, elu, gelu, leakyrelu))...}

"`σ.(z .+ b)`, which may overwrite `z`, and its pullback."
activate!(::typeof(identity), z, b) = (z .+= b), identity
activate!(::typeof(relu), z, b) = (z .= ifelse.(z .+ b .< 0, 0.0f0, z .+ b)), dy -> (dy .= ifelse.(z .> 0, dy, 0.0f0))
activate!(::typeof(abs2), z, b) = abs2.(z .+= b), dy -> (dy .*= 2 .* z)
activate!(σ::Smooth, z, b) = σ.(z .+= b), dy -> (dy .*= ForwardDiff.derivative.(σ, z))

function activate!(σ, z, b)
    y, back = pullback(z -> σ.(z), z .+= b)
    return y, dy -> dense(z, back(dy)[1])
end

function rule(layer::Dense, x::AbstractMatrix{Float32}, tape::Tape, need::Bool)
    y, back = activate!(layer.σ, product(tape, layer.weight, x), layer.bias)
    return y, function (dy)
        dz = back(dy)
        add!(tape, layer.weight, dz * x')
        layer.bias isa Weights && add!(tape, layer.bias, vec(sum(dz; dims = 2)))
        return need ? product(tape, layer.weight', dz) : nothing
    end
end

function rule(layer::Conv, x::AbstractArray{Float32, N}, tape::Tape, need::Bool) where {N}
    dims = NNlib.DenseConvDims(x, layer.weight; layer.stride, padding = layer.pad, layer.dilation, layer.groups)
    bias = layer.bias isa Weights ? reshape(layer.bias, ntuple(one, N - 2)..., :, 1) : layer.bias
    y, back = activate!(layer.σ, conv(x, layer.weight, dims), bias)
    return y, function (dy)
        dz = back(dy)
        add!(tape, layer.weight, NNlib.∇conv_filter(x, dz, dims))
        layer.bias isa Weights && add!(tape, layer.bias, channel_sums(dz))
        return need ? NNlib.∇conv_data(dz, layer.weight, dims) : nothing
    end
end

channel_sums(x::AbstractArray{T, N}) where {T, N} = vec(sum(reshape(x, :, size(x, N - 1), size(x, N)); dims = (1, 3)))

function rule(layer::NormalisedConv, x::AbstractArray{Float32, N}, tape::Tape, need::Bool) where {N}
    need && return zygote(layer, x, tape, need)
    z, w, kernel, c, dims = unpack(layer, x)
    total, count = conv(z, kernel, dims), conv(w, kernel, dims)
    y = contrast.(z, w, total, count, c)
    return reshape(y, size(x)[1:(N - 2)]..., :, size(x, N)), function (dy)
        dy = reshape(dy, size(y))
        dtotal = @. -2 * dy * (z - total / (count + c)) * w * count / ((count + 1) * (count + c))
        dc = @. -dtotal * total / (count + c)
        dcount = @. dc + dy * (z - total / (count + c))^2 * w / (count + 1)^2
        dkernel = NNlib.∇conv_filter(z, dtotal, dims) .+ NNlib.∇conv_filter(w, dcount, dims)
        add!(tape, layer.weight, dkernel .* kernel)
        add!(tape, layer.bias, channel_sums(dc) .* vec(c))
        return nothing
    end
end

function rule(layer::BatchNorm, x::AbstractArray{Float32, N}, tape::Tape, need::Bool) where {N}
    layer.affine && layer.track_stats && isnothing(layer.active) || return zygote(layer, x, tape, need)
    x3, dims = reshape(x, :, size(x, N - 1), size(x, N)), (1, 3)
    μ = mean(x3; dims)
    σ² = mean(abs2.(x3 .- μ); dims)
    n = length(x3) ÷ length(μ)
    layer.μ .+= layer.momentum .* (vec(μ) .- layer.μ)
    layer.σ² .+= layer.momentum .* (vec(σ²) .* Float32(n / (n - 1)) .- layer.σ²)
    σ = sqrt.(σ² .+ Float32(layer.ϵ))
    standard = (x3 .- μ) ./ σ
    y, back = activate!(layer.λ, standard .* layer.γ', layer.β')
    return reshape(y, size(x)), function (dy)
        dz = back(reshape(dy, size(y)))
        add!(tape, layer.β, channel_sums(dz))
        add!(tape, layer.γ, channel_sums(dz .* standard))
        return reshape(layer.γ' ./ σ .* (dz .- mean(dz; dims) .- standard .* mean(dz .* standard; dims)), size(x))
    end
end

function rule(layer::Dropout, x::AbstractArray{Float32}, tape::Tape, need::Bool)
    isnothing(layer.active) || return zygote(layer, x, tape, need)
    mask = NNlib.dropout(layer.rng, fill!(similar(x), 1), layer.p; dims = layer.dims)
    return x .* mask, dy -> (dy .*= mask)
end
