"""What a stage of a ring can hold."""

from dataclasses import dataclass
from typing import Any

from descriptors import InstructionDescriptor, ScaleLayout, TileLayout, element_type

TMA_ALIGNMENT = 128


@dataclass(frozen=True)
class Bytes:
    """Untyped shared memory. A stage gives its address."""

    nbytes: int
    alignment: int = TMA_ALIGNMENT


@dataclass(frozen=True)
class Columns:
    """Columns of tensor memory. A stage gives their address at lane 0."""

    count: int


SharedItem = TileLayout | ScaleLayout | Bytes
Item = SharedItem | InstructionDescriptor | Columns
"""An instruction stands for the columns of its accumulator."""


def map_for(tile: TileLayout, array: Any, options: dict[str, Any]) -> Any:
    """The tile's map of a host or GPU array, or of a CuTe tensor in a `cute.jit` function."""
    if not hasattr(array, "iterator"):
        return tile.tensor_map(array, **options)
    from tcgen05.ptx import tensor_map_of

    return tensor_map_of(tile, array, **options)


def loaded_bytes(item: SharedItem) -> int:
    """What TMA counts when it fills the item, which leaves out the padding that it gives narrow elements."""
    return item.rows * item.k * element_type(item.dtype).bits // 8 if isinstance(item, TileLayout) else item.nbytes
