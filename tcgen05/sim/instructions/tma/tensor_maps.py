"""Tensor maps in memory: reading one for a copy, and building and publishing one on the device."""

from __future__ import annotations

from collections import deque
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from descriptors import DescriptorError, Feature, Im2colMap, TensorMap
from descriptors.tensor_map_bits import LAYOUT, TMA_TYPES
from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.instructions.addressing import buffer_at, own_offset, shared_address
from tcgen05.sim.instructions.modifiers import SCOPES, take_space
from tcgen05.sim.instructions.tma.whole_boxes import WholeBoxes, whole_boxes
from tcgen05.sim.lanes import lowest
from tcgen05.sim.races.accesses import Access, Unit
from tcgen05.sim.races.cells import CELL_BYTES, WHOLE_CELL, Cells
from tcgen05.sim.races.clocks import Plane
from tcgen05.sim.state.cta import MapAcquire
from tcgen05.sim.state.memory import SHARED_WINDOW, Memory
from tcgen05.sim.state.warp import Warp

_BYTES = LAYOUT.bits // 8
_REMEMBERED_ACQUIRES = 8  # of each warp, which may be ahead of the one that uses the map
_USED_BYTES = 64  # the hardware reads no further; the CuTe DSL leaves the rest unwritten
_VERSION_BITS = 1 << 65  # set by the DSL's atoms, and not by the driver
ELEMENT_TYPES = (
    *("u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "f32.ftz", "f64", "bf16", "tf32", "tf32.ftz"),
    *("b4x16", "b4x16_p64", "b6x16_p32"),
)
_BY_DIMENSION = {"box_dim": "box", "global_dim": "size", "element_stride": "step", "global_stride": "stride"}
_CODED = {
    "interleave_layout": "interleave",
    "swizzle_mode": "swizzle_bytes",
    "swizzle_atomicity": "swizzle_chunk",
    "fill_mode": "oob_fill",
    "rank": "rank",
}


class DecodedMap(NamedTuple):
    map: TensorMap | Im2colMap
    boxes: WholeBoxes | None


@lru_cache(maxsize=256)
def _decode(data: bytes, arch: str) -> DecodedMap:
    data = (int.from_bytes(data, "little") & ~_VERSION_BITS).to_bytes(_BYTES, "little")
    try:
        found = Im2colMap.unpack(data) if Im2colMap.is_packed_in(data) else TensorMap.unpack(data)
    except DescriptorError as error:
        raise DescriptorError(f"the tensor map is not legal: {error}") from None
    (found.tensor if isinstance(found, Im2colMap) else found).check(arch)
    return DecodedMap(found, whole_boxes(found))


@lru_cache(maxsize=256)
def _cells(offset: int) -> Cells:
    return [(WHOLE_CELL, np.arange(offset // CELL_BYTES, (offset + _BYTES) // CELL_BYTES))]


def read_tensor_map(warp: Warp, address: int, lane: int) -> tuple[DecodedMap, Access | None]:
    """The map, and the copy's read of it if it lies where the kernel could rewrite it."""
    if constant := warp.machine.constant_maps.get(address):
        return constant, None
    buffer = warp.machine.memory.find(address, address + _BYTES)
    if buffer is None:
        raise warp.error(
            "descriptor", f"there is no tensor map at {address:#x}: it must be a parameter, or in global memory"
        )
    offset, read = address - buffer.base, None
    data = buffer.data[offset : offset + _USED_BYTES].tobytes()
    if not buffer.read_only:
        # Waiting for a bulk group shows that the thread's loads have read their maps too, as CUTLASS relies on.
        read = warp.bulk_queue(lane, "read").issue(warp, False)
        read.unit = Unit.TENSOR_MAP
        buffer.record_read(read, warp, partial(_cells, offset))
        writes = buffer.shadow.writers(_cells(offset)) if buffer.shadow else []
        _check_acquired(warp, address, data, [write for write in writes if write.known_to(warp.clock)])
    warp.machine.work.note_access(buffer, offset, _BYTES, writes=False)
    decoded = _decode(data, warp.launch.target.architecture.name)
    if buffer.read_only:
        warp.machine.constant_maps[address] = decoded
    return decoded, read


def _check_acquired(warp: Warp, address: int, data: bytes, writes: list[Access]) -> None:
    """A map that the kernel wrote must be released by its writer, and acquired in each CTA that uses it."""
    by_warp = warp.cta.map_acquires.get(address, {})
    acquires = [each for latest in by_warp.values() for each in latest if each.fence.known_to(warp.clock)]
    for write in writes:
        after = [each for each in acquires if write.known_to(each.clock)]
        released = [each for each in after if write.known_to(each.clock, Plane.TENSOR_MAP)]
        if not after:
            missing = "no fence.proxy.tensormap::generic.acquire of its address in this CTA"
        elif not released:
            missing = "no fence.proxy.tensormap::generic.release or tensormap.cp_fenceproxy before the acquire"
        elif write.actor.cta != warp.actor.cta and not any(
            each.beyond_cta and write.known_to(each.clock, Plane.TENSOR_MAP_SCOPED) for each in released
        ):
            missing = "a release or an acquire at CTA scope, although another CTA wrote it"
        else:
            _check_lanes(warp, released)
            continue
        message = f"a tensor map is used after it was written, with {missing}, so TMA may see the old one"
        if warp.cta.maps_cached.get(address, data) != data:  # this multiprocessor has the old one in its cache
            warp.log.fail(warp.error("proxy-fence", message, write.site("writes the tensor map")))
        else:
            warp.warn("proxy-fence", message, write.site("writes the tensor map"))
        break
    warp.cta.maps_cached[address] = data


def _check_lanes(warp: Warp, acquires: list[MapAcquire]) -> None:
    use = warp.access(False)
    if all(warp.by_lane.gap(each.fence, use, None, Plane.LANES) for each in acquires):
        message = "a tensor map is acquired only by other lanes than the one that uses it: put bar.warp.sync after that"
        warp.warn("proxy-fence", message, acquires[-1].fence.site("acquires the tensor map"))


def _release_planes(scope: str) -> tuple[int, ...]:
    return (Plane.TENSOR_MAP,) if scope == "cta" else (Plane.TENSOR_MAP, Plane.TENSOR_MAP_SCOPED)


@instruction("fence.proxy.tensormap::generic")
def fence(decoder: Decoder) -> Execute:
    acquires, scope = decoder.need("acquire", "release") == "acquire", decoder.need(*SCOPES)
    if not acquires:
        return lambda warp, mask: warp.proxy_fence(_release_planes(scope))
    address = decoder.address(decoder.operands(2)[0])

    def acquire(warp: Warp, mask: int) -> None:
        for lane, _ in warp.turns(mask, address.base):
            by_warp = warp.cta.map_acquires.setdefault(address.at(warp, lane), {})
            latest = by_warp.setdefault(warp.actor, deque(maxlen=_REMEMBERED_ACQUIRES))
            latest.append(MapAcquire(warp.access(False), warp.clock.copy(), scope != "cta"))
        warp.advance()

    return acquire


def _stored_bits(field: str, dimension: int, value: int) -> dict[str, int]:
    """What `tensormap.replace` puts in which of the map's fields."""
    if field == "global_address":
        return {"address": value}
    if field == "elemtype":
        element = TMA_TYPES[ELEMENT_TYPES[value % len(ELEMENT_TYPES)]]
        return {"element_code": element.stored_code, "rounds_to_tf32": int(element.rounds_to_tf32)}
    if field == "global_stride":
        return {
            name: value // LAYOUT[name].unit
            for name in (f"stride_low{dimension + 1}", f"stride_high{dimension + 1}")
            if name in LAYOUT
        }
    return {_CODED[field]: value} if field in _CODED else {f"{_BY_DIMENSION[field]}{dimension}": value - 1}


@instruction("tensormap.replace")
def replace_field(decoder: Decoder) -> Execute:
    decoder.require_target(decoder.symbols.target.has(Feature.TMA))
    decoder.need("tile")
    decoder.need("b1024")
    field, space = decoder.need("global_address", "elemtype", *_BY_DIMENSION, *_CODED), take_space(decoder)
    place, *ordinal, operand = decoder.operands(3 if field in _BY_DIMENSION else 2)
    address, new = decoder.address(place), decoder.source(operand, decoder.need("b32", "b64"))
    dimension = decoder.integer(ordinal[0]) if ordinal else 0
    if not 0 <= dimension < 5:
        raise decoder.malformed(f"there is no dimension {dimension}")

    def execute(warp: Warp, mask: int) -> None:
        for lane, _ in warp.turns(mask, address.base, new):
            where = address.at(warp, lane)
            memory: Memory
            if space == "cta" or where >= SHARED_WINDOW:
                memory, offset = warp.cta.shared, own_offset(warp, shared_address(warp, space, address, lane))
                warp.cta.shared.check_range(warp, offset, offset + _BYTES)
            else:
                memory = buffer = buffer_at(warp, where, where + _BYTES, writes=True)
                offset = where - buffer.base
            memory.record(warp.access(True), warp, _cells(offset))
            for array in (array for array in (memory.data, memory.twin) if array is not None):
                word = int.from_bytes(array[offset : offset + _BYTES].tobytes(), "little")
                for name, bits in _stored_bits(field, dimension, warp.registers[new].item(lane)).items():
                    word = word & ~LAYOUT[name].mask | bits << LAYOUT[name].low & LAYOUT[name].mask
                array[offset : offset + _BYTES] = np.frombuffer(word.to_bytes(_BYTES, "little"), np.uint8)

    return execute


@instruction("tensormap.cp_fenceproxy")
def publish(decoder: Decoder) -> Execute:
    decoder.aligned()
    for word in ("global", "shared::cta", "tensormap::generic", "release"):
        decoder.need(word)
    planes = _release_planes(decoder.need(*SCOPES))
    target, source = (decoder.address(operand) for operand in decoder.operands(3)[:2])

    def execute(warp: Warp, mask: int) -> None:
        where, offset = target.at(warp, lowest(mask)), own_offset(warp, source.at(warp, lowest(mask)))
        warp.cta.shared.check_range(warp, offset, offset + _BYTES)
        data = warp.cta.shared.read_cells(warp, warp.access(False), _cells(offset)[0][1])
        if data.twin and data.twin.value.tobytes()[:_USED_BYTES] != data.value.tobytes()[:_USED_BYTES]:
            raise warp.poison_reaches("the tensor map", data.twin.origin)
        buffer = buffer_at(warp, where, where + _BYTES, writes=True)
        buffer.record(warp.access(True), warp, _cells(where - buffer.base))
        buffer.data[where - buffer.base :][:_BYTES] = data.value.view(np.uint8)
        warp.proxy_fence(planes)

    return execute
