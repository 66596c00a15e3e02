"""Numba's compiler, less the work that kernels have no use for."""

import gc
from typing import Any

from numba.core import ir
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.ir_utils import build_definitions
from numba.core.untyped_passes import FixupArgs


class KernelCompiler(Compiler):
    def compile_extra(self, function: Any) -> Any:
        # Compiling makes many objects, and each collection would walk all of pandas's too.
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class PluginCompiler(KernelCompiler):
    """For a function whose first argument is a constant. Other values' branches are dropped."""

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.add_pass_after(_SubstituteVariant, FixupArgs)
        pipeline.finalize()
        return [pipeline]


@register_pass(mutates_CFG=False, analysis_only=False)
class _SubstituteVariant(FunctionPass):
    _name = "nearkin_substitute_variant"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for line in block.find_insts(ir.Assign):
                if isinstance(line.value, ir.Arg) and line.value.index == 0:
                    line.value = ir.Const(state.args[0].literal_value, line.loc)
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


class HelperCompiler(KernelCompiler):
    """For a function that only kernels call. It is optimised as a part of those."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _HelperLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _HelperLibrary(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        """Set aside the copy that callers link in, and leave no machine code to generate here."""
        self._shared_module = self._final_module.clone()
        _set_linkage(self._shared_module, "linkonce_odr")
        _set_linkage(self._final_module, "available_externally")


def _set_linkage(module: Any, linkage: str) -> None:
    for function in module.functions:
        if not function.is_declaration and function.linkage.name in ("external", "linkonce_odr"):
            function.linkage = linkage
