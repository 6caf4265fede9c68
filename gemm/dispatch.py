"""From a problem to the launches that compute it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gemm.heuristics import Request, rank
from gemm.kernels.configs import Fusion
from gemm.launches import Executor, ceil_div, copy_launch, gemm_launch
from gemm.problem import INPUT_TYPES, RESULT_TYPES, Array, Problem
from gemm.views import ALIGNMENT, has_aligned_rows, major_of
from tcgen05.runtime import Launch

Allocate = Callable[[tuple[int, ...], np.dtype], Array]


def launches_for(problem: Problem, executor: Executor, allocate: Allocate, pdl: bool = False) -> list[Launch]:
    """The GEMM, after a copy of each operand that no kernel can read as it is. An empty result needs none."""
    if problem.m == 0 or problem.n == 0:
        return []
    launches = []
    for name in ("a", "b"):
        operand = getattr(problem, name)
        if problem.k and major_of(operand) is None:
            # Copy along whichever axis is nearer to contiguous, so that the reads coalesce.
            transposed = 0 < abs(operand.strides[0]) < abs(operand.strides[1])
            source = operand.mT if transposed else operand
            copy = _padded_like(source, allocate)
            launches.append(copy_launch(source, copy, executor.arch))
            problem = replace(problem, **{name: copy.mT if transposed else copy})
    choice = rank(request_for(problem), executor.arch, executor.sm_count)[0]
    return [*launches, gemm_launch(problem, choice, executor, pdl)]


def request_for(problem: Problem) -> Request:
    out, bias = problem.out, problem.bias
    fusion = Fusion(
        dtype=RESULT_TYPES[out.dtype],
        scaled=problem.alpha != 1,
        bias=None if bias is None else RESULT_TYPES[bias.dtype],
        activation=problem.activation,
    )
    majors = major_of(problem.a) or "k", major_of(problem.b) or "k"
    return Request(
        problem.m,
        problem.n,
        problem.k,
        INPUT_TYPES[problem.a.dtype],
        *majors,
        fusion,
        has_aligned_rows(out),
        problem.batches,
    )


def _padded_like(source: Array, allocate: Allocate) -> Array:
    rows, columns = source.shape
    per_vector = ALIGNMENT // source.dtype.itemsize
    padded = allocate((rows, ceil_div(columns, per_vector) * per_vector), source.dtype)
    return padded[:, :columns] if isinstance(padded, np.ndarray) else replace(padded, shape=source.shape)
