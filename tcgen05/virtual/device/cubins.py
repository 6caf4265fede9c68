"""What can be learnt from a cubin without running it: register counts, and the PTX that `-lineinfo` leaves in it."""

import io
import struct
from typing import Any

from elftools.elf.elffile import ELFFile

from tcgen05.virtual.device.line_tables import with_source_lines

MAGIC = b"\x7fELF"
HEADER = struct.Struct("<32xQQ6xHHHH2x")
_RECORD = struct.Struct("<BBH")  # of the `.nv.info` section: a format, an attribute, and a value or a length
_SIZED_FORMAT, _REGISTER_COUNT = 4, 0x2F


def size(header: bytes) -> int:
    segments, sections, segment_size, segment_count, section_size, section_count = HEADER.unpack(header)
    return max(segments + segment_size * segment_count, sections + section_size * section_count)


def register_counts(cubin: bytes) -> dict[str, int]:
    """The registers that each thread of each kernel has."""
    elf = ELFFile(io.BytesIO(cubin))
    records = _section(elf, ".nv.info")
    symbols: Any = elf.get_section_by_name(".symtab")
    counts, position = {}, 0
    while position < len(records):
        layout, attribute, length = _RECORD.unpack_from(records, position)
        position += _RECORD.size
        if attribute == _REGISTER_COUNT:
            symbol, count = struct.unpack_from("<II", records, position)
            counts[symbols.get_symbol(symbol).name] = count
        position += length if layout == _SIZED_FORMAT else 0
    return counts


def embedded_ptx(cubin: bytes) -> str:
    """The PTX that the cubin was assembled from, or nothing if that was done without line information."""
    elf = ELFFile(io.BytesIO(cubin))
    ptx = _section(elf, ".nv_debug_ptx_txt").replace(b"\0", b"\n").decode(errors="replace")
    return ptx and with_source_lines(ptx, _section(elf, ".nv_debug_line_sass"), _section(elf, ".debug_line"))


def _section(elf: ELFFile, name: str) -> bytes:
    section = elf.get_section_by_name(name)
    return section.data() if section else b""
