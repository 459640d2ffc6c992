"""Statistical models in numpy. Each has ``prior``, ``simulate``, ``bounds`` and ``parameter_names``."""

from .candidates import Candidates
from .gaussian import GaussianProcess
from .huserwadsworth import HW
from .likelihood import LikelihoodFit, mle
from .pairs import empirical_chi
from .paretoscale import E2, W
from .weibullscale import E1
from .weighted import WeightedCopula

__all__ = [
    "E1",
    "E2",
    "HW",
    "Candidates",
    "GaussianProcess",
    "LikelihoodFit",
    "W",
    "WeightedCopula",
    "empirical_chi",
    "mle",
]
