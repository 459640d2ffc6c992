# %% [markdown]
# # Gridded data, with and without gaps
#
# We estimate the range of a Gaussian field from one realisation on a 16 × 16 grid. We start with complete fields, and
# then try two methods for fields with gaps: masking and EM. The model and the first network are those of the vignette
# on incomplete data in the R package NeuralEstimators. When this file is run as a script, it writes its plots to
# `figures/`.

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
# The field lies on the unit square. It has mean zero, and two cells a distance h apart have the covariance exp(−h / θ).
# The range θ has a uniform prior on (0, 0.4). A longer range gives larger patches, as these four fields show.

# %%
model = models.GaussianProcess(shape=(16, 16))
ranges = [0.02, 0.1, 0.2, 0.4]
titles = [f"θ = {value}" for value in ranges]
ne.plotfields(model.simulate(ranges, rng), titles).savefig(figures / "gridded-fields.png")

# %% [markdown]
# ## A neural Bayes estimator
#
# We first build a network by hand. A data set may hold several independent fields, called replicates, so the network is
# a `DeepSet`: it summarises each replicate with the layers `psi`, averages the summaries, and turns the average into an
# estimate with the layers `phi`. Here each data set is a single field.
#
# We simulate 25,000 fields to train on, and 2500 more for validation, which measures progress on data that the network
# has not learned from. An epoch is one pass over the training data. Training minimises the risk, which is the mean
# absolute error, so the network comes to approximate the posterior median.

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
# The ready-made network `cnn()` suits such fields better. We also hand `train` the prior and the simulator, in place of
# a fixed set of fields. Each epoch then has fresh simulations, so the network cannot overfit. `assess` compares the two
# estimators on 1000 new fields. Even the exact posterior median has a mean absolute error of about 0.015 here.

# %%
ready = ne.PointEstimator(nn.cnn(), bounds=model.bounds, parameter_names=model.parameter_names)
ready = ne.train(ready, sampler=model.prior, simulator=model.simulate, epochs=15, seed=1)

theta = model.prior(1000, rng)
Z = model.simulate(theta, rng)
assessment = ne.assess([estimator, ready], theta, Z, estimator_names=["Built by hand", "cnn()"])
ne.plotestimates(assessment).savefig(figures / "gridded-estimates.png")
print(assessment)

# %% [markdown]
# A trained estimator can be saved to a file, and used later without the simulator. Here it estimates one field whose
# true range is 0.2.

# %%
ne.save(ready, figures / "range.npz")
observed = model.simulate(0.2, rng)[0, 0]  # The first replicate of the first data set.
print(ne.estimate(ne.load(figures / "range.npz"), observed))

# %% [markdown]
# ## Gaps: masking
#
# A network cannot take NaN. `encodedata` therefore fills the gaps with zeros, and adds a mask that is 1 where the field
# was observed. A network that is given both learns to allow for the gaps, provided that it is trained on gaps like the
# real ones.

# %%
incomplete = ne.removedata(observed, 0.25, rng)
filled, mask = np.moveaxis(ne.encodedata(incomplete), -1, 0)
titles = ["Complete", "Incomplete", "Filled", "Mask"]
ne.plotfields([observed, incomplete, filled, mask], titles).savefig(figures / "gridded-encoding.png")

# %%
encoded_train = ne.encodedata(ne.removedata(Z_train, (0.2, 0.8), rng))  # Each field loses 20% to 80% of its cells.
encoded_val = ne.encodedata(ne.removedata(Z_val, (0.2, 0.8), rng))
explicit = ne.train(untrained, **parameters, Z_train=encoded_train, Z_val=encoded_val, epochs=8, seed=1)

gappy = ne.removedata(Z, 0.25, rng)
print(ne.assess(explicit, theta, ne.encodedata(gappy)))

# %% [markdown]
# Any warning above is a false alarm from the check that the data are like the simulations. That check is rougher when
# it is not told which channel is a mask.
#
# There is a simpler way, which is also more accurate. With `encoding=ne.Masking()`, the estimator takes fields with NaN
# and builds the mask itself, and `cnn()` switches to layers that are made for gaps.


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
# The EM algorithm needs no model of where the gaps fall. It fills them several times by simulating from the model,
# given the observed cells and the current θ. It then estimates θ from these completions with a network for complete
# data, and repeats.
#
# That network should give the posterior mode. So we continue the training of our first estimator with `tanhloss`, a
# smooth approximation to the 0–1 loss, whose minimum is at the mode.

# %%
mode = ne.train(
    estimator, **parameters, Z_train=Z_train, Z_val=Z_val, loss=ne.tanhloss(0.1), epochs=2, learning_rate=5e-4, seed=1
)

completions = model.simulateconditional(incomplete, 0.2, rng, nsims=3)
titles = ["Incomplete", *(f"Completion {i}" for i in (1, 2, 3))]
ne.plotfields([incomplete, *completions], titles).savefig(figures / "gridded-completions.png")

print(ne.EM(incomplete, mode, model.simulateconditional, 0.1, nsims=100, seed=1))

# %% [markdown]
# The more completions there are in each iteration, `nsims`, the steadier the iterates. With `tolerance=0`, EM runs all
# its iterations and does not stop early.

# %%
options = {"tolerance": 0, "niterations": 60, "verbose": False, "seed": 1}
runs = {
    f"nsims = {n}": ne.EM(incomplete, mode, model.simulateconditional, 0.1, nsims=n, **options) for n in (1, 10, 100)
}
ne.plotiterates(runs, truth=0.2).savefig(figures / "gridded-em.png")

# %% [markdown]
# ## Which to choose
#
# Masking works with any loss, needs no conditional simulation, and gives an estimate in one pass through the network.
# Its weakness is that the gaps in training must be like the real ones. EM has no such need, but it gives only the mode,
# and each estimate takes many simulations. It comes closest to the exact mode if its network is a `cnn()` that was
# trained on a slightly wider prior.
