"""Reads a pasted descriptor, and draws its bits with a label for every field."""

import re
import string
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from rich.console import Group
from rich.table import Table
from rich.text import Text

from descriptors import Decoding, DescriptorError, InstructionDescriptor
from descriptors.bits import Reading
from tcgen05.pictures.grid import COLOURS

_NUMBER = re.compile(r"(?P<sign>[-+]?)(?P<prefix>0x|0b(?=[01]{9}))?(?P<digits>[0-9a-f]+)(u?l{0,2}|l{1,2}u)")
_KEYS = string.ascii_uppercase + string.ascii_lowercase


@dataclass(frozen=True)
class Pasted:
    value: int
    wide: bool
    """It has more than 32 bits, or was written with room for them."""
    as_hex: int | None
    """The other reading of digits that were taken for decimal."""


def parse_word(text: str) -> Pasted:
    """A number as PTX, C or a debugger writes it. With no prefix, letters or a leading zero make it hex."""
    match = _NUMBER.fullmatch(re.sub(r"[\s_'`,;]", "", text.lower()))
    if match is None:
        raise DescriptorError(f"{text!r} is not a number; write it in hex (0x08400490) or decimal (138413200)")
    digits = match["digits"]
    decimal = not match["prefix"] and digits.isdigit() and not digits.startswith("0")
    base = 10 if decimal else 2 if match["prefix"] == "0b" else 16
    value = int(match["sign"] + digits, base)
    wide = not -(1 << 31) <= value < 1 << 32 or (base == 16 and len(digits) > 8)
    return Pasted(value, wide, int(digits, 16) if decimal and len(digits) in (8, 16) else None)


def parse_bytes(text: str) -> bytes:
    """A tensor map as a hex dump."""
    try:
        return bytes.fromhex(text.replace("0x", "").replace(",", " "))
    except ValueError:
        raise DescriptorError("a tensor map is written as 128 bytes of two hex digits each, in memory order") from None


def word_picture(decoding: Decoding[Any]) -> Group:
    """The bits, a key to their fields, and the verdict."""
    layout = decoding.layout
    title = Text(layout.name, "bold")
    table = Table("", "bits", "field", "stored", "value", "meaning", box=None, pad_edge=False)
    for column in table.columns[:-1]:
        column.no_wrap = True
    for index, reading in enumerate(decoding.readings):
        field = reading.field
        key = Text(_KEYS[index], _style(index))
        table.add_row(key, field.position.split()[1], field.name, str(reading.raw), _value(reading), field.meaning)
    if layout.bits > 64:
        return Group(title, "", table, "", verdict(decoding))
    title.append(f" {decoding.word:#0{2 + layout.bits // 4}x}")
    return Group(title, "", _bit_picture(decoding), "", table, "", verdict(decoding))


def verdict(decoding: Decoding[Any]) -> Text:
    lines = [Text(f"illegal: {error}", "red") for error in decoding.errors]
    lines += [Text(f"warning: {warning}", "yellow") for warning in decoding.warnings]
    return Text("\n").join(lines or [Text(f"legal{summary(decoding.descriptor)}", "green")])


def summary(descriptor: Any) -> str:
    """An instruction in a few words, after a colon; other descriptors are all in their fields."""
    if not isinstance(descriptor, InstructionDescriptor):
        return ""
    shape = f"{descriptor.m} x {descriptor.n} x {descriptor.k}"
    mode = "ws" if descriptor.ws else f"cta_group {descriptor.cta_group}"
    return f": {descriptor.a} x {descriptor.b} -> {descriptor.d}, M x N x K = {shape}, {mode}"


def _bit_picture(decoding: Decoding[Any]) -> Text:
    """Three lines: the number of each run's top bit, the bits, and each field's key. Reserved bits get dots."""

    def owner(bit: int) -> int | None:
        return next((index for index, field in enumerate(decoding.layout.fields) if field.mask >> bit & 1), None)

    numbers, bits, keys = Text(), Text(), Text()
    for index, run in groupby(reversed(range(decoding.layout.bits)), owner):
        positions = list(run)
        digits = "".join(str(decoding.word >> bit & 1) for bit in positions)
        width = max(len(digits), len(str(positions[0]))) + 1
        style = _style(index) if index is not None else "white on red" if "1" in digits else "dim"
        numbers.append(str(positions[0]).ljust(width), "dim")
        bits.append(digits, style).append(" " * (width - len(digits)))
        keys.append((("." if index is None else _KEYS[index]) * len(digits)).ljust(width))
    return Text("\n").join([numbers, bits, keys])


def _value(reading: Reading) -> str:
    if reading.value is None:
        return "invalid"
    return f"{reading.value} ({reading.value:#x})" if "address" in reading.field.name else str(reading.value)


def _style(index: int) -> str:
    return f"black on {COLOURS[index % len(COLOURS)]}"
