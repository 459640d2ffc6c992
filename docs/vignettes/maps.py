# %% [markdown]
# # A map of the local range
#
# One estimator, applied to the tiles of a large field, shows how its correlation changes from place to place. Name a
# netCDF file and a two-dimensional variable in the next cell, or on the command line:
# `python maps.py field.nc temperature`. With neither, the field is simulated.

# %%
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import pyneuralestimators as ne
from pyneuralestimators import models, nn

path, variable = sys.argv[1:3] if len(sys.argv) > 1 and "ipykernel" not in sys.modules else (None, None)

figures = Path("figures")
figures.mkdir(exist_ok=True)
rng = np.random.default_rng(1)

# %%
if path:
    field = xr.open_dataset(path)[variable].squeeze().load()
    field = ne.removedata(field, 0)  # This removes nothing more, but turns the file's flags and fill values into NaN.
else:
    strips = models.GaussianProcess((160, 80), spacing=1, smoothness=1).simulate([1, 2, 4], rng)[:, 0]
    values = ne.removedata(290 + 4 * np.hstack(strips), 0.25, rng, pattern="clouds")
    field = xr.DataArray(values, coords={"y": np.arange(160.0), "x": np.arange(240.0)}, name="simulated")
ne.plotfields(field).savefig(figures / "maps-field.png")

# %% [markdown]
# ## The estimator
#
# The covariance is Matérn with a smoothness of 1, which suits many physical fields; pass a pair to estimate that too.
# The range is in the units of the coordinates, and its prior reaches half the width of a tile. The level and the
# variance differ from tile to tile and are of no interest, so `Standardising()` removes them, in training as in use.
# The simulated gaps are a mixture of kinds, from none up to 70% of a tile.

# %%
spacing = tuple(float(abs(field[dim].diff(dim)).mean()) for dim in field.dims)
model = models.GaussianProcess((16, 16), spacing=spacing, smoothness=1, range=(0, 8 * spacing[1]))


def simulator(theta, rng):
    return ne.removedata(model.simulate(theta, rng), (0, 0.7), rng, pattern=("clouds", "random", "block"))


encoding = (ne.Standardising(), ne.Masking())
estimator = ne.PointEstimator(nn.cnn(), bounds=model.bounds, parameter_names=model.parameter_names, encoding=encoding)
estimator = ne.train(estimator, sampler=model.prior, simulator=simulator, epochs=20, seed=1)

# %% [markdown]
# ## The map
#
# Tiles lie side by side by default, and a `stride` makes them overlap. A window with too many gaps is NaN.
# One that does not look like the model keeps its estimate, and is hatched.

# %%
tiles = ne.estimatemap(estimator, field, dims=field.dims)
ne.plotmap(tiles).savefig(figures / "maps-tiles.png")

windows = ne.estimatemap(estimator, field, stride=4, dims=field.dims)
ne.plotmap(windows).savefig(figures / "maps-windows.png")

# %% [markdown]
# ## Does the model fit?
#
# `checkmodel` sets one tile beside simulations at its estimate. We take the first that does not fit, if there is one.

# %%
status = tiles.status.values
i, j = np.argwhere(status == (3 if tiles.misfit else 0))[0]
print(ne.checkmodel(estimator, field.values[16 * i : 16 * (i + 1), 16 * j : 16 * (j + 1)], model.simulate, seed=1))
plt.savefig(figures / "maps-check.png")

# %% [markdown]
# ## Filling the gaps
#
# Kriging with each tile's own range predicts what lies under its gaps.

# %%
filled = field.values.copy()
for (i, j), local in np.ndenumerate(tiles.sel(parameter="range").values):
    tile = filled[16 * i : 16 * (i + 1), 16 * j : 16 * (j + 1)]
    if np.isfinite(local):
        level = np.nanmean(tile)
        tile[:] = level + model.krige(tile - level, local)
ne.plotfields(field.copy(data=filled)).savefig(figures / "maps-filled.png")
