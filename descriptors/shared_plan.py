"""Places a kernel's tiles, barriers and scratch bytes in shared memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from descriptors.architectures import Architecture, architecture
from descriptors.errors import DescriptorError, check_index, one_of, positive
from descriptors.integers import round_up
from descriptors.tile_layout import TileLayout

_BARRIER_BYTES = 8
_TMEM_ADDRESS_BYTES = 4


@dataclass(frozen=True)
class Region:
    """`count` items of `item_bytes` each, `stride` bytes apart, from byte `offset` of the plan."""

    name: str
    offset: int
    item_bytes: int
    alignment: int
    count: int = 1
    layout: TileLayout | None = None

    @property
    def stride(self) -> int:
        """The bytes from one item to the next."""
        return round_up(self.item_bytes, self.alignment)

    @property
    def nbytes(self) -> int:
        """The bytes from the first item's start to the last one's end."""
        return (self.count - 1) * self.stride + self.item_bytes

    def at(self, index: Any) -> Any:
        """The offset of item `index`, which may be a kernel's run-time integer."""
        check_index("index", index, self.count, repr(self.name))
        return self.offset + index * self.stride


class SharedMemoryPlan:
    """Regions in the order in which they are added, each on its own alignment.

    Offsets count from a base address that is a multiple of `alignment`.
    """

    def __init__(self, arch: str | Architecture = "sm_100a") -> None:
        self.architecture = architecture(arch)
        self._regions: dict[str, Region] = {}

    def tile(self, name: str, layout: TileLayout, count: int = 1) -> Region:
        """Add a tile, or `count` stages of it."""
        return self._add(name, layout.nbytes, layout.alignment, count, layout)

    def barriers(self, name: str, count: int = 1) -> Region:
        """Add `count` mbarriers."""
        return self._add(name, _BARRIER_BYTES, _BARRIER_BYTES, count)

    def tmem_slot(self, name: str = "tmem_slot") -> Region:
        """Add the word into which `tcgen05.alloc` writes the address of its columns."""
        return self.raw(name, _TMEM_ADDRESS_BYTES)

    def raw(self, name: str, nbytes: int, alignment: int = 16, count: int = 1) -> Region:
        """Add untyped bytes."""
        if positive("alignment", alignment) & (alignment - 1):
            raise DescriptorError(f"alignment must be a power of two, not {alignment}")
        return self._add(name, positive("nbytes", nbytes), alignment, count)

    @property
    def nbytes(self) -> int:
        """The shared memory to launch with."""
        return max((region.offset + region.nbytes for region in self), default=0)

    @property
    def alignment(self) -> int:
        """What the address of the plan's start must be a multiple of."""
        return max((region.alignment for region in self), default=1)

    @property
    def free_bytes(self) -> int:
        """How much more shared memory a CTA of this architecture could have."""
        return self.architecture.shared_bytes - self.nbytes

    def __iter__(self) -> Iterator[Region]:
        return iter(self._regions.values())

    def __getitem__(self, name: str) -> Region:
        if name not in self._regions:
            known = f"; it has {one_of(map(repr, self._regions))}" if self._regions else ""
            raise DescriptorError(f"the plan has no region named {name!r}{known}")
        return self._regions[name]

    def __str__(self) -> str:
        rows = [f"{r.offset:>7}  {r.name}: {r.count} x {r.item_bytes} bytes" for r in self]
        return "\n".join([*rows, f"{self.nbytes:>7}  end, of {self.architecture.shared_bytes} on {self.architecture}"])

    def _add(self, name: str, item_bytes: int, alignment: int, count: int, layout: TileLayout | None = None) -> Region:
        if name in self._regions:
            raise DescriptorError(f"the plan already has a region named {name!r}")
        region = Region(name, round_up(self.nbytes, alignment), item_bytes, alignment, positive("count", count), layout)
        end, limit = region.offset + region.nbytes, self.architecture.shared_bytes
        if end > limit:
            raise DescriptorError(
                f"{name!r} ({count} x {item_bytes} bytes) would bring shared memory to {end} bytes, but a CTA on "
                f"{self.architecture} has at most {limit}; use fewer stages or smaller tiles"
            )
        self._regions[name] = region
        return region
