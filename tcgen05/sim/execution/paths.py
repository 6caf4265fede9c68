"""Divergence. The lanes of a warp that are at one instruction form a path; paths split at branches and meet again."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tcgen05.sim.decode.op import EXIT, Meeting, Op, Wait
from tcgen05.sim.decode.runs import Run
from tcgen05.sim.decode.schedules import Blocks, Schedule
from tcgen05.sim.execution.image import Image
from tcgen05.sim.findings import SimulationError
from tcgen05.sim.lanes import flags_of
from tcgen05.sim.races.accesses import Access
from tcgen05.sim.state.cluster import Cluster
from tcgen05.sim.state.cta import Cta
from tcgen05.sim.state.warp import Warp


@dataclass(slots=True, eq=False)
class Join:
    """The instruction at which the lanes that a branch divided wait for each other."""

    pc: int
    expected: int
    outer: Join | None
    arrived: int = 0


@dataclass(slots=True, eq=False)
class Path:
    pc: int
    mask: int
    join: Join | None = None
    wait: Wait | None = None
    waiting_since: int = 0
    waiting_lanes: int = 0  # with those of the paths that it waits alongside
    missing: int = 0  # the lanes that it waits for at a warp-wide instruction
    ahead: int = 0  # instructions that a run took it beyond its last turn, which count towards the next

    def joins(self) -> list[Join]:
        chain, join = [], self.join
        while join:
            chain.append(join)
            join = join.outer
        return chain


class RunningWarp(Warp):
    """A warp, and where its lanes are in the program."""

    def __init__(self, cluster: Cluster, cta: Cta, index: int, image: Image) -> None:
        super().__init__(cluster, cta, index, image.program.code[0].instruction)
        self.program, self.image = image.program, image
        self.storing: Run | None = None  # a run whose stores are being made, before its registers are written
        self.evaluated: dict[Schedule, Blocks] = {}  # runs whose temporaries have not been written
        self.paths: list[Path] = []
        self.joins: list[Join] = []

    def write_temporaries(self) -> None:
        """Bring up to date the registers that only one run uses, for whoever looks from outside."""
        for schedule, blocks in self.evaluated.items():
            self.replace(*schedule.temporaries(blocks))
        self.evaluated.clear()

    def retire(self) -> None:
        self.evaluated.clear()
        super().retire()

    def is_thrown_away(self, read: Access, write: Access) -> bool:
        flow = self.program.value_flow
        return read.actor.cta == write.actor.cta and flow.is_only_stored_back(read.instruction, write.instruction)

    def is_staged(self, read: Access) -> bool:
        return self.program.value_flow.is_staged(read.instruction)


def split(warp: RunningWarp, path: Path, destinations: dict[int, int]) -> None:
    """Send the path's lanes to different instructions, or out of the kernel."""
    warp.paths.remove(path)
    leaving = destinations.pop(EXIT, 0)
    join, meeting_point = path.join, warp.program.meeting_points.get(path.pc)
    if len(destinations) > 1 and meeting_point is not None and (join is None or join.pc != meeting_point):
        join = Join(meeting_point, path.mask & ~leaving, join)
    warp.paths += [Path(pc, mask, join) for pc, mask in destinations.items()]
    if leaving:
        warp.alive &= ~leaving
        _withdraw(warp, path.joins(), leaving)
        for other in warp.paths:
            other.missing = 0  # they may have been waiting for these lanes


def arrive_at_join(warp: RunningWarp, path: Path, join: Join) -> None:
    warp.paths.remove(path)
    if not join.arrived:
        warp.joins.append(join)
    join.arrived |= path.mask
    if join.arrived == join.expected:
        leave_join(warp, join)


def leave_join(warp: RunningWarp, join: Join) -> None:
    """Let the lanes that have arrived go on. Hardware does so early too, when the others cannot make progress."""
    warp.joins.remove(join)
    warp.paths.append(Path(join.pc, join.arrived, join.outer))
    join.expected &= ~join.arrived
    join.arrived = 0


def gather(warp: RunningWarp, path: Path, op: Op, mask: int) -> list[Path] | None:
    """Bring together the lanes that a warp-wide instruction needs.

    Returns the other paths that pass a barrier along with this one, or None if the path must be scheduled again.
    """
    code = warp.program.code
    needed = warp.alive
    if op.members is not None:
        needed &= int(np.bitwise_or.reduce(warp.registers[op.members][flags_of(mask)]))
    if not needed & ~mask:
        return []
    if needed & path.mask & ~mask:
        raise divergence(warp, needed & ~mask, "its guard is false in them")

    partners = [other for other in warp.paths if other.missing and other.mask & needed]
    if here := [other for other in partners if other.pc == path.pc]:
        for other in here:
            _merge(warp, path, other)
        return None
    if op.meeting is Meeting.ANYWHERE:
        alike = [other for other in partners if code[other.pc].instruction.opcode == op.instruction.opcode]
        if not needed & ~(mask | sum(other.mask for other in alike)):
            return alike
    path.missing = needed & ~mask
    return None


def check_convergence(warp: RunningWarp) -> None:
    """Nothing in the warp can run. Raise if that is because lanes went past an instruction that needs them."""
    code = warp.program.code
    gathering = sum(path.mask for path in warp.paths if path.missing)
    for path in warp.paths:
        if not path.missing:
            continue
        warp.instruction = code[path.pc].instruction
        skipped = path.missing & sum(join.arrived for join in path.joins())
        if skipped and (code[path.pc].aligned or code[path.pc].meeting is Meeting.MEMBERS):
            raise divergence(warp, skipped, "they branched round it")
        if gathering == warp.alive:
            raise divergence(warp, path.missing, "they wait at another warp-wide instruction")


def divergence(warp: RunningWarp, absent: int, reason: str) -> SimulationError:
    opcode = warp.instruction.opcode
    message = f"{opcode} needs lanes {absent:#010x} too, but {reason}: "
    if opcode.startswith("elect"):
        return warp.error("divergence", message + "elect with the whole warp, never inside another election")
    return warp.error("divergence", message + "execute it with the whole warp, outside any election")


def _merge(warp: RunningWarp, path: Path, other: Path) -> None:
    shared = [join for join in path.joins() if join in other.joins()]
    for member in (path, other):
        _withdraw(warp, [join for join in member.joins() if join not in shared], member.mask)
    warp.paths.remove(other)
    path.mask |= other.mask
    path.join = shared[0] if shared else None


def _withdraw(warp: RunningWarp, joins: list[Join], lanes: int) -> None:
    for join in joins:
        join.expected &= ~lanes
        if join.arrived and join.arrived == join.expected:
            leave_join(warp, join)
