# Convolutions for backprop.jl.
#
# On the CPU, NNlib makes a matrix product for each replicate, which on small grids costs far more than its arithmetic.
# Here the patches of all the replicates make one matrix, which is kept for the backward pass.

"The layer's convolution, without its bias, and a pullback that adds the gradient of its weight to `tape`."
convolved(layer::Conv, x, tape::Tape, need::Bool) = convolved_by_nnlib(layer, x, tape, need)

function convolved_by_nnlib(layer::Conv, x, tape::Tape, need::Bool)
    dims = NNlib.DenseConvDims(x, layer.weight; layer.stride, padding = layer.pad, layer.dilation, layer.groups)
    return conv(x, layer.weight, dims), function (dz)
        add!(tape, layer.weight, NNlib.∇conv_filter(x, dz, dims))
        return need ? NNlib.∇conv_data(dz, layer.weight, dims) : nothing
    end
end

function convolved(layer::Conv, x::Array{Float32, N}, tape::Tape, need::Bool) where {N}
    weight = layer.weight
    is_plain = ndims(weight) == N && size(weight, N - 1) == size(x, N - 1)  # NNlib takes groups, and names any misfit.
    is_plain || return Base.inferencebarrier(convolved_by_nnlib)(layer, x, tape, need)
    geometry = size(x)[1:(N - 2)], size(weight)[1:(N - 2)], layer.stride, layer.pad, layer.dilation
    by_cell = get!(() -> patch_sources(geometry...), tape.patches, geometry)::Array{Int32, N - 1}
    isempty(by_cell) && return Base.inferencebarrier(convolved_by_nnlib)(layer, x, tape, need)
    sources = reshape(by_cell, :, size(by_cell, N - 1))
    cells, inputs, outputs, count = size(sources, 1), size(x, N - 1), size(weight, N), size(x, N)
    filters = reshape(weight, :, outputs)

    patches = scratch(tape, x, cells, count, size(sources, 2), inputs)
    gather_patches!(patches, reshape(x, :, inputs, count), sources)
    matrix = reshape(patches, cells * count, :)
    z = swapped(tape, reshape(product(tape, matrix, filters), cells, count, outputs))

    return reshape(z, size(by_cell)[1:(N - 2)]..., outputs, count), function (dz)
        dproduct = reshape(swapped(tape, reshape(dz, cells, outputs, count)), :, outputs)
        add!(tape, weight, reshape(matrix' * dproduct, size(weight)))
        need || return nothing
        mul!(matrix, dproduct, filters')
        dx = fill!(scratch(tape, x, size(x)...), 0)
        scatter_patches!(reshape(dx, :, inputs, count), patches, sources)
        return dx
    end
end

"For each cell of the result and each of the kernel, the cell of the input that they meet in, or 0 in the padding."
function patch_sources(grid::Dims, kernel::Dims, stride::Dims, pad::Dims, dilation::Dims)
    before, after = length(pad) == length(grid) ? (pad, pad) : (pad[1:2:end], pad[2:2:end])
    result = max.(fld.(grid .+ before .+ after .- (kernel .- 1) .* dilation .- 1, stride) .+ 1, 0)
    numbers = LinearIndices(grid)
    function source(cell, offset)
        at = (cell.I .- 1) .* stride .+ (kernel .- offset.I) .* dilation .- before .+ 1
        return Int32(checkbounds(Bool, numbers, at...) ? numbers[at...] : 0)
    end
    return Int32[source(cell, offset) for cell in CartesianIndices(result), offset in vec(CartesianIndices(kernel))]
end

function gather_patches!(patches::Array{Float32, 4}, x::Array{Float32, 3}, sources::Matrix{Int32})
    @inbounds for channel in axes(x, 2), n in axes(x, 3), offset in axes(sources, 2)
        @simd ivdep for cell in axes(sources, 1)
            source = sources[cell, offset]
            patches[cell, n, offset, channel] = ifelse(source > 0, x[max(source, 1), channel, n], 0.0f0)
        end
    end
end

function scatter_patches!(dx::Array{Float32, 3}, patches::Array{Float32, 4}, sources::Matrix{Int32})
    @inbounds for channel in axes(dx, 2), n in axes(dx, 3), offset in axes(sources, 2), cell in axes(sources, 1)
        source = sources[cell, offset]
        source > 0 && (dx[source, channel, n] += patches[cell, n, offset, channel])
    end
end

"With its second and third axes swapped."
function swapped(tape::Tape, x::Array{Float32, 3})
    y = scratch(tape, x, size(x, 1), size(x, 3), size(x, 2))
    @inbounds for k in axes(x, 3), j in axes(x, 2)
        @simd ivdep for i in axes(x, 1)
            y[i, k, j] = x[i, j, k]
        end
    end
    return y
end
