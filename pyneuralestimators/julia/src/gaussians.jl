# The loss of a mixture with full covariances. See `GaussianMixture` in the Python package.

const MOST_PRECISION = 12.0f0

"For the `count` entries below a diagonal, row by row: the rows of the identity that pick their rows, and their columns."
function pickers(x, d::Int, count::Int)
    entries = [(i, j) for i in 1:d for j in 1:(i - 1)][1:count]
    return map(side -> like(x, Float32[entry[side] == k for entry in entries, k in 1:d]), (1, 2))
end

"Each array has a column for each component of each data set. `joint` is J × K, and sums to the density."
function gaussians(o::Objective, v, θ)
    (d, K), J = size(θ), Zygote.@ignore(Int(first(Array(o.level))))
    e = reshape(reshape(θ, d, 1, K) .- reshape(v[1:(J * d), :], d, J, K), d, J * K)
    rest = reshape(v[(J * d + 1):end, :], :, J * K)
    log_weights = logsoftmax(reshape(rest[1:1, :], J, K))
    log_scales = clamp.(rest[2:(d + 1), :], -MOST_PRECISION, MOST_PRECISION)
    lower = rest[(d + 2):end, :]
    rows, columns = Zygote.@ignore pickers(v, d, size(lower, 1))
    z = (isempty(lower) ? e : e .+ rows' * (lower .* (columns * e))) .* exp.(log_scales)
    joint = log_weights .+ reshape(sum(log_scales .- z .* z ./ 2; dims = 1), J, K) .- d * log(2.0f0 * π) / 2
    return (; e, log_weights, log_scales, lower, rows, columns, z, joint)
end

loss(o::Objective{:gaussians}, head, t, y) = -by_output(logsumexp(gaussians(o, head(t), y).joint; dims = 1))

function slope(o::Objective{:gaussians}, v, y)
    (; e, log_weights, log_scales, lower, rows, columns, z, joint) = gaussians(o, v, y)
    share = reshape(softmax(joint), 1, :)
    dlogits = reshape(exp.(log_weights), 1, :) .- share
    dscales = share .* (z .* z .- 1) .* (abs.(log_scales) .< MOST_PRECISION)
    de = share .* z .* exp.(log_scales)
    dlower = (rows * de) .* (columns * e)
    isempty(lower) || (de = de .+ columns' * (lower .* (rows * de)))
    return vcat(reshape(-de, :, size(v, 2)), reshape(vcat(dlogits, dscales, dlower), :, size(v, 2)))
end
