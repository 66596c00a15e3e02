"""The one place that sets compile options. Kernels compile on first use and are then cached.

Only functions in this folder may use these decorators: the cache is keyed by its sources.
"""

from collections.abc import Callable
from typing import Any

import numba

from nearkin.kernels.cache import KernelCache

Compiled = Callable[..., Any]


def kernel(function: Compiled) -> Compiled:
    """Compile with strict IEEE arithmetic, to run without the GIL."""
    return _cached(function, fastmath=False)


def fast_kernel(function: Compiled) -> Compiled:
    """As `kernel`, but sums may be reordered and fused, so their last bits depend on the CPU.

    NaN and infinity keep their meaning. Not for any distance that decides a neighbour.
    """
    return _cached(function, fastmath={"reassoc", "contract"})


def inline(function: Compiled) -> Compiled:
    """Compile a helper for kernels only, with strict arithmetic, and merge it into its callers."""
    # LLVM does the merging: Numba's own inliner takes several times as long to compile.
    return _compiled(function, fastmath=False, forceinline=True, no_cpython_wrapper=True)


def _cached(function: Compiled, **options: Any) -> Compiled:
    dispatcher: Any = _compiled(function, **options)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def _compiled(function: Compiled, **options: Any) -> Compiled:
    return numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
