"""Calls into Julia whose output appears on Python's own streams, and so in a notebook's cell."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any

from ..engines.julia.runtime import call
from ..progress import say


def shown(name: str, *arguments: Any, verbose: bool = True, watch: Callable[[str], None] | None = None) -> Any:
    """``call``, showing each line as Julia prints it. That also gives Ctrl-C a moment to act.

    Without ``verbose``, only warnings and errors are shown. ``watch`` sees each line of standard output in any case.
    """

    def show_out(line: str) -> None:
        if verbose:
            say(line, end="")
        if watch:
            watch(line)

    def show_error(line: str) -> None:
        if verbose or not line.startswith("[ Info:"):
            say(line, sys.stderr, end="")

    call("supply_missing_import")  # Julia starts before its streams are touched.
    descriptor = os.dup(2)
    try:
        return call("shown", show_out, show_error, descriptor, name, *arguments)
    finally:
        os.close(descriptor)
