"""`ld` and `st` in every state space, and the flags that they release and acquire."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute, Flow, SharedStore, StoreForm, Wait
from tcgen05.sim.instructions.addressing import Span, load, locate, store
from tcgen05.sim.instructions.modifiers import SCOPES, take_hints, take_space, take_vector
from tcgen05.sim.lanes import ALL_LANES, OPAQUE, SIGNED, STORAGE, WARP_SIZE, Array, flags_of
from tcgen05.sim.ptx.operands import Group, Name, Operand
from tcgen05.sim.ptx.syntax import TYPE_BITS
from tcgen05.sim.races.clocks import RELAXED
from tcgen05.sim.state.global_memory import Buffer
from tcgen05.sim.state.memory import Signal
from tcgen05.sim.state.poison import Twin
from tcgen05.sim.state.warp import Warp


class Ordering(NamedTuple):
    """The semantics and the scope of a strong operation."""

    semantics: str
    scope: str

    def acquire(self, warp: Warp, span: Span) -> None:
        signals = span.memory.signals
        if not signals:
            return
        found = {id(signal): signal for address in _addresses(span) if (signal := signals.get(address))}
        for signal in found.values():
            in_scope = _covers(self.scope, signal, warp) and _covers(signal.scope, signal, warp)
            clock = signal.clock if in_scope else signal.clock.keeping(RELAXED)
            warp.acquire(clock, self.semantics not in ("acquire", "acq_rel"), afar=signal.actor.cta != warp.actor.cta)

    def release(self, warp: Warp, span: Span, continues: bool) -> None:
        """`continues` is for a read-modify-write, which passes on the releases before it."""
        signals, relaxed = span.memory.signals, self.semantics not in ("release", "acq_rel")
        if relaxed and not warp.fences.released and isinstance(span.memory, Buffer):
            for address in () if continues else _addresses(span):
                signals.pop(address, None)
            return
        clock, scope = warp.release(relaxed), self.scope if warp.fences.released_widely or not relaxed else "cta"
        successors: dict[int, Signal] = {}
        for address, earlier in [
            (address, signals.get(address) if continues else None) for address in _addresses(span)
        ]:
            if id(earlier) not in successors:
                successors[id(earlier)] = Signal(clock.copy(), warp.actor, scope)
                if earlier:
                    successors[id(earlier)].clock.join(earlier.clock)
            signals[address] = successors[id(earlier)]


def _addresses(span: Span) -> set[int]:
    return set((span.elements * span.size).tolist())


def _covers(scope: str, signal: Signal, warp: Warp) -> bool:
    if scope == "cta":
        return signal.actor.cta == warp.actor.cta
    return scope != "cluster" or signal.actor.cluster == warp.actor.cluster


def poll(warp: Warp, span: Span, values: Array) -> Flow:
    """Rest a warp that reads the same from the same place again, until something there is written."""
    memory, version = span.memory, span.memory.version
    if not warp.is_spinning((memory, span.elements.tobytes()), values[flags_of(span.mask)].tobytes()):
        return None
    data, _ = memory.units(span.size)
    now = data.take(span.elements).tobytes()
    warp.cluster.waits_for_others |= isinstance(memory, Buffer)
    value = int.from_bytes(now[: span.size], "little")
    return Wait(
        lambda: memory.version != version and data.take(span.elements).tobytes() != now,
        lambda: f"spins on {memory.describe(int(span.elements[0]) * span.size)}, which stays {value}",
        is_poll=True,
    )


def _take_ordering(decoder: Decoder, semantics: str) -> Ordering | None:
    decoder.take("weak", "mmio")
    decoder.take("ca", "cg", "cs", "lu", "cv", "wb", "wt")
    chosen = decoder.take("volatile", "relaxed", semantics)
    return Ordering(chosen, decoder.take(*SCOPES) or "sys") if chosen else None


def _space_of(decoder: Decoder, address: Operand) -> str:
    space = take_space(decoder)
    name = address.items[0] if isinstance(address, Group) and address.items else None
    if isinstance(name, Name) and decoder.register_bits(Name(name.name)) is None:
        # A called function's parameters are local, and a variable's own space holds in generic addressing.
        storage = decoder.frame.storage(decoder.instruction.scope, name.name)
        if storage and (storage.space == "local" or space == "generic"):
            return {"local": "local", "shared": "cta", "global": "global"}.get(storage.space, "bank")
    return space


def rows_of(elements: Array, dtype: np.dtype) -> Array:
    """Each lane's opaque element, as one row for each register."""
    return np.ascontiguousarray(elements.view(dtype).reshape(WARP_SIZE, -1).T)


def gather_data(warp: Warp, slots: tuple[int, ...], bits: int) -> tuple[Array, Twin | None]:
    """A vector operand as one opaque element for each lane, with its poison."""
    twin = warp.twin_block(slots)
    return _elements(bits, warp.read_block(slots)), twin and Twin(_elements(bits, twin.value), twin.origin)


def _elements(bits: int, rows: Array) -> Array:
    return rows.astype(STORAGE[bits], copy=False).T.ravel().view(OPAQUE[bits // 8 * len(rows)])


@cache
def _arranger(bits: int) -> Callable[[Array], Array]:
    return partial(_elements, bits)


@instruction("ld", "ldu")
def load_registers(decoder: Decoder) -> Execute:
    decoder.take("nc")
    ordering, (type_, count, size) = _take_ordering(decoder, "acquire"), take_vector(decoder)
    target, place, *_ = decoder.operands(2 + take_hints(decoder))
    space, address = _space_of(decoder, place), decoder.address(place)
    slots = decoder.destinations(target, type_, count, wider=True)
    element = (SIGNED if type_[0] == "s" else STORAGE)[TYPE_BITS[type_]]
    widths = [STORAGE[decoder.symbols.bits[slot]] for slot in slots]
    if len(set(widths)) > 1:
        raise decoder.unsupported("its registers differ in width")

    def rows(elements: Array) -> Array:
        return rows_of(elements, element).astype(widths[0], copy=False)

    def execute(warp: Warp, mask: int) -> Flow:
        for span in locate(warp, space, address, mask, size, writes=False):
            values, twin = load(warp, span, warp.access(False, ordering is not None))
            warp.write_block(slots, rows(values), span.mask, twin and Twin(rows(twin.value), twin.origin))
            if ordering:
                ordering.acquire(warp, span)
        return poll(warp, span, values) if ordering else None

    def load_parameter(warp: Warp, mask: int) -> None:
        """Every warp of the launch finds the same."""
        if (found := warp.machine.parameters_read.get(source)) is None:
            (span,) = locate(warp, space, address, mask, size, writes=False)
            found = warp.machine.parameters_read[source] = list(rows(load(warp, span, warp.access(False)).value))
        warp.write_block(slots, found, mask)

    source, is_fixed = decoder.instruction, space == "bank" and address.base in decoder.symbols.addresses
    return load_parameter if is_fixed and not ordering else execute


@instruction("st")
def store_registers(decoder: Decoder) -> Execute:
    ordering, (type_, count, size) = _take_ordering(decoder, "release"), take_vector(decoder)
    place, source, *_ = decoder.operands(2 + take_hints(decoder))
    space, address = _space_of(decoder, place), decoder.address(place)
    slots = decoder.data(source, type_, count, wider=True)
    if space == "cta" and not ordering:
        storage = STORAGE[decoder.symbols.bits[slots[0]]]
        form = StoreForm(count, storage, size, ALL_LANES, "store", _arranger(TYPE_BITS[type_]))
        decoder.op.store = SharedStore(decoder.instruction, address.base, address.offset, slots, form)

    def execute(warp: Warp, mask: int) -> None:
        values, twin = gather_data(warp, slots, TYPE_BITS[type_])
        for span in locate(warp, space, address, mask, size, writes=True):
            store(warp, span, warp.access(True, ordering is not None), values, twin)
            if ordering:
                ordering.release(warp, span, continues=False)

    return execute
