"""`scaled_matmul`, and the launches that compute it."""

import functools
import math
from dataclasses import replace
from typing import Any

import ml_dtypes
import numpy as np

from gemm.dispatch import fusion_for, is_held
from gemm.errors import GemmError
from gemm.executors import Backend, executor_for
from gemm.heuristics import Request, rank
from gemm.kernels.configs import ConfigError
from gemm.kernels.configs.formats import scaled_kind
from gemm.launches import Choice, Executor, gemm_launch
from gemm.libraries import Library, library_of
from gemm.operand_maps import tma_can_store
from gemm.passes import epilogue_launch
from gemm.problem import FLOAT32_RANGE, Activation, Array, Problem, check_apart, fits_float32, result_type
from gemm.scaled.passes import Allocate, Repacker
from gemm.scaled.problem import ScaledProblem
from gemm.scaled.tensor import ScaledTensor, byte_stacks
from gemm.scaled.views import dense_floats
from gemm.tracing import refuse_gradients
from tcgen05.runtime import DeviceArray, Gpu, Launch
from tcgen05.runtime.compiling import can_compile, traced
from tcgen05.runtime.streams import stream_handle


def scaled_matmul(
    a: ScaledTensor,
    b: ScaledTensor,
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
    """`activation(alpha * a @ b.T + bias)`, for block-scaled `a` of (m, k) and `b` of (n, k), summed in fp32.

    Either or both may be a stack. MX formats may be mixed. The result is bfloat16 unless `out` or `out_dtype` says
    otherwise, and the other arguments are `matmul`'s. It needs a Blackwell GPU, or the simulator.
    """
    batch = _check_operands(a, b, backend)
    arrays = {"a": a.data, "a's scales": a.scales, "b": b.data, "b's scales": b.scales, "bias": bias, "out": out}
    library = library_of({name: array for name, array in arrays.items() if array is not None})
    refuse_gradients("scaled_matmul", arrays)
    stacks = *byte_stacks(a, library), *byte_stacks(b, library)
    executor = executor_for(backend, arch, stacks[0])
    activation = traced(activation, executor.arch) if callable(activation) else activation
    handle = library.current_stream() if stream is None else stream_handle(stream)
    # With K = 0 the operands have no bytes, and this is the whole problem. So it serves to check the rest.
    nothing = [_without_k(stacks[0], (*batch, x.shape[-2])) for x in (a, b)]
    dtype = result_type(nothing[0], None if out is None else library.view(out), out_dtype)

    with library.working_on(handle, arrays.values()):
        made = library.empty((*batch, a.shape[-2], b.shape[-2]), dtype) if out is None else out
        rest = Problem(
            nothing[0], nothing[1], library.view(made), None if bias is None else library.view(bias), alpha, activation
        )
        for name, stack in zip(arrays, stacks, strict=False):
            check_apart(rest.out, name, stack)
        allocate = functools.partial(_scratch, library)
        launches = _launches(a, b, stacks, rest, executor, allocate, pdl)
        if isinstance(executor, Gpu):
            executor.run(*launches, stream=handle)
        else:
            executor.run(*launches)
    if out is None:
        return library.result(made)
    library.note_written(out)
    return out


def _launches(
    a: ScaledTensor,
    b: ScaledTensor,
    stacks: tuple[Array, ...],
    rest: Problem,
    executor: Executor,
    allocate: Allocate,
    pdl: bool,
) -> list[Launch]:
    """The GEMM, after a copy of each of the operands' `stacks` that it cannot read as it is."""
    if 0 in rest.out.shape:
        return []
    if a.stored_k == 0:
        return [epilogue_launch(None, rest, executor.arch)]
    alpha = float(rest.alpha) * float(a.tensor_scale) * float(b.tensor_scale)
    if not fits_float32(alpha):
        # A kernel's alpha is one float32. So the GEMM applies half of this one, and a separate epilogue the other half.
        half = min(max(math.sqrt(abs(alpha)), FLOAT32_RANGE[0]), FLOAT32_RANGE[1])
        sums = dense_floats(allocate(4 * math.prod(rest.out.shape)), rest.out.shape)
        plain_a, plain_b = (replace(x, tensor_scale=1.0) for x in (a, b))
        first = _launches(plain_a, plain_b, stacks, Problem(rest.a, rest.b, sums, alpha=half), executor, allocate, pdl)
        return [*first, epilogue_launch(sums, replace(rest, alpha=math.copysign(half, alpha)), executor.arch)]
    fusion = replace(fusion_for(rest), scaled=True)  # alpha carries the tensor scales, which may change every call
    request = Request(
        rest.m,
        rest.n,
        a.stored_k,
        a.format,
        fusion=fusion,
        tma_store=tma_can_store(rest.out),
        batches=rest.batches,
        b_dtype=None if b.format == a.format else b.format,
    )
    choice = _choose(request, executor.arch, executor.sm_count)
    repacker = Repacker(scaled_kind(a.format, b.format), rest.batches, executor.arch, allocate)
    problem = ScaledProblem(
        repacker.elements(a, stacks[0]),
        repacker.elements(b, stacks[2]),
        repacker.scales(a, stacks[1]),
        repacker.scales(b, stacks[3]),
        (a.format, b.format),
        a.stored_k,
        rest.out,
        rest.bias,
        alpha,
        rest.activation,
    )
    return [*repacker.launches, gemm_launch(problem, choice, executor, pdl)]


def _check_operands(a: Any, b: Any, backend: str) -> tuple[int, ...]:
    """The result's axes before its last two."""
    for name, operand in (("a", a), ("b", b)):
        if not isinstance(operand, ScaledTensor):
            raise GemmError(f"{name} is a {type(operand).__name__}, but it must be a ScaledTensor: quantize it")
        if len(operand.shape) not in (2, 3):
            raise GemmError(f"{name} has shape {operand.shape}, but an operand is a matrix or a stack: reshape it")
    shapes = f"a has shape {a.shape} and b has {b.shape}"
    if a.shape[-1] != b.shape[-1]:
        raise GemmError(f"{shapes}, but both must have K last: pass (m, k) and (n, k)")
    if backend == "cublaslt":
        raise GemmError("backend is 'cublaslt', but only our own kernels take block scales: use 'auto' or 'generated'")
    try:
        scaled_kind(a.format, b.format)
    except ConfigError as error:
        raise GemmError(str(error)) from None
    try:
        return np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise GemmError(f"{shapes}, but stacks must be equally deep, or one deep: reshape one") from None


def _scratch(library: Library, nbytes: int) -> Array:
    return library.view(library.empty((nbytes,), np.dtype(np.uint8)))


def _without_k(like: Array, shape: tuple[int, ...]) -> Array:
    empty = np.empty((*shape, 0), ml_dtypes.bfloat16)
    return (
        empty if isinstance(like, np.ndarray) else DeviceArray(0, empty.shape, empty.strides, empty.dtype, like.device)
    )


@functools.lru_cache(maxsize=1024)
def _choose(request: Request, arch: str, sm_count: int) -> Choice:
    """The heuristic's first choice, or without a compiler the first that the bundle holds."""
    choices = rank(request, arch, sm_count)
    return next((choice for choice in choices if can_compile() or is_held(choice.config)), choices[0])
