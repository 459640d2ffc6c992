"""Descriptions of networks, which both engines run."""

from .deepset import DeepSet
from .gaps import FillGaps, NormalisedConv, Observed
from .layers import (
    Activation,
    BatchNorm,
    Chain,
    Conv,
    Dense,
    Dropout,
    Flatten,
    GlobalMaxPool,
    GlobalMeanPool,
    LayerNorm,
    Logarithms,
    MaxPool,
    MeanPool,
    Parallel,
    ResidualBlock,
)
from .ready import cnn, gnn, mlp

__all__ = [
    "Activation",
    "BatchNorm",
    "Chain",
    "Conv",
    "DeepSet",
    "Dense",
    "Dropout",
    "FillGaps",
    "Flatten",
    "GlobalMaxPool",
    "GlobalMeanPool",
    "LayerNorm",
    "Logarithms",
    "MaxPool",
    "MeanPool",
    "NormalisedConv",
    "Observed",
    "Parallel",
    "ResidualBlock",
    "cnn",
    "gnn",
    "mlp",
]
