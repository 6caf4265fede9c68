"""A program loaded for one launch: its arguments and variables in memory, and the registers that warps start with."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tcgen05.sim.decode.program import Program
from tcgen05.sim.decode.runs import Memo
from tcgen05.sim.execution.arguments import Argument, array_behind, pack_arguments
from tcgen05.sim.execution.variables import aligned_bytes
from tcgen05.sim.findings import SimulationError
from tcgen05.sim.instructions.memory.bursts import Bursts
from tcgen05.sim.lanes import Array, splat
from tcgen05.sim.ptx.syntax import Variable
from tcgen05.sim.state.global_memory import Allocation, GlobalMemory
from tcgen05.sim.state.memory import RANK_SHIFT
from tcgen05.sim.state.poison import Twin
from tcgen05.sim.state.special import special_register
from tcgen05.sim.state.warp import Warp

_BANK_ALIGNMENT = 256
_WORKSPACE_BYTES = 32


class Image:
    def __init__(
        self,
        program: Program,
        variables: dict[Variable, Array],
        args: Sequence[Argument],
        buffers: Sequence[Array | Allocation],
    ) -> None:
        self.program = program
        self.code, self.runs, self.whole_warp_runs = program.code, program.runs, program.whole_warp_runs
        self.memo, self.bursts = Memo(), Bursts()
        self._addresses = dict(program.layout.offsets)
        self._templates: dict[int, list[Array]] = {}
        contents = pack_arguments(program.entry, args)
        # Parameters and constants have small addresses of their own, within one read-only bank.
        self._bank = aligned_bytes(program.layout.bank_bytes, _BANK_ALIGNMENT)
        for storage in program.layout.storages:
            variable = storage.variable
            if storage.space in ("global", "const") and variable not in variables:
                raise SimulationError("unsupported", f"{variable.name} must be declared outside any inner braces")
            if storage.space == "global":
                self._addresses[storage] = variables[variable].ctypes.data
            elif storage.space in ("param", "const"):
                data = (
                    np.frombuffer(contents.get(variable, b""), np.uint8)
                    if storage.space == "param"
                    else variables[variable]
                )
                self._bank[self._addresses[storage] :][: len(data)] = data
        self._bank.flags.writeable = False
        self._allocations = [
            *(
                each if isinstance(each, Allocation) else Allocation(f"buffers[{n}]", each)
                for n, each in enumerate(buffers)
            ),
            *(Allocation(f"argument {n}", each) for n, each in enumerate(map(array_behind, args)) if each is not None),
            *(Allocation(variable.name, data) for variable, data in variables.items()),
            Allocation("the parameters and constants", self._bank),
        ]

    def step_through(self, is_wanted: Callable[[int], bool]) -> None:
        """Drop the runs that hold certain instructions, which then execute one by one."""
        self.runs, self.whole_warp_runs = (
            [None if run and any(map(is_wanted, range(pc, pc + run.length))) else run for pc, run in enumerate(runs)]
            for runs in (self.runs, self.whole_warp_runs)
        )

    def memory(self, cooperative: bool) -> GlobalMemory:
        workspace = Allocation("the grid's barrier", aligned_bytes(_WORKSPACE_BYTES, _WORKSPACE_BYTES))
        return GlobalMemory(
            [*self._allocations, workspace], self._bank.ctypes.data, workspace.data.ctypes.data * cooperative
        )

    def start_registers(self, warp: Warp) -> None:
        symbols, rank = self.program.symbols, warp.cta.rank
        if rank not in self._templates:
            template = [splat(symbols.constants.get(slot, -1), bits) for slot, bits in enumerate(symbols.bits)]
            for slot, (storage, offset) in symbols.addresses.items():
                window = rank << RANK_SHIFT if storage.space == "shared" else 0
                template[slot] = splat(window + self._addresses[storage] + offset, symbols.bits[slot])
            self._templates[rank] = template
        warp.registers = self._templates[rank].copy()
        for slot, name in symbols.specials.items():
            warp.registers[slot] = special_register(warp, name, symbols.bits[slot])
        for slot in self.program.unwritten:
            warp.twins[slot] = Twin(splat(0, symbols.bits[slot]), f"the register {symbols.register_names[slot]}")
