# NeuralEstimators.jl, called directly: julia upstream.jl FOLDER EPOCHS TASK...
# speed.py writes the data, and reads the times from the log that `train` prints.
using NeuralEstimators, Flux

const FOLDER, EPOCHS = ARGS[1], parse(Int, ARGS[2])

values_of(name) = collect(reinterpret(Float32, read(joinpath(FOLDER, name))))

function vignette()
    ψ = Chain(Conv((3, 3), 1 => 32, relu), MaxPool((2, 2)), Conv((3, 3), 32 => 64, relu), MaxPool((2, 2)), Flux.flatten)
    return PointEstimator(DeepSet(ψ, Chain(Dense(256, 64, relu), Dense(64, 1))))
end

function slides(covariates)
    ψ = Chain(Dense(2, 128, relu), Dense(128, 128, relu), Dense(128, 256, relu))
    return PointEstimator(DeepSet(ψ, Chain(Dense(256 + covariates, 128, relu), Dense(128, 2))))
end

function fields(part)
    Z = reshape(values_of("grid.Z_$part"), 16, 16, 1, 1, :)
    return reshape(values_of("grid.theta_$part"), 1, :), [Z[:, :, :, :, k] for k in axes(Z, 5)]
end

function pairs_of(part)
    Z, m = reshape(values_of("pairs.Z_$part"), 2, :), Int.(values_of("pairs.m_$part"))
    return reshape(values_of("pairs.theta_$part"), 2, :), [Z[:, (stop - n + 1):stop] for (n, stop) in zip(m, cumsum(m))]
end

"Pairs with neither rank above τ become zeros, which is all that the slides' bilinear layer does. This is not timed."
function censored(part)
    θ, Z = pairs_of(part)
    τ = Float32.(range(0.5, 0.99, length(Z)))
    return θ, ([z .* any(z .> level; dims = 1) for (z, level) in zip(Z, τ)], [[level] for level in τ])
end

function fit(estimator, data)
    (θ_train, Z_train), (θ_val, Z_val) = data("train"), data("val")
    train(estimator, θ_train, θ_val, Z_train, Z_val; epochs = EPOCHS, batchsize = 32, savepath = nothing, use_gpu = false)
end

function one_estimate()
    estimator, Z = vignette(), fields("val")[2][1:1]
    println("""{"first": $(only(estimate(estimator, Z; use_gpu = false)))}""")
    flush(stdout)
    times = sort([@elapsed(estimate(estimator, Z; use_gpu = false)) for _ in 1:501])
    println("""{"estimate": $(times[251])}""")
end

for task in ARGS[3:end]
    println("Task: $task")
    task == "vignette" && fit(vignette(), fields)
    task == "uneven" && fit(slides(0), pairs_of)
    task == "censored" && fit(slides(1), censored)
    task == "estimate" && one_estimate()
end
