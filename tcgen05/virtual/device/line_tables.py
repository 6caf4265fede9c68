"""Putting source lines back into the PTX that `-lineinfo` leaves in a cubin.

The assembler blanks out the `.loc` directives, but it writes two DWARF line tables: one from each machine instruction
to its line of PTX, and one to its line of source. Joining them gives the directives again.
"""

import bisect
import io
import os
from collections.abc import Iterator
from typing import NamedTuple

from elftools.dwarf.structs import DWARFStructs

_DWARF = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
_EXTENDED, _COPY, _ADVANCE_ADDRESS, _ADVANCE_LINE, _SET_FILE, _SET_COLUMN, _SKIP_AHEAD = 0, 1, 2, 3, 4, 5, 8
_END_SEQUENCE, _SET_CALLER = 1, 0x90  # extended opcodes. The second is NVIDIA's own, and gives the number of a row


class _Row(NamedTuple):
    address: int = 0
    file: int = 1
    line: int = 1
    caller: "_Row | None" = None
    """The line that this one was inlined into."""


def with_source_lines(ptx: str, ptx_table: bytes, source_table: bytes) -> str:
    if not ptx_table or not source_table:
        return ptx
    source, places = _Table(source_table), dict[int, _Row]()
    for ptx_rows, source_rows in zip(_Table(ptx_table).functions(), source.functions(), strict=False):
        for row in ptx_rows:
            if index := bisect.bisect_right(source_rows, row.address, key=lambda other: other.address):
                places.setdefault(row.line, source_rows[index - 1])
    lines = [f'.file {number} "{path}"' for number, path in enumerate(source.files, 1)]
    statement = len(lines)  # where the one that is being read began: a directive cannot stand within it
    for number, line in enumerate(ptx.split("\n"), 1):
        lines[statement:statement] = _directives(places.get(number))
        lines.append(line)
        if line.rstrip().endswith((";", ":", "{", "}")):
            statement = len(lines)
    return "\n".join(lines)


def _directives(row: _Row | None) -> list[str]:
    if row is None:
        return []
    inlined = f", inlined_at {row.caller.file} {row.caller.line} 0" if row.caller else ""
    return [*_directives(row.caller), f".loc {row.file} {row.line} 0{inlined}"]


class _Table:
    def __init__(self, data: bytes) -> None:
        self._stream = io.BytesIO(data)
        self._header = header = _DWARF.Dwarf_lineprog_header.parse_stream(self._stream)
        folders = [b"", *header.include_directory]
        self.files = [os.fsdecode(os.path.join(folders[file.dir_index], file.name)) for file in header.file_entry]
        self._stream.seek(10 + header.header_length)  # that length is counted from byte 10

    def functions(self) -> Iterator[list[_Row]]:
        """Run the table's program, which makes a sequence of rows for each function."""
        header, stream, rows, row = self._header, self._stream, list[_Row](), _Row()
        for (opcode,) in iter(lambda: stream.read(1), b""):
            if opcode >= header.opcode_base:
                bytes_on, lines_on = divmod(opcode - header.opcode_base, header.line_range)
                row = row._replace(address=row.address + bytes_on, line=row.line + header.line_base + lines_on)
            elif opcode == _EXTENDED:
                operation = io.BytesIO(stream.read(_unsigned(stream)))
                if (kind := operation.read(1)[0]) == _END_SEQUENCE:
                    yield rows
                    rows, row = [], _Row()
                elif kind == _SET_CALLER:
                    row = row._replace(caller=rows[number - 1] if (number := _unsigned(operation)) else None)
            elif opcode == _ADVANCE_ADDRESS:
                row = row._replace(address=row.address + _unsigned(stream))
            elif opcode == _SKIP_AHEAD:
                row = row._replace(address=row.address + (255 - header.opcode_base) // header.line_range)
            elif opcode == _ADVANCE_LINE:
                row = row._replace(line=row.line + _DWARF.Dwarf_sleb128("").parse_stream(stream))
            elif opcode == _SET_FILE:
                row = row._replace(file=_unsigned(stream))
            elif opcode == _SET_COLUMN:
                _unsigned(stream)
            if opcode == _COPY or opcode >= header.opcode_base:
                rows.append(row)


def _unsigned(stream: io.BytesIO) -> int:
    return _DWARF.Dwarf_uleb128("").parse_stream(stream)
