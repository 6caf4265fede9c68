"""The process's one GPU."""

import functools
import threading

from tcgen05.virtual.device.errors import Fault
from tcgen05.virtual.device.graphs import NodeType, Work
from tcgen05.virtual.device.handles import Handled
from tcgen05.virtual.device.launches import Launch
from tcgen05.virtual.device.memory import Memory
from tcgen05.virtual.device.simulation import Simulation
from tcgen05.virtual.device.streams import (
    LEGACY_STREAM,
    NON_BLOCKING,
    PER_THREAD_STREAM,
    Capture,
    CaptureMode,
    Event,
    Stream,
)
from tcgen05.virtual.journal import Journal
from tcgen05.virtual.models import model
from tcgen05.virtual.settings import Settings

# Benchmarks repeat work until enough time has passed, so all work is said to be slow. Instructions break the ties.
_WORK_MILLISECONDS, _INSTRUCTION_MILLISECONDS = 100.0, 1e-4


class Context(Handled):
    def __init__(self, flags: int = 0) -> None:
        super().__init__()
        self.flags = flags
        self.references = 0


class ThreadState(threading.local):
    def __init__(self) -> None:
        self.contexts: list[Context] = []
        self.last_error = 0
        self.capture_mode = CaptureMode.GLOBAL
        self.default_stream = LEGACY_STREAM
        """What stream 0 means in the call that is being answered."""
        self.caller = 0
        """The address that it came from."""
        self.own_stream: Stream | None = None


class Gpu:
    def __init__(self, settings: Settings) -> None:
        self.model = model(settings.arch, settings.sms)
        self.memory = Memory(self.model.memory_bytes)
        self.journal = Journal(settings.journal)
        self.lock = threading.RLock()
        """Held during every call. It is re-entrant because a finaliser may free memory at any time."""
        self.thread = ThreadState()
        self.is_initialized = False
        self.primary_context = Context()
        self.legacy_stream = Stream()
        self.captures: list[Capture] = []
        self.fault: Fault | None = None
        self.milliseconds = 0.0
        self._simulation = Simulation(settings, self.memory, self.journal)
        self._notes: set[str] = set()

    @property
    def context(self) -> Context:
        return self.thread.contexts[-1]

    def ensure_context(self) -> None:
        """What the runtime does on a thread's first use of the GPU."""
        self.is_initialized = True
        if not self.thread.contexts:
            self.thread.contexts.append(self.primary_context)

    def note(self, message: str) -> None:
        """Tell the user something, once."""
        if message not in self._notes:
            self._notes.add(message)
            self.journal.write("note", message=message)

    def raise_fault(self) -> None:
        if self.fault:
            raise self.fault.with_traceback(None)

    def recover(self) -> list[str]:
        """Go on after a kernel's error, which no real GPU can. Returns the errors since the last time."""
        self.fault, self.thread.last_error = None, 0
        errors, self._simulation.errors = self._simulation.errors, []
        return errors

    def reset(self, context: Context) -> None:
        self.fault = None
        for block in [block for block in self.memory.blocks if block.context is context]:
            self.memory.free(block)

    def stream(self, handle: int) -> Stream:
        handle = handle or self.thread.default_stream
        if handle == PER_THREAD_STREAM:
            self.thread.own_stream = self.thread.own_stream or Stream()
            return self.thread.own_stream
        return self.legacy_stream if handle == LEGACY_STREAM else Stream.named(handle)

    def submit(self, stream: Stream, kind: NodeType, work: Work) -> None:
        """Do work now, or add it to the graph that the stream is being captured into."""
        self.refuse_implicit_dependency(stream)
        if stream.capture:
            stream.capture.require_valid()
            stream.frontier = [stream.capture.graph.add(kind, work, stream.frontier)]
        else:
            self.perform(stream, work)

    def perform(self, stream: Stream, work: Work) -> None:
        if self.fault:
            return
        in_use, stream.in_use = stream.in_use, []
        if isinstance(work, Launch):
            instructions, stream.in_use, self.fault = self._simulation.run(work, in_use)
            self.milliseconds += instructions * _INSTRUCTION_MILLISECONDS
        else:
            work()
        self.milliseconds += _WORK_MILLISECONDS

    def record(self, event: Event, stream: Stream) -> None:
        self.refuse_implicit_dependency(stream)
        event.capture, event.frontier = stream.capture, stream.frontier
        event.time = None if stream.capture else self.milliseconds

    def stamp(self, event: Event) -> None:
        """What a graph does to an event that belongs outside it."""
        event.time = self.milliseconds

    def synchronize(self, stream: Stream | None = None) -> None:
        """Wait for one stream, or for all."""
        for waited in [stream] if stream else [capture.origin for capture in self.captures]:
            waited.refuse_during_capture("waiting for a stream")
            self.refuse_implicit_dependency(waited)
        (stream or self.legacy_stream).in_use = []
        self.raise_fault()

    def refuse_implicit_dependency(self, stream: Stream) -> None:
        for capture in self.captures if stream is self.legacy_stream else ():
            if any(not other.flags & NON_BLOCKING for other in capture.streams):
                reason = "work on the default stream would wait for a blocking stream that is being captured"
                raise capture.invalidate("STREAM_CAPTURE_IMPLICIT", reason)

    def refuse_unsafe_during_capture(self, action: str) -> None:
        """Refuse what a graph would not repeat, unless the capture's mode or the thread's allows it."""
        for capture in self.captures:
            is_own = capture.thread == threading.get_ident()
            laxest = max(capture.mode, self.thread.capture_mode)
            if laxest == CaptureMode.GLOBAL or (is_own and laxest != CaptureMode.RELAXED):
                raise capture.invalidate("STREAM_CAPTURE_UNSUPPORTED", f"{action} is not allowed during a capture")


_creating = threading.RLock()


def the_gpu() -> Gpu:
    with _creating:
        return _create()


@functools.cache
def _create() -> Gpu:
    return Gpu(Settings.inherited())
