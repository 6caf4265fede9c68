"""Where a product runs."""

import sys
import warnings
from typing import Any, get_args

from descriptors import architecture
from gemm.errors import GemmError, SimulatedWarning
from gemm.launches import Executor
from gemm.problem.calls import Backend
from tcgen05.runtime import DeviceArray, Gpu, Simulator

_REFERENCE_ARCH = "sm_100a"

_announced: set[str] = set()


def executor_for(backend: str, arch: str | None, array: Any = None, quiet: bool = False) -> Executor:
    """Where `matmul` would run with these arguments. `array` is a view of one operand."""
    if backend not in get_args(Backend):
        raise GemmError(f"backend is {backend!r}, which is unknown: use one of {get_args(Backend)}")
    wanted = None if arch is None else architecture(str(arch)).name
    on_gpu = isinstance(array, DeviceArray)
    if backend == "sim":
        if on_gpu:
            raise GemmError(
                "backend is 'sim', which runs on the CPU, and the arrays are on a GPU: copy them to the host"
            )
        return Simulator(wanted or _REFERENCE_ARCH)
    if backend == "auto" and not on_gpu and ((found := Gpu.find()) is None or (wanted and wanted != found.arch)):
        if not quiet:
            _say_once(wanted or _REFERENCE_ARCH)
        return Simulator(wanted or _REFERENCE_ARCH)
    gpu = Gpu.get(array.device if on_gpu else None)
    if wanted and wanted != gpu.arch:
        raise GemmError(f"arch is {arch!r}, but {gpu.name} runs {gpu.arch}: leave arch out, or use backend='sim'")
    return gpu


def _say_once(arch: str) -> None:
    if arch in _announced:
        return
    _announced.add(arch)
    level = 1
    while sys._getframe(level).f_globals.get("__name__", "").startswith("gemm."):  # blame the caller
        level += 1
    message = f"no {arch} GPU was found, so its kernel runs in the CPU simulator; pass backend='sim' to ask for that"
    warnings.warn(message, SimulatedWarning, stacklevel=level + 1)
