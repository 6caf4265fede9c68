"""One warp's part of a tile, for the kernels that multiply with `mma.sync`: shared memory -> registers -> sums."""

from collections.abc import Callable
from typing import Any

from cutlass import Float32, Uint32

from descriptors import ScaleLayout, element_type
from gemm.kernels.configs import FORMATS, Sm120Config, WarpMmaConfig
from gemm.kernels.epilogue import Epilogue
from gemm.kernels.ring import Stage
from gemm.kernels.scheduler import Tile
from tcgen05.ptx import Handle, Variable, memory, mma_sync, threads
from tcgen05.tile import SharedTile


class WarpTile(Handle):
    """The sums of warp number `warp`, as 16 x 8 fragments, starting from zero."""

    def __init__(self, cfg: WarpMmaConfig, warp: Uint32) -> None:
        self._cfg = cfg
        self._row, self._column = warp // cfg.warps_n * cfg.warp_m, warp % cfg.warps_n * cfg.warp_n
        self._rows, self._columns = range(0, cfg.warp_m, 16), range(0, cfg.warp_n, 8)
        self._sums = {(i, j): [Variable(Float32(0)) for _ in range(4)] for i in self._rows for j in self._columns}

    def multiply(self, stage: Stage, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Add the stage's product. `meanwhile` is issued while the first operands are on their way to registers."""
        for k in range(0, self._cfg.tile_k, stage.a.layout.mma_k):
            a = {i: _load_block(stage.a, self._row, i, k, rows_first=True) for i in self._rows}
            b = {}
            for j in self._columns[::2]:
                words = _load_block(stage.b, self._column, j, k, rows_first=False)
                b[j], b[j + 8] = words[:2], words[2:]
            if k == 0:
                meanwhile()
            instruction = self._instruction(stage, k)
            for (i, j), sums in self._sums.items():
                values = instruction(i, j, a[i], b[j], [total.value for total in sums])
                for total, value in zip(sums, values, strict=True):
                    total.value = value

    def store(self, epilogue: Epilogue, tile: Tile) -> None:
        row, column, width = tile.row + self._row, tile.column + self._column, self._cfg.chunk_n
        for first, bias in zip(self._cfg.chunk_columns, epilogue.load_bias(column), strict=True):
            for i in self._rows:
                sums = [total.value for j in range(first, first + width, 8) for total in self._sums[i, j]]
                epilogue.store((tile.batch, row + i, column + first), sums, bias)

    def _instruction(self, stage: Stage, k: int) -> Callable[..., list[Float32]]:
        """The MMA for the fragment at (i, j), on the slice of the stage from `k` on."""
        cfg, lane = self._cfg, threads.lane_index()
        if not (isinstance(cfg, Sm120Config) and cfg.block_scaled):
            return lambda i, j, *operands: mma_sync.m16n8k16(cfg.dtype, *operands)

        def scales(name: str, row: Any) -> mma_sync.Scales:
            word, byte = divmod(k // FORMATS[cfg.dtype].block, ScaleLayout.BLOCK_COLUMNS)
            place = stage.address(name) + cfg.scale_tiles[name].byte_of(row, word * ScaleLayout.BLOCK_COLUMNS)
            return mma_sync.Scales(memory.load_shared(place)[0], byte)

        of_a = {i: scales("a_scales", self._row + i + lane // 4 + lane % 2 * 8) for i in self._rows}
        of_b = {j: scales("b_scales", self._column + j + lane // 4) for j in self._columns}
        types = cfg.a_tile.dtype, cfg.b_tile.dtype
        return lambda i, j, a, b, c: mma_sync.block_scaled(cfg.kind, types, a, b, c, of_a[i], of_b[j])


def _load_block(tile: SharedTile, first_row: Uint32, row: int, k: int, rows_first: bool) -> list[Uint32]:
    """16 rows by 32 bytes from (`first_row + row`, `k`) on, as 2 x 2 matrices: A takes them rows first, B k first."""
    layout, lane = tile.layout, threads.lane_index()
    line, halves = lane % 8, (lane // 8 % 2, lane // 16)
    lower, later = halves if rows_first else halves[::-1]
    lane_row, lane_k = first_row + lower * 8, later * (layout.mma_k // 2)
    # Whole atoms and panels are a constant distance apart, so a few swizzled addresses serve every block.
    if layout.major == "k":
        inside = k % layout.panel_width
        place = tile.address_of(lane_row + line, lane_k + inside) + layout.offset(row, k - inside)
    else:
        inside = row % layout.panel_width
        place = tile.address_of(lane_row + inside, lane_k + line) + layout.offset(row - inside, k)
    bits = element_type(layout.dtype).bits if layout.padded else None
    words = memory.load_matrices(place, transpose=layout.major == "mn", packed_bits=bits)
    return [word << 2 for word in words] if bits == 4 else words  # the MMA wants e2m1 in the middle of its byte
