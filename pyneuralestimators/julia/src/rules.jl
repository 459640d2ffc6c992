# `backprop` for single layers. Each may overwrite the gradient that it is handed.

rule(layer, x, tape::Tape, need::Bool) = zygote(layer, x, tape, need)
rule(::typeof(identity), x, ::Tape, ::Bool) = x, identity
rule(::typeof(Flux.flatten), x, ::Tape, ::Bool) = Flux.flatten(x), dy -> reshape(dy, size(x))

function rule(layer::GlobalMeanPool, x::AbstractArray{T, N}, tape::Tape, ::Bool) where {T, N}
    cells = prod(size(x)[1:(N - 2)])
    y = sum(reshape(x, cells, :); dims = 1) ./ T(cells)
    back(dy) = reshape(scratch(tape, x, cells, length(y)) .= reshape(dy ./ T(cells), 1, :), size(x))
    return reshape(y, ntuple(one, N - 2)..., size(x, N - 1), size(x, N)), back
end

function rule(layer::Union{MaxPool, MeanPool}, x::AbstractArray, ::Tape, ::Bool)
    y, dims = layer(x), NNlib.PoolDims(x, layer.k; padding = layer.pad, stride = layer.stride)
    return y, dy -> (layer isa MaxPool ? NNlib.∇maxpool : NNlib.∇meanpool)(dy, y, x, dims)
end

function rule(layer::Logarithms, x::AbstractMatrix{Float32}, ::Tape, ::Bool)
    rows = 1:(layer.count)
    return layer(x), dy -> (view(dy, rows, :) ./= view(x, rows, :) .+ 1.0f-4; dy)
end

rule(layer::Activation, x::AbstractArray{Float32}, tape::Tape, ::Bool) = activated(layer.σ, x, tape)

function rule(layer::Dense, x::AbstractMatrix{Float32}, tape::Tape, need::Bool)
    y, back = activate!(layer.σ, product(tape, layer.weight, x), layer.bias, tape)
    return y, function (dy)
        dz = back(dy)
        add!(tape, layer.weight, dz * x')
        layer.bias isa Weights && add!(tape, layer.bias, vec(sum(dz; dims = 2)))
        return need ? product(tape, layer.weight', dz) : nothing
    end
end

function rule(layer::Conv, x::AbstractArray{Float32, N}, tape::Tape, need::Bool) where {N}
    bias = layer.bias isa Weights ? reshape(layer.bias, ntuple(one, N - 2)..., :, 1) : layer.bias
    z, back_conv = convolved(layer, x, tape, need)
    y, back = activate!(layer.σ, z, bias, tape)
    return y, function (dy)
        dz = back(dy)
        layer.bias isa Weights && add!(tape, layer.bias, channel_sums(dz))
        return back_conv(dz)
    end
end

channel_sums(x::AbstractArray{T, N}) where {T, N} = vec(sum(reshape(x, :, size(x, N - 1), size(x, N)); dims = (1, 3)))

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
    y, back = activate!(layer.λ, standard .* layer.γ', layer.β', tape)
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
