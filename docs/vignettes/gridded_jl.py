# %% [markdown]
# # The R vignette, step by step
#
# This example is for readers who know the R package NeuralEstimators. It follows that package's vignette on incomplete
# gridded data step by step. The module `ne.jl` calls the Julia package NeuralEstimators.jl just as R does, so the
# training and its defaults are the same. It needs Julia, and takes about twenty minutes on one core. The example
# "Gridded data, with and without gaps" explains the methods, and does the same job with this package's faster training.

# %%
from pathlib import Path

import numpy as np

import pyneuralestimators as ne
from pyneuralestimators import jl, models

figures = Path("figures")
figures.mkdir(exist_ok=True)
rng = np.random.default_rng(1)
jl.eval("using NeuralEstimators, Flux; import Random; Random.seed!(1); nothing")

# %% [markdown]
# ## Complete data
#
# We estimate the range of a Gaussian field on a 16 × 16 grid. The built-in model stands in for the R functions `prior`
# and `simulate`. For K data sets of m fields each, the parameters are `(K, 1)` where R has 1 × K, and the data are `(K,
# m, 16, 16)` where R has a list of 16 × 16 × 1 × m arrays. The network is written in Julia.

# %%
model = models.GaussianProcess(shape=(16, 16))

architecture = """
    psi = Chain(
        Conv((3, 3), {channels} => 32, relu),
        MaxPool((2, 2)),
        Conv((3, 3), 32 => 64, relu),
        MaxPool((2, 2)),
        Flux.flatten,
    )
    phi = Chain(Dense(256, 64, relu), Dense(64, 1))
    deepset = DeepSet(psi, phi)
"""
estimator = jl.eval(architecture.format(channels=1) + "estimator = PointEstimator(deepset)")

K = 25_000
theta_train, theta_val = model.prior(K, rng), model.prior(K // 10, rng)
Z_train, Z_val = model.simulate(theta_train, rng), model.simulate(theta_val, rng)
estimator = jl.train(estimator, theta_train=theta_train, theta_val=theta_val, Z_train=Z_train, Z_val=Z_val)

# %%
theta = model.prior(5000, rng)
Z = model.simulate(theta, rng)
assessment = jl.assess(estimator, theta, Z, estimator_names="NBE")
jl.plotestimates(assessment).savefig(figures / "gridded-jl-estimates.png")
print(jl.risk(assessment))
print(jl.estimate(estimator, model.simulate([0.1], rng)))

# %% [markdown]
# ## Masking
#
# Each field loses between 20% and 80% of its cells. `encodedata` gives the network two channels, or images: the field
# with its gaps filled, U, and a mask W that is 1 where it was observed. As in R's vignette, the source ends in a bare
# `DeepSet`, which is trained as a point estimator.

# %%
masked_estimator = jl.eval(architecture.format(channels=2))

UW_train = jl.encodedata(ne.removedata(Z_train, (0.2, 0.8), rng))
UW_val = jl.encodedata(ne.removedata(Z_val, (0.2, 0.8), rng))
masked_estimator = jl.train(
    masked_estimator, theta_train=theta_train, theta_val=theta_val, Z_train=UW_train, Z_val=UW_val
)

UW = jl.encodedata(ne.removedata(Z, 0.25, rng))
assessment = jl.assess(masked_estimator, theta, UW, estimator_names="Masked NBE")
jl.plotestimates(assessment).savefig(figures / "gridded-jl-masked.png")
print(jl.risk(assessment))

Z1 = ne.removedata(model.simulate([0.2], rng)[0, 0], 0.25, rng)
print(jl.estimate(masked_estimator, jl.encodedata(Z1)))

# %% [markdown]
# ## Neural EM
#
# EM needs an estimator of the posterior mode. We get one by continuing the training of the first estimator with the
# tanh loss. R's vignette then writes its own EM loop, and `ne.EM` takes its place here. In each iteration, it fills the
# gaps H times by conditional simulation.

# %%
estimator = jl.train(
    estimator, theta_train=theta_train, theta_val=theta_val, Z_train=Z_train, Z_val=Z_val, loss=jl.tanhloss(0.1)
)
results = {f"H = {H}": ne.EM(Z1, estimator, model.simulateconditional, 0.1, nsims=H, seed=1) for H in (1, 10, 100)}
ne.plotiterates(results).savefig(figures / "gridded-jl-iterates.png")
print(results["H = 100"].estimate)
