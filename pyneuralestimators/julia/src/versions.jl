# What differs between the versions of NeuralEstimators.jl and Flux that we run on.

const AnyEstimator = supertype(PosteriorEstimator)  # NeuralEstimator, or from 0.3 AbstractNeuralEstimator

"Whether `LayerNorm` adds the square of its `eps` to the variance, as it does before Flux 0.16.11."
const SQUARES_EPS = first(LayerNorm(2; affine = false, eps = 3.0f0)(Float32[1; -1;;])) < 0.4  # 1 / √10 or 1 / 2

"A `LayerNorm` that adds `added` to the variance."
layernorm(shape::Tuple, σ, added::Real) = LayerNorm(shape, σ; eps = Float32(SQUARES_EPS ? sqrt(added) : added))

"Whether `SamePad()` puts an odd cell at the end, as it does from Flux 0.16.12."
const PADS_AT_END = last(MaxPool((2,); pad = SamePad()).pad) == 1

"Whether `SamePad()` would have padded one of the network's layers at the other end before Flux 0.16.12."
function has_moved_padding(@nospecialize(network))
    windowed(part) = part isa Union{Conv, CrossCor, ConvTranspose, MaxPool, MeanPool}
    uneven(layer) = length(layer.pad) > length(layer.stride) && layer.pad[1:2:end] != layer.pad[2:2:end]
    return PADS_AT_END && any(uneven, filter(windowed, parts(network)))
end

"Upstream's `tanhloss` calls NNlib's `tanh_fast` without importing it. This adds the name, and changes no method."
function supply_missing_import()
    isdefined(NeuralEstimators, :tanh_fast) || Core.eval(NeuralEstimators, :(const tanh_fast = $(NNlib.tanh_fast)))
    return nothing
end
