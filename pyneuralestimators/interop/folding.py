"""An estimator's changes of scale, folded into its weights, so that the bare network maps raw data to parameters."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..data.inputs import Inputs
from ..data.layout import join_weights, split_weights
from ..data.scaling import Affine
from ..engines.base import Plan
from ..estimators import Estimator
from ..nn.base import Node

HINT = "train it with standardise=False"
NO_FULL_COVARIANCES = 'upstream has no mixture with full covariances; q="GaussianMixture" names its own'


def check_plain(inputs: Inputs) -> None:
    if inputs.size_names:
        raise ValueError("upstream has no counterpart of how gnn() and grids of several sizes reach the network")


def folded(estimator: Estimator, plan: Plan) -> tuple[NDArray[np.float32], bool]:
    """The weights, and whether upstream's ``Compress`` must follow them to keep the bounds."""
    fit = estimator.trained
    if estimator.encodings:
        raise ValueError(f"upstream has no counterpart of {estimator.encodings}; encode the data yourself instead")
    check_plain(fit.inputs)
    if plan.kind == "gaussians":
        raise ValueError(f"{NO_FULL_COVARIANCES}. Use that, and {HINT}")
    if any(part is not None for part in (fit.inputs.knees, fit.inputs.floors, fit.link.logged, fit.baseline)):
        raise ValueError(f"the estimator transforms its data or parameters in a way that upstream cannot; {HINT}")
    arrays = split_weights(fit.weights.astype(np.float64), plan.shapes)
    summary, link = plan.summary, fit.link
    _inputs(summary.get("psi", summary), fit.inputs.data_scale, arrays)
    _inputs(summary.get("phi", summary), fit.inputs.set_scale, arrays, summary.get("pooled", 0))
    compress = bool(link.logistic.any())
    if (link.soft != 0).any() or (compress and (not link.logistic.all() or plan.kind not in ("point", "interval"))):
        raise ValueError("upstream keeps bounds only for point and interval estimators, and only if all are finite")
    # The outputs v become shift + gain · v, which is the parameter itself or what Compress takes.
    shift, gain = (link.shift, link.gain) if compress else (link.mean, link.sd)
    if plan.kind == "ratio":
        _inputs(plan.head["theta"] if plan.head else summary, Affine(link.mean, 1 / link.sd), arrays)
    elif shift.any() or (gain != 1).any():
        last = summary.get("phi", summary)
        while last["type"] == "Chain":
            last = last["layers"][-1]
        if plan.kind != "point" or last["type"] != "Dense" or last["activation"] not in ("identity", "relu"):
            raise ValueError(f"the scale of this estimator's parameters cannot be folded into its last layer; {HINT}")
        arrays[last["weight"]] *= gain[:, None]
        arrays[last["bias"]] = shift + gain * arrays[last["bias"]]
    return join_weights(arrays), compress


def _inputs(node: Node, scale: Affine, arrays: list[NDArray], before: int = 0) -> None:
    """Fold ``scale`` into the first layer of ``node``. It acts on the inputs that follow the first ``before``."""
    if not scale.centre.any() and (scale.gain == 1).all():
        return
    if node["type"] in ("Chain", "Parallel"):
        acting = [layer for layer in node["layers"] if layer["type"] != "Logarithms" or layer["count"] > before]
        for layer in acting[: 1 if node["type"] == "Chain" else None]:
            _inputs(layer, scale, arrays, before)
        return
    if node["type"] not in ("Dense", "Conv"):
        raise ValueError(f"the scale of the data folds only into a dense or convolutional first layer of nn; {HINT}")
    if scale.centre.any() and (node["bias"] is None or any(map(any, node.get("pad", ())))):
        raise ValueError(f"the mean of the data folds only into a first layer with a bias and no padding; {HINT}")
    weight = arrays[node["weight"]]
    by_input = (weight.T if node["type"] == "Dense" else weight)[..., -len(scale.gain) :, :]
    by_input *= scale.gain[:, None]
    if scale.centre.any():
        arrays[node["bias"]] -= (by_input * scale.centre[:, None]).reshape(-1, by_input.shape[-1]).sum(axis=0)
