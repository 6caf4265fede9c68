"""Calls of the functions that the driver provides: `printf` and a failed `assert`."""

from __future__ import annotations

import itertools
import re
import struct
from typing import NamedTuple

import numpy as np

from descriptors.integers import round_up
from tcgen05.sim.decode.decoder import Address, Decoder, instruction
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.instructions.addressing import load, locate, locate_at, store
from tcgen05.sim.lanes import WARP_SIZE, lanes_of, lowest, signed, splat
from tcgen05.sim.ptx.operands import Group, Name
from tcgen05.sim.state.memory import LOCAL_WINDOW
from tcgen05.sim.state.warp import Warp

_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d{1,4})?(?:\.(\*|\d{0,4}))?(hh|h|ll|l|z|j|t)?([diouxXcspeEfFgGaA%])")
_INTEGER_BYTES = {"hh": 1, "h": 2, "": 4}  # any other length is 8
_MAX_FIELD = 9999


class _Thread(NamedTuple):
    """Reads memory as one lane would, by generic address."""

    warp: Warp
    lane: int

    def read(self, address: int, size: int) -> bytes:
        warp, only = self.warp, 1 << self.lane
        (span,) = locate_at(warp, "generic", splat(address, 64), 0, only, size, writes=False)
        values, twin = load(warp, span, warp.access(False))
        if twin and twin.value[self.lane] != values[self.lane]:
            warp.log.postpone(warp.poison_reaches("a value given to printf", twin.origin).error)
        return values[self.lane].tobytes()

    def integer(self, address: int, size: int = 8) -> int:
        return int.from_bytes(self.read(address, size), "little")

    def string(self, address: int) -> str:
        if not address:
            return "(null)"
        buffer = self.warp.machine.memory.find(address, address + 1)
        if buffer is None:
            text = b"".join(itertools.takewhile(b"\0".__ne__, (self.read(at, 1) for at in itertools.count(address))))
        else:
            rest = buffer.data[address - buffer.base : buffer.end - buffer.base]
            text = rest[: 1 << 16].tobytes().partition(b"\0")[0]
        return text.decode(errors="replace")

    def parameter(self, address: Address, size: int = 8) -> int:
        return self.integer(LOCAL_WINDOW + address.at(self.warp, self.lane), size)


class _Arguments:
    """printf's arguments lie one after another, each aligned to its size."""

    def __init__(self, thread: _Thread, address: int) -> None:
        self.thread, self.address, self.count = thread, address, 0

    def take(self, size: int) -> int:
        start = round_up(self.address, size)
        self.address, self.count = start + size, self.count + 1
        return self.thread.integer(start, size)

    def convert(self, found: re.Match[str]) -> str:
        flags, length, letter = found[1], found[4] or "", found[5]
        if letter == "%":
            return "%"
        width, precision = (
            str(min(signed(self.take(4)), _MAX_FIELD)) if part == "*" else part for part in found.group(2, 3)
        )
        padded = f"%{flags}{width or ''}"
        exact = padded + ("" if precision is None or precision.startswith("-") else f".{precision}")
        if letter in "eEfFgGaA":
            (value,) = struct.unpack("<d", self.take(8).to_bytes(8, "little"))
            return f"{padded}s" % re.sub(r"\.?0*p", "p", value.hex()) if letter in "aA" else (exact + letter) % value
        if letter == "s":
            return f"{exact}s" % self.thread.string(self.take(8))
        if letter == "p":
            return f"{padded}s" % (hex(address) if (address := self.take(8)) else "(nil)")
        size = _INTEGER_BYTES.get(length, 8)
        number = self.take(max(size, 4)) % (1 << 8 * size)
        if letter == "c":
            return f"{padded}c" % (number & 0xFF)
        return (exact + letter) % (signed(number, 8 * size) if letter in "di" else number)


@instruction("call")
def call_library(decoder: Decoder) -> Execute:
    """Calls of the module's own functions are expanded before they get here."""
    decoder.take("uni")
    operands = decoder.operands(1, 4)
    name = next((operand.name for operand in operands if isinstance(operand, Name)), "")
    if name not in ("vprintf", "__assertfail"):
        raise decoder.unsupported(f"{name} is not a function that this module defines")
    *results, inputs = [operand.items for operand in operands if isinstance(operand, Group)] or [()]
    if len(inputs) != (2 if name == "vprintf" else 5):
        raise decoder.malformed(f"{name} is given {len(inputs)} parameters")
    parameters = [decoder.address(Group("[", (item,))) for item in inputs]
    returned = [decoder.address(Group("[", result)) for result in results]

    def fail(warp: Warp, mask: int) -> None:
        thread = _Thread(warp, lowest(mask))
        condition, file = (thread.string(thread.parameter(address)) for address in parameters[:2])
        where = f"{file}:{thread.parameter(parameters[2], 4)}"
        raise warp.error("launch", f"the assertion `{condition}` at {where} fails in lanes {mask:#010x}")

    def printf(warp: Warp, mask: int) -> None:
        counts = np.zeros(WARP_SIZE, np.uint32)
        for thread in (_Thread(warp, lane) for lane in lanes_of(mask)):
            arguments = _Arguments(thread, thread.parameter(parameters[1]))
            warp.log.print(_CONVERSION.sub(arguments.convert, thread.string(thread.parameter(parameters[0]))))
            counts[thread.lane] = arguments.count
        for span in (span for address in returned for span in locate(warp, "local", address, mask, 4, writes=True)):
            store(warp, span, warp.access(True), counts.view("V4"), None)

    decoder.op.falls_through = name == "vprintf"
    return printf if name == "vprintf" else fail
