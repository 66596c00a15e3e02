"""Spans: flat views of C-contiguous arrays, for the search kernels.

A span is a pointer and a length. It has no reference count, shape or negative indices, which
makes it quicker than an array to pass, to index and to compile. It does not keep its array alive,
so arrays come from Python, as the arguments of a `TypedKernel`. NUMBA_BOUNDSCHECK=1 checks every
access, those of vectors too.

A span is read-only unless it is annotated as `Out[...]`: a kernel that writes to any other does not
compile. A call is refused if an array has another dtype, or is read-only and given for an `Out`.
"""

import operator
import sys
from collections.abc import Callable
from functools import reduce
from typing import Annotated, Any, TypeVar

from llvmlite import ir
from numba import types
from numba.extending import NativeValue, lower_cast, models, register_model, unbox

from nearkin.kernels.jit.primitives import (
    BIT,
    BYTE,
    INT32,
    INT64,
    CallSite,
    call_by_name,
    primitive,
)

# Python's Py_buffer, which is in its stable ABI: buf, obj, len, itemsize, readonly,
# ndim, format, and then four pointers.
_BUFFER = ir.LiteralStructType([INT64] * 4 + [INT32] * 2 + [INT64] * 5)
_PYBUF_FORMAT = 4


class Span(types.Type):
    """Elements of `dtype`. A flexible span reads as 64 bits, and may hold 32 or 64."""

    def __init__(self, dtype: Any, flexible: bool = False, writable: bool = False) -> None:
        self.dtype, self.flexible, self.writable = dtype, flexible, writable
        super().__init__(f"Span({dtype}{' or narrower' * flexible}{', writable' * writable})")

    def unify(self, context: Any, other: Any) -> "Span | None":
        """A variable that holds now a writable span and now a read-only one is read-only."""
        read_only, writable = (Span(self.dtype, self.flexible, flag) for flag in (False, True))
        return read_only if other in (read_only, writable) else None


@lower_cast(Span, Span)
def _as_read_only(context: Any, builder: Any, source: Span, target: Span, span: Any) -> Any:
    return span


@register_model(Span)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, span: Span) -> None:
        members = [("data", types.voidptr), ("size", types.int64)]
        super().__init__(manager, span, members + [("single", types.boolean)] * span.flexible)


Bytes = Annotated[Any, Span(types.int8)]
Ints = Annotated[Any, Span(types.int32)]
Longs = Annotated[Any, Span(types.int64)]
Singles = Annotated[Any, Span(types.float32)]
Doubles = Annotated[Any, Span(types.float64)]
Reals = Annotated[Any, Span(types.float64, flexible=True)]
Indices = Annotated[Any, Span(types.int64, flexible=True)]

WRITABLE = "writable"
_T = TypeVar("_T")
Out = Annotated[_T, WRITABLE]  # a span that a kernel may write to, or a tuple of such spans


@unbox(Span)
def _from_python(span: Span, array: Any, python: Any) -> NativeValue:
    builder, api = python.builder, python.pyapi
    with builder.goto_entry_block():
        buffer = builder.alloca(_BUFFER)
    view = builder.bitcast(buffer, BYTE.as_pointer())
    members = [BYTE.as_pointer()(None), INT64(0)] + [BIT(0)] * span.flexible
    empty, before = ir.Constant.literal_struct(members), builder.block

    # Without a flag that allows strides, Python refuses whatever is not C-contiguous.
    status = call_by_name(builder, "PyObject_GetBuffer", INT32, array, view, INT32(_PYBUF_FORMAT))
    with builder.if_then(builder.icmp_signed("==", status, INT32(0)), likely=True):
        fields = read(builder, buffer, _BUFFER)
        data, _, length, width, read_only, _, spelling = (
            builder.extract_value(fields, at) for at in range(7)
        )
        single = builder.icmp_signed("==", width, INT64(4))
        suits = builder.icmp_signed("==", width, INT64(span.dtype.bitwidth // 8))
        if span.flexible:
            suits = builder.or_(suits, single)
        letters = b"fd" if isinstance(span.dtype, types.Float) else b"bilq"
        suits = builder.and_(suits, _has_format(builder, spelling, letters))
        call_by_name(builder, "PyBuffer_Release", ir.VoidType(), view)
        with builder.if_then(builder.not_(suits), likely=False):
            api.err_set_string("PyExc_TypeError", f"The array's dtype does not suit {span}.")
        if span.writable:
            is_locked = builder.and_(_is_set(builder, read_only), _is_set(builder, length))
            with builder.if_then(is_locked, likely=False):
                api.err_set_string("PyExc_ValueError", "An array to be written is read-only.")
            suits = builder.and_(suits, builder.not_(is_locked))
        size = builder.lshr(length, builder.cttz(width, BIT(0)))
        members = [builder.inttoptr(data, BYTE.as_pointer()), size] + [single] * span.flexible
        filled = empty
        for at, member in enumerate(members):
            filled = builder.insert_value(filled, member, at)
        after = builder.block
    value = _merged(builder, [(empty, before), (filled, after)])
    accepted = _merged(builder, [(BIT(0), before), (suits, after)])
    return NativeValue(value, is_error=builder.not_(accepted))


def _is_set(builder: Any, number: Any) -> Any:
    return builder.icmp_signed("!=", number, number.type(0))


def _has_format(builder: Any, address: Any, letters: bytes) -> Any:
    """Whether a `struct` format is one of these letters, in the machine's own byte order."""

    def is_among(at: Any, characters: bytes) -> Any:
        found = read(builder, builder.inttoptr(at, BYTE.as_pointer()), BYTE)
        return reduce(builder.or_, (builder.icmp_signed("==", found, BYTE(c)) for c in characters))

    has_prefix = is_among(address, b"@=<" if sys.byteorder == "little" else b"@=>")
    return is_among(builder.add(address, builder.zext(has_prefix, INT64)), letters)


def _merged(builder: Any, outcomes: list[tuple[Any, Any]]) -> Any:
    """Of several (value, block), the value of the block that control came from."""
    merged = builder.phi(outcomes[0][0].type)
    for value, block in outcomes:
        merged.add_incoming(value, block)
    return merged


def read(builder: Any, pointer: Any, kind: Any, align: int | None = None) -> Any:
    # Before LLVM 17 a pointer has a type, which must be that of the value.
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=align, typ=kind)


def check_bounds(site: CallSite, span: Any, at: Any, count: Any) -> None:
    if site.context.enable_boundscheck:
        builder = site.builder
        beyond = builder.icmp_signed(">", builder.add(at, count), builder.extract_value(span, 1))
        outside = builder.or_(beyond, builder.icmp_signed("<", at, INT64(0)))
        with builder.if_then(outside, likely=False):
            site.context.call_conv.return_user_exc(builder, IndexError, ("outside a span",))


def access(
    site: CallSite, span: Any, at: Any, count: int, action: Callable[[Any, Any], Any]
) -> Any:
    """Emit `action(pointer, element)` on `count` elements of the site's first argument, a span.

    `element` is the LLVM type that is stored, so a flexible span emits the action twice.
    """
    builder, kind = site.builder, site.types[0]
    check_bounds(site, span, at, INT64(count))

    def act_on(dtype: Any) -> Any:
        element = site.llvm(dtype)
        data = builder.bitcast(builder.extract_value(span, 0), element.as_pointer())
        return action(builder.gep(data, [at], inbounds=True, source_etype=element), element)

    if not kind.flexible:
        return act_on(kind.dtype)
    outcomes, narrow = [], types.float32 if kind.dtype == types.float64 else types.int32
    with builder.if_else(builder.extract_value(span, 2)) as branches:
        for branch, dtype in zip(branches, (narrow, kind.dtype), strict=True):
            with branch:
                outcomes.append((act_on(dtype), builder.block))
    return None if outcomes[0][0] is None else _merged(builder, outcomes)


def write(site: CallSite, span: Any, at: Any, value: Any) -> None:
    """Emit the store of a number or a vector into the site's first argument, a span."""
    if not site.types[0].writable:
        raise TypeError(f"A kernel writes to {site.types[0]}. Annotate that argument as Out[...].")
    builder, lanes = site.builder, getattr(value.type, "count", None)

    def store(pointer: Any, element: Any) -> None:
        kind = ir.VectorType(element, lanes) if lanes else element
        narrowed = builder.trunc if element == INT32 else builder.fptrunc
        fitted = value if value.type == kind else narrowed(value, kind)
        builder.store(fitted, builder.bitcast(pointer, kind.as_pointer()), 1 if lanes else None)

    access(site, span, at, lanes or 1, store)


def widened(site: CallSite, value: Any) -> Any:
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
def _get(site: CallSite, span: Any, at: Any) -> Any:
    at = site.cast(1, at, types.int64)
    return access(site, span, at, 1, lambda *place: widened(site, read(site.builder, *place)))


@primitive(_if_span(lambda _: types.none), operator.setitem, (Span, types.Integer, types.Any))
def _set(site: CallSite, span: Any, at: Any, value: Any) -> None:
    write(site, span, site.cast(1, at, types.int64), site.cast(2, value, site.types[0].dtype))


@primitive(_if_span(lambda _: types.int64), len, (Span,))
def _length(site: CallSite, span: Any) -> Any:
    return site.builder.extract_value(span, 1)


@primitive(_if_span(lambda span: span))
def part(site: CallSite, span: Any, start: Any, size: Any) -> Any:
    """The `size` elements from `start` on."""
    builder = site.builder
    start, size = site.cast(1, start, types.int64), site.cast(2, size, types.int64)
    check_bounds(site, span, start, size)
    data = access(site, span, start, 0, lambda at, _: builder.bitcast(at, BYTE.as_pointer()))
    return builder.insert_value(builder.insert_value(span, data, 0), size, 1)


@primitive(lambda *_: types.none)
def prefetch(site: CallSite, span: Any, at: Any) -> None:
    """Start to bring an element into the cache."""

    def request(pointer: Any, _: Any) -> None:
        pointer = site.builder.bitcast(pointer, BYTE.as_pointer())
        site.intrinsic("llvm.prefetch.p0", ir.VoidType(), pointer, INT32(0), INT32(3), INT32(1))

    access(site, span, site.cast(1, at, types.int64), 1, request)
