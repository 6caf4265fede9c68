"""The modifiers that many instructions share: state spaces, scopes, cache hints and vector types."""

from __future__ import annotations

from tcgen05.sim.decode.decoder import Decoder
from tcgen05.sim.ptx.syntax import TYPE_BITS

MEMORY_TYPES = tuple(name for name in TYPE_BITS if name != "pred")
SCOPES = ("cta", "cluster", "gpu", "sys")
_SPACES = {
    "global": "global",
    **dict.fromkeys(("const", "param", "param::entry"), "bank"),
    **dict.fromkeys(("shared", "shared::cta"), "cta"),
    "shared::cluster": "cluster",
    **dict.fromkeys(("local", "param::func"), "local"),
    "": "generic",
}


def take_space(decoder: Decoder) -> str:
    """One of "global", "bank" (parameters and constants), "cta", "cluster", "local" and "generic"."""
    return _SPACES[decoder.take(*_SPACES)]


def take_hints(decoder: Decoder) -> int:
    """Drop the cache hints, and return how many operands they add."""
    return "L2::cache_hint" in decoder.take_prefixed("L1::", "L2::")


def take_vector(decoder: Decoder) -> tuple[str, int, int]:
    """The element type, the number of elements and their total bytes."""
    type_, count = decoder.need(*MEMORY_TYPES), decoder.take_count("v", 2, 4, 8)
    if (size := TYPE_BITS[type_] // 8 * count) > 32:
        raise decoder.malformed("a vector holds at most 32 bytes")
    return type_, count, size
