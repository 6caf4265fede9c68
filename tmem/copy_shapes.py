"""Which lanes of tensor memory each row of a `tcgen05.cp` fills."""

from dataclasses import dataclass

from descriptors import DescriptorError
from descriptors.bits import assign
from descriptors.errors import one_of
from tmem.addresses import WARP_LANES

# (shape, multicast): the first source row that each of the four warps' lanes receive.
COPY_FORMS = {
    ("128x256b", None): (0, 32, 64, 96),
    ("128x128b", None): (0, 32, 64, 96),
    ("64x128b", "warpx2::02_13"): (0, 32, 0, 32),
    ("64x128b", "warpx2::01_23"): (0, 0, 32, 32),
    ("32x128b", "warpx4"): (0, 0, 0, 0),
    ("4x256b", None): (0, 1, 2, 3),
}


@dataclass(frozen=True)
class CopyShape:
    """A shape of `tcgen05.cp`. `multicast` may be left out wherever there is only one choice."""

    shape: str
    multicast: str | None = None

    def __post_init__(self) -> None:
        choices = [multicast for shape, multicast in COPY_FORMS if shape == self.shape]
        if not choices:
            raise DescriptorError(f"shape must be {one_of(dict(COPY_FORMS.keys()))}, not {self.shape!r}")
        if self.multicast is None and len(choices) == 1:
            assign(self, {"multicast": choices[0]})
        if self.multicast not in choices:
            raise DescriptorError(f"multicast must be {one_of(choices)} for shape {self.shape}, not {self.multicast!r}")

    @property
    def rows(self) -> int:
        """Rows read from shared memory."""
        return int(self.shape.partition("x")[0])

    @property
    def row_bytes(self) -> int:
        """The bytes that are copied from each row."""
        return int(self.shape.partition("x")[2].removesuffix("b")) // 8

    @property
    def columns(self) -> int:
        """The columns of tensor memory that one copy fills."""
        return self.row_bytes // 4

    @property
    def qualifiers(self) -> str:
        """The shape and its multicast, as PTX spells them."""
        return f".{self.shape}.{self.multicast}" if self.multicast else f".{self.shape}"

    def source_rows(self) -> dict[int, int]:
        """For each lane that is written, counted from the address's lane, the row that it receives."""
        lanes_per_warp = 1 if self.shape == "4x256b" else WARP_LANES
        firsts = enumerate(COPY_FORMS[self.shape, self.multicast])
        return {warp * WARP_LANES + lane: first + lane for warp, first in firsts for lane in range(lanes_per_warp)}
