"""Shared-memory swizzles: the permutation of address bits that TMA and the tensor cores share."""

import enum
from typing import Any

_LINE_BITS = 7  # every pattern is driven by the number of the 128-byte line that an address is in


class Swizzle(enum.Enum):
    """A swizzle mode. The value is (row span, bytes that move together)."""

    NONE = (16, 16)
    """No swizzle: a tile is stored in blocks of 8 rows by 16 bytes."""
    B32 = (32, 16)
    """Permutes the 16-byte pieces of rows of 32 bytes."""
    B64 = (64, 16)
    """Permutes the 16-byte pieces of rows of 64 bytes."""
    B128 = (128, 16)
    """Permutes the 16-byte pieces of rows of 128 bytes. It is the usual choice."""
    B128_ATOM32 = (128, 32)
    """Permutes the 32-byte pieces of rows of 128 bytes, as MN-major tiles of 32-bit elements need."""

    def __init__(self, span: int, chunk: int) -> None:
        self.bytes = span
        """Bytes in one row of the pattern. Without a swizzle this is 16, the row of a core matrix."""
        self.chunk_bytes = chunk
        """Bytes that stay together when a row is permuted."""

    def __repr__(self) -> str:
        return f"Swizzle.{self.name}"

    @property
    def atom_rows(self) -> int:
        """Rows after which the pattern repeats."""
        return 8 * 16 // self.chunk_bytes

    @property
    def alignment(self) -> int:
        """The boundary on which a tile must start for its pattern to begin at row 0."""
        return 8 * self.bytes

    def apply(self, address: Any, base_offset: int = 0) -> Any:
        """Where the byte at unswizzled `address` really is. Takes ints, NumPy arrays or traced integers.

        The pattern follows the absolute shared address, and applying it twice gives back the input.
        `base_offset` is the 128-byte line, counted from a 1024-byte boundary, on which the pattern starts.
        """
        if self is Swizzle.NONE:
            return address
        line = address >> _LINE_BITS
        if base_offset:
            line = line + (8 - base_offset)
        return address ^ (line & (self.bytes // self.chunk_bytes - 1)) * self.chunk_bytes
