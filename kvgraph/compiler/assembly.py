"""Machine code from LLVM assembly, for what has to run without Python, such as a signal handler."""

from llvmlite import binding as llvm


def assemble(source: str, name: str) -> int:
    """Compile a module, and return the address of its function `name`, valid until the process ends."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(opt=0, jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
    engine.finalize_object()
    address = int(engine.get_function_address(name))
    engine.detach()  # so that the code is never freed
    return address
