# %% [markdown]
# # Measurements at irregular sites
#
# We fit a Gaussian field to the logarithm of a positive variable that was measured at scattered sites, such as the zinc
# in soil samples. We compare the neural posterior with the exact one, check the model, and draw a map.
#
# By default the data are simulated. To use your own, name a CSV file and one of its columns on the command line, as in
# `python stations.py meuse.csv zinc`, or set `path` and `column` in the next cell. The file must have the coordinates
# in columns called `x` and `y`. `spatialgraph` joins the values to their sites.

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

arguments = [] if "ipykernel" in sys.modules else sys.argv[1:]  # A notebook has no command line.
path, column = arguments or (None, "simulated")

figures = Path("figures")
figures.mkdir(exist_ok=True)
rng = np.random.default_rng(1)

# %%
if path:
    table = pd.read_csv(path)
else:
    layouts = models.Layouts(n=100, size=3000, clustering=0.3)
    truth = models.GaussianProcess(sites=layouts, smoothness=1.5, nugget=0.1, mean=5, variance=0.8)
    example = truth.simulate([400.0], rng)[0]
    table = pd.DataFrame({"x": example.sites[:, 0], "y": example.sites[:, 1], column: np.exp(example.values[0])})
values = np.log(table[column])
data = ne.spatialgraph(table, values)

# %% [markdown]
# ## The estimator
#
# The covariance is Matérn with a smoothness of 3/2, and we estimate the range, the nugget, the mean and the variance.
# Their uniform priors are set wide, around what the data show. The network for irregular sites is `gnn()`.
#
# Each simulation has its own random sites, drawn by `Layouts`. They are about as many as ours and cover a similar area,
# so the trained estimator would also serve another survey of this kind.

# %%
n = len(table)
side = float(np.sqrt(np.ptp(table.x) * np.ptp(table.y)))  # The side of a square with the survey's area.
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
# ## Comparison with the exact posterior
#
# With so few sites, the likelihood is cheap to compute, so we can see how good the network is. Weighting draws from the
# prior by their likelihood gives the exact posterior. The table has the median and a 95% interval from each method, and
# the maximum likelihood estimate.

# %%
levels = [0.025, 0.5, 0.975]
neural = ne.quantiles(estimator, data, probs=levels)

draws = model.prior(40_000 if path else 10_000, rng)
log_weights = model.loglikelihood(draws, data)
weights = np.exp(log_weights - log_weights.max())
exact = np.quantile(draws, levels, axis=0, weights=weights, method="inverted_cdf").T

scale = np.ptp(model.bounds, axis=1)  # The search works best if all the parameters have a similar size.
start = neural[:, 1] / scale
search = minimize(lambda u: -model.loglikelihood(u * scale, data), start, bounds=model.bounds / scale[:, None])

labels = {"index": model.parameter_names, "columns": levels}
summary = pd.concat({"neural": pd.DataFrame(neural, **labels), "exact": pd.DataFrame(exact, **labels)}, axis=1)
summary["likelihood", "maximum"] = search.x * scale
print(summary.round(3).to_string())

# %% [markdown]
# Both posteriors assume that the model is right. `checkmodel` tests that, by comparing the variogram and the quantiles
# of the data with those of simulations at the same sites.

# %%
ne.checkmodel(estimator, data, model.simulate, seed=1)
plt.savefig(figures / "stations-check.png")

# %% [markdown]
# ## A map
#
# We predict the field on a grid by kriging, with the parameters at their posterior medians. Places that are far from
# every site are left out.

# %%
margin = 0.05 * side
x = np.arange(table.x.min() - margin, table.x.max() + margin, side / 100)
y = np.arange(table.y.min() - margin, table.y.max() + margin, side / 100)
grid = xr.Dataset(coords={"y": y, "x": x})
mean, se = model.krige(data, neural[:, 1], at=grid, se=True)

places = np.stack(np.meshgrid(x, y), axis=-1)
distances, _ = KDTree(table[["x", "y"]]).query(places)
near = distances < 0.1 * side

figure, panels = plt.subplots(1, 2, figsize=(9, 4.5), layout="constrained")
ne.plotfields(mean.where(near), f"log {column}", ax=panels[0])
ne.plotfields(se.where(near), "Its standard error", ax=panels[1])
for panel in panels:
    panel.plot(table.x, table.y, ".", color="white", markersize=2)
figure.savefig(figures / "stations-map.png")
