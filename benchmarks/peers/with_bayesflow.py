"""BayesFlow on JAX, as a point estimator of the median: python with_bayesflow.py FOLDER EPOCHS TASK."""

from __future__ import annotations

import sys
from typing import Any

import bayesflow as bf
import keras
import numpy as np
from shared import Clock, fields, median_seconds, say


@keras.saving.register_keras_serializable()
class Summary(bf.networks.SummaryNetwork):
    """Two convolutions and a mean over the grid. On this task it does better than the vignette's network."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        convolutions = [keras.layers.Conv2D(16, 3, strides=stride, activation="relu") for stride in (1, 2)]
        self.network = keras.Sequential([*convolutions, keras.layers.GlobalAveragePooling2D()])

    def call(self, x: Any, training: bool = False) -> Any:
        return self.network(x)


def first(folder: str) -> None:
    """Load what the task "estimate" saved, and use it once."""
    Z = fields(folder, "val")[1][:1, 0, ..., None]
    approximator = keras.saving.load_model(f"{folder}/bayesflow.keras")
    say(first=approximator.estimate(conditions={"Z": Z})["theta"]["median"].item())


def main(folder: str, epochs: int, task: str) -> None:
    if task == "first":
        return first(folder)
    keras.utils.set_random_seed(1)
    parts = ("large" if task == "training" else "val", "val")
    data, held = ({"theta": t, "Z": Z[:, 0, ..., None]} for t, Z in (fields(folder, part) for part in parts))

    def estimate(Z: Any) -> Any:
        return workflow.estimate(conditions={"Z": Z})["theta"]["median"]

    def end_of_epoch(*_: Any) -> None:
        workflow.approximator.stop_training = clock.reached()

    clock = Clock(lambda: np.abs(estimate(held["Z"]) - held["theta"]).mean())
    scores = {"median": bf.scoring_rules.MedianScore()}
    head = bf.networks.ScoringRuleNetwork(scoring_rules=scores, subnet_kwargs={"widths": (64, 64), "dropout": 0.0})
    workflow = bf.BasicWorkflow(
        inference_network=head,
        summary_network=Summary(),
        inference_variables="theta",
        summary_variables="Z",
        initial_learning_rate=5e-3,
    )
    callback = keras.callbacks.LambdaCallback(on_epoch_end=end_of_epoch)
    workflow.fit_offline(data, epochs=epochs, batch_size=128, callbacks=[callback], verbose=0)
    if task == "training":
        return clock.say()
    workflow.approximator.save(f"{folder}/bayesflow.keras")
    say(estimate=median_seconds(lambda: estimate(held["Z"][:1]), 501))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
