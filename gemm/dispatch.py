"""Each backend's routes for a problem, best first."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from descriptors import DescriptorError
from gemm import cublaslt
from gemm.errors import GemmError
from gemm.heuristics import Request, rank
from gemm.heuristics.request import TYPICAL_SM_COUNT
from gemm.kernels.configs import Fusion
from gemm.kernels.configs.base import Config
from gemm.launches import Choice, Executor, compile_config
from gemm.operand_maps import operand_access, tma_can_store
from gemm.problem import INPUT_TYPES, RESULT_TYPES, Problem
from gemm.routes import Route, stages_of
from gemm.views import major_of
from tcgen05.runtime import CompileError, Gpu
from tcgen05.runtime.compiling import can_compile

_OPERANDS = ("a", "b")
_LARGE = 4096
_SMALLEST_TILE = 64
_WORK_THAT_REPAYS_A_COPY = 2**27  # multiply-adds

_ranked = functools.lru_cache(maxsize=4096)(rank)


def trivial_route(problem: Problem) -> Route | None:
    """The route of a problem with no products in it, which is the same on every backend."""
    if 0 in problem.out.shape:
        return Route(None, reasons=("the result is empty",))
    return None if problem.k else Route(None, separate=True, reasons=("K is 0, so every sum is zero",))


def generated_routes(problem: Problem, executor: Executor) -> Iterator[Route]:
    """Our kernels in the heuristic's order. Without a compiler, only those that the bundle holds; at least one."""
    try:
        arch = executor.arch
    except DescriptorError as error:
        raise GemmError(f"{error}. On {executor.name}, use backend='cublaslt', or upgrade tcgen05") from None
    unaligned = tuple(name for name in _OPERANDS if major_of(getattr(problem, name)) is None)
    routes = [aligned := _copying(problem, unaligned, "our fast kernels read contiguous, 16-byte aligned rows")]
    if unaligned and not _copy_pays(problem):
        routes.insert(0, Route(None, reasons=(f"narrow loads read {' and '.join(unaligned)} in place",)))
    if can_compile():
        request = request_for(stages_of(problem, routes[0]).product)
        yield from (replace(routes[0], engine=c) for c in _ranked(request, arch, executor.sm_count))
        return
    unfused = (*aligned.reasons, "the bundle has no fused kernel for this call")
    for route in (*routes, replace(aligned, separate=True, reasons=unfused)):
        request = request_for(stages_of(problem, route).product)
        choices = _ranked(request, arch, executor.sm_count)
        choices = [*choices, *(c for c in general_choices(request, arch) if c not in choices)]
        passed_over = replace(route, reasons=(*route.reasons, "the bundle lacks the heuristic's first choice"))
        held = (replace(passed_over if i else route, engine=c) for i, c in enumerate(choices) if is_held(c.config))
        if first := next(held, None):
            yield first
            yield from held
            return
    raise CompileError(
        f"no bundle has a {arch} GEMM for {problem.a.dtype}, and compiling one needs the CuTe DSL: point "
        f"TCGEN05_BUNDLE at the output of `tcgen05-gemm build --arch {arch}`, "
        "or pip install nvidia-cutlass-dsl"
    )


def general_choices(request: Request, arch: str) -> list[Choice]:
    """Kernels for the request's types and layouts that take any shape. They are a bundle's last resort."""
    large = replace(request, m=_LARGE, n=_LARGE, k=_LARGE, batches=2)
    stores = dict.fromkeys([request.tma_store, False])
    return [choice for by_tma in stores for choice in _ranked(replace(large, tma_store=by_tma), arch, TYPICAL_SM_COUNT)]


def cublaslt_routes(problem: Problem, gpu: Gpu) -> Iterator[Route]:
    """cuBLASLt's algorithms in the order of its own heuristic; at least one."""
    unreadable = tuple(name for name in _OPERANDS if cublaslt.major_of(getattr(problem, name)) is None)
    direct = _copying(problem, unreadable, "cuBLASLt reads contiguous rows or columns in rising order")
    copied = _copying(problem, _OPERANDS, "cuBLASLt has no algorithm for the operands as they are")
    refusal = cublaslt.why_not_fused(problem)
    attempts = [] if refusal else [direct]
    refusal = refusal or "cuBLASLt has no algorithm that fuses this epilogue"
    attempts += [replace(route, separate=True, reasons=(*route.reasons, refusal)) for route in (direct, copied)]
    for route in attempts:
        if count := len(cublaslt.Matmul(stages_of(problem, route).product, gpu).algorithms):
            yield from (replace(route, engine=cublaslt.Algorithm(index)) for index in range(count))
            return
    raise GemmError(
        f"cuBLASLt has no algorithm for M, N, K = {problem.m}, {problem.n}, {problem.k} in {problem.a.dtype} "
        f"on {gpu.name}: use backend='generated'"
    )


def request_for(problem: Problem) -> Request:
    (a_major, a_alignment), (b_major, b_alignment) = operand_access(problem.a), operand_access(problem.b)
    return Request(
        problem.m,
        problem.n,
        problem.k,
        INPUT_TYPES[problem.a.dtype],
        a_major,
        b_major,
        fusion_for(problem),
        tma_can_store(problem.out),
        problem.batches,
        a_alignment,
        b_alignment,
    )


def fusion_for(problem: Any) -> Fusion:
    """The epilogue of anything with `out`, `bias`, `alpha` and `activation`."""
    bias = None if problem.bias is None else RESULT_TYPES[problem.bias.dtype]
    return Fusion(RESULT_TYPES[problem.out.dtype], bool(problem.alpha != 1), bias, problem.activation)


def _copy_pays(problem: Problem) -> bool:
    """Narrow loads are several times slower, so they win only where a second launch would cost more than that."""
    rows, columns = max(problem.m, _SMALLEST_TILE), max(problem.n, _SMALLEST_TILE)
    return problem.batches * rows * columns * problem.k >= _WORK_THAT_REPAYS_A_COPY


def _copying(problem: Problem, names: tuple[str, ...], rule: str) -> Route:
    copies = tuple((name, operand_access(getattr(problem, name))[0]) for name in names)
    return Route(None, copies, reasons=tuple(f"{name} is copied, as {rule}" for name in names))


def is_held(config: Config) -> bool:
    try:
        compile_config(config)
    except CompileError:
        return False
    return True
