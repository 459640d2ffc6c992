# %% [markdown]
# # Censored bivariate extremes, and choosing a model
#
# A sea wall is in danger when the waves and the storm surge are high at the same time. How often does that happen? Four
# models describe how the large values of two variables go together. Their likelihoods need numerical integration, but
# all are quick to simulate, which is all that a neural estimator needs. Following André, Wadsworth and Huser, we choose
# a model with a classifier, estimate its parameters and check its tail. Then we answer the question in metres.
#
# To use your own data, name a CSV file with two numeric columns as `path` in the next cell, or on the command line:
# `python extremes.py pairs.csv`. Otherwise we simulate 1000 pairs of wave and surge heights from the model HW.

# %%
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import pyneuralestimators as ne
from pyneuralestimators import models, nn

path = sys.argv[1] if len(sys.argv) > 1 and "ipykernel" not in sys.modules else None

figures = Path("figures")
figures.mkdir(exist_ok=True)
rng = np.random.default_rng(1)
if path:
    data = pd.read_csv(path).dropna()
else:
    U = models.HW().simulate([0.6, -0.3], rng, m=1000, margins="uniform")[0]
    data = pd.DataFrame({"wave": stats.gamma(3).ppf(U[:, 0]), "surge": stats.norm(0.06, 0.15).ppf(U[:, 1])})

# %% [markdown]
# ## Censoring
#
# The models are copulas: they describe only the dependence, so each column is replaced by its ranks, scaled to lie
# between 0 and 1. They are meant for large values, so the data are also *censored* at a level τ. Of a pair with both
# ranks at or below τ, only that fact is used. `Censoring` does both, to simulations and real data alike.
#
# Training draws τ from a range, so that one network serves any level in it. With one data set in hand we train at its
# own size, where `m=(100, 1500)` would serve many. Fifteen epochs keep this quick, and leaving `epochs` out can be more
# accurate.

# %%
tau, n = 0.8, len(data)
encoding = ne.Censoring(tau=(0.7, 0.95), rule="joint")
training = {"m": n, "epochs": 15, "seed": 1}

# %% [markdown]
# ## Which model?
#
# The classifier learns from data sets whose model is known, and gives each model's posterior probability. On new
# simulations, the first plot shows which models it confuses, and the second whether its probabilities can be trusted.

# %%
candidates = models.Candidates([models.W(), models.HW(), models.E1(), models.E2()])
classifier = ne.ModelClassifier(nn.mlp(), models=candidates.names, encoding=encoding)
classifier = ne.train(classifier, sampler=candidates.prior, simulator=candidates.simulate, **training)

labels = candidates.prior(2000, rng)
assessment = ne.assess(classifier, labels, candidates.simulate(labels, rng, m=n), tau=tau)
ne.plotconfusion(assessment).savefig(figures / "extremes-confusion.png")
ne.plotreliability(assessment).savefig(figures / "extremes-reliability.png")

# %% [markdown]
# For our data, we set its probabilities beside the AIC of a likelihood fit, for which lower is better.

# %%
probabilities = ne.estimate(classifier, data, tau=tau)
aic = [models.mle(candidate, data, tau=tau).aic for candidate in candidates.models]
print(pd.DataFrame({"probability": probabilities, "AIC": aic}, index=candidates.names).round(3))
model = candidates.models[probabilities.argmax()]

# %% [markdown]
# ## Estimates and intervals
#
# We train two more networks for the chosen model, one for estimates and one for 95% intervals, and test both on new
# simulations. The intervals are calibrated in training, so they cover 95% of the time on average over the prior.

# %%
description = {"bounds": model.bounds, "parameter_names": model.parameter_names, "encoding": encoding}
simulation = {"sampler": model.prior, "simulator": model.simulate}
point = ne.train(ne.PointEstimator(nn.mlp(), **description), **simulation, **training)
bounds = ne.train(ne.IntervalEstimator(nn.mlp(), **description), **simulation, **training)

theta = model.prior(1000, rng)
Z = model.simulate(theta, rng, m=n)
ne.plotestimates(ne.assess(point, theta, Z, tau=tau)).savefig(figures / "extremes-estimates.png")
print(ne.coverage(ne.assess(bounds, theta, Z, tau=tau)))

# %% [markdown]
# Here are the results for our data, beside the maximum likelihood estimate and its standard error.

# %%
fit = models.mle(model, data, tau=tau)
estimate = ne.estimate(point, data, tau=tau)
lower, upper = ne.interval(bounds, data, tau=tau).T
columns = {
    "estimate": estimate,
    "lower": lower,
    "upper": upper,
    "likelihood": fit.estimate,
    "standard error": fit.standard_errors,
}
print(model.name, pd.DataFrame(columns, index=model.parameter_names).round(3), sep="\n")

# %% [markdown]
# ## The fit in the tail
#
# χ(u) is the chance that one variable exceeds its u-quantile, given that the other does. A model that fits follows
# the empirical values. The band comes from the bootstrap, which estimates the parameters again on resampled data.

# %%
draws = ne.bootstrap(point, data, B=200, tau=tau, seed=1)
ne.plotchi(model, estimate, data, u=np.linspace(tau, 0.99, 30), draws=draws).savefig(figures / "extremes-chi.png")

u = [0.8, 0.9, 0.95]
print(pd.DataFrame({"fitted": model.chi(estimate, u), "empirical": models.empirical_chi(data, u)}, index=u).round(3))

# %% [markdown]
# ## In the units of the data
#
# To speak of heights and not of ranks, we need the distribution of each variable, also beyond the largest value seen.
# `ParetoMargins` fits a generalised Pareto tail to the top tenth of each column. `jointexceedance` then gives the
# chance that both variables pass given levels in one observation. The last levels here are the two records. The
# intervals allow for the uncertainty of both the copula and the margins.

# %%
margins = models.ParetoMargins(data, tau=0.9)
print(margins.summary().round(3))

levels = data.quantile([0.9, 0.99, 1.0]).round(2).rename_axis("quantile")
print(models.jointexceedance(model, estimate, margins, levels, draws=draws).round(5))

# %% [markdown]
# A return curve joins all the pairs of levels that are passed together equally often. If there are 100 observations a
# year, these curves are for once a year and once in a century. Only the first can be checked against the data.

# %%
curves = models.returncurves(model, estimate, margins, period=[1, 100], per_year=100, draws=draws)
ne.plotreturncurves(curves, data).savefig(figures / "extremes-curves.png")
