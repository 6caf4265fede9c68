"""Which route a problem gets."""

from gemm.dispatch import candidates
from gemm.dispatch.routes import Route
from gemm.dispatch.tuning import tuner
from gemm.errors import GemmError
from gemm.kernels.helpers.launches import compile_copy, epilogue_kernel
from gemm.kernels.helpers.scaled_launches import repack_kernels
from gemm.launches import Executor
from gemm.problem import Problem
from gemm.problem.calls import Backend
from tcgen05.runtime import Gpu
from tcgen05.runtime.compiling import can_compile


def route_for(problem: Problem, executor: Executor, backend: Backend, may_tune: bool = False) -> Route:
    if problem.batch_invariant and backend == "cublaslt":
        raise GemmError("batch_invariant is set, but cuBLASLt orders its sums by the shape: use backend='generated'")
    if problem.grouping and backend == "cublaslt":
        raise GemmError("backend is 'cublaslt', but only our own kernels take groups: use 'auto' or 'generated'")
    if 0 in problem.out.shape:
        return Route(None, reasons=("the result is empty",))
    if problem.k == 0:
        return Route(None, separate=True, reasons=("K is 0, so every sum is zero",))
    if problem.grouping and problem.groups == 0:
        return Route(None, separate=True, reasons=("there are no groups, so no row has a product",))
    if isinstance(executor, Gpu) and backend == "cublaslt":
        return next(candidates.cublaslt_routes(problem, executor)).because("it is cuBLASLt's first choice")
    if problem.batch_invariant:  # tuning may have chosen a kernel that splits K
        best = next(candidates.generated_routes(problem, executor))
        return best.because("of the kernels that sum in order, as batch_invariant asks, our heuristic ranks it first")
    if isinstance(executor, Gpu) and backend == "auto" and (tuned := tuner.route(problem, executor, may_tune)):
        return tuned
    best = next(candidates.generated_routes(problem, executor))
    return best.because("our heuristic ranks it first of the kernels at hand")


def check_helpers(problem: Problem, route: Route, executor: Executor) -> None:
    """Raise if the route needs a kernel beside its engine that cannot be had. Nothing is compiled."""
    if can_compile():
        return
    if route.copies:
        (repack_kernels if problem.formats else compile_copy)(executor.arch)
    if route.separate:
        epilogue_kernel(problem, executor.arch)
