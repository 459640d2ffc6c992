"""Neural Bayes estimation, on NeuralEstimators.jl and Flux or on an embedded torch engine.

Importing the package loads nothing else. Each module loads when one of its names is first used.
"""

import lazy_loader

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # The names are in __init__.pyi.
