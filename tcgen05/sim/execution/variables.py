"""A module's `.global` and `.const` variables, with their first values."""

from __future__ import annotations

import numpy as np

from tcgen05.sim.decode.decoder import constant_bits
from tcgen05.sim.findings import SimulationError
from tcgen05.sim.lanes import Array
from tcgen05.sim.ptx.operands import Name, Number, Operand
from tcgen05.sim.ptx.syntax import TYPE_BITS, ParsedModule, Variable


def module_variables(module: ParsedModule) -> dict[Variable, Array]:
    scopes = [module.scope, *(function.scope for function in module.functions.values())]
    declared = [variable for scope in scopes for variable in scope.variables.values()]
    storage = {
        each: aligned_bytes(each.size, max(each.alignment, 32))
        for each in declared
        if each.space in ("global", "const")
    }
    addresses = {variable.name: data.ctypes.data for variable, data in storage.items()}
    for variable, data in storage.items():
        initial = initial_bytes(variable, addresses)
        data[: len(initial)] = np.frombuffer(initial, np.uint8)
    return storage


def initial_bytes(variable: Variable, addresses: dict[str, int]) -> bytes:
    def bits(item: Operand) -> int:
        if isinstance(item, Number):
            return constant_bits(item, variable.type)
        if not isinstance(item, Name):
            raise SimulationError("syntax", f"{variable.name} must be initialised with constants and addresses")
        return addresses.get(item.name, 0) + item.offset  # a function has no address, since nothing can call it by one

    size = max(1, TYPE_BITS[variable.type] // 8)
    return b"".join((bits(item) % (1 << 8 * size)).to_bytes(size, "little") for item in variable.initial)


def aligned_bytes(size: int, alignment: int) -> Array:
    room = np.zeros(size + alignment, np.uint8)
    start = -room.ctypes.data % alignment
    return room[start : start + size]
