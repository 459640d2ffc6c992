"""Descriptions of networks, which both engines run."""

from .layers import (
    BatchNorm,
    Chain,
    Conv,
    DeepSet,
    Dense,
    Dropout,
    Flatten,
    GlobalMaxPool,
    GlobalMeanPool,
    LayerNorm,
    MaxPool,
    MeanPool,
    NormalisedConv,
    Parallel,
    ResidualBlock,
)
from .ready import cnn, mlp

__all__ = [
    "BatchNorm",
    "Chain",
    "Conv",
    "DeepSet",
    "Dense",
    "Dropout",
    "Flatten",
    "GlobalMaxPool",
    "GlobalMeanPool",
    "LayerNorm",
    "MaxPool",
    "MeanPool",
    "NormalisedConv",
    "Parallel",
    "ResidualBlock",
    "cnn",
    "mlp",
]
