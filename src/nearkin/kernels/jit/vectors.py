"""Vectors of any number of lanes, which LLVM spreads over the registers of any CPU.

Arithmetic and comparisons use Python's operators, and a plain number stands for a vector full of
it. Comparisons give masks, and are false for NaN, `!=` too. Integers are signed and wrap.
Lane counts must be constants.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from nearkin.kernels.jit.primitives import BIT, INT32, INT64, CallSite, primitive, type_suffix
from nearkin.kernels.jit.spans import access, read, widened, write
from nearkin.kernels.jit.target import AVX512


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}x{lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def shuffle(site: CallSite, vector: Any, lanes: Iterable[int], other: Any = None) -> Any:
    picks = [INT32(lane) for lane in lanes]
    order = ir.Constant(ir.VectorType(INT32, len(picks)), picks)
    return site.builder.shuffle_vector(vector, other or vector, order)


def _spread(site: CallSite, position: int, value: Any, kind: Any) -> Any:
    """The argument at `position` as a value of type `kind`."""
    if isinstance(site.types[position], Vector) or not isinstance(kind, Vector):
        return site.cast(position, value, kind)
    empty = site.llvm(kind)(ir.Undefined)
    first = site.builder.insert_element(empty, site.cast(position, value, kind.dtype), INT32(0))
    return shuffle(site, first, [0] * kind.lanes)


def _vector_among(*kinds: Any) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Vector)), None)


def _mask_for(*kinds: Any) -> Any:
    vector = _vector_among(*kinds)
    return vector and Vector(types.boolean, vector.lanes)


def _common(*kinds: Any) -> Any:
    return _vector_among(*kinds) or types.unliteral(kinds[0])


def _is_float(kind: Any) -> bool:
    return isinstance(getattr(kind, "dtype", kind), types.Float)


def _sized(dtype: Any, lanes: Any) -> Any:
    return Vector(dtype, lanes.literal_value) if isinstance(lanes, types.Literal) else None


def _compare(site: CallSite, symbol: str, kind: Any, left: Any, right: Any) -> Any:
    compare = site.builder.fcmp_ordered if _is_float(kind) else site.builder.icmp_signed
    return compare(symbol, left, right)


def _define_operator(python: Any, result: Any, emit: Callable[..., Any]) -> None:
    def lower(site: CallSite, left: Any, right: Any) -> Any:
        kind = _vector_among(*site.types)
        return emit(site, kind, _spread(site, 0, left, kind), _spread(site, 1, right, kind))

    def typed(left: Any, right: Any) -> Any:
        return result(left, right) if isinstance(left, Vector) else None

    primitive(typed, python, (Vector, types.Any))(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda site, kind, *pair: getattr(site.builder, "f" * _is_float(kind) + name)(*pair)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda site, kind, *pair: _compare(site, symbol, kind, *pair)


for _python, _name in {
    "add": "add",
    "sub": "sub",
    "mul": "mul",
    "truediv": "div",
    "and": "and_",
    "or": "or_",
    "xor": "xor",
    "lshift": "shl",
    "rshift": "ashr",
}.items():
    for _form in (f"__{_python}__", f"__i{_python}__"):
        _define_operator(getattr(operator, _form), _vector_among, _arithmetic(_name))
for _python, _name in {
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
    "eq": "==",
    "ne": "!=",
}.items():
    _define_operator(getattr(operator, _python), _mask_for, _comparison(_name))


# Making vectors


@primitive(lambda span, at, lanes: _sized(span.dtype, lanes))
def load(site: CallSite, span: Any, at: Any, lanes: Any) -> Any:
    def fetch(pointer: Any, element: Any) -> Any:
        kind = ir.VectorType(element, site.result.lanes)
        return widened(site, read(site.builder, pointer, kind, align=1))

    return access(site, span, site.cast(1, at, types.int64), site.result.lanes, fetch)


@primitive(lambda *_: types.none)
def store(site: CallSite, span: Any, at: Any, vector: Any) -> None:
    assert site.types[2].dtype == site.types[0].dtype
    write(site, span, site.cast(1, at, types.int64), vector)


@primitive(lambda span, at, offsets: Vector(span.dtype, offsets.lanes))
def gather(site: CallSite, span: Any, at: Any, offsets: Any) -> Any:
    """The elements that lie `offsets` past `at`."""
    builder, lanes = site.builder, site.result.lanes

    def fetch(pointer: Any, element: Any) -> Any:
        vector = ir.VectorType(element, lanes)(ir.Undefined)
        for lane in map(INT32, range(lanes)):
            offset = builder.extract_element(offsets, lane)
            place = builder.gep(pointer, [offset], source_etype=element)
            vector = builder.insert_element(vector, read(builder, place, element), lane)
        return widened(site, vector)

    at = site.cast(1, at, types.int64)
    if site.context.enable_boundscheck:
        for lane in map(INT32, range(lanes)):
            offset = builder.sext(builder.extract_element(offsets, lane), INT64)
            access(site, span, builder.add(at, offset), 1, lambda *_: None)
    return access(site, span, at, 0, fetch)


@primitive(lambda value, lanes: _sized(types.unliteral(value), lanes))
def full(site: CallSite, value: Any, lanes: Any) -> Any:
    return _spread(site, 0, value, site.result)


@primitive(lambda lanes: _sized(types.int32, lanes))
def lane_numbers(site: CallSite, lanes: Any) -> Any:
    """0, 1, 2 and so on."""
    return site.llvm(site.result)([INT32(lane) for lane in range(site.result.lanes)])


@primitive(lambda vector, to: Vector(to.instance_type, vector.lanes))
def convert(site: CallSite, vector: Any, dtype: Any) -> Any:
    """The same values in another type. Floats that become integers must fit, and are truncated."""
    source, target = site.types[0].dtype, site.result.dtype
    if _is_float(source) != _is_float(target):
        name = "fptosi" if _is_float(source) else "sitofp"
    elif source.bitwidth < target.bitwidth:
        name = "fpext" if _is_float(source) else "sext"
    else:
        name = "fptrunc" if _is_float(source) else "trunc"
    return getattr(site.builder, name)(vector, site.llvm(site.result))


def _reinterpreted(kind: Any, to: Any) -> Any:
    if not isinstance(kind, Vector):
        return to.instance_type
    return Vector(to.instance_type, kind.lanes * kind.dtype.bitwidth // to.instance_type.bitwidth)


@primitive(_reinterpreted)
def reinterpret(site: CallSite, value: Any, dtype: Any) -> Any:
    """The same bits, of a vector or a number, read as another type."""
    return site.builder.bitcast(value, site.llvm(site.result))


@primitive(lambda vector, _: Vector(vector.dtype, vector.lanes // 2))
def half(site: CallSite, vector: Any, upper: Any) -> Any:
    lanes = site.result.lanes
    low, high = (shuffle(site, vector, range(start, start + lanes)) for start in (0, lanes))
    return site.builder.select(site.cast(1, upper, types.boolean), high, low)


@primitive(lambda vector, _: Vector(vector.dtype, 2 * vector.lanes))
def joined(site: CallSite, low: Any, high: Any) -> Any:
    return shuffle(site, low, range(site.result.lanes), high)


@primitive(lambda vector, _: vector.dtype)
def lane(site: CallSite, vector: Any, at: Any) -> Any:
    return site.builder.extract_element(vector, at)


@primitive(lambda vector: _vector_among(vector) and types.int64, len, (Vector,))
def _lane_count(site: CallSite, vector: Any) -> Any:
    return INT64(vector.type.count)


# Lane by lane


def _pick(site: CallSite, symbol: str, kind: Any, left: Any, right: Any) -> Any:
    return site.builder.select(_compare(site, symbol, kind, left, right), left, right)


@primitive(_common)
def minimum(site: CallSite, *pair: Any) -> Any:
    """The smaller of two vectors or numbers; the second if either is NaN."""
    values = (_spread(site, at, value, site.result) for at, value in enumerate(pair))
    return _pick(site, "<", site.result, *values)


@primitive(_common)
def maximum(site: CallSite, *pair: Any) -> Any:
    """The larger of two vectors or numbers; the second if either is NaN."""
    values = (_spread(site, at, value, site.result) for at, value in enumerate(pair))
    return _pick(site, ">", site.result, *values)


@primitive(lambda mask, *choices: _vector_among(*choices) or _sized_like(choices[0], mask))
def where(site: CallSite, mask: Any, chosen: Any, otherwise: Any) -> Any:
    kind = site.result
    return site.builder.select(
        mask, _spread(site, 1, chosen, kind), _spread(site, 2, otherwise, kind)
    )


def _sized_like(dtype: Any, vector: Vector) -> Vector:
    return Vector(types.unliteral(dtype), vector.lanes)


@primitive(_common)
def absolute(site: CallSite, value: Any) -> Any:
    if _is_float(site.result):
        return site.generic("fabs", value)
    return site.generic("abs", value, BIT(0))


@primitive(_common)
def square_root(site: CallSite, value: Any) -> Any:
    return site.generic("sqrt", value)


@primitive(_common)
def count_bits(site: CallSite, value: Any) -> Any:
    return site.generic("ctpop", value)


@primitive(_vector_among)
def multiply_add(site: CallSite, *three: Any) -> Any:
    """a × b + c, rounded once or twice as the CPU prefers."""
    values = (_spread(site, at, value, site.result) for at, value in enumerate(three))
    return site.generic("fmuladd", *values)


@primitive(lambda vector: Vector(types.Integer.from_bitwidth(vector.dtype.bitwidth), vector.lanes))
def counters(site: CallSite, vector: Any) -> Any:
    """Zeros in integers as wide as the vector's lanes, which makes them cheapest to count in."""
    return site.llvm(site.result)(None)


@primitive(lambda counts, mask: counts)
def tally(site: CallSite, counts: Any, mask: Any) -> Any:
    """Add 1 to the lanes under the mask."""
    one = INT64(1)
    if AVX512:  # LLVM spends an extra instruction on a masked addition of a constant that it sees
        one = site.builder.asm(ir.FunctionType(INT64, [INT64]), "", "=r,0", [one], False)
        one.attributes.add("readnone")
        one.attributes.add("nounwind")
    ones = _spread(site._replace(types=(types.int64,)), 0, one, site.result)
    return site.builder.select(mask, site.builder.add(counts, ones), counts)


# Across the lanes


@primitive(lambda vector: vector.dtype)
def total(site: CallSite, vector: Any) -> Any:
    """The sum of the lanes, added in pairs of neighbours: the same on every CPU."""
    add = site.builder.fadd if _is_float(site.result) else site.builder.add
    lanes, gap = vector.type.count, 1
    while gap < lanes:
        vector = add(vector, shuffle(site, vector, [lane ^ gap for lane in range(lanes)]))
        gap *= 2
    return site.builder.extract_element(vector, INT32(0))


@primitive(lambda vector, _: vector)
def pair_sums(site: CallSite, left: Any, right: Any) -> Any:
    """The sums of neighbouring floats, of one vector and then the other: a step of two `total`s."""
    lanes = 2 * left.type.count
    return site.builder.fadd(*(shuffle(site, left, range(at, lanes, 2), right) for at in (0, 1)))


def _extreme(site: CallSite, vector: Any, mask: Any, symbol: str) -> Any:
    dtype, lanes = site.result, vector.type.count
    if _is_float(dtype):
        neutral = float("inf" if symbol == "<" else "-inf")
    else:
        neutral = dtype.maxval if symbol == "<" else dtype.minval
    if mask is not None:
        vector = site.builder.select(mask, vector, vector.type([neutral] * lanes))
    while lanes > 1:
        lanes //= 2
        halves = (shuffle(site, vector, range(start, start + lanes)) for start in (0, lanes))
        vector = _pick(site, symbol, dtype, *halves)
    return site.builder.extract_element(vector, INT32(0))


@primitive(lambda vector, *_: vector.dtype)
def least(site: CallSite, vector: Any, mask: Any = None) -> Any:
    """The smallest lane under the mask, or else the largest value of the type."""
    return _extreme(site, vector, mask, "<")


@primitive(lambda vector, *_: vector.dtype)
def greatest(site: CallSite, vector: Any, mask: Any = None) -> Any:
    """The largest lane under the mask, or else the smallest value of the type."""
    return _extreme(site, vector, mask, ">")


def packed(site: CallSite, mask: Any) -> Any:
    return site.builder.zext(site.builder.bitcast(mask, ir.IntType(mask.type.count)), INT64)


@primitive(lambda _: types.int64)
def bits(site: CallSite, mask: Any) -> Any:
    """One bit for each lane of a mask."""
    return packed(site, mask)


@primitive(lambda *_: types.boolean)
def any_at_most(site: CallSite, vector: Any, limit: Any, lanes: Any) -> Any:
    """Whether any lane is at most `limit`. The vector is first folded down to `lanes`."""
    dtype, count = site.types[0].dtype, vector.type.count
    while count > site.types[2].literal_value:
        count //= 2
        halves = (shuffle(site, vector, range(start, start + count)) for start in (0, count))
        vector = _pick(site, "<", dtype, *halves)
    mask = _compare(site, "<=", dtype, vector, _spread(site, 1, limit, Vector(dtype, count)))
    return site.intrinsic(f"llvm.vector.reduce.or.{type_suffix(mask.type)}", BIT, mask)
