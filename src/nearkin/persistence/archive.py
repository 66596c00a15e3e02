"""The container of every saved object: an uncompressed zip of one JSON entry and .npy arrays.

A state is nested dicts and lists of JSON values and arrays. Nothing is ever unpickled.
"""

import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nearkin.utils.atomic import StrPath, atomic_write
from nearkin.utils.errors import InputError, ModelFileError

FORMAT_VERSION = 3
MANIFEST = "nearkin.json"


class Archive(NamedTuple):
    kind: str  # the name of the public class
    state: Any
    version: int


def write_archive(path: StrPath, kind: str, state: Any) -> None:
    arrays: list[np.ndarray] = []

    def encode(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "OT":
            return {"$objects": value.tolist()}
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"$array": f"{len(arrays) - 1}.npy"}
        if isinstance(value, np.number | np.bool_):
            return value.item()
        raise InputError(f"A model file cannot hold {value!r}, a {type(value).__name__}.")

    manifest = json.dumps({"format": FORMAT_VERSION, "kind": kind, "state": state}, default=encode)
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        archive.writestr(zipfile.ZipInfo(MANIFEST), manifest)  # no timestamp: equal bytes
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as entry:
                np.save(entry, np.ascontiguousarray(array), allow_pickle=False)


def is_archive(path: StrPath) -> bool:
    """Whether the file begins as ours do, even if the rest of it is damaged."""
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as stream:
        start = stream.read(64)
    return start.startswith(b"PK") and MANIFEST.encode() in start


@contextmanager
def read_archive(path: StrPath) -> Iterator[Archive]:
    """Yield the contents. Whatever fails in the block is reported as damage to the file."""
    with Path(path).open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                manifest = _read_manifest(archive, path)
            yield Archive(manifest["kind"], manifest["state"], int(manifest["format"]))
        except (ModelFileError, MemoryError):
            raise
        except Exception as error:
            if not is_archive(path):
                raise ModelFileError(f"{path} is not a nearkin model file.") from error
            raise ModelFileError(
                f"{path} is damaged or truncated ({error}). Restore it, or fit the model again."
            ) from error


def _read_manifest(archive: zipfile.ZipFile, path: StrPath) -> Any:
    entries = archive.infolist()
    if sum(entry.file_size for entry in entries) > Path(path).stat().st_size:
        raise ValueError("it declares more data than it holds")
    text = archive.read(MANIFEST)
    version = json.loads(text)["format"]
    if version > FORMAT_VERSION:
        raise ModelFileError(
            f"{path} has format version {version}, from a newer nearkin; this one reads up to "
            f"version {FORMAT_VERSION}. Upgrade nearkin."
        )
    if version not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"there is no format version {version}")
    unread = {entry.filename: entry for entry in entries}

    def resolve(node: dict[str, Any]) -> Any:
        if node.keys() == {"$objects"}:
            return np.fromiter(node["$objects"], object)
        if node.keys() == {"$array"}:
            return _read_array(archive, unread.pop(node["$array"]))
        return node

    return json.loads(text, object_hook=resolve)


def _read_array(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(entry) as stream:
        np.lib.format.read_magic(stream)
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        if (
            not dtype.itemsize
            or math.prod(shape) * dtype.itemsize != entry.file_size - stream.tell()
        ):
            raise ValueError(f"array {entry.filename} declares a size that it does not have")
        stream.seek(0)
        array = np.lib.format.read_array(stream, allow_pickle=False)
    return np.ascontiguousarray(array, dtype=dtype.newbyteorder("="))
