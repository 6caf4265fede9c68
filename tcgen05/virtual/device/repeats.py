"""Spotting launches that need not be simulated again, which is most of what a benchmark or an autotuner does.

The simulator is deterministic. So if a launch left all the memory that it touched exactly as it found it, and that
memory is still the same, the launch would only do so once more.
"""

import hashlib
from typing import NamedTuple

from tcgen05 import sim
from tcgen05.virtual.device.launches import Launch
from tcgen05.virtual.device.memory import Block, Memory

_REMEMBERED_LAUNCHES = 256
_BYTES_HASHED_PER_SECOND = 500e6  # roughly; a launch that is quicker than hashing its memory is simply run again


class _LastRun(NamedTuple):
    report: sim.Report
    blocks: list[Block]
    digest: bytes
    changed_nothing: bool


class Repeats:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory
        self._last_runs: dict[Launch, _LastRun] = {}

    def recall(self, launch: Launch) -> sim.Report | None:
        """The launch's report, if running it now is known to change nothing."""
        last = self._last_runs.get(launch)
        if last and (any(map(self._is_freed, last.blocks)) or _digest(last.blocks) != last.digest):
            del self._last_runs[launch]
            return None
        return last.report if last and last.changed_nothing else None

    def remember(self, launch: Launch, report: sim.Report, seconds: float) -> None:
        """Note a run, which followed a `recall` that gave nothing."""
        touched = {self._memory.find(start) for start, _ in report.read + report.written}
        touched.update(launch.kernel.module.variables.values())
        blocks = sorted(filter(None, touched), key=lambda block: block.address)
        before = self._last_runs.pop(launch, None)
        # A report does not say which memory printf read.
        if report.output or sum(block.data.size for block in blocks) > seconds * _BYTES_HASHED_PER_SECOND:
            return
        digest = _digest(blocks)
        changed_nothing = before is not None and (before.blocks, before.digest) == (blocks, digest)
        self._last_runs[launch] = _LastRun(report, blocks, digest, changed_nothing)
        if len(self._last_runs) > _REMEMBERED_LAUNCHES:
            del self._last_runs[next(iter(self._last_runs))]

    def _is_freed(self, block: Block) -> bool:
        return self._memory.find(block.address) is not block


def _digest(blocks: list[Block]) -> bytes:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block.data.data)
        digest.update(b"written" if block.written is None or block.written.all() else block.written.data)
    return digest.digest()
