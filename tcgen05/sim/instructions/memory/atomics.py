"""`atom` and `red`, and the reductions that bulk copies share with them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute, Flow
from tcgen05.sim.instructions.addressing import Span, locate, note
from tcgen05.sim.instructions.memory.load_store import Ordering, poll, rows_of
from tcgen05.sim.instructions.modifiers import SCOPES, take_hints, take_space, take_vector
from tcgen05.sim.instructions.scalar.bitwise import LOGIC
from tcgen05.sim.instructions.scalar.floating import FLOATS, format_of, on_elements, operation, pick_float
from tcgen05.sim.instructions.scalar.integer import typed
from tcgen05.sim.lanes import STORAGE, WARP_SIZE, Array, differs, lanes_of
from tcgen05.sim.numerics.formats import F32
from tcgen05.sim.ptx.syntax import TYPE_BITS
from tcgen05.sim.races.accesses import Access
from tcgen05.sim.state.global_memory import Buffer
from tcgen05.sim.state.warp import Warp

_INTEGER_REDUCTIONS: dict[str, Callable[..., Array]] = {
    **LOGIC,
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}
REDUCTIONS = tuple(_INTEGER_REDUCTIONS)


def _exchange(old: Array, new: Array) -> Array:
    return new


def _compare_and_swap(old: Array, expected: Array, new: Array) -> Array:
    return np.where(old == expected, new, old)


def reduction(name: str, type_: str, flush: bool = False) -> Callable[..., Array] | None:
    """The new bit patterns from the old ones and the operands; None if the type has no such operation."""
    if name == "exch":
        return _exchange
    if name == "cas":
        return _compare_and_swap
    if type_ not in FLOATS:
        return typed(_INTEGER_REDUCTIONS[name], type_) if type_[0] in "bus" and TYPE_BITS[type_] <= 64 else None
    if name not in ("add", "min", "max"):
        return None
    format_ = format_of(type_)
    combine = operation(name, format_, "rn") if name == "add" else pick_float(name, keeps_nan=False)
    return on_elements(lambda a, b: format_.encode(combine(format_.decode(a), format_.decode(b))), type_, flush)


def update(warp: Warp, span: Span, access: Access, function: Callable[..., Array], operands: list[Array]) -> Array:
    """Apply `function` lane by lane to (lanes, elements) operands, and return what each lane found."""
    memory, dtype = span.memory, operands[0].dtype
    if isinstance(memory, Buffer) and function is not _exchange and (origin := memory.unwritten(warp, span.cells())):
        warp.poison_escapes("an atomic operation", origin)
    note(warp, span, access, "atomic")
    memory.record(access, warp, span.cells())
    data, twin = memory.units(span.size)
    if twin is not None and differs(twin.take(span.elements), data.take(span.elements)):
        warp.poison_escapes("an atomic operation", memory.origin_of_poison(warp, span.cells()))
    found, lanes = data.take(span.elements), list(lanes_of(span.mask))
    for turn in [[lane] for lane in lanes] if span.pattern.overlaps else [lanes]:
        places = span.elements[turn]
        found[turn] = data[places]
        new = function(found[turn].view(dtype), *[operand[turn].ravel() for operand in operands])
        data[places] = new.view(data.dtype)
    if twin is not None:
        twin[span.elements] = data[span.elements]
    return found


@instruction("atom", "red")
def atomic(decoder: Decoder) -> Execute:
    ordering = Ordering(decoder.take("relaxed", "acquire", "release", "acq_rel"), decoder.take(*SCOPES) or "gpu")
    space = take_space(decoder)
    name = decoder.need(*REDUCTIONS, "exch", "cas")
    type_, count, size = take_vector(decoder)
    decoder.take("noftz")
    # Only a float32 addition in global memory flushes subnormals.
    in_shared, in_global = (reduction(name, type_, flush and type_ == F32.name) for flush in (False, True))
    if in_shared is None or in_global is None:
        raise decoder.unsupported(f".{name} does not take a .{type_}")
    returns, inputs = decoder.name == "atom", 2 if name == "cas" else 1
    operands = decoder.operands(returns + 1 + inputs + take_hints(decoder))
    address, storage = decoder.address(operands[returns]), STORAGE[TYPE_BITS[type_]]
    sources = [
        [decoder.source(item, type_) for item in decoder.vector(operand, count)]
        for operand in operands[returns + 1 :][:inputs]
    ]
    targets = decoder.destinations(operands[0], type_, count) if returns else ()

    def execute(warp: Warp, mask: int) -> Flow:
        values = [warp.read_block(slots).T.reshape(WARP_SIZE, count) for slots in sources]
        for span in locate(warp, space, address, mask, size, writes=True):
            if returns:
                ordering.acquire(warp, span)
            function = in_global if span.memory.twin is None else in_shared
            found = update(warp, span, warp.access(True, strong=True), function, values)
            ordering.release(warp, span, continues=True)
            if returns:
                warp.write_block(targets, rows_of(found, storage), span.mask)
        return poll(warp, span, found) if returns else None

    return execute
