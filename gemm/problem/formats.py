"""The formats that have scales, and which MMA multiplies a pair of them."""

from dataclasses import dataclass

import ml_dtypes

from descriptors import element_type
from descriptors.integers import ceil_div
from gemm.errors import GemmError

FP8_BLOCK = 128
NAN_FP8 = 0x7F  # in both types
SMALL_SCALE = 2.0**-63
"""`quantize` makes a smaller FP8 scale a power of two: the product of two may be subnormal, and is then still exact."""


@dataclass(frozen=True)
class Format:
    """Every `block` elements along K share a one-byte scale, which the MMA applies. Types go by their PTX names."""

    element: str
    scale: str = "ue8m0"
    block: int = 32

    @property
    def bits(self) -> int:
        return element_type(self.element).bits

    @property
    def largest_input(self) -> float:
        """The largest float32 with no more digits than an element. Anything above it could round up to infinity."""
        return (2 - float(ml_dtypes.finfo(element_type(self.element).numpy).eps)) * 2.0**127


@dataclass(frozen=True)
class Fp8Format:
    """Each block of `rows` by `depth` elements shares a float32 scale, which threads apply. None is a whole axis."""

    element: str
    rows: int | None
    depth: int | None
    bits = 8

    @property
    def scale_rows(self) -> int:
        """The rows that a kernel finds one scale for. It reads a tensor's scale as that of each row."""
        return self.rows or 1

    @property
    def in_strips(self) -> bool:
        """Whether each row has a scale of its own for each block along K."""
        return self.rows == 1 and self.depth is not None

    def blocks(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """How many blocks an array of `shape` has along each axis. A vector counts as one row."""
        *stack, rows, k = shape if len(shape) > 1 else (1, *shape)
        return *stack, ceil_div(rows, self.rows) if self.rows else 1, ceil_div(k, self.depth) if self.depth else 1


FORMATS = {
    "mxfp8": Format("e4m3"),
    "mxfp8_e5m2": Format("e5m2"),
    "mxfp6": Format("e2m3"),
    "mxfp6_e3m2": Format("e3m2"),
    "mxfp4": Format("e2m1"),
    "nvfp4": Format("e2m1", "ue4m3", 16),
}
NAN_SCALES = {"ue8m0": 0xFF, "ue4m3": 0x7F}

_FP8_BLOCKS = {"tensor": (None, None), "row": (1, None), "1x128": (1, FP8_BLOCK), "128x128": (FP8_BLOCK, FP8_BLOCK)}
FP8_FORMATS = {
    f"fp8_{name}{suffix}": Fp8Format(element, *block)
    for suffix, element in (("", "e4m3"), ("_e5m2", "e5m2"))
    for name, block in _FP8_BLOCKS.items()
}
SCALED_FORMATS: dict[str, Format | Fp8Format] = {**FORMATS, **FP8_FORMATS}


def format_named(name: object) -> Format | Fp8Format:
    if not isinstance(name, str) or name not in SCALED_FORMATS:
        known = ", ".join(SCALED_FORMATS)
        raise GemmError(f"format is {name!r}, which is unknown: use one of {known}")
    return SCALED_FORMATS[name]


def kernel_format(name: str) -> str:
    """The format of the kernels that serve this one."""
    return name.replace("fp8_tensor", "fp8_row")


def scaled_kind(a: str, b: str) -> str:
    """The `.kind` that multiplies formats `a` and `b`."""
    first, second = (getattr(format_named(name), "scale", "f32") for name in (a, b))
    if first != second:
        family = "an fp8 format" if "f32" in (first, second) else "nvfp4"
        raise GemmError(
            f"a is {a} and b is {b}, but one MMA has one type of scale: use {family} for both operands, or for neither"
        )
    return "f8f6f4" if first == "f32" else "mxf4nvf4" if a == "nvfp4" else "mxf4" if a == b == "mxfp4" else "mxf8f6f4"
