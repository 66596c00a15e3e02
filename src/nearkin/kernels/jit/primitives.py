"""Operations that kernels use like functions, but that are written as LLVM instructions.

This file, spans.py, vectors.py and instructions.py are the only ones that use llvmlite.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin

BIT, BYTE, INT32, INT64 = ir.IntType(1), ir.IntType(8), ir.IntType(32), ir.IntType(64)


class CallSite(NamedTuple):
    """The place in a kernel at which a primitive is being emitted."""

    context: Any
    builder: Any
    types: tuple[Any, ...]  # of the arguments
    result: Any

    def llvm(self, numba_type: Any) -> Any:
        return self.context.get_value_type(numba_type)

    def cast(self, position: int, value: Any, numba_type: Any) -> Any:
        return self.context.cast(self.builder, value, self.types[position], numba_type)

    def intrinsic(self, name: str, result: Any, *arguments: Any) -> Any:
        return call_by_name(self.builder, name, result, *arguments)

    def generic(self, name: str, *arguments: Any) -> Any:
        """Call an intrinsic that LLVM defines for any type, and that returns that type."""
        kind = arguments[0].type
        return self.intrinsic(f"llvm.{name}.{type_suffix(kind)}", kind, *arguments)


def call_by_name(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call an intrinsic or a C function, which is declared on its first use in a module."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.globals.get(name) or ir.Function(builder.module, kind, name)
    return builder.call(function, arguments)


def type_suffix(kind: Any) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return kind.intrinsic_name


def primitive(
    result_type: Callable[..., Any], operator: Any = None, operands: tuple[Any, ...] = ()
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Make `emit(site, *values)` callable in kernels as `emit(*arguments)`, or as an operator.

    `result_type` maps the arguments' types to the result's, or to None if they do not suit.
    """

    def register(emit: Callable[..., Any]) -> Callable[..., Any]:
        # The public `type_callable` prefers to forget constants, which lane counts must stay.
        class Template(AbstractTemplate):
            key = operator or emit
            prefer_literal = True

            def generic(self, arguments: Any, keywords: Any) -> Any:
                result = result_type(*arguments)
                return None if result is None else signature(result, *arguments)

        def lower(context: Any, builder: Any, typed: Any, values: Any) -> Any:
            result = emit(CallSite(context, builder, typed.args, typed.return_type), *values)
            return context.get_dummy_value() if typed.return_type == types.none else result

        infer_global(operator or emit, types.Function(Template))
        lower_builtin(operator or emit, *(operands or [types.VarArg(types.Any)]))(lower)
        return emit

    return register


@primitive(lambda *_: types.int64)
def call(site: CallSite, address: Any, *values: Any) -> Any:
    """Call the `Plugin` at an address. The arguments, less the variant, must have its types."""
    kinds = [types.int64, *map(types.unliteral, site.types[1:])]
    convention = site.context.call_conv
    pointer = convention.get_function_type(types.int64, kinds).as_pointer()
    function = site.builder.inttoptr(address, pointer)
    status, result = convention.call_function(
        site.builder, function, types.int64, kinds, [INT64(0), *values]
    )
    if site.context.enable_boundscheck:  # nothing else raises in a plugin
        with site.builder.if_then(status.is_error, likely=False):
            convention.return_status_propagate(site.builder, status)
    return result


@primitive(lambda _: types.int64)
def opaque(site: CallSite, value: Any) -> Any:
    """The same integer, at no cost, but the optimiser cannot tell that it is."""
    return site.builder.asm(ir.FunctionType(INT64, [INT64]), "", "=r,0", [value], True)


@primitive(lambda _: types.int64)
def lowest_bit(site: CallSite, bits: Any) -> Any:
    """The position of the lowest bit that is set."""
    return site.builder.cttz(bits, BIT(0))
