# The layers for grids with gaps, and their rules for backprop.jl. See `nn/gaps.py` in the Python package.

"The data and their masks."
function halves(x::AbstractArray{T, N}) where {T, N}
    C = size(x, N - 1) ÷ 2
    return copy(selectdim(x, N - 1, 1:C)), copy(selectdim(x, N - 1, (C + 1):(2C)))
end

"Each channel as a replicate of its own."
one_channel(x::AbstractArray{T, N}) where {T, N} = reshape(x, size(x)[1:(N - 2)]..., 1, :)

struct NormalisedConv{W, B}
    weight::W
    bias::B
end
NormalisedConv(kernel::Tuple, n::Int) = NormalisedConv(zeros(Float32, kernel..., 1, n), zeros(Float32, n))
Flux.@layer NormalisedConv

"The data, their mask, the kernel, the constant, and the dimensions of the convolution."
function unpack(layer::NormalisedConv, x::AbstractArray{T, N}) where {T, N}
    z, w = map(one_channel, halves(x))
    window = size(layer.weight)[1:(N - 2)]
    offcentre = Zygote.@ignore reshape(1:prod(window), window) .!= (prod(window) + 1) ÷ 2
    kernel = exp.(layer.weight) .* Zygote.@ignore(like(x, Float32.(offcentre)))
    dims = NNlib.DenseConvDims(z, kernel; padding = window .÷ 2)
    return z, w, kernel, reshape(exp.(layer.bias), map(one, window)..., :), dims
end

contrast(z, w, total, count, c) = (z - total / (count + c))^2 * w * count / (count + 1)

function (layer::NormalisedConv)(x::AbstractArray{T, N}) where {T, N}
    z, w, kernel, c, dims = unpack(layer, x)
    y = contrast.(z, w, conv(z, kernel, dims), conv(w, kernel, dims), c)
    return reshape(y, size(x)[1:(N - 2)]..., :, size(x, N))
end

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

struct FillGaps{L}
    layer::L
end
Flux.@layer FillGaps

struct Observed{L}
    layer::L
end
Flux.@layer Observed

"The data with weighted means in their gaps, and the masks."
function interpolated(x::AbstractArray{T, N}) where {T, N}
    z, w = halves(x)
    kernel = Zygote.@ignore begin
        offsets = CartesianIndices(ntuple(_ -> -3:3, N - 2))
        like(x, reshape(Float32[exp(1.5 * (1 - sqrt(sum(abs2, i.I)))) for i in offsets], size(offsets)..., 1, 1))
    end
    sums = reshape(conv(one_channel(x), kernel; pad = 3), size(x))
    total, count = halves(sums)
    return z .+ (1 .- w) .* total ./ (count .+ 0.02f0), w
end

joined(z::AbstractArray{T, N}, w) where {T, N} = cat(z, w; dims = Val(N - 1))
observed_share(x::AbstractArray{T, N}) where {T, N} = Zygote.@ignore mean(halves(x)[2]; dims = N - 1)

function (fill::FillGaps)(x::AbstractArray)
    z, w = interpolated(x)
    return joined(z .+ (1 .- w) .* fill.layer(joined(z, w)), w)
end

(observed::Observed)(x::AbstractArray) = observed.layer(x) .* observed_share(x)

# The inner layer is walked at run time, as a container's are. `pass` is `backprop`, or does only its forward half.

function around(pass, @nospecialize(fill::FillGaps), @nospecialize(x), tape::Tape, need::Bool)
    need && return zygote(fill, x, tape, need)
    z, w = interpolated(x)
    correction, back = pass(fill.layer, joined(z, w), tape, false)
    return joined(z .+ (1 .- w) .* correction, w), dy -> back(halves(dy)[1] .* (1 .- w))
end

"The masks are taken as constants."
function around(pass, @nospecialize(observed::Observed), @nospecialize(x), tape::Tape, need::Bool)
    y, back = pass(observed.layer, x, tape, need)
    share = observed_share(x)
    return y .* share, dy -> back(dy .*= share)
end
