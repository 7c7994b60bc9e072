"""Has LLVM optimize a kernel once, with its helpers inlined.

Numba gives every function a library of its own, optimizes that twice and makes machine code of it, and then
does all that again in each caller. A helper is only ever inlined, so here its library is merely simplified.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from llvmlite.binding import newpassmanagers
from numba import _dynfunc
from numba.core import codegen, compiler, typed_passes
from numba.core.compiler_machinery import register_pass
from numba.extending import register_jitable
from numba.np import arrayobj

# llvmlite's pass managers inherit an empty `_dispose` before their own. So each would leak up to 50 kB, and
# Numba makes one for every function.
newpassmanagers.ModulePassManager._dispose = newpassmanagers.NewPassManager._dispose
newpassmanagers.FunctionPassManager._dispose = newpassmanagers.NewPassManager._dispose


class _HelperLibrary(codegen.JITCodeLibrary):
    """Code for callers to inline. It never becomes machine code by itself."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        passes, builder = self._codegen._module_pass_manager(opt=0)  # this level inlines, and no more
        passes.run(self._final_module, builder)
        # This also prunes reference counts, some of which can no longer be paired up within a caller.
        for function in self._final_module.functions:
            if not function.is_declaration and function.linkage.name == "external":
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _KernelLibrary(_HelperLibrary):
    """Code that Python calls."""

    def add_ir_module(self, module: Any) -> None:
        # The wrapper only converts arguments. Optimized, it would get a second copy of the kernel.
        if module.name == "wrapper":
            for function in module.functions:
                if not function.is_declaration:
                    function.attributes.update(["noinline", "optnone"])
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        super()._optimize_final_module()
        codegen.JITCodeLibrary._optimize_final_module(self)

    _finalize_final_module = codegen.JITCodeLibrary._finalize_final_module


@register_pass(mutates_CFG=True, analysis_only=False)
class Lowering(typed_passes.NativeLowering):
    _name = "kvgraph_lowering"

    def run_pass(self, state: Any) -> bool:
        context = state.targetctx
        is_helper = state.flags.no_cpython_wrapper
        kind = _HelperLibrary if is_helper else _KernelLibrary
        library = kind(context.codegen(), state.func_id.func_qualname)
        library.enable_object_caching()
        state.library = library
        state.flags.no_compile = is_helper
        state.flags.no_cfunc_wrapper |= is_helper
        super().run_pass(state)
        if is_helper:
            # Numba finds a callee by its entry point, though nothing will call this one.
            described = state.cr.fndesc
            entry = _dynfunc.make_function(described.lookup_module(), library.name, "", 0, state.cr.env, ())
            context.insert_user_function(entry, described, [library])
            state.cr = state.cr._replace(cfunc=entry)
        return True


class Pipeline(compiler.CompilerBase):
    """Numba's pipeline, with some passes replaced."""

    replaced: ClassVar[dict[Any, Any]] = {typed_passes.NativeLowering: Lowering}

    def define_pipelines(self) -> list[Any]:
        passes = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        passes.passes = [(self.replaced.get(each, each), purpose) for each, purpose in passes.passes]
        passes.finalize()
        return [passes]

    def compile_extra(self, function: Any) -> Any:
        with _hastened():
            compiled = super().compile_extra(function)
        # A helper that prints finds Python's objects through a variable, which is now in the kernel's code.
        if not self.state.flags.no_compile:
            for environment in compiled._find_referenced_environments():
                compiled.codegen.set_env(environment.env_name, environment)
        # Numba keeps each function's intermediate code and types for inspection, which adds up to megabytes.
        compiled.fndesc.typemap = compiled.fndesc.calltypes = None
        return compiled._replace(type_annotation=None, metadata={})


#: Numba's options for a function that only compiled code calls.
HELPER = {"forceinline": True, "no_cpython_wrapper": True, "pipeline_class": Pipeline}


@register_jitable(**HELPER)
def _refuse_shapes(source: Any, target: Any) -> None:
    raise ValueError("cannot assign a slice from an input of another shape")


@contextmanager
def _hastened() -> Iterator[None]:
    """Set aside two costs while Numba's lock is held.

    The collector would walk the compiler's objects over and over. And Numba's own error for `a[:] = b`
    formats the shapes, which takes longer to compile than a whole program.
    """
    was_collecting = gc.isenabled()
    refuse = arrayobj.raise_with_shape_context
    try:
        gc.disable()
        arrayobj.raise_with_shape_context = _refuse_shapes
        yield
    finally:
        arrayobj.raise_with_shape_context = refuse
        if was_collecting:
            gc.enable()
