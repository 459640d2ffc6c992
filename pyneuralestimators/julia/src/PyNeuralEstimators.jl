"""
The Julia side of pyneuralestimators: the engine's training steps and evaluation, and the calls of the thin layer.

This package does not depend on PythonCall, so all of it can be precompiled. Arrays arrive as addresses and are copied.
"""
module PyNeuralEstimators

using Flux
using NeuralEstimators
using LinearAlgebra: mul!
using Statistics: mean
import BSON, ForwardDiff, Logging, NNlib, Optimisers, PrecompileTools, Random, Zygote

include("versions.jl")
include("layers.jl")
include("arrays.jl")
include("backprop.jl")
include("activations.jl")
include("convolutions.jl")
include("rules.jl")
include("gaps.jl")
include("whole.jl")
include("losses.jl")
include("gaussians.jl")
include("devices.jl")
include("network.jl")
include("session.jl")
include("source.jl")
include("describe.jl")
include("state.jl")
include("console.jl")
include("upstream.jl")
include("workload.jl")

end
