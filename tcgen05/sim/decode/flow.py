"""Control-flow facts about a program: where divergent lanes meet again, and which registers start unwritten."""

from __future__ import annotations

import re
from functools import cached_property

from tcgen05.sim.decode.op import EXIT, Op

_INTEGER_TEST = re.compile(r"setp\.\w+\.[bsu]\d+")


class ControlFlow:
    def __init__(self, code: list[Op]) -> None:
        self.code = code
        ends = {index + 1 for index, op in enumerate(code) if op.targets or not op.falls_through}
        starts = sorted({0, *ends, *(target for op in code for target in op.targets)} - {EXIT, len(code)})
        self.blocks = [range(start, end) for start, end in zip(starts, [*starts[1:], len(code)], strict=True)]
        number = {start: block for block, start in enumerate(starts)} | {EXIT: len(starts)}
        self.successors = []
        for block in self.blocks:
            last = code[block[-1]]
            onward = (block.stop,) if last.falls_through or last.guard is not None else ()
            self.successors.append([number[target] for target in (*last.targets, *onward)])

    def meeting_points(self) -> dict[int, int]:
        """For each branch, its immediate post-dominator, unless that is the kernel's end."""
        count = len(self.blocks)
        everything = (2 << count) - 1
        # Sets of blocks are integers. A block that never reaches the end, such as a trap, constrains nothing.
        after = [everything] * count + [1 << count]
        changed = True
        while changed:
            changed = False
            for block in reversed(range(count)):
                common = everything
                for successor in self.successors[block]:
                    common &= after[successor]
                common |= 1 << block
                changed |= common != after[block]
                after[block] = common
        first_of = {after[block]: self.blocks[block].start for block in range(count) if after[block] != everything}
        points = {}
        for number, instructions in enumerate(self.blocks):
            start = first_of.get(after[number] & ~(1 << number))
            if start is not None and not (self.code[start].targets == (EXIT,) and self.code[start].guard is None):
                points[instructions[-1]] = start
        return points

    @cached_property
    def trapped(self) -> set[int]:
        """The instructions from which no path leads to the kernel's end or to a trap."""
        ends = {len(self.blocks), *(number for number, onward in enumerate(self.successors) if not onward)}
        known = 0
        while known != len(ends):
            known = len(ends)
            for number in reversed(range(len(self.blocks))):
                if not ends.isdisjoint(self.successors[number]):
                    ends.add(number)
        return {index for number, block in enumerate(self.blocks) if number not in ends for index in block}

    def exit_tests(self, pc: int) -> list[Op]:
        """The integer comparisons that decide whether to leave the outermost loop round an instruction."""
        here = next(number for number, block in enumerate(self.blocks) if pc in block)
        predecessors: list[list[int]] = [[] for _ in range(len(self.blocks) + 1)]
        for number, onward in enumerate(self.successors):
            for successor in onward:
                predecessors[successor].append(number)
        loop = _reachable(here, [*self.successors, []]) & _reachable(here, predecessors)
        guards = {self.code[self.blocks[n][-1]].guard for n in loop if not loop.issuperset(self.successors[n])}
        body = (self.code[index] for number in sorted(loop) for index in self.blocks[number])
        return [op for op in body if _INTEGER_TEST.fullmatch(op.instruction.opcode) and guards & set(op.writes)]

    def read_before_written(self) -> set[int]:
        """The slots that some path reads before it has certainly written them."""
        uses, kills = [], []
        for block in self.blocks:
            used: set[int] = set()
            killed: set[int] = set()
            for op in self.code[block.start : block.stop]:
                used.update(slot for slot in op.reads if slot not in killed)
                if op.guard is None:
                    killed.update(op.writes)
                elif op.guard not in killed:
                    used.add(op.guard)
            uses.append(sum(1 << slot for slot in used))
            kills.append(sum(1 << slot for slot in killed))
        live = [0] * (len(self.blocks) + 1)
        changed = True
        while changed:
            changed = False
            for number in reversed(range(len(self.blocks))):
                needed = 0
                for successor in self.successors[number]:
                    needed |= live[successor]
                needed = needed & ~kills[number] | uses[number]
                changed |= needed != live[number]
                live[number] = needed
        return {slot for slot, bit in enumerate(reversed(bin(live[0]))) if bit == "1"}


def mark_borrowers(code: list[Op]) -> None:
    """Tell each instruction which of its registers a wgmma or a tcgen05.ld may be using, itself or by way of moves."""
    lent = {slot for op in code for slot in op.lends}
    if not lent:
        return
    moves: dict[int, list[int]] = {}
    for op in (op for op in code if op.copies):
        for slot in op.reads:
            moves.setdefault(slot, []).extend(op.writes)
        for slot in op.writes:
            moves.setdefault(slot, []).extend(op.reads)
    frontier = lent
    while frontier := {copy for slot in frontier for copy in moves.get(slot, ())} - lent:
        lent = lent | frontier
    for op in code:
        if not lent.isdisjoint(used := op.reads + op.writes):
            op.borrows = frozenset(used).intersection(lent).difference(op.lends)


def _reachable(start: int, edges: list[list[int]]) -> set[int]:
    found, frontier = {start}, {start}
    while frontier := {onward for node in frontier for onward in edges[node]} - found:
        found |= frontier
    return found
