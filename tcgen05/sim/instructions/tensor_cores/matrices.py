"""The matrices that an MMA's descriptors find in shared memory."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from descriptors import Decoding, DescriptorError, SmemDescriptor, Swizzle, WgmmaDescriptor
from descriptors.smem import MatrixDescriptor
from tcgen05.sim.instructions.checks import checked
from tcgen05.sim.lanes import STORAGE, Array
from tcgen05.sim.numerics.formats import FORMATS
from tcgen05.sim.numerics.tensor_core import decode_elements
from tcgen05.sim.races.accesses import Access
from tcgen05.sim.races.cells import CELL_BYTES, WHOLE_CELL
from tcgen05.sim.state.cta import Cta
from tcgen05.sim.state.poison import Fetched
from tcgen05.sim.state.warp import Warp

_MAX_KEPT = 512  # tiles of one form, and decoded operands of one CTA

_decode_tcgen05 = lru_cache(maxsize=4096)(SmemDescriptor.decode)
_decode_wgmma = lru_cache(maxsize=4096)(WgmmaDescriptor.decode)


@dataclass(slots=True, eq=False)
class _Tile:
    """Where one descriptor finds the matrix."""

    decoding: Decoding
    descriptor: MatrixDescriptor
    cells: Array
    start: int
    end: int


class MatrixForm:
    """`rows` of an operand, each `k` elements of `bits` long. With no `type_`, it is read as bytes."""

    def __init__(self, name: str, rows: range, k: int, bits: int, transposed: bool, type_: str | None) -> None:
        self._what = f"the descriptor of {name}"
        self._rows, self._k, self._bits, self._transposed, self._type = rows, k, bits, transposed, type_
        self._format = FORMATS[type_] if type_ in FORMATS and FORMATS[type_].bits == bits >= 8 else None  # a plain one
        self._tiles: dict[tuple[int, str], _Tile] = {}

    def read(self, warp: Warp, cta: Cta, access: Access, word: int) -> Fetched:
        """The matrix that a descriptor points to. Several warps or MMAs often want it, so it is decoded once."""
        key, shared = (word, warp.launch.target.name), cta.shared
        tile = self._tiles.get(key) or self._locate(warp, key)
        if tile.decoding.warnings:
            checked(warp, tile.decoding, self._what)
        if tile.start < shared.start or tile.end > shared.end:
            shared.check_range(warp, tile.start, tile.end)
        writes = shared.shadow.read(access, warp, WHOLE_CELL, tile.cells)
        kept = shared.decoded.get(tile)
        if kept and kept[0] == writes:
            return kept[1]
        plain = True
        for write, _ in writes[0]:
            if write.detail is not (swizzle := tile.descriptor.swizzle) and isinstance(write.detail, Swizzle):
                message, plain = f"a descriptor with {swizzle} reads a tile that TMA filled with {write.detail}", False
                warp.warn("descriptor", message, write.site("fills the tile"))
        matrix = shared.fetch_cells(warp, tile.cells, writes)
        if matrix.twin:
            return matrix.map(self._decode)
        matrix.value = self._decode(matrix.value)
        if len(shared.decoded) > _MAX_KEPT:
            shared.decoded.clear()
        if plain:
            shared.decoded[tile] = (writes, matrix)
        return matrix

    def _locate(self, warp: Warp, key: tuple[int, str]) -> _Tile:
        decoding: Decoding = (_decode_wgmma if warp.launch.target.generation == 9 else _decode_tcgen05)(key[0])
        descriptor = decoding.descriptor if decoding.descriptor and not decoding.errors else None
        descriptor = descriptor or checked(warp, decoding, self._what)
        if isinstance(descriptor, SmemDescriptor) and descriptor.leading_absolute:
            warp.launch.target.architecture.require(*descriptor.features)
        if self._transposed and (self._bits == 32) != (descriptor.swizzle is Swizzle.B128_ATOM32):
            raise DescriptorError(
                "an MN-major operand uses Swizzle.B128_ATOM32 if its elements have 32 bits, and only then"
            )
        rows, bits, step = np.array(self._rows), self._bits, 8 * CELL_BYTES // self._bits
        if self._transposed:
            addresses = descriptor.address_of(rows[::step], np.arange(self._k)[:, None], bits=bits, major="mn")
        else:
            addresses = descriptor.address_of(rows[:, None], np.arange(0, self._k, step), bits=bits)
        if len(self._tiles) > _MAX_KEPT:
            self._tiles.clear()
        cells = addresses.ravel() // CELL_BYTES
        self._tiles[key] = _Tile(decoding, descriptor, cells, int(addresses.min()), int(addresses.max()) + CELL_BYTES)
        return self._tiles[key]

    def _decode(self, cells: Array) -> Array:
        rows, type_ = len(self._rows), self._type
        if self._format:
            values = self._format.decode(cells.view(self._format.storage))
            return values.reshape(self._k, rows).T.copy() if self._transposed else values.reshape(rows, self._k)
        if self._transposed:
            data = cells.view(STORAGE[self._bits]).reshape(self._k, -1).T.copy().view(np.uint8)
        else:
            data = cells.view(np.uint8).reshape(rows, -1)
        if type_ is None:
            return data
        if self._bits == 8 and type_ in FORMATS and (used := 2 * FORMATS[type_].bits) < 16:
            # Sixteen narrow elements are packed at the start of every 16 bytes.
            data = data.reshape(rows, -1, 16)[..., :used].reshape(rows, -1)
        return decode_elements(data, type_)


matrix_form = lru_cache(maxsize=256)(MatrixForm)
