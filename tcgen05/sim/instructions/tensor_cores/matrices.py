"""The matrices that an MMA's descriptors find in shared memory."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from descriptors import DescriptorError, SmemDescriptor, Swizzle, WgmmaDescriptor
from descriptors.smem import MatrixDescriptor
from tcgen05.sim.instructions.checks import checked
from tcgen05.sim.lanes import Array
from tcgen05.sim.races.accesses import Access
from tcgen05.sim.races.shadow import CELL_BYTES
from tcgen05.sim.state.cta import Cta
from tcgen05.sim.state.poison import Fetched
from tcgen05.sim.state.warp import Warp

_decode_tcgen05 = lru_cache(maxsize=4096)(SmemDescriptor.decode)
_decode_wgmma = lru_cache(maxsize=4096)(WgmmaDescriptor.decode)


def tcgen05_descriptor(warp: Warp, word: int, operand: str) -> MatrixDescriptor:
    descriptor = checked(warp, _decode_tcgen05(word), f"the descriptor of {operand}")
    if descriptor.leading_absolute:
        warp.launch.target.architecture.require(*descriptor.features)
    return descriptor


def wgmma_descriptor(warp: Warp, word: int, operand: str) -> MatrixDescriptor:
    return checked(warp, _decode_wgmma(word), f"the descriptor of {operand}")


@lru_cache(maxsize=4096)
def _cells(descriptor: MatrixDescriptor, rows: range, k: int, bits: int, transposed: bool) -> tuple[Array, int, int]:
    if transposed and (bits == 32) != (descriptor.swizzle is Swizzle.B128_ATOM32):
        raise DescriptorError(
            "an MN-major operand uses Swizzle.B128_ATOM32 if its elements have 32 bits, and only then"
        )
    step = 8 * CELL_BYTES // bits
    if transposed:
        addresses = descriptor.address_of(np.array(rows[::step]), np.arange(k)[:, None], bits=bits, major="mn")
    else:
        addresses = descriptor.address_of(np.array(rows)[:, None], np.arange(0, k, step), bits=bits)
    return addresses.ravel() // CELL_BYTES, int(addresses.min()), int(addresses.max()) + CELL_BYTES


def read_matrix(
    warp: Warp, cta: Cta, access: Access, descriptor: MatrixDescriptor, rows: range, k: int, bits: int, transposed: bool
) -> Fetched:
    """The bytes of `rows`, each `k` elements of `bits` long."""
    cells, start, end = _cells(descriptor, rows, k, bits, transposed)
    cta.shared.check_range(warp, start, end)
    fetched = cta.shared.read_cells(warp, access, cells)
    for write, _ in cta.shared.shadow.histories[cells[0]].writes:
        if isinstance(write.detail, Swizzle) and write.detail is not descriptor.swizzle:
            message = f"a descriptor with {descriptor.swizzle} reads a tile that TMA filled with {write.detail}"
            warp.warn("descriptor", message, write.site("fills the tile"))
    if transposed:
        return fetched.map(lambda data: data.view(f"u{bits // 8}").reshape(k, -1).T.copy().view(np.uint8))
    return fetched.map(lambda data: data.view(np.uint8).reshape(len(rows), -1))
