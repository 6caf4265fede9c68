"""The block-scaled formats, and which MMA multiplies a pair of them."""

from dataclasses import dataclass

import ml_dtypes

from descriptors import element_type
from gemm.errors import GemmError


@dataclass(frozen=True)
class Format:
    """Every `block` elements along K share one scale. Types go by their PTX names."""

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


FORMATS = {
    "mxfp8": Format("e4m3"),
    "mxfp8_e5m2": Format("e5m2"),
    "mxfp6": Format("e2m3"),
    "mxfp6_e3m2": Format("e3m2"),
    "mxfp4": Format("e2m1"),
    "nvfp4": Format("e2m1", "ue4m3", 16),
}
NAN_SCALES = {"ue8m0": 0xFF, "ue4m3": 0x7F}


def format_named(name: object) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise GemmError(f"format is {name!r}, which is not a block-scaled format: use one of {', '.join(FORMATS)}")
    return FORMATS[name]


def scaled_kind(a: str, b: str) -> str:
    """The `.kind` that multiplies formats `a` and `b`."""
    if format_named(a).scale != format_named(b).scale:
        raise GemmError(
            f"a is {a} and b is {b}, but one MMA has one type of scale: use nvfp4 for both operands, or for neither"
        )
    return "mxf4nvf4" if a == "nvfp4" else "mxf4" if a == b == "mxfp4" else "mxf8f6f4"
