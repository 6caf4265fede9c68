"""The arguments of one `matmul` call, checked, and the route that would compute it."""

from dataclasses import replace
from typing import Any, NamedTuple

from gemm import dispatch
from gemm.batching import stacked
from gemm.executors import Backend, executor_for
from gemm.libraries import library_of
from gemm.passes import compile_copy, compile_epilogue
from gemm.problem import Activation, Problem, check_arguments, result_shape, result_type
from gemm.routes import Route, placeholder
from gemm.tuning import tuner
from tcgen05.runtime import DeviceArray, Gpu
from tcgen05.runtime.arrays import dense_strides
from tcgen05.runtime.compiling import can_compile, traced

NAMES = ("a", "b", "bias", "out")

_NOWHERE = 2**62  # the address of a result that is yet to be allocated, which overlaps nothing


class Options(NamedTuple):
    activation: Activation
    alpha: float
    out_dtype: Any
    backend: Backend
    arch: str | None
    pdl: bool


class Call:
    """A call's arguments, validated and reduced to one `Problem` on placeholders. Nothing is compiled or allocated."""

    def __init__(self, arrays: tuple[Any, ...], options: Options, quiet: bool = False) -> None:
        given = {name: x for name, x in zip(NAMES, arrays, strict=True) if x is not None or name in ("a", "b")}
        self.options, self.library = options, library_of(given)
        views = {name: self.library.view(array) for name, array in given.items()}
        a, b, bias, out = views["a"], views["b"], views.get("bias"), views.get("out")
        if out is None:
            shape, dtype = result_shape(a, b), result_type(a, None, options.out_dtype)
            out = DeviceArray(_NOWHERE, shape, dense_strides(shape, dtype), dtype)
        result_type(a, out, options.out_dtype)
        check_arguments(a, b, out, bias, options.alpha, options.activation)
        self.executor = executor_for(options.backend, options.arch, a, quiet)
        if callable(options.activation):
            self.options = options = options._replace(activation=traced(options.activation, self.executor.arch))

        device = self.executor.index if isinstance(self.executor, Gpu) else 0
        self.layouts: list[Any] = [
            x if x is None else placeholder(x, i, device) for i, x in enumerate((a, b, bias, out))
        ]
        a, b, bias, out = self.layouts
        a, b, out, self.offsets = stacked(a, b, out)
        self.problem = Problem(a, b, out, bias, float(options.alpha), options.activation)

    def route(self, may_tune: bool = False) -> Route:
        problem, executor, backend = self.problem, self.executor, self.options.backend
        if trivial := dispatch.trivial_route(problem):
            return trivial
        if isinstance(executor, Gpu) and backend == "cublaslt":
            return _because(next(dispatch.cublaslt_routes(problem, executor)), "it is cuBLASLt's first choice")
        if isinstance(executor, Gpu) and backend == "auto" and (tuned := tuner.route(problem, executor, may_tune)):
            return tuned
        return _because(
            next(dispatch.generated_routes(problem, executor)), "our heuristic ranks it first of the kernels at hand"
        )

    def check_kernels(self, route: Route) -> None:
        """Raise if the route needs a kernel beside its engine that cannot be had."""
        if can_compile():
            return
        arch, activation = self.executor.arch, self.options.activation
        if route.copies:
            compile_copy(arch)
        if route.separate:
            compile_epilogue(arch, activation if callable(activation) else None)


def _because(route: Route, reason: str) -> Route:
    return replace(route, reasons=(reason, *route.reasons))
