"""A tensor core's collector buffers, in which one `tcgen05.mma` may leave an operand for the next ones."""

from __future__ import annotations

from typing import NamedTuple

from tcgen05.sim.decode.decoder import Decoder
from tcgen05.sim.state.cta import Cta
from tcgen05.sim.state.poison import Fetched
from tcgen05.sim.state.tensor_memory import Collected
from tcgen05.sim.state.warp import Warp

_ACTIONS = ("fill", "use", "lastuse", "discard")


class Collector(NamedTuple):
    buffer: str  # "a", or "b0" to "b3"
    action: str

    def apply(self, warp: Warp, cta: Cta, operand: object, matrix: Fetched) -> None:
        """The hardware may take the operand from the buffer or from memory, so the two must be the same."""
        buffers = cta.tensor_memory.collectors
        if self.action == "fill":
            buffers[self.buffer] = Collected(operand, matrix.value.tobytes(), warp.site("fills the collector"))
            return
        held = buffers.get(self.buffer) if self.action == "use" else buffers.pop(self.buffer, None)
        if self.action == "discard":
            return
        use = f".collector::{self.buffer}::{self.action}"
        if held is None:
            message = f"{use} finds the collector empty: it needs a fill before it, with no lastuse or discard between"
            warp.log.fail(warp.error("descriptor", f"{message}. An MMA with no .collector discards"))
        elif held[:2] != (operand, matrix.value.tobytes()):
            problem = "names another operand than" if held.operand != operand else "has an operand that changed after"
            warp.log.fail(warp.error("descriptor", f"{use} {problem} the collector's fill: fill it again", held.site))


def take_collector(decoder: Decoder, ws: bool) -> Collector:
    buffers = ("b0", "b1", "b2", "b3") if ws else ("a",)
    named = decoder.take(*(f"collector::{buffer}::{action}" for buffer in buffers for action in _ACTIONS))
    return Collector(*named.split("::")[1:]) if named else Collector(buffers[0], "discard")
