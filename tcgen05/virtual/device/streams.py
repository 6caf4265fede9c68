"""Streams, events and the capture of streams into graphs.

Work runs when it is submitted, which is one of the orders that streams allow. So there is never anything to wait for,
and what remains of streams and events is their rules, and the dependencies that they give a captured graph.
"""

import enum
import threading
from typing import NamedTuple

from tcgen05.virtual.device.errors import CudaError, require
from tcgen05.virtual.device.graphs import Graph, Node
from tcgen05.virtual.device.handles import Handled

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2  # handles
NON_BLOCKING = 1  # a stream's flag
NO_TIMING = 2  # an event's flag


class CaptureMode(enum.IntEnum):
    GLOBAL = 0
    THREAD_LOCAL = 1
    RELAXED = 2


class Span(NamedTuple):
    start: int
    end: int


class Stream(Handled):
    def __init__(self, flags: int = 0, priority: int = 0) -> None:
        super().__init__()
        self.flags, self.priority = flags, priority
        self.capture: Capture | None = None
        self.frontier: list[Node] = []
        """During a capture, the nodes that the stream's next work depends on."""
        self.in_use: list[Span] = []
        """What the stream's last work wrote, if it was a kernel. A dependent launch may overlap that kernel."""

    def refuse_during_capture(self, action: str) -> None:
        if self.capture:
            raise self.capture.invalidate("STREAM_CAPTURE_UNSUPPORTED", f"{action} is not allowed during a capture")

    def wait_for(self, event: "Event") -> None:
        self.in_use = []
        if event.capture is None or event.capture.has_ended:
            if self.capture and event.time is not None:
                reason = "a stream that is being captured cannot wait for an event from outside the capture"
                raise self.capture.invalidate("STREAM_CAPTURE_ISOLATION", reason)
        elif self.capture not in (None, event.capture):
            raise event.capture.invalidate("STREAM_CAPTURE_MERGE", "the event belongs to another capture")
        else:
            event.capture.include(self)
            self.frontier = list(dict.fromkeys([*self.frontier, *event.frontier]))


class Event(Handled):
    def __init__(self, flags: int) -> None:
        super().__init__()
        self.flags = flags
        self.time: float | None = None
        self.capture: Capture | None = None
        self.frontier: list[Node] = []

    def refuse_if_captured(self) -> None:
        if self.capture and not self.capture.has_ended:
            raise self.capture.invalidate("CAPTURED_EVENT", "the event was recorded in a capture, so it never happens")


class Capture:
    def __init__(self, origin: Stream, mode: CaptureMode) -> None:
        self.origin, self.mode, self.thread = origin, mode, threading.get_ident()
        self.graph = Graph()
        self.streams: list[Stream] = []
        self.is_valid, self.has_ended = True, False
        self.include(origin)

    def include(self, stream: Stream) -> None:
        if stream.capture is not self:
            stream.capture, stream.frontier = self, []
            self.streams.append(stream)

    def invalidate(self, status: str, reason: str) -> CudaError:
        self.is_valid = False
        return CudaError(status, reason)

    def require_valid(self) -> None:
        require(self.is_valid, "an earlier error spoilt the capture", "STREAM_CAPTURE_INVALIDATED")

    def end(self) -> Graph:
        self.has_ended = True
        for stream in self.streams:
            stream.capture = None
        self.require_valid()
        followed = {earlier for node in self.graph.nodes for earlier in node.dependencies}
        is_joined = set(self.graph.nodes) <= followed | set(self.origin.frontier)
        require(is_joined, "another stream has work that this one did not wait for", "STREAM_CAPTURE_UNJOINED")
        return self.graph
