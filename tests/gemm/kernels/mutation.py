"""Deletes or weakens one wait, fence or barrier of a compiled kernel, in every unrolled copy of its source line."""

import re
from dataclasses import replace
from typing import NamedTuple

from tcgen05 import sim
from tcgen05.runtime import Launch, Simulator
from tcgen05.sim.ptx.parser import parse

SYNCHRONISES = re.compile(
    r"bar\.|barrier\.|fence\.|membar|griddepcontrol\.wait|mbarrier\.(try_wait|arrive)|wgmma\.(fence|commit|wait)"
    r"|tcgen05\.(fence|wait|commit)|cp\.async\S*\.(commit_group|wait_|mbarrier\.arrive)"
)
# For each way of weakening: the instructions that it applies to, and what they become.
WEAKENINGS = {
    "one more group pending": (r"(\S+wait_group\S*) (\d+)", lambda found: f"{found[1]} {int(found[2]) + 1}"),
    "the other parity": (
        r"(mbarrier\.try_wait\.parity.*), (\S+)",
        r"{ .reg .b32 other; xor.b32 other, \2, 1; GUARD \1, other; }",
    ),
    "relaxed": (
        r"(mbarrier\.arrive|barrier\.cluster\.arrive)(?!\S*\.(?:relaxed|expect_tx))(?:\.release)?(.*)",
        r"\1.relaxed\2",
    ),
    "CTA scope": (r"(mbarrier\S*\.(?:acquire|release))\.cluster(.*)", r"\1.cta\2"),
    "a warp barrier": (r"bar(?:rier)?\.sync.*", "bar.warp.sync -1"),
    "the other space": (r"fence\.proxy\.async\.shared::cta", "fence.proxy.async.global"),
}


class Mutant(NamedTuple):
    line: str  # the source's text
    opcode: str
    change: str
    ptx: str

    def __str__(self):
        return f"{self.opcode} {self.change}: {self.line}"


def mutants(ptx):
    sites = {}
    for function in parse(ptx).functions.values():
        for instruction in function.instructions:
            if SYNCHRONISES.match(instruction.opcode):
                sites.setdefault((instruction.source[:1], instruction.opcode), []).append(instruction)
    for (source, opcode), copies in sites.items():
        line = str(source[0]).partition("  ")[2] if source else ""
        # A wait that is gone has passed. The two halves of a cluster barrier go together.
        gone = (r"\S+ (\S+), .*", r"mov.pred \1, -1") if "try_wait" in opcode else (".*", "nop")
        if not opcode.startswith("barrier.cluster.wait"):
            halves = [
                each for (at, name), group in sites.items() if at == source and "cluster.wait" in name for each in group
            ]
            yield Mutant(line, opcode, "deleted", _edited(ptx, copies + halves * ("cluster.arrive" in opcode), *gone))
        for change, (pattern, replacement) in WEAKENINGS.items():
            if re.fullmatch(pattern, _unguarded(copies[0])):
                yield Mutant(line, opcode, f"with {change}", _edited(ptx, copies, pattern, replacement))


def _unguarded(instruction):
    return instruction.text[instruction.text.index(instruction.opcode) :]


def _edited(ptx, instructions, pattern, replacement):
    lines = ptx.split("\n")
    for instruction in instructions:
        new = re.sub(pattern, replacement, _unguarded(instruction), count=1)
        guard = instruction.text.partition(instruction.opcode)[0]
        new = new.replace("GUARD", guard) if "GUARD" in new else guard + new
        written = r"\s+".join(map(re.escape, instruction.text.split()))
        lines[instruction.line - 1], count = re.subn(written, new, lines[instruction.line - 1], count=1)
        assert count, instruction.text
    return "\n".join(lines)


def verdict(simulator: Simulator, launch: Launch, mutant: Mutant):
    """The kind of the first finding, on either of two schedules; or None if there is none."""
    kernel = replace(launch.kernel, ptx=mutant.ptx)
    mutated = Launch(kernel, launch.args, grid=launch.grid, cluster=launch.cluster, pdl=launch.pdl)
    for seed in range(2):
        try:
            replace(simulator, seed=seed, strict=True).run(mutated)
        except sim.SimulationError as error:
            assert error.kind not in ("syntax", "unsupported", "internal"), f"{mutant}: {error}"
            return error.kind
    return None
