"""How the kernels reach an operand: by tensor map where TMA can take it, and otherwise by narrower loads."""

from typing import Any

from descriptors import ScaleLayout, TensorMap, TileLayout
from gemm.kernels.configs.base import Major
from gemm.kernels.configs.warp_mma import ALIGNMENTS
from gemm.problem import Array
from gemm.views import ALIGNMENT, as_stack, batch_stride, has_aligned_rows, major_of, row_stride
from tcgen05.runtime.arrays import address_of

_PACKED_TYPES = {("e2m1", False): "b4x16", ("e2m1", True): "b4x16_p64"} | {
    (name, True): "b6x16_p32" for name in ("e2m3", "e3m2")
}


def operand_access(operand: Array) -> tuple[Major, int]:
    """The order in which to read a (rows, k) operand, and the bytes in a load. TMA can read it if those are 16."""
    if major := major_of(operand):
        return major, ALIGNMENT
    major = "mn" if 0 < abs(operand.strides[-2]) < abs(operand.strides[-1]) else "k"
    return major, min(line_alignment(operand, major), ALIGNMENT // 2)


def line_alignment(operand: Array, major: Major) -> int:
    """The widest load that every line of the operand allows. With 2, lines need not even be contiguous."""
    lines = operand if major == "k" else operand.mT
    if lines.shape[-1] > 1 and lines.strides[-1] != lines.dtype.itemsize:
        return ALIGNMENTS[-1]
    offsets = address_of(lines), row_stride(lines), batch_stride(lines)
    return next(size for size in ALIGNMENTS if not any(offset % size for offset in offsets))


def tensor_map(operand: Array, tile: TileLayout, streamed: bool = False) -> TensorMap:
    """The (batch, rows, columns) map that fills `tile`. What is streamed from DRAM is fetched in longer bursts.

    An operand of 4-bit or 6-bit elements is an array of the bytes that they are packed in.
    """
    stack = as_stack(operand if tile.major == "k" else operand.mT)
    packed = _PACKED_TYPES.get((tile.dtype, tile.padded))
    return TensorMap.for_array(stack, (1, *tile.box), tile.swizzle, dtype=packed, l2_promotion=256 if streamed else 128)


def scale_map(scales: Array, tile: ScaleLayout) -> TensorMap:
    """The map that fills `tile` from the bytes of blocked scales, of shape (batches, down, across, block).

    It counts words, since a box is at most 256 elements long.
    """
    return TensorMap.for_array(scales, (1, *tile.blocks, ScaleLayout.BLOCK_BYTES // 4), dtype="u32")


def tma_can_store(out: Array) -> bool:
    """A TMA store writes whole 16 bytes, even where a row ends within them, so such rows go out by plain stores."""
    return has_aligned_rows(out) and out.shape[-1] * out.dtype.itemsize % ALIGNMENT == 0


def strided(operand: Array, major: Major) -> tuple[Any, ...]:
    """The fields of `gemm.kernels.parts.strided.Stack`."""
    lines = operand if major == "k" else operand.mT
    strides = row_stride(lines), lines.strides[-1]
    return operand, batch_stride(operand), *(strides if major == "k" else strides[::-1])
