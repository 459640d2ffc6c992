"""The losses that need only a network's outputs. ``base.Objective`` has their formulas."""

from __future__ import annotations

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..base import MOST_PRECISION, Objective


def of_outputs(v: Tensor, target: Tensor, objective: Objective, table: Tensor) -> Tensor:
    """``(K, n)``: the loss of each data set. ``table`` is the objective's, on the device."""
    kind = objective.kind
    if kind == "source":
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
    if kind == "tanh":
        miss = sd * error + theta * torch.expm1(rate * error)
        return (level * miss.abs()).sum(1, keepdim=True).tanh()
    if kind == "absolute":
        return error.abs()
    if not objective.row("rate").any():
        return error * error
    deviance = 2 * (torch.expm1(-rate * error) + rate * error) / torch.where(rate > 0, rate, 1) ** 2
    return torch.where(rate > 0, deviance, error * error)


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
