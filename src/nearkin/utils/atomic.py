"""Writes that either replace a file whole or leave it as it was."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]

_sources: ContextVar[tuple[os.stat_result, ...]] = ContextVar("sources", default=())


@contextmanager
def as_private_as(sources: Iterable[os.stat_result]) -> Iterator[None]:
    """Make every file that is written in the block no more readable than these."""
    token = _sources.set(tuple(sources))
    try:
        yield
    finally:
        _sources.reset(token)


def check_writable(path: StrPath) -> None:
    """Raise the OSError that writing `path` would. Renaming over a read-only file would not."""
    target, folder = Path(path).resolve(), Path(path).parent
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, "it is a folder", str(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, f"the folder {folder} does not exist", str(path))
    if not _is_stream(path) and not os.access(target.parent, os.W_OK):
        raise PermissionError(errno.EACCES, f"the folder {folder} is read-only", str(path))
    # Root has access to everything, so the mode is asked too.
    if target.exists() and not (os.access(target, os.W_OK) and target.stat().st_mode & 0o222):
        raise PermissionError(errno.EACCES, "it is read-only", str(path))


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only if the block succeeds."""
    if _is_stream(path):
        with Path(path).open("wb") as stream:
            yield stream
        return
    check_writable(path)
    target = Path(path).resolve()  # write through a link, not over it
    temporary = target.with_name(f".nearkin-{secrets.token_hex(6)}.part")
    try:
        with temporary.open("xb") as stream:
            _set_permissions(temporary, target)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)  # the name that the user knows
        raise
    finally:
        temporary.unlink(missing_ok=True)


def _is_stream(path: StrPath) -> bool:
    """A device or a pipe has no contents to protect, and must not be replaced."""
    return Path(path).exists() and not Path(path).is_file()


def _set_permissions(temporary: Path, target: Path) -> None:
    """Those of the file that is replaced, less any that a source withholds."""
    if target.exists():
        earlier = target.stat()
        for owner in (-1, earlier.st_gid), (earlier.st_uid, -1):
            with suppress(OSError, AttributeError):  # only root may give a file away
                os.chown(temporary, *owner)
        shutil.copymode(target, temporary)
    own = temporary.stat()
    mode = stat.S_IMODE(own.st_mode)
    for source in _sources.get():
        if not source.st_mode & stat.S_IROTH:
            same_readers = source.st_gid == own.st_gid and source.st_mode & stat.S_IRGRP
            mode &= ~stat.S_IRWXO if same_readers else ~(stat.S_IRWXO | stat.S_IRWXG)
    if mode != stat.S_IMODE(own.st_mode):
        temporary.chmod(mode)
