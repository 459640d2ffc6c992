"""What we print: text on any stream, and a bar that is one line in a terminal or a notebook, and a few in a log."""

from __future__ import annotations

import sys
from typing import Any


def say(text: Any, stream: Any = None, end: str = "\n") -> None:
    """``print``, with a question mark for each character that the stream cannot encode."""
    stream = stream or sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(str(text).encode(encoding, "replace").decode(encoding), end=end, file=stream, flush=True)


class _Cell:
    """A file whose last line is one output of the running cell. It needs no widgets, and is saved with the notebook."""

    encoding = "utf-8"

    def __init__(self) -> None:
        from IPython.display import display

        self._handle = display({"text/plain": ""}, raw=True, display_id=True)

    def write(self, text: str) -> None:
        if text.strip():
            self._handle.update({"text/plain": text.strip()}, raw=True)

    def flush(self) -> None:
        pass


def bar(title: str, unit: str, total: int | None, initial: int = 0, shown: bool = True) -> Any:
    from tqdm import tqdm

    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    file = _Cell() if shown and hasattr(shell, "kernel") else sys.stdout
    count = f"|{{bar:10}}| {unit} {{n:.0f}}/{{total}}" if total else f"{unit} {{n:.0f}}"
    layout = f"{{desc}} {count} [{{elapsed}}{{postfix}}]"
    interval = 0.5 if isinstance(file, _Cell) or sys.stdout.isatty() else 10
    options = {"bar_format": layout, "file": file, "mininterval": interval, "miniters": 0, "disable": not shown}
    return tqdm(desc=title, total=total, initial=initial, **options)
