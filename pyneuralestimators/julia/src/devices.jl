# Finding a GPU, and moving a network there.

active_project() = Base.active_project()
load_package(name::String) = (Core.eval(Module(), :(import $(Symbol(name)))); nothing)

"Whether CUDA.jl and cuDNN.jl, which must be installed, both work."
function cuda()
    # cuDNN.jl allows TF32 in each of its modes, which moves convolutions by 3e-4. Only this variable forbids it.
    get!(ENV, "NVIDIA_TF32_OVERRIDE", "0")
    foreach(load_package, ("CUDA", "cuDNN"))
    return Base.invokelatest(MLDataDevices.functional, CUDADevice)::Bool  # It asks both packages.
end

device(gpu::Bool) = gpu ? gpu_device(; force = true) : identity

"The estimator and a list of its arrays, moved together so that the list still refers to the estimator's own."
function on_device(@nospecialize(device), @nospecialize(estimator), list::Vector{Any})
    device === identity && return estimator, list
    estimator, list = Base.inferencebarrier(fmap)(device, (estimator, list); exclude = MLDataDevices.isleaf)
    return estimator, collect(Any, list)
end
