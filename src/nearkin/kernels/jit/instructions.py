"""Vector operations that some CPUs do in one instruction, each with a portable form for the rest.

An x86 instruction that the CPU lacks aborts the process, so each is gated on target.py.
"""

from typing import Any

from llvmlite import ir
from numba import types

from nearkin.kernels.jit.primitives import BYTE, INT32, INT64, CallSite, primitive, type_suffix
from nearkin.kernels.jit.spans import read, write
from nearkin.kernels.jit.target import AVX2, AVX512, REGISTER_BYTES, VNNI, X86
from nearkin.kernels.jit.vectors import Vector, packed, shuffle

SHORT = ir.IntType(16)
_PAIR_PRODUCTS = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}
_BYTE_PRODUCTS = {32: "avx2.pmadd.ub.sw", 64: "avx512.pmaddubs.w.512"}


@primitive(lambda sums, *_: sums)
def add_byte_products(site: CallSite, sums: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each 32-bit lane the dot product of the four bytes that the others have there."""
    if VNNI:
        return _by_register(site, _vnni("vpdpbusd"), sums, unsigned, signed)
    return _add_products(site, sums, unsigned, signed, BYTE, site.builder.zext)


@primitive(lambda sums, *_: sums)
def add_pair_products(site: CallSite, sums: Any, left: Any, right: Any) -> Any:
    """Add to each 32-bit lane the dot product of the two int16 that the others have there."""
    builder = site.builder

    def multiply_and_add(site: CallSite, sums: Any, *factors: Any) -> Any:
        shorts = ir.VectorType(SHORT, REGISTER_BYTES // 2)
        factors = tuple(builder.bitcast(factor, shorts) for factor in factors)
        name = f"llvm.x86.{_PAIR_PRODUCTS[REGISTER_BYTES]}"
        return builder.add(sums, site.intrinsic(name, sums.type, *factors))

    if X86:
        return _by_register(
            site, _vnni("vpdpwssd") if VNNI else multiply_and_add, sums, left, right
        )
    return _add_products(site, sums, left, right, SHORT, builder.sext)


@primitive(lambda unsigned, _: Vector(types.int16, 2 * unsigned.lanes))
def byte_products(site: CallSite, unsigned: Any, signed: Any) -> Any:
    """The dot product of each two bytes of vectors of 32-bit lanes. It must fit in 16 bits."""
    builder, shorts = site.builder, site.llvm(site.result)

    def multiply(site: CallSite, *factors: Any) -> Any:
        as_bytes = (builder.bitcast(one, ir.VectorType(BYTE, REGISTER_BYTES)) for one in factors)
        name = f"llvm.x86.{_BYTE_PRODUCTS[REGISTER_BYTES]}"
        products = site.intrinsic(name, ir.VectorType(SHORT, REGISTER_BYTES // 2), *as_bytes)
        return builder.bitcast(products, factors[0].type)

    if AVX2:
        return builder.bitcast(_by_register(site, multiply, unsigned, signed), shorts)
    return _add_products(site, shorts(None), unsigned, signed, BYTE, builder.zext)


def _vnni(instruction: str) -> Any:
    name = f"llvm.x86.avx512.{instruction}.{8 * REGISTER_BYTES}"  # AVX-VNNI has the same names
    return lambda site, *registers: site.intrinsic(name, registers[0].type, *registers)


def _add_products(
    site: CallSite, sums: Any, left: Any, right: Any, element: Any, extend: Any
) -> Any:
    builder, parts = site.builder, sums.type.element.width // element.width
    count = sums.type.count * parts
    narrow, wide = ir.VectorType(element, count), ir.VectorType(sums.type.element, count)
    products = builder.mul(
        extend(builder.bitcast(left, narrow), wide),
        builder.sext(builder.bitcast(right, narrow), wide),
    )
    for first in range(parts):
        sums = builder.add(sums, shuffle(site, products, range(first, count, parts)))
    return sums


def _by_register(site: CallSite, emit: Any, *vectors: Any) -> Any:
    """Apply an operation on single registers of 32-bit lanes to vectors that fill several."""
    lanes = REGISTER_BYTES // 4
    registers = [
        emit(site, *(shuffle(site, vector, range(start, start + lanes)) for vector in vectors))
        for start in range(0, vectors[0].type.count, lanes)
    ]
    while len(registers) > 1:
        lanes *= 2
        pairs = zip(registers[::2], registers[1::2], strict=True)
        registers = [shuffle(site, low, range(lanes), high) for low, high in pairs]
    return registers[0]


@primitive(lambda vector, _: vector)
def byte_maximum(site: CallSite, left: Any, right: Any) -> Any:
    """The larger of each two unsigned bytes, in vectors of 32-bit lanes."""
    as_bytes = ir.VectorType(BYTE, 4 * left.type.count)
    pair = (site.builder.bitcast(vector, as_bytes) for vector in (left, right))
    return site.builder.bitcast(site.generic("umax", *pair), left.type)


@primitive(lambda *_: types.int64)
def append(site: CallSite, span: Any, at: Any, vector: Any, mask: Any) -> Any:
    """Write the lanes under the mask side by side from `at` on, and return where they end.

    The span needs room for every lane: what follows the end may be overwritten.
    """
    builder, count = site.builder, vector.type.count
    assert site.types[2].dtype == site.types[0].dtype
    lanes = min(count, 8 * REGISTER_BYTES // site.types[2].dtype.bitwidth) if AVX2 else 1
    for start in range(0, count, lanes):
        register, chosen = (shuffle(site, v, range(start, start + lanes)) for v in (vector, mask))
        if AVX512:
            name = f"llvm.x86.avx512.mask.compress.{type_suffix(register.type)}"
            register = site.intrinsic(name, register.type, register, register, chosen)
        elif AVX2:
            register = _compress_by_table(site, register, packed(site, chosen))
        write(site, span, at, register)
        at = builder.add(at, builder.ctpop(packed(site, chosen)))
    return at


def _compress_by_table(site: CallSite, register: Any, chosen: Any) -> Any:
    builder, lanes = site.builder, register.type.count
    words = 8 // lanes
    orders = bytearray()
    for mask in range(1 << lanes):
        orders += bytes(word for word in range(8) if mask >> word // words & 1).ljust(8, b"\0")
    name, kind = f".compress{lanes}", ir.ArrayType(BYTE, len(orders))
    if (table := builder.module.globals.get(name)) is None:
        table = ir.GlobalVariable(builder.module, kind, name)
        table.linkage, table.global_constant, table.initializer = "internal", True, kind(orders)
    start = builder.bitcast(table, BYTE.as_pointer())
    first = builder.gep(start, [builder.shl(chosen, INT64(3))], source_etype=BYTE)
    order = read(builder, first, ir.VectorType(BYTE, 8), align=1)
    ints = ir.VectorType(INT32, 8)
    moved = site.intrinsic(
        "llvm.x86.avx2.permd", ints, builder.bitcast(register, ints), builder.zext(order, ints)
    )
    return builder.bitcast(moved, register.type)
