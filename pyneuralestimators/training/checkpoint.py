"""The folder ``savepath``: a checkpoint while a run lasts, and its estimator when it has finished."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..data.support import Support
from ..estimators import Estimator
from ..io import archive, files
from ..io.archive import StrPath
from .loop import Progress


@dataclass(frozen=True, eq=False)
class Checkpoint:
    run: str
    """A digest of the starting estimator, the settings and the data."""
    seed: int
    progress: Progress


TYPES = (Checkpoint, Progress, Support)


class Digest:
    def __init__(self) -> None:
        self.hash = hashlib.sha256()

    def add(self, *values: Any) -> None:
        arrays: list[np.ndarray] = []
        self.hash.update(json.dumps(archive.encode(values, arrays)).encode())
        for array in arrays:
            self.hash.update(array.tobytes())


class RunFolder:
    """Holds ``checkpoint.npz``, and at the end ``estimator.npz`` and ``loss_per_epoch.csv``."""

    def __init__(self, path: StrPath, overwrite: bool) -> None:
        self.path = Path(path)
        self.path.mkdir(parents=True, exist_ok=True)
        self.checkpoint, self.estimator = self.path / "checkpoint.npz", self.path / "estimator.npz"
        self.risks = self.path / "loss_per_epoch.csv"
        self.found: Checkpoint | None = None
        if not overwrite and self.checkpoint.exists():
            self.found = archive.read(self.checkpoint, TYPES)
            if not isinstance(self.found, Checkpoint):
                raise self._taken()
        elif not overwrite and (self.estimator.exists() or self.risks.exists()):
            raise self._taken()

    def _taken(self) -> FileExistsError:
        return FileExistsError(
            f"savepath {str(self.path)!r} holds a different run (another estimator, seed, engine, setting or data); "
            "choose another folder, or pass overwrite=True"
        )

    def begin(self, start: Checkpoint) -> Progress:
        """The progress to go on from. A folder that cannot be written fails here."""
        if self.found and self.found.run != start.run:
            raise self._taken()
        # A loss in Julia source can call a function that has been defined anew, which the first risk shows.
        if self.found and not np.isclose(self.found.progress.scores[0], start.progress.scores[0], rtol=1e-4):
            raise self._taken()
        for file in (self.checkpoint, self.estimator, self.risks):
            for draft in self.path.glob(f".{file.name}.*.part"):  # Left by a run that was killed as it wrote.
                draft.unlink()
        now = self.found or start
        untrained = len(now.progress.scores) == 1
        if untrained or not self.estimator.exists():
            self.keep(now)
        if untrained:  # These are of the run that was overwritten, even if that was asked for before a kill.
            self.estimator.unlink(missing_ok=True)
            self.risks.unlink(missing_ok=True)
        return now.progress

    def keep(self, checkpoint: Checkpoint) -> None:
        archive.write(self.checkpoint, checkpoint, TYPES)

    def finish(self, estimator: Estimator) -> None:
        if not self.estimator.exists():
            archive.replace_file(self.risks, estimator.history.to_csv)
            files.save(estimator, self.estimator)
