"""Compiling a function from LLVM's language, in some hundredths of a second.

numba would take seconds.
"""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

_lock = threading.Lock()


def compile_function(source: str, arguments: int, returns: bool = False) -> Callable[..., Any]:
    """The function `kernel`, which runs without Python's lock. It takes and `returns` int64."""
    from llvmlite import binding

    with _lock:
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
            binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), jit=True
        )
        # In the global context: the garbage collector might free another before its engine.
        module = binding.parse_assembly(source)
        module.verify()
        passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(1))
        passes.getModulePassManager().run(module, passes)
        engine = binding.create_mcjit_compiler(module, machine)
        engine.finalize_object()
        type = ctypes.CFUNCTYPE(ctypes.c_int64 if returns else None, *[ctypes.c_int64] * arguments)
        kernel: Any = type(engine.get_function_address("kernel"))
    kernel.engine = engine  # which owns the code
    return kernel
