# Activations for backprop.jl. Base's `exp` and `log` are not vectorised, so the two that `cnn()` rests on avoid them.

const Smooth = Union{map(typeof, (softplus, sigmoid, tanh, elu, gelu, leakyrelu))...}
const Differentiated = Union{Smooth, map(typeof, (relu, abs2, swish, logsquare))...}

quick_sigmoid(z) = (1 + NNlib.tanh_fast(z / 2)) / 2

"For `t ≥ 1`: split off the exponent, which leaves `√½ ≤ m < √2`, and sum the series of `log m = 2 atanh(s)`."
function quick_log(t::Float32)
    exponent = (reinterpret(Int32, t) - reinterpret(Int32, sqrt(0.5f0))) >> 23
    m = reinterpret(Float32, reinterpret(Int32, t) - (exponent << 23))
    s = (m - 1) / (m + 1)
    series = 2 * s * evalpoly(s * s, (1.0f0, 1.0f0 / 3, 1.0f0 / 5, 1.0f0 / 7, 1.0f0 / 9))
    return ifelse(isfinite(t), Float32(exponent) * log(2.0f0) + series, t)
end

value(σ, z) = σ(z)
value(::typeof(relu), z) = ifelse(z < 0, zero(z), z)
value(::typeof(swish), z) = z * quick_sigmoid(z)
value(::typeof(logsquare), z) = quick_log(1 + z * z)

derivative(σ::Smooth, z) = ForwardDiff.derivative(σ, z)
derivative(::typeof(relu), z) = ifelse(z > 0, one(z), zero(z))
derivative(::typeof(abs2), z) = 2 * z
derivative(::typeof(logsquare), z) = 2 * z / (1 + z * z)
derivative(::typeof(swish), z) = (s = quick_sigmoid(z); s * (1 + z * (1 - s)))

"`σ.(z)`, and its pullback."
activated(::typeof(identity), z, ::Tape) = z, identity

function activated(σ::Differentiated, z, tape::Tape)
    y = scratch(tape, z, size(z)...)
    vec(y) .= value.(σ, vec(z))
    return y, dy -> (vec(dy) .*= derivative.(σ, vec(z)); dy)
end

function activated(σ, z, ::Tape)
    y, back = pullback(z -> σ.(z), z)
    return y, dy -> dense(z, back(dy)[1])
end

"`σ.(z .+ b)`, which overwrites `z`, and its pullback."
activate!(σ, z, b, tape::Tape) = activated(σ, z .+= b, tape)

function activate!(::typeof(relu), z, b, ::Tape)
    z .= value.(relu, z .+ b)
    return z, dy -> (dy .= ifelse.(z .> 0, dy, 0.0f0))
end
