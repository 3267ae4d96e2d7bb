"""Calls from a kernel to scalar functions in the C library, in scipy and in Python itself."""

import ctypes
import re
from collections.abc import Callable, Sequence
from functools import cache

from thetahat.engine.kernel.code import Value, select


def c_function(name: str, *args: Value) -> Value:
    """A function of the C library."""
    code = args[0].code
    return _by_lane(lambda *scalars: code.call("double", name, *(("double", x) for x in scalars)), args)


def scipy_function(name: str, x: Value) -> Value:
    """A function of one double from scipy.special."""
    target = f"inttoptr (i64 {_address(name)} to ptr)"
    return _by_lane(lambda scalar: x.code.let(f"call double {target}(double {scalar}, i32 0)"), (x,))


def python_function(result: str, name: str, argument: str = "") -> str:
    """A call to Python's C interface, as an instruction."""
    address = ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
    return f"call {result} inttoptr (i64 {address} to ptr)({argument})"


def rarely(condition: Value, function: Callable[[Value], Value], x: Value, usual: Value) -> Value:
    """function(x) where the condition holds and `usual` elsewhere. The call is jumped over unless a lane needs it."""
    return where_needed(condition, lambda: [function(x)], [usual], is_rare=True)[0]


def where_needed(
    condition: Value, write: Callable[[], Sequence[Value]], usual: Sequence[Value], is_rare: bool = False
) -> list[Value]:
    """As `rarely`, for several values that are computed together."""
    code, needed = condition.code, condition.any()
    before, label = code.block, f"branch{len(code.lines)}"
    code.write(f"br i1 {needed}, label %{label}, label %{label}.end{', !prof !0' if is_rare else ''}")
    code.begin(label)
    with code.apart():
        mended = [select(condition, new, old) for new, old in zip(write(), usual, strict=True)]
    last = code.block
    code.write(f"br label %{label}.end")
    code.begin(f"{label}.end")
    pairs = zip(usual, mended, strict=True)
    return [old.derive(f"phi {old.type} [{old.text}, %{before}], [{new.text}, %{last}]") for old, new in pairs]


def _by_lane(call: Callable[..., str], args: tuple[Value, ...]) -> Value:
    code, lanes = args[0].code, args[0].lanes
    if lanes == 1:
        return Value(code, call(*(arg.text for arg in args)), 1)
    result = Value(code, "poison", lanes)
    for lane in range(lanes):
        scalar = call(*(code.let(f"extractelement {arg}, i32 {lane}") for arg in args))
        result = result.derive(f"insertelement {result}, double {scalar}, i32 {lane}")
    return result


@cache
def _address(name: str) -> int:
    """Cython exports each specialisation of a function as a capsule, whose name is the C signature."""
    from scipy.special import cython_special

    signature_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return next(
        int(pointer_of(capsule, signature_of(capsule)))
        for key, capsule in vars(cython_special)["__pyx_capi__"].items()
        if re.fullmatch(rf"(__pyx_fuse_\d)?{name}", key) and signature_of(capsule).startswith(b"double (double, int")
    )
