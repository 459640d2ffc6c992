"""The losses that need only a network's outputs. ``base.Objective`` has their formulas."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base import MOST_PRECISION, Objective


def of_outputs(v: Tensor, target: Tensor, objective: Objective, table: Tensor) -> Tensor:
    """``(K, n)``: the loss of each data set. ``table`` is the objective's, on the device."""
    kind = objective.kind
    if kind == "source" and objective.function is None:
        raise ValueError(
            f"loss={objective.source!r} is none of 'absolute-error', 'squared-error' and tanhloss(k). "
            "Other strings are Julia source, which needs engine='julia'"
        )
    if kind == "crossentropy":
        return -(target * v.log_softmax(1)).sum(1, keepdim=True)
    if kind == "gaussians":
        return -_gaussians(v, target, int(objective.row("level")[0]))[:, None]

    y, theta = target.tensor_split([v.shape[1]], dim=1)
    error = _linked(v, objective, table) - y
    sd, rate, level = table[-3:]
    if kind == "quantile":
        return error * ((error > 0).float() - level)
    if kind in ("tanh", "source"):
        miss = sd * error + theta * torch.expm1(rate * error)
        if objective.function is not None:
            return _users(objective.function, theta + miss, theta.clone())
        return (level * miss.abs()).sum(1, keepdim=True).tanh()
    if kind == "absolute":
        return error.abs()
    if not objective.row("rate").any():
        return error * error
    deviance = 2 * (torch.expm1(-rate * error) + rate * error) / torch.where(rate > 0, rate, 1) ** 2
    return torch.where(rate > 0, deviance, error * error)


def _users(function: Callable[[Tensor, Tensor], Any], estimates: Tensor, truth: Tensor) -> Tensor:
    """A single number is the mean loss of the batch, and so stands for that of each data set."""
    wanted = "loss must take two tensors (K, d) to a tensor of their mean loss, or of the shape (K,) or (K, d)"
    try:
        loss = function(estimates, truth)
    except (RuntimeError, TypeError) as error:
        raise TypeError(f"{wanted}, by operations of torch; it fails with: {error}") from error
    if not torch.is_tensor(loss) or (estimates.requires_grad and not loss.requires_grad):
        raise TypeError(f"{wanted}, by operations of torch that have a gradient; got {loss!r:.80}")
    K, d = truth.shape
    if loss.shape not in ((), (K,), (K, 1), (K, d)):
        raise ValueError(f"{wanted}; got the shape {tuple(loss.shape)} for {(K, d)}")
    return loss.expand(K, 1) if loss.ndim == 0 else loss.reshape(K, -1).mean(1, keepdim=True)


def _linked(v: Tensor, objective: Objective, table: Tensor) -> Tensor:
    if objective.row("linear").all():
        return v
    shift, gain, offset, linear, logistic, soft = table[:6]
    u = torch.addcmul(shift, gain, v)
    y = torch.addcmul(offset, logistic, u.sigmoid())
    return y if objective.row("logistic").all() else y + linear * u + soft * F.softplus(u)


def _gaussians(outputs: Tensor, theta: Tensor, J: int) -> Tensor:
    K, d = theta.shape
    means, rest = outputs.tensor_split([J * d], dim=1)
    logits, log_scales, lower = rest.reshape(K, J, -1).tensor_split([1, 1 + d], dim=2)
    log_scales = log_scales.clamp(-MOST_PRECISION, MOST_PRECISION)
    z = theta[:, None] - means.reshape(K, J, d)
    if lower.shape[2]:
        # As products with rows of the identity, since sums by index do not repeat exactly on a GPU.
        rows, columns = torch.eye(d, dtype=z.dtype, device=z.device)[torch.tril_indices(d, d, -1, device=z.device)]
        z = z + (lower * (z @ columns.T)) @ rows
    z = z * log_scales.exp()
    each = logits[..., 0].log_softmax(1) + (log_scales - z * z / 2).sum(2)
    return each.logsumexp(1) - d * math.log(2 * math.pi) / 2
