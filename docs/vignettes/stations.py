# %% [markdown]
# # Measurements at irregular sites
#
# We fit a Gaussian field to the logarithm of a positive variable, compare the result with the exact likelihood's, and
# draw a map. Name a CSV file with the columns `x` and `y` and one of its other columns in the next cell, or on the
# command line: `python stations.py meuse.csv zinc`. With neither, the data are simulated.

# %%
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import xarray as xr
from scipy.optimize import minimize
from scipy.spatial import KDTree

import pyneuralestimators as ne
from pyneuralestimators import models, nn

path, column = sys.argv[1:3] if len(sys.argv) > 1 and "ipykernel" not in sys.modules else (None, "simulated")

figures = Path("figures")
figures.mkdir(exist_ok=True)
rng = np.random.default_rng(1)

# %%
if path:
    table = pd.read_csv(path)
else:
    truth = models.GaussianProcess(
        sites=models.Layouts(100, 3000, 0.3), smoothness=1.5, nugget=0.1, mean=5, variance=0.8
    )
    example = truth.simulate([400.0], rng)[0]
    table = pd.DataFrame({"x": example.sites[:, 0], "y": example.sites[:, 1], column: np.exp(example.values[0])})
values = np.log(table[column])
data = ne.spatialgraph(table, values)

# %% [markdown]
# ## The estimator
#
# The covariance is Matérn with a smoothness of 3/2, and all four of its other parameters are estimated. The training
# data lie on random layouts that have about as many sites as ours, over a like area, so the estimator would serve
# another such survey as well.

# %%
n, side = len(table), float(np.sqrt(np.ptp(table.x) * np.ptp(table.y)))
level, variance = values.mean(), values.var()
model = models.GaussianProcess(
    sites=models.Layouts((n * 3 // 4, n * 5 // 4), side),
    smoothness=1.5,
    range=(0.02 * side, 0.3 * side),
    nugget=(0, 0.6 * variance),
    mean=(level - 3 * variance**0.5, level + 3 * variance**0.5),
    variance=(0.3 * variance, 5 * variance),
)
estimator = ne.PosteriorEstimator(nn.gnn(), bounds=model.bounds, parameter_names=model.parameter_names)
estimator = ne.train(estimator, sampler=model.prior, simulator=model.simulate, epochs=12 if path else 4, seed=1)

# %% [markdown]
# ## Beside the exact likelihood
#
# With so few sites the likelihood is at hand. Weighting draws from the prior by it gives the exact posterior.

# %%
levels = [0.025, 0.5, 0.975]
neural = ne.quantiles(estimator, data, probs=levels)

draws = model.prior(40_000 if path else 10_000, rng)
log_weights = model.loglikelihood(draws, data)
exact = np.quantile(draws, levels, axis=0, weights=np.exp(log_weights - log_weights.max()), method="inverted_cdf").T
scale = np.ptp(model.bounds, axis=1)
search = minimize(
    lambda u: -model.loglikelihood(u * scale, data), neural[:, 1] / scale, bounds=model.bounds / scale[:, None]
)

results = {"neural": neural, "exact": exact}
summary = pd.concat({name: pd.DataFrame(own, model.parameter_names, levels) for name, own in results.items()}, axis=1)
summary["likelihood", "maximum"] = search.x * scale
print(summary.round(3).to_string())

# %% [markdown]
# `checkmodel` compares the variogram and the quantiles of the data with those of simulations at the same sites.

# %%
ne.checkmodel(estimator, data, model.simulate, seed=1)
plt.savefig(figures / "stations-check.png")

# %% [markdown]
# ## A map
#
# We krige at the posterior medians, and leave out the places that are far from every site.

# %%
margin = 0.05 * side
grid = xr.Dataset(
    coords={name: np.arange(table[name].min() - margin, table[name].max() + margin, side / 100) for name in "yx"}
)
mean, se = model.krige(data, neural[:, 1], at=grid, se=True)
distances, _ = KDTree(table[["x", "y"]]).query(np.stack(np.meshgrid(grid.x, grid.y), axis=-1))
near = distances < 0.1 * side

figure, panels = plt.subplots(1, 2, figsize=(9, 4.5), layout="constrained")
for panel, surface, title in zip(panels, (mean, se), (f"log {column}", "Its standard error"), strict=True):
    ne.plotfields(surface.where(near), title, ax=panel)
    panel.plot(table.x, table.y, ".", color="white", markersize=2)
figure.savefig(figures / "stations-map.png")
