"""From whatever a program loads (PTX, a cubin or a fat binary) to the PTX that the simulator runs."""

import ctypes
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import lz4.block
import zstandard

from tcgen05.virtual import known_ptx
from tcgen05.virtual.device import cubins
from tcgen05.virtual.device.errors import CannotRun, CudaError
from tcgen05.virtual.models import Model

_FATBIN_MAGIC, _WRAPPER_MAGIC = b"\x50\xed\x55\xba", b"\xb1\x43\x62\x46"
_FATBIN_HEADER = struct.Struct("<6xHQ")  # its own size, and that of all members
_MEMBER_HEADER = struct.Struct("<H2xIQI20xQ8xQ")
_PTX_MEMBER, _CUBIN_MEMBER = 1, 2
_LZ4_FLAG, _ZSTD_FLAG = 0x2000, 0x8000
_TARGET = re.compile(r"^\s*\.target\s+sm_(\d+)(\d)([af]?)", re.M)


class Target(NamedTuple):
    major: int
    minor: int
    suffix: str

    def __str__(self) -> str:
        return f"sm_{self.major}{self.minor}{self.suffix}"

    def runs_on(self, model: Model) -> bool:
        major, minor = model.capability
        if self.suffix == "a":
            return (self.major, self.minor) == (major, minor)
        return (self.major, self.minor) <= (major, minor) and (self.suffix != "f" or self.major == major)


class Code(NamedTuple):
    ptx: str
    cubin: bytes | None = None
    is_recovered: bool = False
    """Whether the PTX comes from a cubin's debug sections, whose source lines are less exact."""

    @property
    def target(self) -> Target:
        found = _TARGET.search(self.ptx)
        # Text with no target is left for the simulator's parser to refuse.
        return Target(int(found[1]), int(found[2]), found[3]) if found else Target(0, 0, "")


def image_at(address: int) -> bytes:
    """A program passes no length, so each format's own header must give it."""
    magic = ctypes.string_at(address, 4)
    if magic == _WRAPPER_MAGIC:  # what nvcc registers
        return image_at(ctypes.c_uint64.from_address(address + 8).value)
    if magic == _FATBIN_MAGIC:
        return ctypes.string_at(address, sum(_FATBIN_HEADER.unpack(ctypes.string_at(address, _FATBIN_HEADER.size))))
    if magic == cubins.MAGIC:
        return ctypes.string_at(address, cubins.size(ctypes.string_at(address, cubins.HEADER.size)))
    return ctypes.string_at(address)


def choose_code(image: bytes, model: Model) -> Code:
    """The PTX in an image that is nearest to this GPU, as the driver would choose."""
    members = list(_members(image)) if image.startswith(_FATBIN_MAGIC) else [image]
    found = [code for member in members if (code := _code(member))]
    usable = [code for code in found if code.target.runs_on(model)]
    if not found:
        raise CannotRun(
            "NO_BINARY_FOR_GPU",
            "the code has no PTX, and the simulator cannot run machine code. Compile it with "
            f"`nvcc -arch={model.arch} -lineinfo`. A closed library such as cuBLAS cannot run: do its work on the CPU",
        )
    if not usable:
        targets = sorted({str(code.target) for code in found})
        raise CudaError(
            "NO_BINARY_FOR_GPU" if image.startswith((_FATBIN_MAGIC, cubins.MAGIC)) else "INVALID_PTX",
            f"the code has PTX for {', '.join(targets)} only, which this GPU ({model.arch}) cannot run: "
            f"compile it for {model.arch}, or use `tcgen05 run --arch {targets[-1]}`",
        )
    best = max(
        usable, key=lambda code: (code.target[:2], ("", "f", "a").index(code.target.suffix), not code.is_recovered)
    )
    return best._replace(cubin=best.cubin or next((m for m in members if m.startswith(cubins.MAGIC)), None))


def _code(member: bytes) -> Code | None:
    if not member.startswith(cubins.MAGIC):
        return Code(member.partition(b"\0")[0].decode("utf-8-sig", "replace"))
    if ptx := known_ptx.recall(member):
        return Code(ptx, member)
    ptx = cubins.embedded_ptx(member)
    return Code(ptx, member, is_recovered=True) if ptx else None


def _members(fatbin: bytes) -> Iterator[bytes]:
    position, _ = _FATBIN_HEADER.unpack_from(fatbin)
    while position < len(fatbin):
        kind, header_size, size, packed_size, flags, unpacked_size = _MEMBER_HEADER.unpack_from(fatbin, position)
        start = position + header_size
        position = start + max(size, 1)
        if kind not in (_PTX_MEMBER, _CUBIN_MEMBER):
            continue
        if flags & _ZSTD_FLAG:
            yield zstandard.decompress(fatbin[start : start + packed_size], unpacked_size)
        elif flags & _LZ4_FLAG:
            yield lz4.block.decompress(fatbin[start : start + packed_size], unpacked_size)
        else:
            yield fatbin[start:position]
