"""cuda-python. Its driver module finds the shim, but its runtime is linked statically, and NVRTC makes cubins.

Both are Cython modules, whose users call them through a table of C function pointers. We change entries of that table.
"""

import ctypes
import linecache
import os
import traceback
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

from tcgen05.virtual import known_ptx
from tcgen05.virtual.clients import capsules

_NVRTC_SIGNATURES = {
    "nvrtcCreateProgram": (c_void_p, c_char_p, c_char_p, c_int, c_void_p, c_void_p),
    "nvrtcCompileProgram": (c_void_p, c_int, POINTER(c_char_p)),
    "nvrtcGetPTXSize": (c_void_p, POINTER(c_size_t)),
    "nvrtcGetPTX": (c_void_p, c_void_p),
    "nvrtcGetCUBINSize": (c_void_p, POINTER(c_size_t)),
    "nvrtcGetCUBIN": (c_void_p, c_void_p),
}
_PROGRAM_CREATION_FAILURE = 2
_callbacks: list[Any] = []  # keeps them alive


def answer_runtime(cyruntime: Any) -> None:
    shim = ctypes.CDLL("libcudart.so.13")
    for name, capsule in cyruntime.__pyx_capi__.items():
        if name.startswith("cuda"):
            capsules.set_pointer(capsule, getattr(shim, name))


def watch_nvrtc(cynvrtc: Any) -> None:
    """Compile with source lines, and note the PTX of each cubin."""
    table = cynvrtc.__pyx_capi__
    # These keep the GIL, so that an exception from loading NVRTC is seen.
    real = {
        name: ctypes.PYFUNCTYPE(c_int, *parameters)(capsules.pointer(table[name]))
        for name, parameters in _NVRTC_SIGNATURES.items()
    }

    def replace(name: str, function: Callable[..., int]) -> None:
        _callbacks.append(ctypes.CFUNCTYPE(c_int, *_NVRTC_SIGNATURES[name])(function))
        capsules.set_pointer(table[name], _callbacks[-1])

    def output(program: int, what: str) -> bytes:
        size = c_size_t()
        real[f"nvrtcGet{what}Size"](program, size)
        buffer = ctypes.create_string_buffer(size.value)
        real[f"nvrtcGet{what}"](program, buffer)
        return buffer.raw

    def compile_program(program: int, count: int, options: Any) -> int:
        given = options[:count]
        if not {b"-lineinfo", b"--generate-line-info", b"-G", b"--device-debug"} & set(given):
            given.append(b"-lineinfo")
        status = real["nvrtcCompileProgram"](program, len(given), (c_char_p * len(given))(*given))
        if status == 0 and (cubin := output(program, "CUBIN")):
            known_ptx.remember(cubin, output(program, "PTX").decode(errors="replace"))
        return status

    def create_program(program: int, source: bytes | None, name: bytes | None, *headers: int) -> int:
        try:
            status = real["nvrtcCreateProgram"](program, source, name, *headers)
        except Exception as error:  # it cannot pass through the caller's C frames
            traceback.print_exception(error)
            return _PROGRAM_CREATION_FAILURE
        _let_reports_quote(os.fsdecode(name or b"default_program"), (source or b"").decode(errors="replace"))
        return status

    replace("nvrtcCompileProgram", compile_program)
    replace("nvrtcCreateProgram", create_program)


def _let_reports_quote(name: str, source: str) -> None:
    """The source is a string, and no file of that name need exist."""
    for path in (name, os.path.abspath(name)):
        linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
