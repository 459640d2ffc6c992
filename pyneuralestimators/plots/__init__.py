"""Plots. Each returns its matplotlib ``Figure``, and takes ``ax``: one Axes, or an array with one for each panel."""

from .calibration import plotcoverage, plotranks
from .chi import plotchi
from .classifier import plotconfusion, plotreliability
from .diagnostics import plotdiagnostics
from .distributions import plotcorner, plotdistribution
from .estimates import plotestimates
from .fields import plotfields
from .histories import plotiterates, plotrisk
from .maps import plotmap
from .predictive import checkmodel
from .returncurves import plotreturncurves

__all__ = [
    "checkmodel",
    "plotchi",
    "plotconfusion",
    "plotcorner",
    "plotcoverage",
    "plotdiagnostics",
    "plotdistribution",
    "plotestimates",
    "plotfields",
    "plotiterates",
    "plotmap",
    "plotranks",
    "plotreliability",
    "plotreturncurves",
    "plotrisk",
]
