"""A loaded module: PTX that is parsed once, and whose variables last from one launch to the next."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from tcgen05.sim import instructions  # noqa: F401  (makes every family known to the decoder)
from tcgen05.sim.decode.program import Program
from tcgen05.sim.execution.arguments import Argument
from tcgen05.sim.execution.image import Image
from tcgen05.sim.execution.stopping import Stop, places_of
from tcgen05.sim.execution.variables import module_variables
from tcgen05.sim.findings import SimulationError
from tcgen05.sim.lanes import Array
from tcgen05.sim.ptx.parser import parse
from tcgen05.sim.ptx.syntax import Variable
from tcgen05.sim.state.global_memory import Allocation


class KernelInfo(NamedTuple):
    """What a launcher needs to know of a kernel."""

    parameters: list[Variable]
    """Each has a `.name`, a `.size` and an `.alignment`."""
    directives: dict[str, tuple[int, ...]]
    """Such as `reqntid`, without the dot."""
    static_shared_bytes: int
    local_bytes: int


class Module:
    """PTX as a driver loads it. Pass it to `run` in place of the text, and its variables keep what kernels write.

    Attributes:
        target: The `.target`, such as "sm_100a".
        variables: The bytes of each `.global` and `.const` variable, to read or write between launches.
        kernels: A `KernelInfo` for each entry.
    """

    def __init__(self, ptx: str) -> None:
        if not isinstance(ptx, str):
            raise SimulationError("syntax", f"ptx must be text, not {type(ptx).__name__}")
        self._kernels = _parsed(ptx)
        self.target = self._kernels.module.target
        self.kernels: Mapping[str, KernelInfo] = self._kernels
        self._storage = module_variables(self._kernels.module)
        self.variables = {variable.name: data for variable, data in self._storage.items()}

    def can_stop_at(self, stop: Stop | str | int, entry: str | None = None) -> bool:
        """Whether a kernel has an instruction on the line that `run`'s `stop_at` would name."""
        return bool(places_of(self._kernels.program(entry), stop))


def load_image(
    module: Module, entry: str | None, args: Sequence[Argument], buffers: Sequence[Array | Allocation]
) -> Image:
    """One of the module's kernels, with its arguments in memory."""
    return Image(module._kernels.program(entry), module._storage, args, buffers)


class _Kernels(Mapping[str, KernelInfo]):
    """A kernel is decoded when it is first asked for, so that one that cannot be does not spoil the others."""

    def __init__(self, ptx: str) -> None:
        self.module = parse(ptx)
        self._entries = {name: function for name, function in self.module.functions.items() if function.is_entry}
        self._programs: dict[str, Program] = {}

    def program(self, entry: str | None) -> Program:
        if not self._entries:
            raise SimulationError("syntax", "the PTX has no .entry")
        if entry is None and len(self._entries) == 1:
            (entry,) = self._entries
        if entry not in self._entries:
            asked = "the PTX has several kernels" if entry is None else f"the PTX has no kernel {entry!r}"
            raise SimulationError("launch", f"{asked}: pass entry= one of {', '.join(self._entries)}")
        if entry not in self._programs:
            self._programs[entry] = Program(self.module, self._entries[entry])
        return self._programs[entry]

    def __getitem__(self, name: str) -> KernelInfo:
        entry, program = self._entries[name], self.program(name)
        return KernelInfo(
            entry.parameters, entry.directives, program.layout.static_shared_bytes, program.layout.local_bytes
        )

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


_parsed = lru_cache(maxsize=16)(_Kernels)
