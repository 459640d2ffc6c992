"""sbi's posterior estimation with a mixture, judged by its median: python with_sbi.py FOLDER EPOCHS."""

from __future__ import annotations

import os
import sys
from typing import Any

import torch
from sbi.inference import NPE
from sbi.neural_nets import posterior_nn
from sbi.utils import BoxUniform
from shared import Clock, fields
from torch import nn


def main(folder: str, epochs: int) -> None:
    os.chdir(folder)  # sbi writes its logs in the working directory.
    torch.manual_seed(1)
    theta, Z, theta_val, Z_val = map(torch.from_numpy, (*fields(folder, "large"), *fields(folder, "val")))

    class Stopping(NPE):
        def _converged(self, *arguments: Any) -> bool:
            """sbi has no callback, but calls this after each epoch."""
            return clock.reached() or super()._converged(*arguments)

        @torch.no_grad()
        def error(self) -> float:
            medians = self._neural_net.sample((501,), Z_val).median(0).values.clamp(0, 0.4)
            return (medians - theta_val).abs().mean().item()

    clock = Clock(lambda: inference.error())
    convolutions = nn.Conv2d(1, 16, 3), nn.ReLU(), nn.Conv2d(16, 16, 3, stride=2), nn.ReLU()  # As for BayesFlow.
    summary = nn.Sequential(*convolutions, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    network = posterior_nn("mdn", embedding_net=summary, z_score_x="structured", hidden_features=64, num_components=2)
    inference = Stopping(BoxUniform(torch.zeros(1), torch.full((1,), 0.4)), network, show_progress_bars=False)
    inference.append_simulations(theta, Z)
    inference.train(training_batch_size=128, learning_rate=5e-3, validation_fraction=0.02, max_num_epochs=epochs)
    clock.say()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
