"""The folder ``savepath``: a checkpoint while a run lasts, and its estimator when it has finished."""

from __future__ import annotations

import contextlib
import hashlib
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .. import checks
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
            "choose another folder, or pass overwrite=True. A simulator with a generator of its own gives other data "
            "in each run; make it draw from the rng that it is given. A torch module must start from the same "
            "weights; call torch.manual_seed before you build it. A run of release 0.1.0 goes on with its own "
            'settings, which by default were optimiser="adam", epochs=50, batchsize=64 and learning_rate=5e-3'
        )

    def begin(self, start: Checkpoint) -> Progress:
        """The progress to go on from. A folder that cannot be written fails here."""
        if self.found and self.found.run != start.run:
            raise self._taken()
        # A loss of the user's can call a function that has been defined anew, which the first risk shows.
        if self.found and not np.isclose(self.found.progress.scores[0], start.progress.scores[0], rtol=1e-4):
            raise self._taken()
        for file in (self.checkpoint, self.estimator, self.risks):
            for draft in self.path.glob(f".{file.name}.*.part"):  # Left by a run that was killed as it wrote.
                with contextlib.suppress(PermissionError):
                    draft.unlink()
        now = self.found or start
        untrained = len(now.progress.scores) == 1
        if not self.found:
            archive.write(self.checkpoint, start, TYPES)
        elif not self.estimator.exists():
            tempfile.TemporaryFile(dir=self.path).close()
        if untrained:  # These are of the run that was overwritten, even if that was asked for before a kill.
            self.estimator.unlink(missing_ok=True)
            self.risks.unlink(missing_ok=True)
        return now.progress

    def keep(self, checkpoint: Checkpoint) -> None:
        """Training goes on if the file is in use. The checkpoint before stays whole, and the next epoch tries again."""
        try:
            archive.write(self.checkpoint, checkpoint, TYPES)
        except PermissionError as error:
            checks.warn(f"the checkpoint was not updated, perhaps as another process has it open ({error})")

    def finish(self, estimator: Estimator) -> None:
        """Write the results that are absent or damaged."""
        risks = estimator.history.to_csv().encode()
        if not self.risks.exists() or self.risks.read_bytes() != risks:
            archive.replace_file(self.risks, lambda file: file.write(risks))
        if not is_whole(self.estimator):
            files.save(estimator, self.estimator)


def is_whole(path: Path) -> bool:
    """Whether ``path`` holds an estimator that loads."""
    try:
        files.read(path)
    except (FileNotFoundError, ValueError):
        return False
    return True
