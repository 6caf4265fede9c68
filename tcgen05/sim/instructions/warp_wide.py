"""Instructions that exchange values between the lanes of a warp."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial, reduce

import numpy as np

from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute, Formula, Nature
from tcgen05.sim.instructions.scalar.bitwise import LOGIC
from tcgen05.sim.instructions.scalar.floating import pick_float
from tcgen05.sim.instructions.scalar.integer import dtype_of
from tcgen05.sim.lanes import ALL_LANES, WARP_SIZE, Array, common_value, flags_of, lowest, mask_of, splat
from tcgen05.sim.numerics.formats import F32
from tcgen05.sim.state.warp import Warp


def _teams(warp: Warp, members: int, mask: int) -> list[int]:
    """The active lanes, grouped by the member mask that they pass."""
    if common_value(warp.registers[members].tobytes()) == ALL_LANES:
        return [mask]
    teams = warp.lane_groups(mask, members)
    for lane, lanes in teams:
        if outsiders := lanes & ~warp.registers[members].item(lane):
            raise warp.error("divergence", f"lanes {outsiders:#010x} execute this but are not in its member mask")
    return [lanes for _, lanes in teams]


@lru_cache(maxsize=1024)
def _shuffle_sources(mode: str, lanes: bytes, limits: bytes) -> tuple[Array, Array]:
    b, c = (np.frombuffer(operand, np.uint32).astype(np.int64) for operand in (lanes, limits))
    b, segment, lane = b & 31, c >> 8 & 31, np.arange(len(b)) % WARP_SIZE  # a run may pass several warps' worth
    edge = lane & segment | c & 31 & ~segment
    source = {"up": lane - b, "down": lane + b, "bfly": lane ^ b, "idx": lane & segment | b & ~segment}[mode]
    valid = source >= edge if mode == "up" else source <= edge
    return np.arange(len(b)) + np.where(valid, source - lane, 0), valid


def _shuffled(mode: str, a: Array, b: Array, c: Array) -> Array:
    return a.take(_shuffle_sources(mode, b.tobytes(), c.tobytes())[0])


def _is_everyone(decoder: Decoder, members: int) -> bool:
    return decoder.symbols.constants.get(members, 0) & ALL_LANES == ALL_LANES


@instruction("shfl.sync")
def shuffle(decoder: Decoder) -> Execute:
    mode, type_ = decoder.need("up", "down", "bfly", "idx"), decoder.need("b32")
    targets, *operands, member_mask = decoder.operands(5)
    a, b, c = (decoder.source(operand, type_) for operand in operands)
    members, (value, flag) = decoder.member_mask(member_mask), decoder.pair(targets)
    d, p = decoder.destination(value, type_), decoder.destination(flag, "pred")
    decoder.op.pure = True
    if _is_everyone(decoder, members) and not decoder.symbols.is_register(p):
        decoder.op.whole_warp = True
        decoder.op.formulas = (Formula(partial(_shuffled, mode), d, (a, b, c), ("shfl", mode), Nature.FLOAT),)

    def execute(warp: Warp, mask: int) -> None:
        _teams(warp, members, mask)
        sources, valid = _shuffle_sources(mode, warp.registers[b].tobytes(), warp.registers[c].tobytes())
        warp.write(d, warp.registers[a].take(sources), mask)
        warp.write(p, valid, mask)

    return execute


@instruction("vote.sync")
def vote(decoder: Decoder) -> Execute:
    tallies: dict[str, Callable[[int, int], int]] = {
        "all": lambda ayes, team: ayes == team,
        "any": lambda ayes, team: ayes != 0,
        "uni": lambda ayes, team: ayes in (0, team),
        "ballot": lambda ayes, team: ayes,
    }
    mode = decoder.need(*tallies)
    type_ = decoder.need("b32" if mode == "ballot" else "pred")
    target, operand, member_mask = decoder.operands(3)
    (a, negated), members = decoder.condition(operand), decoder.member_mask(member_mask)
    d = decoder.destination(target, type_)
    decoder.op.pure = True

    def execute(warp: Warp, mask: int) -> None:
        ayes = mask_of(warp.registers[a]) ^ ALL_LANES * negated
        for team in _teams(warp, members, mask):
            warp.write(d, splat(tallies[mode](ayes & team, team), decoder.symbols.bits[d]), team)

    return execute


@instruction("match")
def match_values(decoder: Decoder) -> Execute:
    decoder.need("sync")
    mode, type_ = decoder.need("any", "all"), decoder.need("b32", "b64")
    targets, operand, member_mask = decoder.operands(3)
    a, members, (lanes, flag) = decoder.source(operand, type_), decoder.member_mask(member_mask), decoder.pair(targets)
    d, p = decoder.destination(lanes, "b32"), decoder.destination(flag, "pred")

    def execute(warp: Warp, mask: int) -> None:
        for team in _teams(warp, members, mask):
            for _, alike in warp.lane_groups(team, a):
                warp.write(d, splat(alike if mode == "any" or alike == team else 0, 32), alike)
                warp.write(p, splat(alike == team, 1), alike)

    return execute


@instruction("redux.sync")
def reduce_lanes(decoder: Decoder) -> Execute:
    functions = {"add": np.add, "min": np.minimum, "max": np.maximum, **LOGIC}
    type_ = decoder.need("u32", "s32", "b32", "f32")
    name = decoder.need("min", "max") if type_ == "f32" else decoder.need(*functions)
    magnitude, keeps_nan = (type_ == "f32" and bool(decoder.take(word)) for word in ("abs", "NaN"))
    target, operand, member_mask = decoder.operands(3)
    a, members, d = decoder.source(operand, type_), decoder.member_mask(member_mask), decoder.destination(target, type_)
    decoder.op.pure = True

    def combine(codes: Array) -> int:
        if type_ != "f32":
            return int(functions[name].reduce(codes.view(dtype_of(type_))))
        values = F32.decode(codes & 0x7FFFFFFF if magnitude else codes).astype(np.float64)
        return int(F32.encode(reduce(pick_float(name, keeps_nan), values[:, None]))[0])

    def execute(warp: Warp, mask: int) -> None:
        values = warp.registers[a]
        for team in _teams(warp, members, mask):
            warp.write(d, splat(combine(values[flags_of(team)]), 32), team)

    return execute


@instruction("activemask")
def active_mask(decoder: Decoder) -> Execute:
    d = decoder.destination(decoder.operands(1)[0], decoder.need("b32"))
    return lambda warp, mask: warp.write(d, splat(mask, 32), mask)


@instruction("elect.sync")
def elect(decoder: Decoder) -> Execute:
    """The ISA lets any lane win; hardware picks the lowest."""
    decoder.require_target(decoder.symbols.target.generation >= 9)
    targets, member_mask = decoder.operands(2)
    members, (lane, flag) = decoder.member_mask(member_mask), decoder.pair(targets)
    d, p = decoder.destination(lane, "b32"), decoder.destination(flag, "pred")
    if _is_everyone(decoder, members):
        decoder.op.whole_warp = True
        decoder.op.formulas = (
            Formula(np.zeros_like, d, (members,), "elected lane"),
            Formula(lambda everyone: np.arange(len(everyone)) % WARP_SIZE == 0, p, (members,), "is elected"),
        )

    def execute(warp: Warp, mask: int) -> None:
        for team in _teams(warp, members, mask):
            warp.write(d, splat(lowest(team), 32), team)
            warp.write(p, flags_of(team & -team), team)

    return execute
