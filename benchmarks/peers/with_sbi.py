"""sbi's posterior estimation with a mixture, judged by its median: python with_sbi.py FOLDER EPOCHS TASK."""

from __future__ import annotations

import os
import sys
from typing import Any

import torch
from sbi.inference import NPE
from sbi.neural_nets import posterior_nn
from sbi.utils import BoxUniform
from shared import Clock, fields, median_seconds, say
from torch import nn


@torch.no_grad()
def medians(network: Any, Z: torch.Tensor) -> torch.Tensor:
    return network.sample((501,), Z).median(0).values.clamp(0, 0.4)


def main(folder: str, epochs: int, task: str) -> None:
    os.chdir(folder)  # sbi writes its logs in the working directory.
    torch.manual_seed(1)
    theta_val, Z_val = map(torch.from_numpy, fields(folder, "val"))
    if task == "first":  # Load what the task "estimate" saved, and use it once.
        return say(first=medians(torch.load("sbi.pt", weights_only=False), Z_val[:1]).item())
    theta, Z = map(torch.from_numpy, fields(folder, "large" if task == "training" else "val"))

    class Stopping(NPE):
        def _converged(self, *arguments: Any) -> bool:
            """sbi has no callback, but calls this after each epoch."""
            return clock.reached() or super()._converged(*arguments)

        def error(self) -> float:
            return (medians(self._neural_net, Z_val) - theta_val).abs().mean().item()

    clock = Clock(lambda: inference.error())
    convolutions = nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3, stride=2), nn.ReLU()  # As for BayesFlow.
    summary = nn.Sequential(*convolutions, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    network = posterior_nn("mdn", embedding_net=summary, z_score_x="structured", hidden_features=64, num_components=2)
    inference = Stopping(BoxUniform(torch.zeros(1), torch.full((1,), 0.4)), network, show_progress_bars=False)
    inference.append_simulations(theta, Z)
    options = {"training_batch_size": 128, "learning_rate": 5e-3, "validation_fraction": 0.02}
    trained = inference.train(**options, max_num_epochs=epochs)
    if task == "training":
        return clock.say()
    torch.save(trained, "sbi.pt")
    say(estimate=median_seconds(lambda: medians(trained, Z_val[:1]), 501))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
