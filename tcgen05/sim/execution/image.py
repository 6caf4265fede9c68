"""A program loaded for one launch: its arguments and variables in memory, and the registers that warps start with."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tcgen05.sim.decode.decoder import constant_bits
from tcgen05.sim.decode.program import Program
from tcgen05.sim.execution.arguments import Argument, array_behind, pack_arguments
from tcgen05.sim.findings import SimulationError
from tcgen05.sim.lanes import STORAGE, Array, splat
from tcgen05.sim.ptx.operands import Number
from tcgen05.sim.ptx.syntax import TYPE_BITS, Variable
from tcgen05.sim.state.global_memory import GlobalMemory
from tcgen05.sim.state.memory import RANK_SHIFT
from tcgen05.sim.state.poison import Twin
from tcgen05.sim.state.special import special_values
from tcgen05.sim.state.warp import Warp

_BANK_ALIGNMENT = 256


class Image:
    def __init__(self, program: Program, args: Sequence[Argument], buffers: Sequence[Array]) -> None:
        self.program = program
        self._addresses = dict(program.layout.offsets)
        self._templates: dict[int, list[Array]] = {}
        contents = pack_arguments(program.entry, args)
        arrays = [(f"buffers[{index}]", buffer) for index, buffer in enumerate(buffers)]
        arrays += [(f"argument {n}", array) for n, array in enumerate(map(array_behind, args)) if array is not None]
        # Parameters and constants have small addresses of their own, within one read-only bank.
        bank = aligned_bytes(program.layout.bank_bytes, _BANK_ALIGNMENT)
        for storage in program.layout.storages:
            variable = storage.variable
            if storage.space == "global":
                array = aligned_bytes(variable.size, max(variable.alignment, 16))
                arrays.append((variable.name, array))
                self._addresses[storage] = array.ctypes.data
            elif storage.space in ("param", "const"):
                array = bank[self._addresses[storage] :]
            else:
                continue
            data = contents.get(variable) or _initial_bytes(variable)
            array[: len(data)] = np.frombuffer(data, np.uint8)
        bank.flags.writeable = False
        self.memory = GlobalMemory([*arrays, ("the parameters and constants", bank)], bank.ctypes.data)

    def start_registers(self, warp: Warp) -> None:
        symbols, rank = self.program.symbols, warp.cta.rank
        if rank not in self._templates:
            template = [splat(symbols.constants.get(slot, -1), bits) for slot, bits in enumerate(symbols.bits)]
            for slot, (storage, offset) in symbols.addresses.items():
                window = rank << RANK_SHIFT if storage.space == "shared" else 0
                template[slot] = splat(window + self._addresses[storage] + offset, symbols.bits[slot])
            self._templates[rank] = template
        warp.registers = self._templates[rank].copy()
        specials = special_values(warp)
        for slot, name in symbols.specials.items():
            value = np.asarray(specials[name])
            bits = symbols.bits[slot]
            warp.registers[slot] = value.astype(STORAGE[bits]) if value.ndim else splat(int(value), bits)
        for slot in self.program.unwritten:
            warp.twins[slot] = Twin(splat(0, symbols.bits[slot]), f"the register {symbols.register_names[slot]}")


def aligned_bytes(size: int, alignment: int) -> Array:
    room = np.zeros(size + alignment, np.uint8)
    start = -room.ctypes.data % alignment
    return room[start : start + size]


def _initial_bytes(variable: Variable) -> bytes:
    size, data = max(1, TYPE_BITS[variable.type] // 8), b""
    for item in variable.initial:
        if not isinstance(item, Number):
            raise SimulationError("unsupported", f"{variable.name} is initialised with an address")
        data += (constant_bits(item, variable.type) % (1 << 8 * size)).to_bytes(size, "little")
    return data
