# One step and one evaluation for each common layer and loss, so that they compile at installation.
# Nothing here may reach Zygote: see `pullback`.

function exercise(estimator, shape::Tuple, kinds::Vector{String}, outputs::Int, targets::Int = 2 * outputs)
    kept = Any[]
    function address(array)
        header = Int[Int(pointer(array)), ndims(array), reverse(size(array))...]
        push!(kept, array, header)
        return Int(pointer(header))
    end
    GC.@preserve kept begin
        net = Network(estimator, device(false), true)
        data = address(rand(Float32, shape..., 3)), address([1, 2]), address(rand(Float32, 1, 2))
        set_weights!(net, address(weights(net)))
        gradient = address(zeros(Float32, gradient_size(net)))
        is_separable(net)
        for kind in kinds
            b = block(net, data..., address(rand(Float32, targets, 2)), kind, address(ones(Float32, outputs, 9)), "", 1)
            add_risk!(net, b, 0, 2, 0)
            add_risk!(net, b, 0, 2, 0)  # Now adding to a total.
            for _ in 1:(net.head === identity ? 2 : 0)
                add_gradient!(net, b, 0, 2, 0, 1.0)
            end
            take_gradient!(net, gradient)
            subtract!(net, gradient)
            total(b)
        end
        t = evaluate(net, data..., false)
        evaluate(net, data..., true)
        inspect(estimator, data...)
        check_repeatable(estimator, data...)
        if estimator isa Union{PosteriorEstimator, RatioEstimator}
            conditional(net, address(t), address(rand(Float32, 1, 2)))
        end
    end
end

PrecompileTools.@compile_workload quietly() do
    ϕ(n) = Chain(Dense(n + 1 => 2, swish), Dense(2 => 2, relu), Dense(2 => 2, softplus), Dense(2 => 2))
    averaged(layers...) = Chain(layers..., GlobalMeanPool(), Flux.flatten)
    ψ = Chain(Dense(1 => 2, relu), Dense(2 => 2, tanh), BatchNorm(2, relu), Dropout(0.1), Dense(2 => 2, abs2))
    vectors = DeepSet(ψ, ϕ(2))
    exercise(PointEstimator(vectors, identity), (1,), ["absolute", "squared", "tanh"], 2)
    exercise(PointEstimator(vectors, identity), (1,), ["crossentropy"], 2, 2)
    exercise(PointEstimator(vectors, Dense(2 => 6)), (1,), ["gaussians"], 2, 2)

    pooling = Conv((3, 3), 2 => 1, relu; stride = (1, 1), pad = (0, 0, 0, 0)), MaxPool((2, 2); stride = (2, 2))
    paths = averaged(NormalisedConv((3, 3), 1)), averaged(Conv((2, 2), 2 => 1), Conv((2, 2), 1 => 1, abs2)),
        averaged(pooling...)
    exercise(PointEstimator(DeepSet(Parallel(vcat, paths...), ϕ(3), logmean), identity), (6, 6, 2), ["absolute"], 2)

    for rank in 1:2
        layer(channels, σ) = Conv(ntuple(_ -> 3, rank), channels, σ; stride = ntuple(one, rank), pad = ntuple(one, 2rank))
        squares = averaged(Observed(layer(2 => 1, identity)), Activation(abs2))
        others = averaged(Activation(logsquare), layer(2 => 2, swish), layer(2 => 2, relu), layer(2 => 1, abs2))
        pyramid = Chain(FillGaps(layer(2 => 1, identity)), Parallel(vcat, squares, others))
        network = DeepSet(pyramid, Chain(Logarithms(1), Parallel(vcat, ϕ(2)), Dense(2 => 2)))
        exercise(PointEstimator(network, identity), (ntuple(_ -> 6, rank)..., 2), ["absolute"], 2)
    end

    exercise(IntervalEstimator(vectors, 1, 2), (1,), ["quantile"], 2, 2)
    exercise(QuantileEstimator(vectors, 1, 2), (1,), ["quantile"], 3, 3)
    exercise(PosteriorEstimator(vectors, GaussianMixture(1, 2)), (1,), ["density"], 1, 1)
    exercise(RatioEstimator(vectors, 1, 2), (1,), ["contrast"], 1, 2)

    source = "psi = Chain(Conv((3, 3), 1 => 2, relu), MaxPool((2, 2)), Flux.flatten)\nDeepSet(psi, Chain(Dense(2, 1)))"
    statements = [Statement(@__MODULE__, text, Meta.parse(text)) for text in split(source, '\n')]
    standalone(statements, source, 1)
    describe(PointEstimator(vectors, identity))
    kind(vectors)
    outlines(vectors, @__MODULE__, Symbol[])
    precompile(juliaeval, (String,))
    precompile(original, (String, Int))
end
