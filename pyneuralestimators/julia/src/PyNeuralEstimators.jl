"""
The Julia side of pyneuralestimators: training steps and evaluation for the estimators of NeuralEstimators.jl.

Nothing here touches Python, so all of it can be precompiled. Arrays arrive as addresses and are copied.
"""
module PyNeuralEstimators

using Flux
using NeuralEstimators
using LinearAlgebra: mul!
using Statistics: mean
import BSON, ForwardDiff, Logging, NNlib, Optimisers, PrecompileTools, Random, Zygote

const NE = NeuralEstimators

include("layers.jl")
include("arrays.jl")
include("backprop.jl")
include("rules.jl")
include("losses.jl")
include("network.jl")
include("source.jl")
include("state.jl")
include("workload.jl")

end
