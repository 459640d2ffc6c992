# Convolutions for backprop.jl.
#
# On the CPU, NNlib makes a matrix product for each replicate, which on small grids costs far more than its arithmetic.
# Here the patches of all the replicates make one matrix, which is kept for the backward pass.

"The convolution, and a pullback that adds the gradient of `weight` to `tape`."
convolved(x, weight, dims, tape::Tape, need::Bool) = convolved_by_nnlib(x, weight, dims, tape, need)

function convolved_by_nnlib(x, weight, dims, tape::Tape, need::Bool)
    return conv(x, weight, dims), function (dz)
        add!(tape, weight, NNlib.∇conv_filter(x, dz, dims))
        return need ? NNlib.∇conv_data(dz, weight, dims) : nothing
    end
end

function convolved(x::Array{Float32, N}, weight::Array{Float32, N}, dims, tape::Tape, need::Bool) where {N}
    size(weight, N - 1) == size(x, N - 1) || return Base.inferencebarrier(convolved_by_nnlib)(x, weight, dims, tape, need)
    sources = get!(() -> patch_sources(dims), tape.patches, dims)::Matrix{Int32}
    cells, inputs, outputs, count = size(sources, 1), size(x, N - 1), size(weight, N), size(x, N)
    filters = reshape(weight, :, outputs)

    patches = scratch(tape, x, cells, count, size(sources, 2), inputs)
    gather_patches!(patches, reshape(x, :, inputs, count), sources)
    matrix = reshape(patches, cells * count, :)
    z = swapped(tape, reshape(product(tape, matrix, filters), cells, count, outputs))

    return reshape(z, NNlib.output_size(dims)..., outputs, count), function (dz)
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
function patch_sources(dims)
    grid, kernel = LinearIndices(NNlib.input_size(dims)), NNlib.kernel_size(dims)
    before = NNlib.padding(dims)[1:2:end]
    function source(cell, offset)
        at = (cell.I .- 1) .* NNlib.stride(dims) .+ (kernel .- offset.I) .* NNlib.dilation(dims) .- before .+ 1
        return Int32(checkbounds(Bool, grid, at...) ? grid[at...] : 0)
    end
    return [source(cell, offset) for cell in vec(CartesianIndices(NNlib.output_size(dims))), offset in vec(CartesianIndices(kernel))]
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
