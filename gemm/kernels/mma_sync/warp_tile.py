"""One warp's part of a tile, for the kernels that multiply with `mma.sync`: shared memory -> registers -> sums."""

import itertools
from collections.abc import Callable
from typing import Any

from cutlass import Float32, Uint32

from descriptors import element_type
from gemm.kernels.configs import Sm120Config
from gemm.kernels.configs.warp_mma import WarpMmaConfig
from gemm.kernels.parts.epilogue import Epilogue
from gemm.kernels.parts.factors import factors_of, promoted, scaled
from gemm.kernels.parts.scheduler import Tile
from gemm.problem.formats import FORMATS
from tcgen05.pipeline import Stage
from tcgen05.ptx import Handle, Variable, memory, mma_sync, threads
from tcgen05.tile import SharedTile

Items = Stage | dict[str, SharedTile]
"""A stage's tiles, and the addresses of any scales, by name."""

Fragments = dict[int, list[Uint32]]
"""An operand's registers for one slice of K, by each fragment's first row. Any word of scales comes last."""


class WarpTile(Handle):
    """The sums of warp number `warp`, as 16 x 8 fragments, starting from zero.

    The MMAs run one slice of K behind the loads, so they have work in hand while a stage is waited for and read.
    """

    def __init__(self, cfg: WarpMmaConfig, warp: Uint32) -> None:
        self._cfg, self._scaled = cfg, cfg if isinstance(cfg, Sm120Config) and cfg.block_scaled else None
        self._row, self._column = warp // cfg.warps_n * cfg.warp_m, warp % cfg.warps_n * cfg.epilogue_n
        self._halves = range(0, cfg.tile_n, cfg.cover_n)  # with a gate, the warp has the same columns of each
        columns = [half + j for half in self._halves for j in range(0, cfg.epilogue_n, 8)]
        rows, scale_words = range(0, cfg.warp_m, 16), bool(self._scaled)
        self._sums = {(i, j): _zeros(Float32, 4) for i in rows for j in columns}
        self._a = {i: _zeros(Uint32, 4 + scale_words) for i in rows}
        self._b = {j: _zeros(Uint32, 2 + scale_words) for j in columns}
        self._slices = range(0, cfg.tile_k, cfg.a_tile.mma_k)

    def multiply(self, stage: Items, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Take in all of a stage. `meanwhile` is issued when its first slice is on the way to registers."""
        for index, k in enumerate(self._slices):
            a, b = self._load(stage, k)
            if index == 0:
                meanwhile()
            self._multiply_held(self._slices[index - 1])
            for held, loaded in ((self._a, a), (self._b, b)):
                for key, words in loaded.items():
                    _assign(held[key], words)

    def store(self, epilogue: Epilogue, tile: Tile) -> None:
        """Multiply the last slice, then finish and store the sums."""
        row, column, width = tile.row + self._row, tile.column + self._column, self._cfg.chunk_n
        biases = epilogue.load_bias(tile.batch, column)
        self._complete()
        for first, bias in zip(self._cfg.chunk_columns, biases, strict=True):
            columns = [half + j for half in self._halves for j in range(first, first + width, 8)]
            for i in self._a:
                sums = [total.value for j in columns for total in self._sums[i, j]]
                epilogue.store((tile.batch, row + i, column + first), sums, bias, tile.rows)

    def _complete(self) -> None:
        self._multiply_held(self._slices[-1])

    def _load(self, stage: Items, k: int) -> tuple[Fragments, Fragments]:
        a, b = {i: _load_block(stage["a"], self._row, i, k, rows_first=True) for i in self._a}, {}
        for j in list(self._b)[::2]:
            words = _load_block(stage["b"], self._column, j, k, rows_first=False)
            b[j], b[j + 8] = words[:2], words[2:]
        if cfg := self._scaled:
            lane, column = threads.lane_index(), _scale_column(cfg, k) // 4 * 4
            own_rows = self._row + lane // 4 + lane % 2 * 8, self._column + lane // 4
            for (name, layout), fragments, own in zip(cfg.scale_tiles.items(), (a, b), own_rows, strict=True):
                for row, words in fragments.items():
                    words += memory.load_shared(stage[name] + layout.byte_of(own + row, column))
        return a, b

    def _multiply_held(self, k: int) -> None:
        for (i, j), sums in self._sums.items():
            a, b, c = ([variable.value for variable in group] for group in (self._a[i], self._b[j], sums))
            if cfg := self._scaled:
                scales = (mma_sync.Scales(words.pop(), _scale_column(cfg, k) % 4) for words in (a, b))
                _assign(sums, mma_sync.block_scaled(cfg.kind, (cfg.a_tile.dtype, cfg.b_tile.dtype), a, b, c, *scales))
            else:
                _assign(sums, mma_sync.m16n8k16(self._cfg.dtype, a, b, c))


class Fp8WarpTile(WarpTile):
    """For FP8 with float32 scales. Each fragment's product over a stage starts from zero, and is added to its total."""

    def multiply(self, stage: Items, meanwhile: Callable[[], None] = lambda: None) -> None:
        cfg, types = self._cfg, (self._cfg.a_tile.dtype, self._cfg.b_tile.dtype)
        scales = cfg.factors.consume() if cfg.scales_each_block else None
        a = {i: [_load_block(stage["a"], self._row, i, k, rows_first=True) for k in self._slices] for i in self._a}
        for j in list(self._b)[::2]:
            b = [_load_block(stage["b"], self._column, j, k, rows_first=False) for k in self._slices]
            for i in a:
                left, right = [Float32(0)] * 4, [Float32(0)] * 4
                for a_words, b_words in zip(a[i], b, strict=True):
                    left = mma_sync.m16n8k32(types, a_words, b_words[:2], left)
                    right = mma_sync.m16n8k32(types, a_words, b_words[2:], right)
                factors = [None] * 8 if scales is None else self._factors(scales, i, j)
                for total, value, factor in zip(self._pair(i, j), left + right, factors, strict=True):
                    total.value = promoted(total.value, value, factor)
        if scales is not None:
            scales.release()

    def _complete(self) -> None:
        if not self._cfg.scales_each_block:
            with self._cfg.factors.consume() as scales:
                for i, j in itertools.product(self._a, list(self._b)[::2]):
                    for total, factor in zip(self._pair(i, j), self._factors(scales, i, j), strict=True):
                        total.value = scaled(total.value, factor)

    def _pair(self, i: int, j: int) -> list[Variable]:
        return self._sums[i, j] + self._sums[i, j + 8]

    def _factors(self, scales: Stage, i: int, j: int) -> Any:
        return factors_of(self._cfg, scales, self._row + i, self._column + j, 16)


def _scale_column(cfg: Sm120Config, k: int) -> int:
    return k // FORMATS[cfg.dtype].block


def _zeros(kind: Any, count: int) -> list[Variable]:
    return [Variable(kind(0)) for _ in range(count)]


def _assign(variables: list[Variable], values: list[Any]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.value = value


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
