"""How a kernel is handed its arrays: as tensor maps where TMA can take them, and otherwise as pointers and strides."""

from typing import Any

from descriptors import ScaleLayout, TensorMap, TileLayout
from descriptors.smem import Major
from gemm.problem import Problem
from gemm.problem.views import Array, as_stack, batch_stride, repeated, row_stride

_PACKED_TYPES = {("e2m1", False): "b4x16", ("e2m1", True): "b4x16_p64"} | {
    (name, True): "b6x16_p32" for name in ("e2m3", "e3m2")
}


def tensor_map(operand: Array, tile: TileLayout) -> TensorMap:
    """The (batch, rows, columns) map that fills `tile`.

    An operand of 4-bit or 6-bit elements is an array of the bytes that they are packed in. L2 fetches no more than a
    line at a time: a deep ring keeps DRAM's queues full already, and longer bursts only crowd them.
    """
    stack = as_stack(operand if tile.major == "k" else operand.mT)
    packed = _PACKED_TYPES.get((tile.dtype, tile.padded))
    return TensorMap.for_array(stack, (1, *tile.box), tile.swizzle, dtype=packed, l2_promotion=128)


def scale_map(scales: Array, tile: ScaleLayout) -> TensorMap:
    """The map that fills `tile` from the bytes of blocked scales, of shape (batches, down, across, block).

    It counts words, since a box is at most 256 elements long.
    """
    return TensorMap.for_array(scales, (1, *tile.blocks, ScaleLayout.BLOCK_BYTES // 4), dtype="u32")


def strided(operand: Array, major: Major) -> tuple[Any, ...]:
    """The fields of `gemm.kernels.parts.strided.Stack`."""
    lines = operand if major == "k" else operand.mT
    strides = row_stride(lines), lines.strides[-1]
    return operand, batch_stride(operand), *(strides if major == "k" else strides[::-1])


def stack(array: Array | None) -> tuple[Any, ...]:
    """The same for an array as it lies. A vector is one row, and an absent array is a null pointer."""
    return (None, 0, 0, 0) if array is None else (array, batch_stride(array), *(0, *array.strides)[-2:])


def of_each_group(array: Any, problem: Problem) -> Any:
    """Where groups share the rows of one matrix, a kernel sees that as a stack, in which each group has its batch."""
    if array is None or problem.grouping != "m":
        return array
    return repeated(array if array.ndim > 2 else as_stack(array), problem.groups)


def rows(operand: Array) -> tuple[Array, int]:
    """The fields of `gemm.kernels.few_rows.rows.Rows`."""
    return operand, row_stride(operand)


def output(problem: Problem, staging_tile: TileLayout | None = None) -> tuple[Any, ...]:
    """The fields of `parameters.Output`. A kernel that stores by TMA names the tile that it stores."""
    out, bias = problem.out, problem.bias
    out_map = tensor_map(out, staging_tile) if staging_tile else None
    strides = batch_stride(out), *out.strides[-2:]
    *_, bias_group_stride, bias_stride = stack(bias)
    fields = [out_map, out, *strides, bias, bias_stride, float(problem.alpha)]
    fields += [bias_group_stride] if problem.grouping else []
    fields += map(float, problem.alphas[1:])
    return *fields, *(() if problem.residual is None else stack(problem.residual))


def shape(problem: Problem) -> tuple[Any, ...]:
    """The fields of `Shape`."""
    offsets = () if problem.offsets is None else (problem.offsets, problem.offsets.strides[0])
    return problem.groups or problem.batches, problem.m, problem.n, problem.k, *offsets
