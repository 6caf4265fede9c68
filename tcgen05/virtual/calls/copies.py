"""Copying and filling memory."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tcgen05.virtual.calls import registered
from tcgen05.virtual.calls.arguments import Device, Int, Unsigned, Word
from tcgen05.virtual.calls.table import call
from tcgen05.virtual.device.errors import require
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.streams import Stream

_HOST_TO_HOST, _TO_DEVICE, _TO_HOST, _WITHIN_DEVICE, INFERRED = range(5)  # cudaMemcpyKind


class Rows(NamedTuple):
    """One side of a copy."""

    address: int
    pitch: int = 0

    def span(self, width: int, height: int) -> int:
        reason = f"the width {width} exceeds the pitch {self.pitch}"
        require(height == 1 or width <= self.pitch, reason, in_runtime="cudaErrorInvalidPitchValue")
        return self.pitch * (height - 1) + width


def checked_copy(gpu: Gpu, target: Rows, source: Rows, width: int, height: int, kind: int) -> Callable[[], None]:
    require(0 <= kind <= INFERRED, f"{kind} is no direction", in_runtime="cudaErrorInvalidMemcpyDirection")
    if not width or not height:
        return lambda: None
    gpu.memory.holding(target.address, target.span(width, height), may_be_host=kind not in (_TO_DEVICE, _WITHIN_DEVICE))
    gpu.memory.holding(source.address, source.span(width, height), may_be_host=kind not in (_TO_HOST, _WITHIN_DEVICE))

    def work() -> None:
        for row in range(height):
            gpu.memory.copy(target.address + row * target.pitch, source.address + row * source.pitch, width)

    return work


def checked_fill(gpu: Gpu, target: Rows, value: int, element_bytes: int, width: int, height: int) -> Callable[[], None]:
    require(element_bytes in (1, 2, 4), f"an element must have 1, 2 or 4 bytes, not {element_bytes}")
    if not width or not height:
        return lambda: None
    require(target.address % element_bytes == 0, f"{target.address:#x} is not aligned to {element_bytes} bytes")
    gpu.memory.holding(target.address, target.span(width * element_bytes, height))
    pattern = np.uint32(value).astype(f"u{element_bytes}")

    def work() -> None:
        for row in range(height):
            gpu.memory.fill(target.address + row * target.pitch, pattern, width)

    return work


@call("cudaMemcpyAsync")
@call("cudaMemcpy", stream=0)
@call("cuMemcpyAsync", kind=INFERRED)
@call("cuMemcpy", kind=INFERRED, stream=0)
@call("cuMemcpyHtoDAsync_v2", kind=_TO_DEVICE)
@call("cuMemcpyHtoD_v2", kind=_TO_DEVICE, stream=0)
@call("cuMemcpyDtoHAsync_v2", kind=_TO_HOST)
@call("cuMemcpyDtoH_v2", kind=_TO_HOST, stream=0)
@call("cuMemcpyDtoDAsync_v2", kind=_WITHIN_DEVICE)
@call("cuMemcpyDtoD_v2", kind=_WITHIN_DEVICE, stream=0)
def copy(gpu: Gpu, target: Word, source: Word, size: Word, kind: Int, stream: Stream) -> None:
    gpu.submit(stream, "MEMCPY", checked_copy(gpu, Rows(target), Rows(source), size, 1, kind))


@call("cudaMemcpy2DAsync")
@call("cudaMemcpy2D", stream=0)
def copy_rows(
    gpu: Gpu,
    target: Word,
    target_pitch: Word,
    source: Word,
    source_pitch: Word,
    width: Word,
    height: Word,
    kind: Int,
    stream: Stream,
) -> None:
    work = checked_copy(gpu, Rows(target, target_pitch), Rows(source, source_pitch), width, height, kind)
    gpu.submit(stream, "MEMCPY", work)


@call("cudaMemcpyPeerAsync")
@call("cudaMemcpyPeer", stream=0)
def copy_to_peer(gpu: Gpu, target: Word, to: Device, source: Word, of: Device, size: Word, stream: Stream) -> None:
    copy(gpu, target, source, size, _WITHIN_DEVICE, stream)


@call("cudaMemcpyToSymbolAsync")
@call("cudaMemcpyToSymbol", stream=0)
def copy_to_variable(gpu: Gpu, symbol: Word, source: Word, size: Word, offset: Word, kind: Int, stream: Stream) -> None:
    copy(gpu, _within_variable(gpu, symbol, offset, size), source, size, kind, stream)


@call("cudaMemcpyFromSymbolAsync")
@call("cudaMemcpyFromSymbol", stream=0)
def copy_from_variable(
    gpu: Gpu, target: Word, symbol: Word, size: Word, offset: Word, kind: Int, stream: Stream
) -> None:
    copy(gpu, target, _within_variable(gpu, symbol, offset, size), size, kind, stream)


def _within_variable(gpu: Gpu, symbol: int, offset: int, size: int) -> int:
    block = registered.variable(gpu, symbol)
    require(
        offset + size <= block.data.size, f"{size} bytes from byte {offset} overrun a variable of {block.data.size}"
    )
    return block.address + offset


@call("cudaMemsetAsync cuMemsetD8Async", element_bytes=1)
@call("cudaMemset cuMemsetD8_v2", element_bytes=1, stream=0)
@call("cuMemsetD16Async", element_bytes=2)
@call("cuMemsetD16_v2", element_bytes=2, stream=0)
@call("cuMemsetD32Async", element_bytes=4)
@call("cuMemsetD32_v2", element_bytes=4, stream=0)
def fill(gpu: Gpu, target: Word, value: Unsigned, count: Word, stream: Stream, element_bytes: Int) -> None:
    gpu.submit(stream, "MEMSET", checked_fill(gpu, Rows(target), value, element_bytes, count, 1))


@call("cudaMemset2DAsync cuMemsetD2D8Async", element_bytes=1)
@call("cudaMemset2D cuMemsetD2D8_v2", element_bytes=1, stream=0)
@call("cuMemsetD2D16Async", element_bytes=2)
@call("cuMemsetD2D16_v2", element_bytes=2, stream=0)
@call("cuMemsetD2D32Async", element_bytes=4)
@call("cuMemsetD2D32_v2", element_bytes=4, stream=0)
def fill_rows(
    gpu: Gpu, target: Word, pitch: Word, value: Unsigned, width: Word, height: Word, stream: Stream, element_bytes: Int
) -> None:
    gpu.submit(stream, "MEMSET", checked_fill(gpu, Rows(target, pitch), value, element_bytes, width, height))


@call("cuStreamWriteValue32 cuStreamWriteValue32_v2", size=4)
@call("cuStreamWriteValue64 cuStreamWriteValue64_v2", size=8)
def write_value(gpu: Gpu, stream: Stream, target: Word, value: Word, size: Int) -> None:
    gpu.memory.holding(target, size)
    gpu.submit(stream, "MEMSET", lambda: gpu.memory.fill(target, np.uint64(value).astype(f"u{size}"), 1))
