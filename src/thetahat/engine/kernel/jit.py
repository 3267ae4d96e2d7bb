"""LLVM IR made into machine code for this processor. The only module that imports llvmlite."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache

import llvmlite.binding as llvm


class _MethodDef(ctypes.Structure):
    """PyMethodDef, of Python's stable ABI."""

    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_METH_FASTCALL = 0x80
_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.POINTER(_MethodDef), ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)
_BUILDING = threading.Lock()

if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of a build
    os.register_at_fork(before=_BUILDING.acquire, after_in_parent=_BUILDING.release, after_in_child=_BUILDING.release)


@cache
def host() -> tuple[str, str]:
    """The processor's name and features, less those whose names begin with a word of THETAHAT_DISABLE_CPU_FEATURES."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    features = llvm.get_host_cpu_features()
    disabled = os.environ.get("THETAHAT_DISABLE_CPU_FEATURES", "").replace(",", " ").split()
    kept = [f"+{name}" for name, present in features.items() if present and not name.startswith(tuple(disabled))]
    # LLVM reads the list in order, and one feature can imply another, so those that are off come last.
    dropped = [f"-{name}" for name in features if f"+{name}" not in kept]
    return llvm.get_host_cpu_name(), ",".join(kept + dropped)


def lanes() -> int:
    """How many doubles to a vector. Narrower processors take four as two halves, which hides their latency."""
    return 8 if "+avx512f" in host()[1].split(",") else 4


def has_fma() -> bool:
    """Whether a·b + c is one instruction. Only x86 lists it as a feature: other 64-bit processors all have it."""
    return "-fma" not in host()[1].split(",")


def check_execution() -> None:
    """Raise OSError where the system denies executable memory, as SELinux and systemd's sandbox can."""
    llvm.check_jit_execution()


def build(source: str) -> Callable[..., int]:
    """The function `kernel` in `source`.

    No optimisation pass runs: the code arrives hoisted, vectorised and free of repeats. The code generator's level 1
    is as fast to run as its level 2; level 0 builds in half the time, and runs up to twice as long.
    """
    with _BUILDING:
        cpu, features = host()
        target = llvm.Target.from_triple(llvm.get_process_triple())
        machine = target.create_target_machine(cpu=cpu, features=features, opt=1, jit=True)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
        engine.finalize_object()
        method = _MethodDef(b"kernel", engine.get_function_address("kernel"), _METH_FASTCALL, None)
    function: Callable[..., int] = _new_builtin(method, (method, engine), None)  # its `self` keeps both alive
    return function
