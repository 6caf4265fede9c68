"""The tensor map of an im2col copy, which gathers a convolution's pixels into the rows of a tile."""

from dataclasses import dataclass
from typing import Self

from descriptors.bits import Field
from descriptors.errors import DescriptorError
from descriptors.tensor_map import TensorMap
from descriptors.tensor_map_bits import TENSOR_MAP_BYTES

# Where the bytes differ from a tiled map's. The last three lie over the box's outer sizes.
_MODE = Field("im2col", 64, 1, "set in an im2col map")
_LOWER = Field("lower_corner", 448, 16, "a signed number for each spatial axis, the innermost first")
_UPPER = Field("upper_corner", 464, 16, "a signed number for each spatial axis, the innermost first")
_PIXELS = Field("pixels", 480, 10, "rows of the tile", bias=1)
_OWN_BITS = _MODE.mask | _LOWER.mask | _UPPER.mask | _PIXELS.mask


@dataclass(frozen=True)
class Im2colMap:
    """A tensor of shape (N, ..., C), and the box of filter positions that a copy walks through.

    Along each spatial axis, the positions run from `lower_corner` to the axis's last index plus `upper_corner`, in
    steps of the tensor's `element_strides`. The corners are in the array's own axis order.
    """

    tensor: TensorMap
    """Its box is one pixel: all ones, and then the channels to copy."""
    lower_corner: tuple[int, ...]
    upper_corner: tuple[int, ...]
    pixels: int

    def __post_init__(self) -> None:
        axes = self.tensor.rank - 2
        if axes < 1 or set(self.tensor.box[:-1]) != {1}:
            raise DescriptorError(f"box = {self.tensor.box} must be (1, ..., 1, channels), of rank 3 to 5, for im2col")
        limit = 1 << _LOWER.width // axes - 1
        for name, corner in (("lower_corner", self.lower_corner), ("upper_corner", self.upper_corner)):
            if len(corner) != axes or not all(-limit <= value < limit for value in corner):
                raise DescriptorError(f"{name} = {corner} must be {axes} numbers from {-limit} to {limit - 1}")
        if not all(self.positions):
            raise DescriptorError(
                f"the corners {self.lower_corner} and {self.upper_corner} leave no pixel between them"
            )
        _PIXELS.encode(self.pixels)

    @property
    def positions(self) -> list[range]:
        """The filter's positions along each spatial axis."""
        axes = zip(
            self.lower_corner, self.tensor.shape[1:], self.upper_corner, self.tensor.element_strides[1:], strict=False
        )
        return [range(lower, size + upper, step) for lower, size, upper, step in axes]

    def pack(self) -> bytes:
        """The map's 128 bytes."""
        word = int.from_bytes(self.tensor.pack(), "little") | _MODE.mask | _PIXELS.encode(self.pixels)
        bits = _LOWER.width // len(self.lower_corner)
        for field, corner in ((_LOWER, self.lower_corner), (_UPPER, self.upper_corner)):
            word |= field.encode(sum(value % (1 << bits) << bits * n for n, value in enumerate(corner[::-1])))
        return word.to_bytes(TENSOR_MAP_BYTES, "little")

    @staticmethod
    def is_packed_in(data: bytes) -> bool:
        """Whether a tensor map's bytes are those of an im2col map."""
        return bool(int.from_bytes(data, "little") & _MODE.mask)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        """The map that 128 bytes describe."""
        if not cls.is_packed_in(data):
            raise DescriptorError("these bytes are a tiled tensor map, not an im2col one: use TensorMap.unpack")
        word = int.from_bytes(data, "little")
        tensor = TensorMap.unpack((word & ~_OWN_BITS).to_bytes(len(data), "little"))
        axes = range(tensor.rank - 2)[::-1]
        bits = _LOWER.width // max(len(axes), 1)
        sign = 1 << bits - 1
        lower, upper = (
            tuple(((field.read(word).raw >> bits * n) + sign) % (1 << bits) - sign for n in axes)
            for field in (_LOWER, _UPPER)
        )
        return cls(tensor, lower, upper, _PIXELS.read(word).value)
