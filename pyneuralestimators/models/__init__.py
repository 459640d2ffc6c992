"""Statistical models in numpy. Each has ``prior``, ``simulate``, ``bounds`` and ``parameter_names``."""

from .candidates import Candidates
from .extremes.fitting import LikelihoodFit, mle
from .extremes.huserwadsworth import HW
from .extremes.joint import jointexceedance, returncurves
from .extremes.margins import ParetoMargins
from .extremes.pairs import empirical_chi
from .extremes.paretoscale import E2, W
from .extremes.weibullscale import E1
from .extremes.weighted import WeightedCopula
from .gaussian.process import GaussianProcess, Kriged
from .layouts import Layouts

__all__ = [
    "E1",
    "E2",
    "HW",
    "Candidates",
    "GaussianProcess",
    "Kriged",
    "Layouts",
    "LikelihoodFit",
    "ParetoMargins",
    "W",
    "WeightedCopula",
    "empirical_chi",
    "jointexceedance",
    "mle",
    "returncurves",
]
