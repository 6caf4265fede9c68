"""`matmul`, and the choice of where it runs."""

import functools
import warnings
from typing import Any, Literal

from descriptors import architecture
from gemm.dispatch import launches_for
from gemm.errors import GemmError, SimulatedWarning
from gemm.launches import Executor
from gemm.libraries import library_of
from gemm.problem import Activation, Problem, check_result_type, result_shape
from tcgen05.runtime import DeviceArray, Gpu, Simulator
from tcgen05.runtime.arrays import numpy_dtype
from tcgen05.runtime.gpu import stream_handle

Backend = Literal["auto", "generated", "sim"]

_REFERENCE_ARCH = "sm_100a"


def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    activation: Activation = None,
    alpha: float = 1.0,
    out: Any = None,
    out_dtype: Any = None,
    backend: Backend = "auto",
    arch: str | None = None,
    pdl: bool = False,
    stream: Any = None,
) -> Any:
    """`activation(alpha * a @ b + bias)`, for fp16 or bf16 matrices, summed in fp32.

    Arrays come from NumPy, torch, CuPy or any DLPack library, and the result is of the same kind. `bias` has one
    value for each column. `activation` is "silu", "relu", "gelu", or a function that is traced on one DSL `Float32`.
    The result has the operands' type unless `out` or `out_dtype` says float16, bfloat16 or float32.

    `backend` "generated" runs our kernels on the GPU, and "sim" runs those for `arch` in the simulator. "auto" is
    the first where there is a GPU that fits, and otherwise the second, with one warning. GPU work goes on `stream`,
    by default the library's current one. `pdl` lets it start while the kernel before it is ending.
    """
    arrays = {
        name: x for name, x in (("a", a), ("b", b), ("bias", bias), ("out", out)) if x is not None or len(name) == 1
    }
    library = library_of(arrays)
    views = {name: library.view(array) for name, array in arrays.items()}
    shape = result_shape(views["a"], views["b"])
    dtype = _result_type(views["a"], views.get("out"), out_dtype)
    executor = executor_for(backend, arch, views["a"])
    handle = library.current_stream() if stream is None else stream_handle(stream)

    with library.allocating_on(handle):
        if out is None:
            out = library.empty(shape, dtype)
            views["out"] = library.view(out)
        problem = Problem(views["a"], views["b"].mT, views["out"], views.get("bias"), alpha, activation)
        launches = launches_for(problem, executor, lambda *layout: library.view(library.empty(*layout)), pdl)
        if isinstance(executor, Gpu):
            executor.run(*launches, stream=handle)
        else:
            executor.run(*launches)
    return out


def executor_for(backend: str, arch: str | None, array: Any = None, quiet: bool = False) -> Executor:
    """Where `matmul` would run with these arguments. `array` is a view of one operand."""
    if backend not in ("auto", "generated", "sim"):
        raise GemmError(f"backend is {backend!r}, which is unknown: use 'auto', 'generated' or 'sim'")
    wanted = architecture(arch).name if arch else None
    on_gpu = isinstance(array, DeviceArray)
    if backend == "sim":
        if on_gpu:
            raise GemmError(
                "backend is 'sim', which runs on the CPU, and the arrays are on a GPU: copy them to the host"
            )
        return Simulator(wanted or _REFERENCE_ARCH)
    if backend == "auto" and not on_gpu and ((found := Gpu.find()) is None or wanted not in (None, found.arch)):
        if not quiet:
            _say_once(wanted or _REFERENCE_ARCH)
        return Simulator(wanted or _REFERENCE_ARCH)
    gpu = Gpu.get(array.device if on_gpu else 0)
    if wanted not in (None, gpu.arch):
        raise GemmError(f"arch is {arch!r}, but {gpu.name} runs {gpu.arch}: leave arch out, or use backend='sim'")
    return gpu


def _result_type(a: Any, out: Any, out_dtype: Any) -> Any:
    if out_dtype is None:
        return (a if out is None else out).dtype
    try:
        dtype = numpy_dtype(out_dtype)
    except TypeError:
        raise GemmError(f"out_dtype is {out_dtype!r}, which is no type: use float16, bfloat16 or float32") from None
    check_result_type("out_dtype", dtype)
    if out is not None and out.dtype != dtype:
        raise GemmError(f"out is {out.dtype} and out_dtype is {dtype}, but they must agree: leave out_dtype out")
    return dtype


@functools.cache
def _say_once(arch: str) -> None:
    message = f"no {arch} GPU was found, so its kernel runs in the CPU simulator; pass backend='sim' to ask for that"
    warnings.warn(message, SimulatedWarning, stacklevel=4)
