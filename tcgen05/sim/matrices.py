"""MMA operands: matrices that a descriptor finds in shared memory, and fragments that a warp holds in registers."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np

from descriptors import Decoding, DescriptorError, SmemDescriptor, Swizzle, WgmmaDescriptor
from descriptors.smem import MatrixDescriptor

from .formats import unpack_fields
from .hazards import Access
from .lanes import WARP_SIZE, Array, differs
from .shadow import CELL_BYTES, WHOLE_CELL
from .warp import Twin, Warp

if TYPE_CHECKING:
    from .cluster import Cta

T = TypeVar("T")


class Fetched(NamedTuple):
    """Some bits, and their other value if any of them is poison."""

    value: Array
    twin: Twin | None = None

    def map(self, function: Callable[[Array], Array]) -> Fetched:
        return Fetched(function(self.value), self.twin and Twin(function(self.twin.value), self.twin.origin))


def on_both(function: Callable[..., Array], *inputs: Fetched | None) -> Fetched:
    """Apply `function` to the values, and again to the other values if there is poison."""
    value = function(*[None if item is None else item.value for item in inputs])
    origin = next((item.twin.origin for item in inputs if item and item.twin), None)
    if origin is None:
        return Fetched(value)
    other = function(*[None if item is None else (item.twin or item).value for item in inputs])
    return Fetched(value, Twin(other, origin) if differs(other, value) else None)


def read_registers(warp: Warp, slots: tuple[int, ...]) -> Fetched:
    return Fetched(warp.read_block(slots), warp.twin_block(slots))


def checked(warp: Warp, decoding: Decoding[T], what: str) -> T:
    if decoding.descriptor is None or decoding.errors:
        word = f" {decoding.word:#x}" if decoding.layout.bits <= 64 else ""
        raise warp.error("descriptor", f"{what}{word} is not legal: {'; '.join(decoding.errors)}")
    for warning in decoding.warnings:
        warp.warn("descriptor", f"in a {decoding.layout.name}, {warning}")
    return decoding.descriptor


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
    fetched = read_cells(warp, cta, access, cells)
    for write, _ in cta.shared.shadow.histories[cells[0]].writes:
        if isinstance(write.detail, Swizzle) and write.detail is not descriptor.swizzle:
            message = f"a descriptor with {descriptor.swizzle} reads a tile that TMA filled with {write.detail}"
            warp.warn("descriptor", message, write.site("fills the tile"))
    if transposed:
        return fetched.map(lambda data: data.view(f"u{bits // 8}").reshape(k, -1).T.copy().view(np.uint8))
    return fetched.map(lambda data: data.view(np.uint8).reshape(len(rows), -1))


def read_cells(warp: Warp, cta: Cta, access: Access, cells: Array) -> Fetched:
    """Whole 16-byte cells of shared memory."""
    touched = [(WHOLE_CELL, cells)]
    cta.shared.record(access, warp, touched)
    data, twin = (array.view(f"V{CELL_BYTES}").take(cells) for array in (cta.shared.data, cta.shared.twin))
    return Fetched(data, Twin(twin, cta.shared.origin_of_poison(warp, touched)) if differs(data, twin) else None)


# A warp's fragments. Each four neighbouring lanes share a row, and with 16 rows, registers alternate between halves.


def operand_rows(registers: Array, rows: int) -> Array:
    """An A or B fragment, as the bytes of each of its 8 or 16 rows."""
    return registers.reshape(-1, rows // 8, 8, 4).transpose(1, 2, 0, 3).reshape(rows, -1).copy().view(np.uint8)


def accumulator_matrix(registers: Array, rows: int, packed: bool) -> Array:
    if packed:
        return operand_rows(registers, rows).view(np.uint16)
    return registers.reshape(-1, rows // 8, 2, 8, 4).transpose(1, 3, 0, 4, 2).reshape(rows, -1)


def accumulator_registers(matrix: Array) -> Array:
    halves = len(matrix) // 8
    if matrix.itemsize == 2:
        return matrix.view(np.uint32).reshape(halves, 8, -1, 4).transpose(2, 0, 1, 3).reshape(-1, WARP_SIZE)
    return matrix.reshape(halves, 8, -1, 4, 2).transpose(2, 0, 4, 1, 3).reshape(-1, WARP_SIZE)


def expand_fragment(warp: Warp, stored: Array, metadata: Array, selector: int, type_: str, bits: int) -> Array:
    """A sparse A's 16 rows in full. `selector` says which lanes of each quad hold the metadata."""
    lanes = stored.shape[1] * bits // 128 * (2 if bits <= 8 else 1)
    quads = metadata.reshape(8, 4)[:, selector * lanes : (selector + 1) * lanes].copy()
    if quads.shape[1] != lanes:
        raise warp.error("descriptor", f"the sparsity selector {selector} is too large for this shape")
    # The two halves of the rows take turns by lane for 8-bit types, and within each register for wider ones.
    halves = (quads if bits <= 8 else quads.view(np.uint16)).reshape(8, -1, 2).transpose(2, 0, 1)
    return expand_sparse(warp, stored, unpack_fields(halves.copy().reshape(16, -1).view(np.uint8), 4), type_)


def expand_sparse(warp: Warp, stored: Array, selectors: Array, type_: str, paired: bool = False) -> Array:
    """Place the stored half of each row by its 4-bit selectors."""
    first, second = selectors & 3, selectors >> 2
    if type_ == "tf32":  # one of two, selected as two of four halves
        legal, places, group = (selectors == 0b0100) | (selectors == 0b1110), (first >> 1)[..., None], 2
    else:
        legal, places, group = first != second, np.stack([first, second], -1), 4
    if not legal.all():
        raise warp.error("descriptor", f"the sparsity metadata holds {selectors[~legal][0]:#06b}, which is not legal")
    width = 2 if paired else 1
    dense = np.zeros((*selectors.shape, group, width), stored.dtype)
    np.put_along_axis(dense, places[..., None].astype(np.intp), stored.reshape(*places.shape, width), 2)
    return dense.reshape(len(stored), -1)
