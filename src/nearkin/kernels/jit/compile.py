"""The one place that sets compile options. Kernels compile on first use and are then cached.

Only functions under kernels/ may use these decorators: the cache is keyed by its sources.
"""

from collections.abc import Callable
from typing import Annotated, Any, get_args, get_origin

import numba
from numba import types

from nearkin.kernels.jit.cache import KernelCache
from nearkin.kernels.jit.pipeline import HelperCompiler, KernelCompiler, PluginCompiler
from nearkin.kernels.jit.spans import WRITABLE, Span
from nearkin.utils.errors import InputError

if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
    raise InputError(
        "NUMBA_DISABLE_JIT is set, but nearkin's kernels run only when compiled. "
        "Unset it, or set it to 0."
    )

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
    return _helper(function, forceinline=True)


def routine(function: Compiled) -> Compiled:
    """As `inline`, for a helper that is too long to copy into every caller."""
    return _helper(function)


def uncounted(function: Compiled) -> Compiled:
    """Beneath another decorator: count no references, which is slow where many arrays are passed.

    The function may then neither allocate an array nor return one.
    """
    function.counts_references = False  # type: ignore[attr-defined]
    return function


class TypedKernel:
    """As `kernel`, but compiled for the types that its annotations name (see spans.py).

    Its arguments are not inspected on each call, and no dtype or flag compiles it again.
    """

    def __init__(self, function: Compiled) -> None:
        self._dispatcher = _cached(function, fastmath=False)
        self._types = _argument_types(function)
        self._compiled: Compiled | None = None

    def __call__(self, *arguments: Any) -> Any:
        if self._compiled is None:
            self._compiled = self._dispatcher.compile(self._types)
        return self._compiled(*arguments)


class Plugin:
    """A function that kernels call by address, with `primitives.call`. It returns an integer.

    So a kernel is compiled once whatever it is given to call, and an unused plugin never is.
    """

    def __init__(self, function: Compiled) -> None:
        self._dispatcher = _cached(
            function, PluginCompiler, fastmath=False, no_cpython_wrapper=True
        )
        self._types = _argument_types(function)
        self._addresses: dict[int, int] = {}

    def address(self, variant: int) -> int:
        """Compile a copy whose first argument is the constant `variant`, and say where it is."""
        if variant not in self._addresses:
            signature = (types.literal(variant), *self._types[1:])
            self._dispatcher.compile(signature)
            compiled = self._dispatcher.overloads[signature]
            name = compiled.fndesc.llvm_func_name
            self._addresses[variant] = compiled.library.get_pointer_to_function(name)
        return self._addresses[variant]


def _argument_types(function: Compiled, writable: bool = False) -> tuple[Any, ...]:
    hints = function.__annotations__
    return tuple(_numba_type(hint, writable) for name, hint in hints.items() if name != "return")


def _numba_type(hint: Any, writable: bool) -> Any:
    if get_origin(hint) is Annotated:
        hint, *metadata = get_args(hint)
        writable = writable or WRITABLE in metadata
        if isinstance(kind := metadata[0], Span):
            return Span(kind.dtype, kind.flexible, writable)
        if isinstance(kind, types.Type):
            return kind
    if issubclass(hint, tuple):
        return types.BaseTuple.from_types(_argument_types(hint, writable), hint)
    return {int: types.int64, float: types.float64, bool: types.boolean}[hint]


def _helper(function: Compiled, **options: Any) -> Any:
    dispatcher = _compiled(
        function, HelperCompiler, fastmath=False, no_cpython_wrapper=True, **options
    )
    specialise = dispatcher.get_call_template
    # Left alone, Numba compiles a copy for each constant that a caller passes.
    dispatcher.get_call_template = lambda arguments, keywords: specialise(
        tuple(map(types.unliteral, arguments)), keywords
    )
    return dispatcher


def _cached(function: Compiled, compiler: type = KernelCompiler, **options: Any) -> Any:
    dispatcher = _compiled(function, compiler, **options)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def _compiled(function: Compiled, compiler: type, **options: Any) -> Any:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    options["_nrt"] = getattr(function, "counts_references", True)
    return numba.njit(pipeline_class=compiler, **options)(function)
