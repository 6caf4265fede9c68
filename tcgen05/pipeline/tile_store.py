"""The way out for an accumulator: registers, the user's function, shared memory, and a TMA store."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from descriptors import DescriptorError, InstructionDescriptor, Swizzle, TensorMap, TileLayout, element_type
from descriptors.errors import one_of, positive
from tcgen05.pipeline.roles import Role
from tmem.handle import Handle

if TYPE_CHECKING:
    from tcgen05.tile import SharedTile

CHUNK_ROWS = 16

Function = Callable[[Any, Any, Any], Any]
"""(value, row, column) -> value, where the row and the column count from the start of the whole result."""

_TYPES = ("f32", "f16", "bf16", "e4m3", "e5m2")


class TileStore(Handle):
    """Stores tiles that are `n` columns wide to a result of `dtype`, leaving out whatever lies beyond its edges.

    Each warp of `role` sends its own rows and waits for no other, in chunks of 16 rows by `chunk_n` columns, which
    pass through `buffers` staging tiles of its own. With `transposed`, the result is the transpose of the tiles.
    """

    def __init__(self, role: Role, dtype: str, n: int, *, buffers: int = 2, transposed: bool = False) -> None:
        legal = _TYPES[:3] if transposed else _TYPES
        if dtype not in legal:
            raise DescriptorError(f"dtype is {dtype!r}, which this store cannot write: use {one_of(legal)}")
        self.role, self.dtype, self.n = role, dtype, positive("n", n)
        self.buffers, self.transposed = positive("buffers", buffers), transposed
        size = element_type(dtype).bits // 8
        if n % max(8, 16 // size):
            raise DescriptorError(f"n is {n}, but {dtype} leaves {max(8, 16 // size)} columns at a time: round it up")
        swizzle = widest_swizzle((CHUNK_ROWS if transposed else n) * size)
        self.chunk_n = math.gcd(n, 32) if transposed else swizzle.bytes // size
        shape = (self.chunk_n, CHUNK_ROWS) if transposed else (CHUNK_ROWS, self.chunk_n)
        self.layout = TileLayout(*shape, dtype, "k", swizzle)
        pipeline = role.pipeline
        self._region = pipeline.plan.tile(f"staging{len(pipeline._stores) or ''}", self.layout, role.warps * buffers)
        pipeline._stores.append(self)

    def tensor_map(self, result: Any, **options: Any) -> TensorMap:
        """The map of `result`, whose last two axes are the rows and the columns."""
        return self.layout.tensor_map(result, **options)

    def from_tensor_memory(
        self,
        instruction: InstructionDescriptor,
        accumulator: Any,
        tensor_map: Any,
        corner: Sequence[Any],
        function: Function | None = None,
    ) -> None:
        """The role calls: store this CTA's rows of the accumulator at that address, from `corner` = (..., row, column).

        A thread has the row in its own lane, as with `tmem.load`, so `function` may use what it knows of that row.
        """
        self._writer().from_tensor_memory(instruction, accumulator, tensor_map, corner, function)

    def from_registers(
        self, values: Sequence[Any], tensor_map: Any, corner: Sequence[Any], function: Function | None = None
    ) -> None:
        """The role calls: store the `values` of `wgmma` accumulators. Its warp w has the 16 rows from 16w on."""
        self._writer().from_registers(values, tensor_map, corner, function)

    def stage_chunk(self, values: Sequence[Any]) -> "SharedTile":
        """One warp calls, for an epilogue of your own: round a chunk and write it to the next staging tile.

        `values` are 16 x 8 fragments from left to right, four to a lane. Follow it with `tma.store` and
        `tma.commit_stores`, or read the tile with threads.
        """
        return self._writer().stage_chunk(values)

    def _writer(self) -> Any:
        return self.role.pipeline._running().writer(self)


def widest_swizzle(line_bytes: int) -> Swizzle:
    return next((s for s in (Swizzle.B128, Swizzle.B64, Swizzle.B32) if line_bytes % s.bytes == 0), Swizzle.NONE)
