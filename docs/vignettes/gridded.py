# %% [markdown]
# # Gridded data, with and without gaps
#
# We estimate the range of a Gaussian field from one realisation on a 16 × 16 grid: first from complete fields, then
# from fields with gaps, by masking and by neural EM. The model and the first network are those of the R package's
# vignette on incomplete data. Run as a script, this writes its plots to `figures/`.

# %%
from pathlib import Path

import numpy as np

import pyneuralestimators as ne
from pyneuralestimators import models, nn

figures = Path("figures")
figures.mkdir(exist_ok=True)
rng = np.random.default_rng(1)

# %% [markdown]
# ## The model
#
# The field has mean zero and covariance exp(−h / θ) on the unit square, and θ is uniform on (0, 0.4). Parameters are
# `(K, d)`. Data are `(K, m, 16, 16)`, for K data sets of m replicates.

# %%
model = models.GaussianProcess(shape=(16, 16))
ranges = [0.02, 0.1, 0.2, 0.4]
titles = [f"θ = {value}" for value in ranges]
ne.plotfields(model.simulate(ranges, rng), titles).savefig(figures / "gridded-fields.png")

# %% [markdown]
# ## A neural Bayes estimator
#
# A DeepSet applies `psi` to each replicate, averages, and applies `phi`. Input sizes are inferred from the data. Under
# the default loss, absolute error, the trained network approximates the posterior median.

# %%
psi = nn.Chain(
    nn.Conv((3, 3), 32, "relu"), nn.MaxPool((2, 2)), nn.Conv((3, 3), 64, "relu"), nn.MaxPool((2, 2)), nn.Flatten()
)
phi = nn.Chain(nn.Dense(64, "relu"), nn.Dense(1))
untrained = ne.PointEstimator(nn.DeepSet(psi, phi), bounds=model.bounds, parameter_names=model.parameter_names)

K = 25_000
theta_train, theta_val = model.prior(K, rng), model.prior(K // 10, rng)
Z_train, Z_val = model.simulate(theta_train, rng), model.simulate(theta_val, rng)
parameters = {"theta_train": theta_train, "theta_val": theta_val}

estimator = ne.train(untrained, **parameters, Z_train=Z_train, Z_val=Z_val, epochs=8, seed=1)
ne.plotrisk(estimator).savefig(figures / "gridded-risk.png")
estimator

# %% [markdown]
# The ready-made `cnn()` suits such fields better. With a sampler and a simulator, each epoch has fresh data, so the
# network cannot overfit. No estimator can have a mean absolute error below about 0.0144 here.

# %%
ready = ne.PointEstimator(nn.cnn(), bounds=model.bounds, parameter_names=model.parameter_names)
ready = ne.train(ready, sampler=model.prior, simulator=model.simulate, epochs=15, seed=1)

theta = model.prior(1000, rng)
Z = model.simulate(theta, rng)
assessment = ne.assess([estimator, ready], theta, Z, estimator_names=["Max pooling", "cnn()"])
ne.plotestimates(assessment).savefig(figures / "gridded-estimates.png")
print(assessment)

# %% [markdown]
# A trained estimator is a file that needs no simulator, and it takes a bare field as well as many data sets.

# %%
ne.save(ready, figures / "range.npz")
observed = model.simulate(0.2, rng)[0, 0]
print(ne.estimate(ne.load(figures / "range.npz"), observed))

# %% [markdown]
# ## Gaps: masking
#
# `encodedata` fills the gaps with zeros and adds a mask that is 1 where the field was observed. A network with these
# two channels must be trained on gaps like those it will meet.

# %%
incomplete = ne.removedata(observed, 0.25, rng)
filled, mask = np.moveaxis(ne.encodedata(incomplete), -1, 0)
titles = ["Complete", "Incomplete", "Filled", "Mask"]
ne.plotfields([observed, incomplete, filled, mask], titles).savefig(figures / "gridded-encoding.png")

# %%
UW_train, UW_val = (ne.encodedata(ne.removedata(data, (0.2, 0.8), rng)) for data in (Z_train, Z_val))
explicit = ne.train(untrained, **parameters, Z_train=UW_train, Z_val=UW_val, epochs=8, seed=1)

gappy = ne.removedata(Z, 0.25, rng)
print(ne.assess(explicit, theta, ne.encodedata(gappy)))

# %% [markdown]
# With `encoding=Masking()` the estimator does this itself, from NaN, and `cnn()` uses layers made for gaps.


# %%
def simulate_with_gaps(theta, rng):
    return ne.removedata(model.simulate(theta, rng), (0.2, 0.8), rng)


masked = ne.PointEstimator(nn.cnn(), bounds=model.bounds, parameter_names=model.parameter_names, encoding=ne.Masking())
masked = ne.train(masked, sampler=model.prior, simulator=simulate_with_gaps, epochs=15, seed=1)

assessment = ne.assess(masked, theta, gappy, estimator_names="Masked cnn()")
ne.plotestimates(assessment).savefig(figures / "gridded-masked.png")
print(assessment)
print(ne.estimate(masked, incomplete))

# %% [markdown]
# ## Gaps: neural EM
#
# EM needs no model of the gaps. It completes the field by conditional simulation, estimates θ from the completions,
# and repeats. Its estimator should give the posterior mode, so we train on under `tanhloss`, which nears the 0–1 loss.

# %%
mode = ne.train(
    estimator, **parameters, Z_train=Z_train, Z_val=Z_val, loss=ne.tanhloss(0.1), epochs=2, learning_rate=5e-4, seed=1
)

completions = model.simulateconditional(incomplete, 0.2, rng, nsims=3)
titles = ["Incomplete", *(f"Completion {i}" for i in (1, 2, 3))]
ne.plotfields([incomplete, *completions], titles).savefig(figures / "gridded-completions.png")

print(ne.EM(incomplete, mode, model.simulateconditional, 0.1, nsims=100, seed=1))

# %% [markdown]
# More completions make the iterates steadier. `tolerance=0` runs all the iterations.

# %%
options = {"tolerance": 0, "niterations": 60, "verbose": False, "seed": 1}
runs = {
    f"nsims = {n}": ne.EM(incomplete, mode, model.simulateconditional, 0.1, nsims=n, **options) for n in (1, 10, 100)
}
ne.plotiterates(runs, truth=0.2).savefig(figures / "gridded-em.png")

# %% [markdown]
# ## Which to choose
#
# Masking takes any loss and needs no conditional simulator, and an estimate is one pass through the network. It
# depends on the gaps in training. EM does not, but it gives only the mode, and each estimate takes many simulations.
# It comes closest to the exact mode with `cnn()`, trained on a slightly wider prior.
