"""Each backend's routes for a problem, best first."""

import functools
from collections.abc import Iterator
from dataclasses import replace

from descriptors import DescriptorError
from gemm.dispatch import cublaslt
from gemm.dispatch.divisions import Division, kernels_of
from gemm.dispatch.heuristics import Request, engines, rank
from gemm.dispatch.heuristics.request import TYPICAL_SM_COUNT, request_for
from gemm.dispatch.routes import Route
from gemm.errors import GemmError
from gemm.kernels.configs.base import Config
from gemm.kernels.helpers.launches import SliceSum
from gemm.launches import Choice, Executor
from gemm.problem import Problem, scales
from gemm.problem.checks import fits_float32
from gemm.problem.formats import FP8_FORMATS
from gemm.problem.views import major_of, operand_access
from tcgen05.runtime import CompileError, Gpu
from tcgen05.runtime.compiling import can_compile

_LARGE = 4096
_SMALLEST_TILE = 64
_WORK_THAT_REPAYS_A_COPY = 2**27  # multiply-adds
_WIDE_ALPHA = "alpha, with any tensor scales, is beyond the one float32 that a GEMM takes"

_ranked = functools.lru_cache(maxsize=256)(rank)
_engines = functools.lru_cache(maxsize=256)(engines)


def generated_routes(problem: Problem, executor: Executor) -> Iterator[Route]:
    """Our kernels in the heuristic's order. Without a compiler, only those that the bundle holds; at least one."""
    try:
        arch = executor.arch
    except DescriptorError as error:
        raise GemmError(f"{error}. On {executor.name}, use backend='cublaslt', or upgrade tcgen05") from None
    ways = _ways_to_read(problem)
    if not all(map(fits_float32, problem.alphas)):
        ways = [_separately(way, _WIDE_ALPHA) for way in ways]
    if not _engines_for(ways[0], problem, executor):
        ways = [_separately(way, f"no {arch} kernel for these operands fuses this epilogue") for way in ways]
    if can_compile():
        yield from (replace(ways[0], engine=engine) for engine in _engines_for(ways[0], problem, executor))
        return
    for way in (*ways, _separately(ways[-1], "the bundle has no fused kernel for this call")):
        if first := next(held := _held_routes(way, problem, executor), None):
            yield first
            yield from held
            return
    types = " by ".join(dict.fromkeys(problem.formats or [str(problem.a.dtype)]))
    types += " in groups" if problem.grouping else ""
    option = "".join(f" --block-scaled {name}" for name in dict.fromkeys(problem.formats or ()))
    raise CompileError(
        f"no bundle has a {arch} GEMM for {types}, and compiling one needs the CuTe DSL: point TCGEN05_BUNDLE at the "
        f"output of `tcgen05-gemm build --arch {arch}{option}`, or pip install nvidia-cutlass-dsl"
    )


def general_choices(request: Request, arch: str) -> list[Choice]:
    """Kernels for the request's types and layouts that take any shape. They are a bundle's last resort."""
    large = replace(request, m=_LARGE, n=_LARGE, k=_LARGE, batches=2)
    stores = dict.fromkeys([request.tma_store, False])
    return [choice for by_tma in stores for choice in _ranked(replace(large, tma_store=by_tma), arch, TYPICAL_SM_COUNT)]


def cublaslt_routes(problem: Problem, gpu: Gpu) -> Iterator[Route]:
    """cuBLASLt's algorithms in the order of its own heuristic; at least one."""
    unreadable = tuple(name for name in problem.operands if cublaslt.major_of(getattr(problem, name)) is None)
    direct = _copying(unreadable, "cuBLASLt reads contiguous rows or columns in rising order")
    copied = _copying(problem.operands, "cuBLASLt has no algorithm for the operands as they are")
    refusal = cublaslt.why_not_fused(problem) if fits_float32(problem.alpha) else _WIDE_ALPHA
    attempts = [] if refusal else [direct]
    refusal = refusal or "cuBLASLt has no algorithm that fuses this epilogue"
    attempts += [_separately(route, refusal) for route in (direct, copied)]
    for route in attempts:
        if count := min(len(cublaslt.Matmul(product, gpu).algorithms) for product in route.passes(problem).products):
            yield from (replace(route, engine=cublaslt.Algorithm(index)) for index in range(count))
            return
    raise GemmError(
        f"cuBLASLt has no algorithm for M, N, K = {problem.m}, {problem.n}, {problem.k} in {problem.a.dtype} "
        f"on {gpu.name}: use backend='generated'"
    )


def _ways_to_read(problem: Problem) -> list[Route]:
    """Routes, with no engine yet, by which our kernels can reach the operands. The last one suits the most kernels."""
    if problem.formats:
        names = tuple(dict.fromkeys(scales.unreadable(problem) + scales.with_padding(problem)))
        scale_rule = "in float32" if problem.formats[0] in FP8_FORMATS else "in whole blocks of 128 x 4"
        return [_copying(names, f"the kernels read aligned rows, and scales {scale_rule}")]
    unaligned = tuple(name for name in problem.operands if major_of(getattr(problem, name)) is None)
    copying = _copying(unaligned, "our fast kernels read contiguous, 16-byte aligned rows")
    if problem.gate is not None and major_of(problem.gate) not in (None, operand_access(problem.b)[0]):
        reasons = *copying.reasons, "gate is copied, as its elements must lie in the order of b's"
        return [Route(None, (*unaligned, "gate"), reasons=reasons)]
    if problem.gate is not None or problem.grouping:
        return [copying]
    # The kernel with narrow loads multiplies with another instruction, which need not round in the same way.
    if not unaligned or problem.batch_invariant or _copy_pays(problem):
        return [copying]
    return [Route(None, reasons=(f"narrow loads read {' and '.join(unaligned)} in place",)), copying]


def _engines_for(way: Route, problem: Problem, executor: Executor) -> list[Choice | Division]:
    return _engines(request_for(way.passes(problem).product, executor.name), executor.arch, executor.sm_count)


def _held_routes(way: Route, problem: Problem, executor: Executor) -> Iterator[Route]:
    request = request_for(way.passes(problem).product)
    if not (ranked := _engines_for(way, problem, executor)):
        return
    if is_held(*kernels_of(ranked[0], request.fusion)):
        yield replace(way, engine=ranked[0])
    reasons = *way.reasons, "the bundle lacks the heuristic's first choice"
    _, *others = dict.fromkeys([*ranked, *general_choices(request, executor.arch)])
    for engine in others:
        if is_held(*kernels_of(engine, request.fusion)):
            yield replace(way, engine=engine, reasons=reasons)


def _copy_pays(problem: Problem) -> bool:
    """Narrow loads are several times slower, so they win only where a second launch would cost more than that."""
    rows, columns = max(problem.m, _SMALLEST_TILE), max(problem.n, _SMALLEST_TILE)
    return problem.batches * rows * columns * problem.k >= _WORK_THAT_REPAYS_A_COPY


def _copying(names: tuple[str, ...], rule: str) -> Route:
    return Route(None, names, reasons=tuple(f"{name} is copied, as {rule}" for name in names))


def _separately(route: Route, reason: str) -> Route:
    return route if route.separate else replace(route, separate=True, reasons=(*route.reasons, reason))


def is_held(*kernels: Config | SliceSum) -> bool:
    try:
        for kernel in kernels:
            kernel.compile()
    except CompileError:
        return False
    return True
