# %% [markdown]
# # A satellite scene with clouds
#
# We map the local covariance of a large field, fit the whole of it at once, and fill its gaps. Name a netCDF file and a
# two-dimensional variable in the next cell, or on the command line: `python maps.py scene.nc observed`. A third
# argument names a variable that holds the truth under the gaps. With none of these, a smaller field is simulated.

# %%
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import pyneuralestimators as ne
from pyneuralestimators import models, nn

path, variable, truth_variable = [*(sys.argv[1:] if "ipykernel" not in sys.modules else []), None, None, None][:3]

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
# The covariance is exponential, with a nugget. Everything is in the field's own units, so the priors are wide ranges
# around what it shows. The simulated grids have 32 to 64 cells along each side.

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
# Each window of 32 × 32 cells gets a 90% interval and a median. One with too many gaps is grey, one that does not look
# like the model is hatched, and one that says little more than the prior is dotted.

# %%
windows = ne.estimatemap(local, field, stride=16, probs=(0.05, 0.5, 0.95), dims=field.dims)
ne.plotmap(windows.sel(parameter=["range", "mean", "variance"])).savefig(figures / "maps-intervals.png")

# %% [markdown]
# ## One fit for the scene
#
# The features that the network has learned stay as they are. Its last layers are trained again, on simulations that
# have the size and the gaps of the scene.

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
# The intervals hold if the model does, and real scenes seldom fit exactly. `checkmodel` sets the variograms beside
# those of simulations from the fit.

# %%
ne.checkmodel(whole, field, model.simulate, B=100, seed=1, dims=field.dims)
plt.savefig(figures / "maps-check.png")

# %% [markdown]
# ## Filling the gaps
#
# Kriging at the posterior medians predicts every gap, with a standard error.

# %%
filled, se = model.krige(field, fit.sel(prob=0.5), se=True)
ne.plotfields(filled).savefig(figures / "maps-filled.png")
ne.plotfields(se, label="Standard error").savefig(figures / "maps-se.png")

if truth is not None:
    errors = (filled - truth).where(gaps)
    covered = (abs(errors) < 1.96 * se).sum() / errors.count()
    print(f"{int(errors.count())} cells: mean absolute error {abs(errors).mean():.2f}, ", end="")
    print(f"RMSE {np.sqrt((errors**2).mean()):.2f}, coverage of 95% intervals {covered:.3f}")
