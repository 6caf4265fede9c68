"""Runs launches in the simulator, and writes what it finds in the journal."""

import contextlib
import ctypes
import dataclasses
import math
import sys
import threading
import time
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tcgen05 import sim
from tcgen05.virtual.device.errors import Fault
from tcgen05.virtual.device.launches import Launch
from tcgen05.virtual.device.memory import Memory, bytes_at
from tcgen05.virtual.device.repeats import Repeats
from tcgen05.virtual.device.streams import Span
from tcgen05.virtual.journal import Journal, Topic
from tcgen05.virtual.settings import Settings

# What a real GPU would say. Most mistakes that it would not notice at all become an unspecified launch failure.
_STATUSES = {  # by how the finding begins
    "out-of-bounds: a misaligned": "MISALIGNED_ADDRESS",
    "out-of-bounds": "ILLEGAL_ADDRESS",
    "deadlock": "LAUNCH_TIMEOUT",
    "launch: the assertion": "ASSERT",
}
_SLOW_SECONDS, _FEW_SMS = 10, 2


class Outcome(NamedTuple):
    instructions: int
    written: list[Span]
    fault: Fault | None = None


class Simulation:
    def __init__(self, settings: Settings, memory: Memory, journal: Journal) -> None:
        self._settings, self._memory, self._journal = settings, memory, journal
        self._repeats = Repeats(memory)
        self.errors: list[str] = []

    def run(self, launch: Launch, in_use: list[Span]) -> Outcome:
        """`in_use` is what the stream's kernel before this one wrote."""
        in_use = in_use if launch.is_dependent else []
        started = time.perf_counter()
        repeated = None if in_use else self._repeats.recall(launch)
        result: sim.Report | sim.SimulationError
        try:
            with self._saying_if_slow(launch):
                result = repeated or self._simulate(launch, in_use)
            errors, outcome = result.errors, Outcome(result.instructions, [Span(*span) for span in result.written])
            if not (repeated or in_use):
                self._repeats.remember(launch, result, time.perf_counter() - started)
        except sim.SimulationError as error:
            result, last = error, self._explained(error, launch)
            errors = [*error.errors, last]
            fault = _fault(last)
            outcome = Outcome(0, [], None if self._settings.keep_going else fault)
        _print(result.output)
        self._journal.write(
            "launch",
            kernel=launch.kernel.name,
            grid=launch.grid,
            block=launch.block,
            instructions=outcome.instructions,
            seconds=round(time.perf_counter() - started, 4),
            is_repeat=repeated is not None,
            **({"work": _work(result)} if self._settings.profile else {}),
        )
        self._record("warning", result.warnings, launch)
        self._record("error", errors, launch)
        self.errors += map(str, errors)
        return outcome

    def _simulate(self, launch: Launch, in_use: list[Span]) -> sim.Report:
        module = launch.kernel.module
        own_variables = set(module.variables.values())  # the simulator has these already
        blocks = [block for block in self._memory.blocks.copy() if block not in own_variables]
        positions = {self._memory.find(word): position for position, word in reversed(_words(launch))}
        names = {block: f"{block.name} (argument {position})" for block, position in positions.items() if block}
        return sim.run(
            module.parsed,
            launch.arguments,
            entry=launch.kernel.name,
            grid=launch.grid,
            block=launch.block,
            cluster=launch.cluster or launch.kernel.required_cluster,
            shared_bytes=launch.shared_bytes,
            cooperative=launch.is_cooperative,
            multiprocessors=module.model.sms,
            buffers=[sim.Allocation(names.get(block, block.name), block.data, block.written) for block in blocks],
            in_use=[bytes_at(span.start, span.end - span.start) for span in in_use],
            seed=self._settings.seed,
            numerics=self._settings.numerics,
            strict=self._settings.strict,
            keep_going=self._settings.keep_going,
        )

    @contextlib.contextmanager
    def _saying_if_slow(self, launch: Launch) -> Iterator[None]:
        ctas, sms = math.prod(launch.grid), launch.kernel.module.model.sms
        message = f"a launch on the grid {launch.grid} is taking long"
        if sms > _FEW_SMS and ctas % sms == 0:
            message += f". Its grid seems to follow the number of SMs, so `--sms {_FEW_SMS}` may shorten it"
        fields = {"kernel": launch.kernel.name, "message": message}
        timer = threading.Timer(_SLOW_SECONDS, self._journal.write, ["note"], fields)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def _explained(self, error: sim.SimulationError, launch: Launch) -> sim.Finding:
        """The simulator sees only living memory, so it cannot tell that a stray address was once valid."""
        message = error.message
        if error.kind == "out-of-bounds":
            for position, word in _words(launch):
                if not self._memory.find(word) and (freed := self._memory.find_freed(word)):
                    message += f"; argument {position} points into {freed.name}, which was freed"
        return sim.Finding(error.kind, message, error.sites)

    def _record(self, topic: Topic, findings: list[sim.Finding], launch: Launch) -> None:
        for finding in findings:
            self._journal.write(topic, kernel=launch.kernel.name, text=str(finding), **dataclasses.asdict(finding))


def _work(result: sim.Report | sim.SimulationError) -> list[dict[str, object]]:
    """Each source line's counts. A launch that failed has none."""
    counters = result.counters if isinstance(result, sim.Report) else sim.Counters()
    return [{**line._asdict(), **work._asdict()} for line, work in counters.items()]


def _words(launch: Launch) -> list[tuple[int, int]]:
    """Whatever in the arguments may be a pointer, with the position of its argument."""
    return [
        (position, word)
        for position, argument in enumerate(launch.arguments)
        for word in np.frombuffer(argument, np.uint64, len(argument) // 8).tolist()
    ]


def _fault(error: sim.Finding) -> Fault:
    """What the program is told. The whole report is printed by `tcgen05 run`."""
    status = next((status for start, status in _STATUSES.items() if str(error).startswith(start)), "LAUNCH_FAILED")
    places = [f" at {site.source[0].file}:{site.source[0].line}" for site in error.sites if site.source]
    return Fault(status, f"an earlier kernel failed{''.join(places[:1])}. {error.kind}: {error.message}")


def _print(output: str) -> None:
    """Write a kernel's printf output after whatever the program has printed, from Python or from C."""
    if output:
        with contextlib.suppress(AttributeError, ValueError, OSError):  # the program may have closed it
            sys.stdout.flush()
        libc = ctypes.CDLL(None)
        libc.printf(b"%s", output.encode(errors="replace"))
        libc.fflush(None)
