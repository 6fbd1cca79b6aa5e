"""Compiles a step only as far as the kernels that call it need.

Numba would optimise each step, with all that it calls, and make machine code that nothing runs.
For steps nested five deep, that is most of the first run's time.
"""

import gc
from types import SimpleNamespace
from typing import Any

from llvmlite.binding import Linkage
from numba.core import codegen, compiler

_Library: Any = codegen.JITCodeLibrary
_Compiler: Any = compiler.Compiler
_COMPILED: dict[tuple[Any, ...], Any] = {}


class _StepLibrary(_Library):  # type: ignore[misc]
    """LLVM code that is only ever linked into a kernel's."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0


class _KernelLibrary(_Library):  # type: ignore[misc]
    def _optimize_final_module(self) -> None:
        """Steps become private, so LLVM may drop the many parts of arrays that they never use."""
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class KernelCompiler(_Compiler):  # type: ignore[misc]
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _KernelLibrary(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        collects = gc.isenabled()
        gc.disable()  # compiling makes millions of objects, and nearly all stay in use
        try:
            return super().compile_extra(function)
        finally:
            if collects:
                gc.enable()


class StepCompiler(_Compiler):  # type: ignore[misc]
    """Compiles a step once for its arguments' types; Numba asks again for each kind of caller."""

    def compile_extra(self, function: Any) -> Any:
        state = self.state
        key = function, tuple(state.args)
        if key not in _COMPILED:
            state.library = _StepLibrary(state.targetctx.codegen(), function.__qualname__)
            _COMPILED[key] = super().compile_extra(function)
        return _COMPILED[key]._replace(metadata={})  # each asker notes its own times there
