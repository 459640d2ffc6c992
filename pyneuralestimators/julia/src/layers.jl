# What the Python package adds to Flux's layers, and data sets packed end to end.

"The logarithm of a mean, as the aggregation function of a `DeepSet`."
logmean(x; dims) = log.(mean(x; dims) .+ 1.0f-4)

"An activation: `log(1 + x²)`."
logsquare(x) = log1p(abs2(x))

"See `nn.Activation` in the Python package."
struct Activation{F}
    σ::F
end
(layer::Activation)(x) = layer.σ.(x)
Flux.@layer Activation

"See `nn.Logarithms` in the Python package."
struct Logarithms
    count::Int
end
(layer::Logarithms)(x) = vcat(log.(x[1:(layer.count), :] .+ 1.0f-4), x[(layer.count + 1):end, :])
Flux.@layer Logarithms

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
