"""Neural Bayes estimation, on NeuralEstimators.jl and Flux or on an embedded torch engine.

Importing the package loads nothing else. Each module loads when one of its names is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import jl, models, nn
    from .assessment.metrics import bias, confusion, coverage, intervalscore, risk, rmse
    from .assessment.tables import Assessment, assess
    from .data.encodings import Censoring, Masking, Standardising
    from .data.gaps import encodedata, removedata
    from .data.support import ExtrapolationWarning
    from .engines import set_engine
    from .estimators.base import (
        Ensemble,
        IntervalEstimator,
        ModelClassifier,
        PointEstimator,
        PosteriorEstimator,
        QuantileEstimator,
        RatioEstimator,
    )
    from .estimators.losses import tanhloss
    from .inference.bootstrap import bootstrap
    from .inference.em import EM
    from .inference.estimate import estimate, outlierscore, summarystatistics
    from .inference.intervals import calibrate, interval, quantiles
    from .inference.maps import estimatemap
    from .inference.posterior import logratio, sampleposterior, todatatree
    from .interop.objects import juliaestimator, juliaeval, loadstate, savestate
    from .io.files import load, save
    from .plots import (
        plotchi,
        plotconfusion,
        plotcorner,
        plotcoverage,
        plotdiagnostics,
        plotdistribution,
        plotestimates,
        plotfields,
        plotiterates,
        plotmap,
        plotranks,
        plotreliability,
        plotrisk,
    )
    from .training.api import train

__version__ = "0.1.0"

_NAMES = {
    "assessment.tables": "Assessment assess",
    "inference.em": "EM",
    "data.encodings": "Censoring Masking Standardising",
    "engines": "set_engine",
    "estimators.base": "Ensemble IntervalEstimator ModelClassifier PointEstimator PosteriorEstimator QuantileEstimator "
    "RatioEstimator",
    "io.files": "load save",
    "inference.estimate": "estimate outlierscore summarystatistics",
    "interop.objects": "juliaestimator juliaeval loadstate savestate",
    "inference.intervals": "calibrate interval quantiles",
    "estimators.losses": "tanhloss",
    "inference.maps": "estimatemap",
    "assessment.metrics": "bias confusion coverage intervalscore risk rmse",
    "data.gaps": "encodedata removedata",
    "plots": "plotchi plotconfusion plotcorner plotcoverage plotdiagnostics plotdistribution plotestimates plotfields "
    "plotiterates plotmap plotranks plotreliability plotrisk",
    "inference.posterior": "logratio sampleposterior todatatree",
    "inference.bootstrap": "bootstrap",
    "data.support": "ExtrapolationWarning",
    "training.api": "train",
}
_HOME = {name: module for module, names in _NAMES.items() for name in names.split()}

__all__ = ["jl", "models", "nn", *_HOME]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = import_module(f".{_HOME.get(name, name)}", __name__)
    value = globals()[name] = getattr(module, name) if name in _HOME else module
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
