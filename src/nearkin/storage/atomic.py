"""Writes that either replace a file whole or leave it as it was."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only if the block succeeds."""
    if Path(path).exists() and not Path(path).is_file():
        # A device or a pipe has no contents to protect, and must not be replaced.
        with Path(path).open("wb") as stream:
            yield stream
        return
    target = Path(path).resolve()  # write through a link, not over it
    draft = target.with_name(f".nearkin-{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        if error.errno and error.filename in (None, str(draft)):
            error.filename = str(path)  # the user has never heard of the draft
        raise
    finally:
        draft.unlink(missing_ok=True)
