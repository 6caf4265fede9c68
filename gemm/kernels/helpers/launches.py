"""The launches that may come before and after a GEMM: copying an operand, adding slices, a separate epilogue."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from descriptors.integers import ceil_div, round_up
from gemm.kernels.compiling import compile_kernel
from gemm.kernels.configs import arguments
from gemm.kernels.configs.base import ACTIVATION_CODES, TYPE_CODES, VECTOR, Fusion, fusion_for
from gemm.problem import Problem
from gemm.problem.checks import RESULT_TYPES
from gemm.problem.views import Array
from tcgen05.runtime import Kernel, Launch
from tcgen05.runtime.compiling import traced

_THREADS = 128
_MOST_ROWS_AT_ONCE = 2**15  # a 32-bit loop counter may run this far past the longest axis
_ENOUGH_CTAS = 4096


def compile_copy(arch: str) -> Kernel:
    return compile_kernel("gemm.kernels.helpers.padded_copy:copy_to_padded", arch=arch, block=_THREADS)


def compile_epilogue(arch: str, custom: Any = None, extras: bool = False) -> Kernel:
    location = f"gemm.kernels.helpers.finish_sums:{'finish_with_extras' if extras else 'finish_sums'}"
    return compile_kernel(location, custom and traced(custom, arch), arch=arch, block=_THREADS)


def epilogue_kernel(problem: Problem, arch: str) -> Kernel:
    return compile_epilogue(arch, problem.activation if callable(problem.activation) else None, _has_extras(problem))


class SliceSum(NamedTuple):
    """The kernel that adds up slices and finishes them. Like a GEMM, it is compiled for one epilogue."""

    arch: str
    fusion: Fusion

    def compile(self) -> Kernel:
        location = "gemm.kernels.helpers.sum_slices:sum_slices"
        return compile_kernel(location, self.fusion.traced(self.arch), arch=self.arch, block=_THREADS)


def slice_sum_launch(partials: Array, problem: Problem, arch: str) -> Launch:
    """Write the problem's result, given a stack of fp32 partial sums with aligned rows."""
    shape = partials.shape[0], problem.m, problem.n, problem.k
    kernel = SliceSum(arch, fusion_for(problem)).compile()
    grid = ceil_div(problem.m * round_up(problem.n, 4), _THREADS)
    return Launch(kernel, [arguments.stack(partials), arguments.output(problem), shape], grid=grid, pdl=True)


def copy_launch(source: Array, target: Array, arch: str) -> Launch:
    """Fill `target`, whose rows are aligned and are `source`'s rounded up to 16 bytes."""
    walk, grid = _walk(target.shape[:-1], source.shape[-1])
    return Launch(compile_copy(arch), [arguments.stack(source), arguments.stack(target), walk], grid=grid)


def epilogue_launch(sums: Sequence[Array], problem: Problem, arch: str) -> Launch:
    """Write the problem's result, given the fp32 sums of each of its products. With none they are zero."""
    totals, gate_totals = (*sums, None, None)[:2]
    arrays = totals, problem.bias, problem.out
    activation = 0 if callable(problem.activation) else ACTIVATION_CODES.index(problem.activation)
    walk, grid = _walk(problem.out.shape[:-1], problem.n)
    args = [*map(arguments.stack, arrays), walk, (*map(_type_code, arrays), activation, float(problem.alpha))]
    if _has_extras(problem):
        grouped = problem.grouping == "m"
        args += map(
            arguments.stack, (gate_totals, problem.residual, problem.offsets if grouped and problem.groups else None)
        )
        gate = int(problem.gate is not None), float(problem.alphas[-1])
        args += [(*gate, _type_code(problem.residual), int(grouped), problem.groups * grouped)]
    return Launch(epilogue_kernel(problem, arch), args, grid=grid)


def _has_extras(problem: Problem) -> bool:
    return problem.gate is not None or problem.residual is not None or problem.grouping == "m"


def _type_code(array: Array | None) -> int:
    return len(TYPE_CODES) if array is None else TYPE_CODES.index(RESULT_TYPES[array.dtype])


def _walk(outer: tuple[int, ...], columns: int) -> tuple[tuple[int, ...], tuple[int, int, int]]:
    """The fields of `elementwise.Walk`, and the grid. A thread takes `VECTOR` columns."""
    batches, rows = (1, *outer)[-2:]
    width = min(_THREADS, 1 << ((columns - 1) // VECTOR).bit_length())
    height = _THREADS // width
    across = ceil_div(columns, width * VECTOR)
    down = min(ceil_div(rows, height), _MOST_ROWS_AT_ONCE // height, ceil_div(_ENOUGH_CTAS, across))
    return (batches, rows, columns, width), (across, down, min(batches, ceil_div(_ENOUGH_CTAS, across * down)))
