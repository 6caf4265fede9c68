"""Where the ISA asks for `wgmma.fence`: between any use of a register and a wgmma's use of it as A or D.

Only wgmmas of one shape on one accumulator need none between them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from tcgen05.sim.decode.op import Op
from tcgen05.sim.decode.runs import Run
from tcgen05.sim.ptx.syntax import Instruction
from tcgen05.sim.state.warp import Warp


@dataclass(frozen=True)
class Operands:
    """A wgmma's registers."""

    d: frozenset[int]
    a: frozenset[int]
    shape: str


class Issue:
    """One wgmma instruction, as an entry of `Warp.since_wgmma_fence`."""

    def __init__(self, instruction: Instruction, operands: Operands) -> None:
        self.instruction, self.operands = instruction, operands

    def check_fenced(self, warp: Warp, accumulates: bool) -> None:
        if (since := warp.since_wgmma_fence) is None:
            warp.warn("race", "the ISA asks for wgmma.fence before a warpgroup's first wgmma")
            since = warp.since_wgmma_fence = {}
        elif since and (use := _unfenced_use(tuple(since), self, accumulates)):
            message = "the ISA asks for wgmma.fence between a use of a register and a wgmma that has it as A or D"
            warp.warn("race", message, warp.actor.site(use, "uses the register"))
        since[self] = None


@lru_cache(maxsize=1024)
def _unfenced_use(steps: tuple[Op | Run | Issue, ...], issue: Issue, accumulates: bool) -> Instruction | None:
    written: dict[int, Instruction] = {}
    read: dict[int, Instruction] = {}
    lent: set[int] = set()
    wanted = issue.operands
    for step in _one_by_one(steps):
        if isinstance(step, Issue):
            used = step.operands
            lent |= used.d | used.a
            if used.d & wanted.a or used.a & wanted.d or (used.d & wanted.d and used.shape != wanted.shape):
                return step.instruction
        elif not step.copies:
            written.update(dict.fromkeys(step.writes, step.instruction))
            read.update(dict.fromkeys(step.reads, step.instruction))
        else:
            # Compilers put moves just before a wgmma, and the assembler renames them away. So a move counts only if its
            # source is new, or if it replaces what an earlier wgmma had.
            origin = next((written[slot] for slot in step.reads if slot in written), None)
            if not lent.isdisjoint(step.reads):
                lent.update(step.writes)
            elif not lent.isdisjoint(step.writes) or (step.sets_constant and accumulates):
                origin = step.instruction
            for slot in step.writes:
                written.pop(slot, None)
            written.update(dict.fromkeys(step.writes if origin else (), origin or step.instruction))
    uses = [*(written.get(slot) for slot in wanted.d | wanted.a), *(read.get(slot) for slot in wanted.d)]
    return next(filter(None, uses), None)


def _one_by_one(steps: tuple[Op | Run | Issue, ...]) -> Iterator[Op | Issue]:
    for step in steps:
        yield from step.ops if isinstance(step, Run) else (step,)
