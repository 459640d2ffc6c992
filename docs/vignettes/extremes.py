# %% [markdown]
# # Censored bivariate extremes, and choosing a model
#
# Four models describe how the large values of two variables go together. Their likelihoods need numerical integration,
# but all are quick to simulate. Following André, Wadsworth and Huser, we choose among them with a classifier, estimate
# the chosen model, and check its tail. Name a CSV file with two numeric columns in the next cell, or on the command
# line: `python extremes.py pairs.csv`. With neither, the data are simulated.

# %%
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import pyneuralestimators as ne
from pyneuralestimators import models, nn

path = sys.argv[1] if len(sys.argv) > 1 and "ipykernel" not in sys.modules else None

figures = Path("figures")
figures.mkdir(exist_ok=True)
rng = np.random.default_rng(1)
data = pd.read_csv(path) if path else pd.DataFrame(models.HW().simulate([0.6, -0.3], rng, m=1000)[0])

# %% [markdown]
# ## Censoring
#
# Each column is ranked, so the margins do not matter, and a pair counts only if one of its ranks exceeds τ. Training
# draws τ from a range, so that one network serves any level in it. With one data set in hand we train at its own size;
# `m=(100, 1500)` would serve many. Fifteen epochs keep this quick, and leaving `epochs` out can be more accurate.

# %%
tau, n = 0.8, len(data)
encoding = ne.Censoring(tau=(0.7, 0.95), rule="joint")
training = {"m": n, "epochs": 15, "seed": 1}

# %% [markdown]
# ## Which model?

# %%
candidates = models.Candidates([models.W(), models.HW(), models.E1(), models.E2()])
classifier = ne.ModelClassifier(nn.mlp(), models=candidates.names, encoding=encoding)
classifier = ne.train(classifier, sampler=candidates.prior, simulator=candidates.simulate, **training)

labels = candidates.prior(2000, rng)
assessment = ne.assess(classifier, labels, candidates.simulate(labels, rng, m=n), tau=tau)
ne.plotconfusion(assessment).savefig(figures / "extremes-confusion.png")
ne.plotreliability(assessment).savefig(figures / "extremes-reliability.png")

# %%
probabilities = ne.estimate(classifier, data, tau=tau)
aic = [models.mle(candidate, data, tau=tau).aic for candidate in candidates.models]
print(pd.DataFrame({"probability": probabilities, "AIC": aic}, index=candidates.names).round(3))
model = candidates.models[probabilities.argmax()]

# %% [markdown]
# ## Estimates and intervals
#
# An `IntervalEstimator` is calibrated on held-back simulations, so its intervals cover 95% of the time on average over
# the prior.

# %%
description = {"bounds": model.bounds, "parameter_names": model.parameter_names, "encoding": encoding}
simulation = {"sampler": model.prior, "simulator": model.simulate}
point = ne.train(ne.PointEstimator(nn.mlp(), **description), **simulation, **training)
bounds = ne.train(ne.IntervalEstimator(nn.mlp(), **description), **simulation, **training)

theta = model.prior(1000, rng)
Z = model.simulate(theta, rng, m=n)
ne.plotestimates(ne.assess(point, theta, Z, tau=tau)).savefig(figures / "extremes-estimates.png")
print(ne.coverage(ne.assess(bounds, theta, Z, tau=tau)))

# %%
estimate = ne.estimate(point, data, tau=tau)
lower, upper = ne.interval(bounds, data, tau=tau).T
columns = {
    "estimate": estimate,
    "lower": lower,
    "upper": upper,
    "likelihood": models.mle(model, data, tau=tau).estimate,
}
print(model.name, pd.DataFrame(columns, index=model.parameter_names).round(3), sep="\n")

# %% [markdown]
# ## The fit in the tail
#
# χ(u) is the chance that one variable exceeds its u-quantile, given that the other does. The band comes from the
# bootstrap.

# %%
draws = ne.bootstrap(point, data, B=400, tau=tau, seed=1)
ne.plotchi(model, estimate, data, u=np.linspace(tau, 0.99, 30), draws=draws).savefig(figures / "extremes-chi.png")

u = [0.8, 0.9, 0.95]
print(pd.DataFrame({"fitted": model.chi(estimate, u), "empirical": models.empirical_chi(data, u)}, index=u).round(3))
