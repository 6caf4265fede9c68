"""The way out for an accumulator: registers, the user's function, shared memory, and a TMA store."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from descriptors import DescriptorError, InstructionDescriptor, Swizzle, TileLayout, element_type
from descriptors.errors import one_of, positive
from tcgen05.pipeline.items import map_for
from tcgen05.pipeline.roles import Role
from tmem.handle import Handle

CHUNK_ROWS = 16

Function = Callable[[Any, Any, Any], Any]
"""(value, row, column) -> value, where the Int32 row and column count from the start of the whole result."""

_TYPES = ("f32", "f16", "bf16", "e4m3", "e5m2")


class TileStore(Handle):
    """Stores tiles that are `n` columns wide to a result of `dtype`, leaving out whatever lies beyond its edges.

    Each warp of `role` sends its own rows and waits for no other, in chunks of 16 rows by `chunk_n` columns, which
    pass through `buffers` staging tiles of its own. With `transposed`, the result is the transpose of the tiles,
    and `chunk_n` may be any multiple of 8 that divides `n`.
    A method's `result` is this store's `tensor_map`, or a `tcgen05.ptx.GlobalMatrix` for plain stores.
    With `reduce="add"`, TMA adds each tile to what the result holds, as CTAs that split K need.
    """

    def __init__(
        self,
        role: Role,
        dtype: str,
        n: int,
        *,
        buffers: int = 2,
        transposed: bool = False,
        reduce: str | None = None,
        chunk_n: int | None = None,
    ) -> None:
        if not isinstance(role, Role):
            raise DescriptorError(f"a store belongs to a role, not a {type(role).__name__}: see `pipeline.role`")
        legal = _TYPES[:3] if transposed or reduce else _TYPES
        if dtype not in legal:
            raise DescriptorError(f"dtype is {dtype!r}, which this store cannot write: use {one_of(legal)}")
        self.role, self.dtype, self.n = role, dtype, positive("n", n)
        self.buffers, self.transposed, self.reduce = positive("buffers", buffers), transposed, reduce
        size = element_type(dtype).bits // 8
        if n % max(8, 16 // size):
            raise DescriptorError(f"n is {n}, but {dtype} leaves {max(8, 16 // size)} columns at a time: round it up")
        swizzle = widest_swizzle((CHUNK_ROWS if transposed else n) * size)
        if chunk_n is not None and (not transposed or positive("chunk_n", chunk_n) % 8 or n % chunk_n):
            raise DescriptorError(
                f"chunk_n is {chunk_n}, but only a transposed store has the choice, among the multiples of 8 that "
                f"divide n = {n}: change it, or leave it out"
            )
        self.chunk_n = chunk_n or (math.gcd(n, 32) if transposed else swizzle.bytes // size)
        shape = (self.chunk_n, CHUNK_ROWS) if transposed else (CHUNK_ROWS, self.chunk_n)
        self.layout = TileLayout(*shape, dtype, "k", swizzle)
        pipeline = role.pipeline
        self.region = pipeline.plan.tile(f"staging{len(pipeline.stores) or ''}", self.layout, role.warps * buffers)
        pipeline.stores.append(self)

    def tensor_map(self, result: Any, **options: Any) -> Any:
        """The map of `result`, whose last two axes are the rows and the columns."""
        return map_for(self.layout, result, options)

    def from_tensor_memory(
        self,
        instruction: InstructionDescriptor,
        accumulator: Any,
        result: Any,
        corner: Sequence[Any],
        function: Function | None = None,
    ) -> None:
        """The role calls: store this CTA's rows of the accumulator at that address, from `corner` = (..., row, column).

        A thread has the row in its own lane, as with `tmem.load`, so `function` may use what it knows of that row.
        """
        self._writer().from_tensor_memory(instruction, accumulator, result, corner, function)

    def from_rows(self, values: Sequence[Any], result: Any, corner: Sequence[Any]) -> None:
        """The role calls: store 128 rows, of which each thread has the `values` of its own lane, as from `Stage.read`.

        They may be any multiple of `chunk_n` columns, so a wide tile can leave a part at a time.
        """
        self._writer().from_rows(values, result, corner)

    def from_registers(
        self, values: Sequence[Any], result: Any, corner: Sequence[Any], function: Function | None = None
    ) -> None:
        """The role calls: store the `values` of `wgmma` accumulators. Its warp w has the 16 rows from 16w on."""
        self._writer().from_registers(values, result, corner, function)

    def store_chunk(self, values: Sequence[Any], result: Any, corner: Sequence[Any]) -> None:
        """One warp calls, for an epilogue of your own: round 16 rows by `chunk_n` columns, and store them at `corner`.

        `values` are 16 x 8 fragments from left to right, four to a lane, as `wgmma`, `mma.sync` and a 16x256b load of
        tensor memory give them.
        """
        self._writer().store_chunk(values, result, corner)

    def _writer(self) -> Any:
        return self.role.pipeline._running().writer(self)


def widest_swizzle(line_bytes: int) -> Swizzle:
    return next((s for s in (Swizzle.B128, Swizzle.B64, Swizzle.B32) if line_bytes % s.bytes == 0), Swizzle.NONE)
