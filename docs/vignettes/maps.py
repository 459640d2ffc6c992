# %% [markdown]
# # A satellite scene with clouds
#
# We take a large field with gaps, map how its covariance changes from place to place, fit one model to the whole of it,
# and fill the gaps.
#
# By default the field is simulated. To use your own, name a netCDF file and a two-dimensional variable on the command
# line, as in `python maps.py scene.nc observed`, or set `path` and `variable` in the next cell. A third argument may
# name a variable that holds the true values under the gaps.

# %%
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import pyneuralestimators as ne
from pyneuralestimators import models, nn

arguments = [] if "ipykernel" in sys.modules else sys.argv[1:]  # A notebook has no command line.
path, variable, truth_variable = [*arguments, None, None, None][:3]

figures = Path("figures")
figures.mkdir(exist_ok=True)

# %%
if path:
    file = xr.open_dataset(path).squeeze()
    file = file.sortby(list(file[variable].dims))  # Simulations are plain arrays, along which coordinates increase.
    field = ne.removedata(file[variable].load(), 0)  # This only turns the file's flags and fill values into NaN.
    truth = file[truth_variable] if truth_variable else None
else:
    values = models.GaussianProcess((96, 128), spacing=1, mean=20, variance=9, nugget=0.3).simulate([12.0], rng=1)
    truth = xr.DataArray(values[0, 0], coords={"y": np.arange(96.0), "x": np.arange(128.0)}, name="simulated")
    field = ne.removedata(truth, 0.3, 1, pattern="clouds")
ne.plotfields(field).savefig(figures / "maps-field.png")

# %% [markdown]
# ## The model
#
# The field is Gaussian, with an exponential covariance and a nugget, and we estimate its range, nugget, mean and
# variance. These are in the field's own units, so we set wide uniform priors around what the field shows.
#
# Training on whole scenes would be slow. We train on small grids, with 32 to 64 cells along each side, and hide up to
# 60% of each. `Masking()` tells the estimator to expect NaN in the gaps.

# %%
spacing = tuple(float(field[dim].diff(dim).mean()) for dim in field.dims)
level, spread = float(field.mean()), float(field.std())
roughness = float((field.diff(field.dims[1]) ** 2).mean())
model = models.GaussianProcess(
    ((32, 64), (32, 64)),
    spacing=spacing,
    range=(2 * spacing[1], min(field.shape) / 4 * spacing[1]),
    nugget=(0, roughness),
    mean=(level - 3 * spread, level + 3 * spread),
    variance=(0.1 * spread**2, 2.5 * spread**2),
)


def tiles(theta, rng):
    return ne.removedata(model.simulate(theta, rng), (0, 0.6), rng, pattern=("clouds", "clouds", "random"))


local = ne.PosteriorEstimator(
    nn.cnn(), bounds=model.bounds, parameter_names=model.parameter_names, encoding=ne.Masking()
)
local = ne.train(local, sampler=model.prior, simulator=tiles, K=10_000 if path else 3000, K_val=1000, epochs=5, seed=1)

# %% [markdown]
# ## A map of intervals
#
# `estimatemap` slides a window of 32 × 32 cells over the field, and gives a posterior median and a 90% interval for
# each position. In the plot, a window is grey if it has too many gaps, hatched if it does not look like the model, and
# dotted if it says little more than the prior.

# %%
windows = ne.estimatemap(local, field, stride=16, probs=(0.05, 0.5, 0.95), dims=field.dims)
ne.plotmap(windows.sel(parameter=["range", "mean", "variance"])).savefig(figures / "maps-intervals.png")

# %% [markdown]
# ## One fit for the scene
#
# The early layers of the network compute local summaries, which serve for a grid of any size. We keep those as they
# are, with `freeze_summary_network`, and train only the last layers again, on simulations that have the size and the
# gaps of the scene.

# %%
gaps = field.isnull().values


def scenes(theta, rng):
    return ne.removedata(model.simulate(theta, rng, shape=field.shape), rng=rng, pattern=gaps)


last_layers = {"freeze_summary_network": True, "learning_rate": 0.005}
whole = ne.train(
    local, sampler=model.prior, simulator=scenes, K=5000 if path else 2000, K_val=400, seed=1, **last_layers
)
fit = ne.quantiles(whole, field, dims=field.dims)
print(fit.to_pandas())

# %% [markdown]
# The intervals can be trusted only if the model is right, and a real scene seldom fits exactly. `checkmodel` compares
# the variograms of the scene with those of simulations from the fitted model.

# %%
ne.checkmodel(whole, field, model.simulate, B=100, seed=1, dims=field.dims)
plt.savefig(figures / "maps-check.png")

# %% [markdown]
# ## Filling the gaps
#
# Kriging, with the parameters at their posterior medians, predicts each missing cell and gives its standard error. If
# the true values are known, we compare the predictions with them.

# %%
filled, se = model.krige(field, fit.sel(prob=0.5), se=True)
ne.plotfields(filled).savefig(figures / "maps-filled.png")
ne.plotfields(se, label="Standard error").savefig(figures / "maps-se.png")

if truth is not None:
    errors = (filled - truth).where(gaps)
    covered = (abs(errors) < 1.96 * se).sum() / errors.count()
    print(f"{int(errors.count())} cells: mean absolute error {abs(errors).mean():.2f}, ", end="")
    print(f"RMSE {np.sqrt((errors**2).mean()):.2f}, coverage of 95% intervals {covered:.3f}")
