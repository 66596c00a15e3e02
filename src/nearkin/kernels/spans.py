"""Spans: flat views of C-contiguous arrays, for the search kernels.

A span is a pointer and a length. It has no reference count, shape or negative indices, which
makes it quicker than an array to pass, to index and to compile. It does not keep its array alive,
so arrays come from Python, as the arguments of a `TypedKernel`. NUMBA_BOUNDSCHECK=1 checks every
access, those of vectors too.
"""

import operator
from collections.abc import Callable
from typing import Annotated, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, models, register_model, unbox

from nearkin.kernels.primitives import BYTE, INT32, INT64, Site, primitive


class Span(types.Type):
    """Elements of `dtype`. A flexible span reads as float64 and may hold either kind of float."""

    def __init__(self, dtype: Any, flexible: bool = False) -> None:
        self.dtype, self.flexible = dtype, flexible
        super().__init__(f"Span({'real' if flexible else dtype})")


@register_model(Span)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, span: Span) -> None:
        members = [("data", types.voidptr), ("size", types.int64)]
        super().__init__(manager, span, members + [("single", types.boolean)] * span.flexible)


Ints = Annotated[Any, Span(types.int32)]
Longs = Annotated[Any, Span(types.int64)]
Singles = Annotated[Any, Span(types.float32)]
Doubles = Annotated[Any, Span(types.float64)]
Reals = Annotated[Any, Span(types.float64, flexible=True)]


@unbox(Span)
def _from_python(span: Span, array: Any, python: Any) -> NativeValue:
    builder, api = python.builder, python.pyapi
    view = api.alloca_buffer()
    cgutils.memset(builder, view, INT64(python.context.get_abi_sizeof(view.type.pointee)), 0)
    kind = ir.FunctionType(INT32, [array.type, view.type, INT32])
    get_buffer = cgutils.get_or_insert_function(builder.module, kind, "PyObject_GetBuffer")
    # With no flags, Python refuses whatever is not C-contiguous.
    failed = cgutils.is_true(builder, builder.call(get_buffer, [array, view, INT32(0)]))
    words = builder.bitcast(view, INT64.as_pointer())  # buf, obj, len, itemsize
    data, length, width = (builder.load(builder.gep(words, [INT64(at)])) for at in (0, 2, 3))
    api.release_buffer(view)

    single = builder.icmp_signed("==", width, INT64(4))
    suits = builder.icmp_signed("==", width, INT64(span.dtype.bitwidth // 8))
    if span.flexible:
        suits = builder.or_(suits, single)
    with cgutils.if_unlikely(builder, builder.not_(builder.or_(failed, suits))):
        api.err_set_string("PyExc_TypeError", f"The array's dtype does not suit {span}.")
    size = builder.lshr(length, builder.cttz(width, cgutils.false_bit))
    members = [builder.inttoptr(data, BYTE.as_pointer()), size] + [single] * span.flexible
    return NativeValue(cgutils.pack_struct(builder, members), is_error=builder.not_(suits))


def check_bounds(site: Site, span: Any, at: Any, count: Any) -> None:
    if site.context.enable_boundscheck:
        builder = site.builder
        beyond = builder.icmp_signed(">", builder.add(at, count), builder.extract_value(span, 1))
        outside = builder.or_(beyond, builder.icmp_signed("<", at, INT64(0)))
        with cgutils.if_unlikely(builder, outside):
            site.context.call_conv.return_user_exc(builder, IndexError, ("outside a span",))


def access(site: Site, span: Any, at: Any, count: int, action: Callable[[Any], Any]) -> Any:
    """Emit `action(pointer)` on `count` elements of the span that is the site's first argument.

    The pointer has the type that is stored, so a flexible span emits the action twice.
    """
    builder, kind = site.builder, site.types[0]
    check_bounds(site, span, at, INT64(count))

    def act_on(dtype: Any) -> Any:
        data = builder.bitcast(builder.extract_value(span, 0), site.llvm(dtype).as_pointer())
        return action(builder.gep(data, [at], inbounds=True))

    if not kind.flexible:
        return act_on(kind.dtype)
    outcomes = []
    with builder.if_else(builder.extract_value(span, 2)) as branches:
        for branch, dtype in zip(branches, (types.float32, types.float64), strict=True):
            with branch:
                outcomes.append((act_on(dtype), builder.block))
    if outcomes[0][0] is None:
        return None
    merged = builder.phi(outcomes[0][0].type)
    for value, block in outcomes:
        merged.add_incoming(value, block)
    return merged


def widened(site: Site, value: Any) -> Any:
    """What was read from a span, in the type that the site returns."""
    wanted = site.llvm(site.result)
    if value.type == wanted:
        return value
    return (site.builder.sext if wanted == INT64 else site.builder.fpext)(value, wanted)


def _if_span(result: Callable[[Span], Any]) -> Callable[..., Any]:
    return lambda span, *_: result(span) if isinstance(span, Span) else None


def _element(span: Span) -> Any:
    return types.int64 if span.dtype in types.integer_domain else span.dtype


@primitive(_if_span(_element), operator.getitem, (Span, types.Integer))
def _get(site: Site, span: Any, at: Any) -> Any:
    at = site.cast(1, at, types.int64)
    return access(site, span, at, 1, lambda pointer: widened(site, site.builder.load(pointer)))


@primitive(_if_span(lambda _: types.none), operator.setitem, (Span, types.Integer, types.Any))
def _set(site: Site, span: Any, at: Any, value: Any) -> None:
    value = site.cast(2, value, site.types[0].dtype)

    def write(pointer: Any) -> None:
        stored = pointer.type.pointee
        fitted = value if value.type == stored else site.builder.fptrunc(value, stored)
        site.builder.store(fitted, pointer)

    access(site, span, site.cast(1, at, types.int64), 1, write)


@primitive(_if_span(lambda _: types.int64), len, (Span,))
def _length(site: Site, span: Any) -> Any:
    return site.builder.extract_value(span, 1)


@primitive(_if_span(lambda span: span))
def part(site: Site, span: Any, start: Any, size: Any) -> Any:
    """The `size` elements from `start` on."""
    builder = site.builder
    start, size = site.cast(1, start, types.int64), site.cast(2, size, types.int64)
    check_bounds(site, span, start, size)
    data = access(site, span, start, 0, lambda at: builder.bitcast(at, BYTE.as_pointer()))
    return builder.insert_value(builder.insert_value(span, data, 0), size, 1)


@primitive(lambda *_: types.none)
def prefetch(site: Site, span: Any, at: Any) -> None:
    """Start to bring an element into the cache."""

    def request(pointer: Any) -> None:
        pointer = site.builder.bitcast(pointer, BYTE.as_pointer())
        site.intrinsic("llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(3), INT32(1))

    access(site, span, site.cast(1, at, types.int64), 1, request)
