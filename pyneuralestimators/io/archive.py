"""Frozen dataclasses to and from a file of arrays and JSON. Reading runs no code, and writing is atomic."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import json
import math
import numbers
import os
import time
import types
import typing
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
MAX_ARRAYS = 50_000

StrPath = str | os.PathLike[str]


def replace_file(path: StrPath, write: Callable[[IO[bytes]], Any]) -> None:
    """Write beside ``path`` and then rename, so that a failure leaves the old file whole."""
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex}.part")
    try:
        with open(draft, "xb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        _rename(draft, path)
    except OSError as error:  # Name the user's file, and not the draft.
        raise (OSError(error.errno, error.strerror, str(path)) if error.errno else error) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def _rename(draft: Path, path: Path) -> None:
    """Windows refuses while another process has ``path`` open, which a virus scanner does for a moment."""
    for seconds in (0.02, 0.1, 0.3):
        with contextlib.suppress(PermissionError):
            return os.replace(draft, path)
        time.sleep(seconds)
    os.replace(draft, path)


def encode(value: Any, arrays: list[NDArray], depth: int = 0) -> Any:
    """``value`` as JSON. Its arrays are added to ``arrays`` and stand as their positions there."""
    if depth > MAX_DEPTH:
        raise ValueError(f"the estimator is nested more than {MAX_DEPTH} deep")
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if dataclasses.is_dataclass(value):
        fields = (field.name for field in dataclasses.fields(value) if _is_kept(field, getattr(value, field.name)))
        return {"type": type(value).__name__} | {
            name: encode(getattr(value, name), arrays, depth + 1) for name in fields
        }
    if isinstance(value, tuple | list):
        return [encode(item, arrays, depth + 1) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return {"float": str(value)} if isinstance(value, float) and not math.isfinite(value) else value


def _is_kept(field: dataclasses.Field, value: Any) -> bool:
    if field.metadata.get("optional") and not isinstance(value, np.ndarray):
        return bool(value != field.default)
    return field.init


def write(path: StrPath, value: Any, kinds: Iterable[type]) -> None:
    """Write ``value``, if ``read`` could build it again from ``kinds``."""
    arrays: list[NDArray] = []
    text = json.dumps({"product": "pyneuralestimators", "format": FORMAT, "value": encode(value, arrays)}).encode()
    _check_sizes(len(text), len(text) + sum(array.nbytes + 512 for array in arrays) + 1024, len(arrays))
    _decode(text, kinds, arrays.__getitem__)
    members: dict[str, Any] = {"json": np.frombuffer(text, np.uint8)} | {str(i): a for i, a in enumerate(arrays)}
    replace_file(path, lambda file: np.savez(file, **members))


def read(path: StrPath, kinds: Iterable[type]) -> Any:
    """The value in a file, built from ``kinds`` alone."""
    with open(path, "rb") as file:
        try:
            size = os.fstat(file.fileno()).st_size
            _check_sizes(0, size, 0)
            archive = zipfile.ZipFile(file)
            members = {member.filename: member for member in archive.infolist()}
            if any(member.compress_type != zipfile.ZIP_STORED for member in members.values()):
                raise ValueError("it is compressed")
            if sum(max(member.file_size, member.compress_size) for member in members.values()) > size:
                raise ValueError(f"it declares more than the {size} bytes that it holds")
            if "json.npy" not in members:
                raise ValueError("it has no description")
            _check_sizes(members["json.npy"].file_size - 128, size, len(members) - 1)

            def array(name: Any) -> NDArray:  # Each is read once, so the limit on size holds.
                return _array(archive, members.pop(f"{name}.npy"))

            return _decode(array("json").tobytes(), kinds, array)
        except Exception as error:  # Damage shows as almost any error of zipfile, numpy, json or a constructor.
            raise unreadable(path, error) from error


def unreadable(path: StrPath, error: Exception) -> ValueError:
    reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error) or type(error).__name__
    return ValueError(
        f"cannot load {os.fspath(path)!r}: it is truncated, damaged, too new, or no file of ours ({reason[:300]})"
    )


def _check_sizes(text: int, size: int, arrays: int) -> None:
    limits = {"bytes of JSON": (text, MAX_JSON_BYTES), "bytes": (size, MAX_BYTES), "arrays": (arrays, MAX_ARRAYS)}
    for what, (count, limit) in limits.items():
        if count > limit:
            raise ValueError(f"the limit for a file is {limit} {what}; got {count}")


def _decode(text: bytes, kinds: Iterable[type], array: Callable[[Any], NDArray]) -> Any:
    document, named = json.loads(text), {kind.__name__: kind for kind in kinds}
    if document["product"] != "pyneuralestimators":
        raise ValueError(f"it was written by {document['product']!r}")
    if document["format"] != FORMAT:
        raise ValueError(f"it has format {document['format']} and this release reads {FORMAT}; upgrade the package")

    def build(value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
        if isinstance(value, list):
            return tuple(build(item, depth + 1) for item in value)
        if not isinstance(value, dict):
            return value
        if "float" in value:
            return float(value["float"])
        if "array" in value:
            return array(value["array"])
        if (name := value.pop("type")) not in named:
            raise ValueError(f"a file cannot hold a {name}, which is not one of this release's classes")
        fields = {field: build(item, depth + 1) for field, item in value.items()}
        result = named[name](*fields.pop("layers", ()), **fields)
        for field in fields:
            if not _is(getattr(result, field), _hints(named[name])[field]):
                raise ValueError(f"{name}.{field} cannot be of the type {type(fields[field]).__name__}")
        return result

    return build(document["value"], 0)


_hints: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


def _is(value: Any, hint: Any) -> bool:
    """Whether ``value`` fits an annotation."""
    origin, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return any(_is(value, part) for part in parts)
    if origin is tuple and parts[1:] == (...,):
        return isinstance(value, tuple) and all(_is(item, parts[0]) for item in value)
    kind = {float: numbers.Real, bool: int, NDArray: np.ndarray}.get(origin, origin)
    return kind is Any or not isinstance(kind, type) or isinstance(value, kind)


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> NDArray:
    content = io.BytesIO(archive.read(member))
    np.lib.format.read_magic(content)
    shape, _, dtype = np.lib.format.read_array_header_1_0(content)
    if dtype.kind not in "bfiu" or math.prod(shape) * dtype.itemsize != member.file_size - content.tell():
        raise ValueError(f"an array declares {shape} of {dtype} but holds {member.file_size} bytes")
    content.seek(0)
    return np.lib.format.read_array(content, allow_pickle=False)
