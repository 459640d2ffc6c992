"""Frozen dataclasses to and from a file of arrays and JSON. Reading runs no code, and writing is atomic."""

from __future__ import annotations

import dataclasses
import io
import json
import math
import os
import uuid
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

FORMAT = 1
MAX_BYTES = 2**30
MAX_JSON_BYTES = 2**22
MAX_DEPTH = 100

StrPath = str | os.PathLike[str]


def replace_file(path: StrPath, write: Callable[[IO[bytes]], Any]) -> None:
    """Write beside ``path`` and then rename, so that a failure leaves the old file whole."""
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        with open(draft, "xb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)


def encode(value: Any, arrays: list[NDArray], depth: int = 0) -> Any:
    """``value`` as JSON. Its arrays are added to ``arrays`` and stand as their positions there."""
    if depth > MAX_DEPTH:
        raise ValueError(f"the estimator is nested more than {MAX_DEPTH} deep")
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if dataclasses.is_dataclass(value):
        fields = (field.name for field in dataclasses.fields(value) if field.init)
        return {"type": type(value).__name__} | {
            name: encode(getattr(value, name), arrays, depth + 1) for name in fields
        }
    if isinstance(value, tuple | list):
        return [encode(item, arrays, depth + 1) for item in value]
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def write(path: StrPath, value: Any) -> None:
    arrays: list[NDArray] = []
    text = json.dumps({"product": "pyneuralestimators", "format": FORMAT, "value": encode(value, arrays)}).encode()
    _check_sizes(len(text), sum(array.nbytes + 256 for array in arrays))
    members: dict[str, Any] = {"json": np.frombuffer(text, np.uint8)} | {str(i): a for i, a in enumerate(arrays)}
    replace_file(path, lambda file: np.savez(file, **members))


def read(path: StrPath, types: Iterable[type]) -> Any:
    """The value in a file, built from ``types`` alone."""
    with open(path, "rb") as file:
        try:
            return _read(zipfile.ZipFile(file), {kind.__name__: kind for kind in types})
        except Exception as error:  # Damage shows as almost any error of zipfile, numpy, json or a constructor.
            raise unreadable(path, error) from error


def unreadable(path: StrPath, error: Exception) -> ValueError:
    return ValueError(
        f"cannot load {os.fspath(path)!r}: it is truncated, damaged, too new, or no file of ours ({error})"
    )


def _check_sizes(text: int, arrays: int) -> None:
    if text > MAX_JSON_BYTES or arrays > MAX_BYTES:
        raise ValueError(
            f"the limits are {MAX_JSON_BYTES} bytes of JSON and {MAX_BYTES} of arrays; got {text}, {arrays}"
        )


def _read(archive: zipfile.ZipFile, types: dict[str, type]) -> Any:
    _check_sizes(archive.getinfo("json.npy").file_size - 128, sum(member.file_size for member in archive.infolist()))
    document = json.loads(_array(archive, "json").tobytes())
    if document["product"] != "pyneuralestimators":
        raise ValueError(f"it was written by {document['product']!r}")
    if document["format"] != FORMAT:
        raise ValueError(f"it has format {document['format']} and this release reads {FORMAT}; upgrade the package")
    unread = set(archive.namelist())

    def decode(value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if isinstance(value, list):
            return tuple(decode(item, depth + 1) for item in value)
        if not isinstance(value, dict):
            return value
        if "float" in value:
            return float(value["float"])
        if "array" in value:
            unread.remove(f"{value['array']}.npy")  # Each array is read once, so the limit on size holds.
            return _array(archive, value["array"])
        kind, fields = types[value.pop("type")], {name: decode(item, depth + 1) for name, item in value.items()}
        return kind(*fields.pop("layers", ()), **fields)

    return decode(document["value"], 0)


def _array(archive: zipfile.ZipFile, name: str) -> NDArray:
    member = archive.getinfo(f"{name}.npy")
    if member.compress_type != zipfile.ZIP_STORED:
        raise ValueError("it is compressed")
    content = io.BytesIO(archive.read(member))
    np.lib.format.read_magic(content)
    shape, _, dtype = np.lib.format.read_array_header_1_0(content)
    if dtype.kind not in "fiu" or math.prod(shape) * dtype.itemsize != member.file_size - content.tell():
        raise ValueError(f"an array declares {shape} of {dtype} but holds {member.file_size} bytes")
    content.seek(0)
    return np.lib.format.read_array(content, allow_pickle=False)
