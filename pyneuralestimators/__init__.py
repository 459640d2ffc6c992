"""Neural Bayes estimation, on NeuralEstimators.jl and Flux or on an embedded torch engine.

Importing the package loads nothing else. Each module loads when one of its names is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import jl, models, nn
    from .assessment import Assessment, assess
    from .em import EM
    from .encodings import Censoring, Masking, Standardising
    from .engines import set_engine
    from .estimators import (
        Ensemble,
        IntervalEstimator,
        ModelClassifier,
        PointEstimator,
        PosteriorEstimator,
        QuantileEstimator,
        RatioEstimator,
    )
    from .files import load, save
    from .inference import estimate, outlierscore, summarystatistics
    from .interop.objects import juliaestimator, juliaeval, loadstate, savestate
    from .intervals import calibrate, interval, quantiles
    from .losses import tanhloss
    from .maps import estimatemap
    from .metrics import bias, confusion, coverage, intervalscore, risk, rmse
    from .missing import encodedata, removedata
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
    from .posterior import logratio, sampleposterior, todatatree
    from .resampling import bootstrap
    from .support import ExtrapolationWarning
    from .training import train

__version__ = "0.1.0"

_NAMES = {
    "assessment": "Assessment assess",
    "em": "EM",
    "encodings": "Censoring Masking Standardising",
    "engines": "set_engine",
    "estimators": "Ensemble IntervalEstimator ModelClassifier PointEstimator PosteriorEstimator QuantileEstimator "
    "RatioEstimator",
    "files": "load save",
    "inference": "estimate outlierscore summarystatistics",
    "interop.objects": "juliaestimator juliaeval loadstate savestate",
    "intervals": "calibrate interval quantiles",
    "losses": "tanhloss",
    "maps": "estimatemap",
    "metrics": "bias confusion coverage intervalscore risk rmse",
    "missing": "encodedata removedata",
    "plots": "plotchi plotconfusion plotcorner plotcoverage plotdiagnostics plotdistribution plotestimates plotfields "
    "plotiterates plotmap plotranks plotreliability plotrisk",
    "posterior": "logratio sampleposterior todatatree",
    "resampling": "bootstrap",
    "support": "ExtrapolationWarning",
    "training": "train",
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
