"""Stops a run at a line, and keeps the values there or at an error."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from descriptors.plan_notes import Note
from tcgen05.sim.decode.op import Flow, Op
from tcgen05.sim.decode.program import Program
from tcgen05.sim.execution.image import Image
from tcgen05.sim.execution.paths import RunningWarp
from tcgen05.sim.findings import SimulationError, Site
from tcgen05.sim.lanes import Array, Dim3
from tcgen05.sim.ptx.names import Names
from tcgen05.sim.snapshot import BARRIER, CtaValues, Snapshot
from tcgen05.sim.state.cluster import Cluster
from tcgen05.sim.state.cta import Cta
from tcgen05.sim.state.warp import Warp

_DECLARED_TYPES = {f"{letter}{bits}": f"{kind}{bits // 8}" for letter, kind in ("ff", "si") for bits in (16, 32, 64)}


class Stop(NamedTuple):
    """Where to stop a run: before `line` executes for the `hit`-th time, in this `cta` and `warp` if given."""

    line: str | int
    """A string such as "kernel.py:42", which may start with folders; or the number of a line of the PTX."""
    cta: Dim3 | None = None
    warp: int | None = None
    hit: int = 1


class Stopped(Exception):
    def __init__(self, site: Site) -> None:
        self.site = site


class Breakpoint:
    """Gives an image code of its own, in which one line's instructions first see whether to stop."""

    def __init__(self, image: Image, stop: Stop | str | int) -> None:
        self.stop, self.hits = _checked(stop), 0
        if not (places := set(places_of(image.program, self.stop))):
            raise SimulationError("launch", f"stop_at is {self.stop.line!r}, {_why_not(image.program, self.stop)}")
        image.code = [self._watched(op) if pc in places else op for pc, op in enumerate(image.code)]
        image.step_through(places.__contains__)

    def _watched(self, op: Op) -> Op:
        def execute(warp: Warp, mask: int) -> Flow:
            if self.stop.cta in (None, warp.cta.index) and self.stop.warp in (None, warp.index):
                self.hits += 1
                if self.hits == self.stop.hit:
                    raise Stopped(warp.site())
            return op.execute(warp, mask)

        return replace(op, execute=execute)


def _checked(stop: Stop | str | int) -> Stop:
    stop = stop if isinstance(stop, Stop) else Stop(stop)
    is_source_line = isinstance(stop.line, str) and ":" in stop.line and stop.line.rpartition(":")[2].isdecimal()
    if not is_source_line and not isinstance(stop.line, int):
        raise SimulationError("launch", f"stop_at is {stop.line!r}: pass 'FILE:LINE', or the number of a line of PTX")
    if not isinstance(stop.hit, int) or stop.hit < 1 or not (stop.cta is None or np.shape(stop.cta) == (3,)):
        raise SimulationError("launch", f"stop_at is {stop}, but `hit` counts from 1, and `cta` is (x, y, z)")
    return stop._replace(cta=stop.cta and (stop.cta[0], stop.cta[1], stop.cta[2]))


def _line_numbers(op: Op, stop: Stop) -> list[int]:
    """The instruction's lines in the stop's file."""
    if isinstance(stop.line, int):
        return [op.instruction.line]
    parts = PurePath(stop.line.rpartition(":")[0]).parts
    return [line for file, line in op.instruction.source if PurePath(file).parts[-len(parts) :] == parts]


def _number(stop: Stop) -> int:
    return int(str(stop.line).rpartition(":")[2])


def places_of(program: Program, stop: Stop | str | int) -> list[int]:
    """The first instruction of each copy of a line. Compilers hoist arithmetic, so it counts only if it is all."""
    stop = _checked(stop)
    on_line = {pc for pc, op in enumerate(program.code) if _number(stop) in _line_numbers(op, stop)}
    acting = [pc for pc, op in enumerate(program.code) if not (op.pure or op.targets or op.members is not None)]
    order = acting if on_line.intersection(acting) else list(range(len(program.code)))
    return [pc for before, pc in zip([-1, *order], order, strict=False) if pc in on_line and before not in on_line]


def _why_not(program: Program, stop: Stop) -> str:
    if lines := {line for op in program.code for line in _line_numbers(op, stop)}:
        return (
            f"which has no instruction: the nearest line that has is {min(lines, key=lambda n: abs(n - _number(stop)))}"
        )
    if files := sorted({PurePath(file).name for op in program.code for file, _ in op.instruction.source}):
        return f"but the kernel comes from {', '.join(files)}"
    return "but the PTX has no line information: compile with it, or pass the number of a line of PTX"


def snapshot(cluster: Cluster, warps: Sequence[RunningWarp], program: Program, site: Site) -> Snapshot:
    assert site.cta is not None and site.warp is not None
    launch, layout = cluster.machine.launch, program.layout
    variables = [
        Note("shared", each.variable.name, offset - layout.dynamic_shared, size, size, 1)
        for each, offset in layout.offsets.items()
        if each.space == "shared" and (size := each.variable.size or launch.shared_bytes)
    ]
    names = Names([*variables, *launch.names.regions.values()], layout.dynamic_shared)
    ctas = {cta.index: _values(cta, [warp for warp in warps if warp.cta is cta]) for cta in cluster.ctas}
    return Snapshot(site, site.cta, site.warp, ctas, names)


def _values(cta: Cta, warps: list[RunningWarp]) -> CtaValues:
    barriers = sorted(
        (each.offset, each.phase, each.expected, each.pending, each.expected_bytes - each.received_bytes)
        for each in cta.mbarriers
        if each.valid
    )
    memory = cta.tensor_memory if cta.has_used_tensor_memory else None
    return CtaValues(
        cta.shared.data.copy(),
        np.array(barriers, BARRIER),
        memory.contents() if memory else None,
        next(iter(memory.allocations), 0) if memory else 0,
        {warp.index: Registers(warp) for warp in warps if warp.registers},
    )


class Registers(Mapping[str, Array]):
    """A warp's registers by name. Of several with one name, in different scopes, it has the first."""

    def __init__(self, warp: RunningWarp) -> None:
        for loan in warp.loans:
            warp.settle(loan)
        warp.write_temporaries()
        symbols = warp.program.symbols
        self._values, self._slots, self._types = warp.registers.copy(), symbols.named_slots, symbols.register_types
        if warp.storing:
            warp.storing.replay(self._values, warp.instruction)

    def __getitem__(self, name: str) -> Array:
        value = self._values[self._slots[name]]
        return value.view(_DECLARED_TYPES.get(self._types.get(self._slots[name], ""), value.dtype))

    def __iter__(self) -> Iterator[str]:
        return iter(self._slots)

    def __len__(self) -> int:
        return len(self._slots)
