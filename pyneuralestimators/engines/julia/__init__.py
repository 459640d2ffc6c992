"""The engine on NeuralEstimators.jl and Flux."""
