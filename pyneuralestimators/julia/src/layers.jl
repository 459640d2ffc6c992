# What the Python package adds to Flux's layers, and data sets packed end to end.

"The logarithm of a mean, as the aggregation function of a `DeepSet`."
logmean(x; dims) = log.(mean(x; dims) .+ 1.0f-4)

"See `nn.NormalisedConv` in the Python package."
struct NormalisedConv{W, B}
    weight::W
    bias::B
end
NormalisedConv(kernel::Tuple, n::Int) = NormalisedConv(zeros(Float32, kernel..., 1, n), zeros(Float32, n))
Flux.@layer NormalisedConv

"The data, their mask, the kernel, the constant, and the dimensions of the convolution."
function unpack(layer::NormalisedConv, x::AbstractArray{T, N}) where {T, N}
    grid, C = size(x)[1:(N - 2)], size(x, N - 1) ÷ 2
    z, w = (reshape(copy(selectdim(x, N - 1, part)), grid..., 1, :) for part in (1:C, (C + 1):(2C)))
    window = size(layer.weight)[1:(N - 2)]
    offcentre = Zygote.@ignore reshape(1:prod(window), window) .!= (prod(window) + 1) ÷ 2
    kernel = exp.(layer.weight) .* Zygote.@ignore(like(x, Float32.(offcentre)))
    dims = NNlib.DenseConvDims(z, kernel; padding = window .÷ 2)
    return z, w, kernel, reshape(exp.(layer.bias), map(one, grid)..., :), dims
end

contrast(z, w, total, count, c) = (z - total / (count + c))^2 * w * count / (count + 1)

function (layer::NormalisedConv)(x::AbstractArray{T, N}) where {T, N}
    z, w, kernel, c, dims = unpack(layer, x)
    y = contrast.(z, w, conv(z, kernel, dims), conv(w, kernel, dims), c)
    return reshape(y, size(x)[1:(N - 2)]..., :, size(x, N))
end

"`values` on the device of `x`."
like(::Array, values) = values
like(x, values) = copyto!(similar(x, eltype(values), size(values)), values)

"K data sets: their replicates along the last axis of `rows`, the number in each, and the set-level inputs, q × K."
struct Packed
    rows::AbstractArray
    m::Vector{Int}
    X::AbstractMatrix
end

columns(x::AbstractArray, span) = copy(selectdim(x, ndims(x), span))
spans(m::Vector{Int}) = [(stop - count + 1):stop for (count, stop) in zip(m, cumsum(m))]
unpacked(data::Packed) = [columns(data.rows, span) for span in spans(data.m)]

"The data as upstream's DeepSet takes them."
deepset_input(data::Packed) = size(data.X, 1) == 0 ? unpacked(data) : (unpacked(data), data.X)
