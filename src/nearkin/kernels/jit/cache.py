"""Keeps compiled kernels between processes.

Numba's own cache misses changes to a callee in another file, raises on a damaged file, and shares
one index between processes that write at once. This one has a folder per version of all kernel
sources and a checksummed file per compiled signature. Whatever fails, the kernel is compiled anew.
"""

import hashlib
import os
import pickle
import secrets
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs

from nearkin.kernels.jit.target import BUILD_SETTINGS
from nearkin.utils import progress

CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def cache_folder() -> Path | None:
    """The folder for this version of the kernels, or None if there is no private place for it."""
    version = hashlib.sha256(
        f"{sys.version} {numba.__version__} {llvmlite.__version__} {np.__version__}".encode()
    )
    try:
        for source in sorted(Path(__file__).parents[1].rglob("*.py")):
            version.update(source.read_bytes())
        root = Path(os.environ.get("NEARKIN_CACHE_DIR") or platformdirs.user_cache_dir("nearkin"))
        if root.parts[0] == "~":  # no home folder to expand it to
            return None
        folder = root.absolute() / version.hexdigest()[:16]
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except (OSError, RuntimeError):
        return None
    # The files are machine code, so nobody else may be able to write them.
    if os.name == "posix" and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        return None
    return folder


class KernelCache:
    """The cache of one kernel, in the form that Numba's dispatcher calls.

    Numba has no public way to store compiled code. Its private one is imported and used only where
    a failure is caught.
    """

    cache_path = None  # for the dispatcher's `stats`

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):
            from numba.core.compiler import CompileResult
            from numba.core.runtime import rtsys

            if path := self._path(signature, context.codegen()):
                stored = path.read_bytes()
                checksum, payload = stored[:CHECKSUM_BYTES], stored[CHECKSUM_BYTES:]
                if checksum == _checksum(path, payload):
                    rtsys.initialize(context)  # all that loading needs of a full, slow refresh
                    return CompileResult._rebuild(context, *pickle.loads(payload))
        progress.listener().compiling(self._name)
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            from numba.core import serialize

            path = self._path(signature, compiled.codegen)
            if path is None or compiled.library.has_dynamic_globals:
                return
            payload = serialize.dumps(compiled._reduce())
            draft = path.with_name(f"{secrets.token_hex(8)}.part")
            try:
                draft.write_bytes(_checksum(path, payload) + payload)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        folder = cache_folder()
        if folder is None:
            return None
        build = f"{signature} {codegen.magic_tuple()} {BUILD_SETTINGS}"
        return folder / f"{self._name}-{hashlib.sha256(build.encode()).hexdigest()[:16]}"


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()
