"""An operand tile in shared memory, and everything that follows from its shape, type, order and swizzle."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from descriptors.arrays import check_plain, describe_array, interface_of
from descriptors.bits import assign
from descriptors.elements import element_type, pack_bits
from descriptors.errors import DescriptorError, check_index, integer, one_of, positive
from descriptors.smem import Major, SmemDescriptor, WgmmaDescriptor
from descriptors.swizzle import Swizzle
from descriptors.tensor_map import TensorMap
from descriptors.tensor_map_bits import MAX_BOX, TMA_TYPES

_PACKED_TYPES = {(row.bits, row.container_bits): name for name, row in TMA_TYPES.items() if row.bits < 8}


class Box(NamedTuple):
    """One TMA copy into a tile: where it lands, and the element that it starts with."""

    offset: int
    row: int
    k: int


@dataclass(frozen=True)
class TileLayout:
    """`rows` (M or N) by `k` elements, laid out as TMA writes them and the tensor cores read them.

    The contiguous dimension is K for `major="k"` and the rows for `major="mn"`. It is cut into *panels* as
    wide as the swizzle, which follow one another. A panel has one *line* for each index of the other dimension.
    """

    rows: int
    k: int
    dtype: str
    major: Major = "k"
    swizzle: Swizzle = Swizzle.B128
    _: KW_ONLY
    padded: bool = False
    """Sixteen e2m1 take 16 bytes, as kinds f8f6f4 and mxf8f6f4 want, not 8. The 6-bit types are always padded."""

    def __post_init__(self) -> None:
        element = element_type(self.dtype)
        if self.major not in ("k", "mn"):
            raise DescriptorError(f"major must be 'k' or 'mn', not {self.major!r}")
        if not isinstance(self.swizzle, Swizzle):
            raise DescriptorError(f"swizzle must be {one_of(Swizzle)}, not {self.swizzle!r}")
        if self.padded and element.bits >= 8:
            raise DescriptorError(f"padded is for 4-bit and 6-bit types, not {element.name}")
        sizes = {name: positive(name, getattr(self, name)) for name in ("rows", "k")}
        assign(self, {**sizes, "dtype": element.name, "padded": self.padded or element.bits == 6})
        along, across = self._oriented("rows", "k")
        if sizes[along] % self.panel_width:
            fitting = [s for s in Swizzle if sizes[along] * self.container_bits % (8 * s.bytes) == 0]
            raise DescriptorError(
                f"{along} = {sizes[along]} must be a multiple of {self.panel_width}, the {self.dtype} elements in a "
                f"row of {self.swizzle}" + (f"; it would suit {one_of(fitting)}" if fitting else "")
            )
        if sizes[across] % self.swizzle.atom_rows:
            raise DescriptorError(
                f"{across} = {sizes[across]} must be a multiple of {self.swizzle.atom_rows}, "
                f"the rows in an atom of {self.swizzle}"
            )

    @property
    def container_bits(self) -> int:
        """The room that one element takes, padding included."""
        return 8 if self.padded else element_type(self.dtype).bits

    @property
    def nbytes(self) -> int:
        """The tile's size in shared memory."""
        return self.rows * self.k * self.container_bits // 8

    @property
    def alignment(self) -> int:
        """What the tile's address must be a multiple of."""
        return self.swizzle.alignment

    @property
    def panel_width(self) -> int:
        """Elements in one line of a panel."""
        return self.swizzle.bytes * 8 // self.container_bits

    @property
    def panel_bytes(self) -> int:
        """The size of one panel, which is a strip of the tile as wide as the swizzle."""
        return self._lines * self.swizzle.bytes

    @property
    def mma_k(self) -> int:
        """The elements along K that one dense instruction reads: 32 bytes' worth."""
        return 256 // self.container_bits

    @property
    def box(self) -> tuple[int, int]:
        """The TMA box, for an array whose last axis is contiguous: (rows, k) if K-major, (k, rows) if not."""
        step = self.swizzle.atom_rows
        lines = next(n for n in range(min(self._lines, MAX_BOX), 0, -step) if self._lines % n == 0)
        return lines, self.panel_width

    @property
    def boxes(self) -> tuple[Box, ...]:
        """The copies of `box` that fill the tile, in address order."""
        box_rows, box_k = self.box if self.major == "k" else self.box[::-1]
        corners = [(row, k) for row in range(0, self.rows, box_rows) for k in range(0, self.k, box_k)]
        return tuple(sorted(Box(self._unswizzled(row, k), row, k) for row, k in corners))

    def tensor_map(self, array: Any, **options: Any) -> TensorMap:
        """The map through which TMA fills this tile from `array`: (..., rows, k) if K-major, (..., k, rows) if not.

        The array holds the tile's type, or unsigned integers with its bits; 4-bit and 6-bit elements are packed into
        bytes. `options` are those of `TensorMap.for_array`.
        """
        element, stored = element_type(self.dtype), interface_of(array)
        if stored.dtype != element.numpy and stored.dtype.kind != "u":
            raise DescriptorError(
                f"the array holds {stored.dtype}, but the tile holds {self.dtype}, and TMA converts nothing: "
                "convert the array, or view it as unsigned integers if the bits are what you mean"
            )
        widths = element.bits, self.container_bits
        _, dtype, *_ = describe_array(array, options.pop("dtype", None) or _PACKED_TYPES.get(widths))
        if (TMA_TYPES[dtype].bits, TMA_TYPES[dtype].container_bits) != widths:
            raise DescriptorError(
                f"the map's elements are {dtype}, which TMA does not lay out as this tile's {self.dtype}: "
                f"pass dtype={_PACKED_TYPES.get(widths, f'u{element.bits}')!r}"
            )
        box = (1,) * (len(stored.shape) - 2) + self.box
        made = TensorMap.for_array(array, box, self.swizzle, dtype=dtype, **options)
        if made.interleave or made.copied_shape != made.box:
            raise DescriptorError("with interleave or element_strides, a box would not fill this tile: leave them out")
        return made

    def descriptor(self, address: int = 0, row: int = 0, k: int = 0) -> SmemDescriptor:
        """The tcgen05 descriptor of the tile at shared `address`, or of its slice from (`row`, `k`)."""
        bits = element_type(self.dtype).bits
        if self.major == "mn" and bits < 8:
            raise DescriptorError(f"a tensor core reads {self.dtype} only with major = 'k'")
        if (self.major == "mn" and bits == 32) != (self.swizzle is Swizzle.B128_ATOM32):
            raise DescriptorError(
                f"a tensor core cannot read {self.dtype} with major = {self.major!r} and {self.swizzle}: "
                "MN-major 32-bit tiles need Swizzle.B128_ATOM32, and no other tile may use it"
            )
        return SmemDescriptor(self._start(address, row, k), *self._byte_offsets, self.swizzle)

    def wgmma_descriptor(self, address: int = 0, row: int = 0, k: int = 0) -> WgmmaDescriptor:
        """The wgmma descriptor of the tile at shared `address`, or of its slice from (`row`, `k`)."""
        bits = element_type(self.dtype).bits
        if bits < 8:
            raise DescriptorError(f"wgmma cannot read {self.dtype}: it has no 4-bit or 6-bit types")
        if self.major == "mn" and bits != 16:
            raise DescriptorError(f"wgmma reads {self.dtype} only with major = 'k'; major = 'mn' is for f16 and bf16")
        return WgmmaDescriptor(self._start(address, row, k), *self._byte_offsets, self.swizzle)

    def offset(self, row: int = 0, k: int = 0) -> int:
        """Bytes to add to a descriptor's start address so that it reads the slice from (`row`, `k`).

        The step along K is not constant: it jumps at the end of each panel.
        """
        # A K-major instruction stays within a line, so it may start on any 16-byte chunk. An MN-major one
        # runs on into the next panel, so it starts at a panel's edge.
        chunk = 128 // self.container_bits
        atom_rows = self.swizzle.atom_rows
        row_step, k_step = (atom_rows, chunk) if self.major == "k" else (self.panel_width, atom_rows)
        for name, value, size, step in (("row", row, self.rows, row_step), ("k", k, self.k, k_step)):
            if not 0 <= integer(name, value) < size or value % step:
                raise DescriptorError(
                    f"a slice of this tile cannot start at {name} = {value}: it must be {one_of(range(0, size, step))}"
                )
        return int(self._unswizzled(row, k))

    def byte_of(self, row: Any, k: Any) -> Any:
        """The byte, counted from the tile's start, at which element (`row`, `k`) begins.

        Takes ints, NumPy arrays or a kernel's run-time integers; only the first two are checked against the shape.
        """
        check_index("row", row, self.rows, "the tile")
        check_index("k", k, self.k, "the tile")
        return self.swizzle.apply(self._unswizzled(row, k))

    def image(self, values: np.ndarray) -> np.ndarray:
        """The tile's bytes as they lie in shared memory, from a (rows, k) array of its type. Padding is zero."""
        element = element_type(self.dtype)
        check_plain("values", values)
        if values.shape != (self.rows, self.k) or values.dtype != element.numpy:
            raise DescriptorError(
                f"values must be {element.numpy} of shape {self.rows, self.k}, not {values.dtype} of {values.shape}"
            )
        lines = np.ascontiguousarray(values if self.major == "k" else values.T).view(np.uint8)
        if element.bits < 8:
            lines = pack_bits(lines.reshape(self._lines, -1, 16), element.bits)
            lines = np.pad(lines, ((0, 0), (0, 0), (0, 2 * (self.container_bits - element.bits))))
        panels = lines.reshape(self._lines, -1, self.swizzle.bytes).swapaxes(0, 1)
        return panels.reshape(-1)[self.swizzle.apply(np.arange(self.nbytes))]

    def _oriented(self, row: Any, k: Any) -> tuple[Any, Any]:
        """(index along the contiguous dimension, index of the line)."""
        return (k, row) if self.major == "k" else (row, k)

    @property
    def _lines(self) -> int:
        return self._oriented(self.rows, self.k)[1]

    def _unswizzled(self, row: Any, k: Any) -> Any:
        along, line = self._oriented(row, k)
        bits = element_type(self.dtype).bits
        within = along % self.panel_width
        if self.padded:
            byte = within // 16 * 16 + within % 16 * bits // 8
        else:
            byte = within * (bits // 8) if bits >= 8 else within // (8 // bits)
        return along // self.panel_width * self.panel_bytes + line * self.swizzle.bytes + byte

    def _start(self, address: int, row: int, k: int) -> int:
        if integer("address", address) % self.alignment:
            raise DescriptorError(
                f"address = {address:#x} must be a multiple of {self.alignment} for a tile with {self.swizzle}; "
                "SharedMemoryPlan aligns tiles, and `row` and `k` select a slice"
            )
        return address + self.offset(row, k)

    @property
    def _byte_offsets(self) -> tuple[int, int]:
        """(leading, stride): the inverse of the canonical layouts in `MatrixDescriptor.address_of`."""
        next_panel, next_atom = self.panel_bytes, self.swizzle.atom_rows * self.swizzle.bytes
        if self.swizzle is Swizzle.NONE:
            return (next_panel, next_atom) if self.major == "k" else (next_atom, next_panel)
        return (16, next_atom) if self.major == "k" else (next_panel, next_atom)
