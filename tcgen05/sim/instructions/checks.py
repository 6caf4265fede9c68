"""Checks that several families of instructions make."""

from __future__ import annotations

from typing import TypeVar

from descriptors import Decoding
from tcgen05.sim.lanes import ALL_LANES
from tcgen05.sim.state.warp import Warp

T = TypeVar("T")


def checked(warp: Warp, decoding: Decoding[T], what: str) -> T:
    if decoding.descriptor is None or decoding.errors:
        word = f" {decoding.word:#x}" if decoding.layout.bits <= 64 else ""
        raise warp.error("descriptor", f"{what}{word} is not legal: {'; '.join(decoding.errors)}")
    for warning in decoding.warnings:
        warp.warn("descriptor", f"in a {decoding.layout.name}, {warning}")
    return decoding.descriptor


def require_whole_warp(warp: Warp, mask: int) -> None:
    if mask != ALL_LANES:
        raise warp.error("divergence", f"it needs all 32 lanes, but only {mask:#010x} have not ended")
