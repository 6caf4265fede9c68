"""Hopper's `wgmma`. Each warp of a warpgroup computes its own 16 rows, and they complete together."""

from __future__ import annotations

from functools import lru_cache, partial

import numpy as np

from descriptors import Feature
from tcgen05.sim.counters import Work
from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute, Flow, Wait
from tcgen05.sim.instructions.checks import require_whole_warp
from tcgen05.sim.instructions.tensor_cores.matrices import matrix_form
from tcgen05.sim.instructions.tensor_cores.mma_sync import take_shape
from tcgen05.sim.instructions.tensor_cores.wgmma_fence import Issue, Operands
from tcgen05.sim.lanes import ALL_LANES, Array
from tcgen05.sim.numerics.fragments import accumulator_matrix, accumulator_registers, expand_fragment, operand_rows
from tcgen05.sim.numerics.tensor_core import HOPPER, HOPPER_FP8, Mma, Sums, decode_elements
from tcgen05.sim.ptx.operands import Group
from tcgen05.sim.races.accesses import Access
from tcgen05.sim.races.queues import Queue, Warpgroup
from tcgen05.sim.state.poison import Fetched, on_both
from tcgen05.sim.state.registers import Loan, RegisterFile
from tcgen05.sim.state.warp import Warp

_ROWS = 16  # of D, in each warp
_INPUT_BITS = {"f16": 16, "bf16": 16, "tf32": 32, "e4m3": 8, "e5m2": 8, "s8": 8, "u8": 8}


def _start(decoder: Decoder) -> None:
    decoder.require_target(decoder.symbols.target.has(Feature.WGMMA))
    decoder.aligned()


def _place(warp: Warp) -> tuple[Warpgroup, Queue]:
    number, member = divmod(warp.index, Warpgroup.SIZE)
    if (group := warp.cta.warpgroups.get(number)) is None:
        if (number + 1) * Warpgroup.SIZE > warp.launch.warps:
            raise warp.error(
                "divergence", f"wgmma needs four whole warps, but the CTA has {warp.launch.threads} threads"
            )
        group = warp.cta.warpgroups[number] = Warpgroup(warp.cluster.agenda.new_agent())
    return group, group.queues[member]


def _take_mma(decoder: Decoder) -> tuple[Mma, int, int]:
    """The arithmetic, N and K."""
    sparse, (m, n, k) = bool(decoder.take("sp")), take_shape(decoder)
    d, a, b = decoder.need("f32", "f16", "s32"), decoder.need(*_INPUT_BITS), decoder.need(*_INPUT_BITS)
    bits = _INPUT_BITS[a]
    types_agree = bits == _INPUT_BITS[b] and len({type_[0] in "su" for type_ in (d, a, b)}) == 1
    if not (types_agree and m == 64 and n in range(8, 257, 8) and k * bits == 256 * (1 + sparse)):
        raise decoder.malformed("wgmma has no such shape for these types")
    adder = HOPPER_FP8 if bits == 8 else HOPPER
    return Mma(a, b, d, adder, saturate=bool(decoder.take("satfinite")), sparse=sparse), n, k


class _Accumulator:
    """The registers of D. While wgmmas follow each other, the sums stay in their loan as a matrix."""

    def __init__(self, slots: tuple[int, ...], type_: str) -> None:
        self.slots, self.lent, self.packed = slots, frozenset(slots), type_ == "f16"

    def update(self, warp: Warp, access: Access, mma: Mma, a: Fetched, b: Fetched, accumulates: bool) -> None:
        for loan in warp.loans:
            if loan.slots is self.lent and loan.sums is not None:
                if accumulates and not (a.twin or b.twin) and mma.adds_in_place(warp.machine.numerics):
                    loan.source = access
                    return loan.sums.add(a.value, b.value)
                addend: Fetched | None = Fetched(loan.sums.settled())
                warp.loans.remove(loan)
                break
        else:
            warp.take_back(self.lent)
            addend = warp.fetch(self.slots).map(self._as_matrix) if accumulates else None
        result = on_both(partial(mma.__call__, warp.machine.numerics), a, b, addend if accumulates else None)
        if result.twin or (warp.twins and not self.lent.isdisjoint(warp.twins)):
            rows, twin = result.map(accumulator_registers)
            warp.write_block(self.slots, rows, ALL_LANES, twin)
        sums = None if result.twin else Sums(result.value)
        return warp.loans.append(Loan(self.lent, access, True, sums, self._unpack))

    def _as_matrix(self, registers: Array) -> Array:
        return accumulator_matrix(registers, _ROWS, self.packed)

    def _unpack(self, warp: RegisterFile, sums: Array) -> None:
        warp.replace(self.slots, accumulator_registers(sums))


_accumulator = lru_cache(maxsize=1024)(_Accumulator)


def _lend_a(warp: Warp, slots: frozenset[int], access: Access) -> None:
    for loan in [loan for loan in warp.loans if not loan.slots.isdisjoint(slots)]:
        if loan.written:
            message = "a wgmma takes as A an accumulator that another may still be writing: wgmma.wait_group first"
            warp.log.fail(warp.error("race", message, loan.source.site("writes the register")))
            warp.settle(loan)
        elif loan.slots == slots:
            warp.loans.remove(loan)
    warp.loans.append(Loan(slots, access, written=False))


@instruction("wgmma.mma_async")
def multiply(decoder: Decoder) -> Execute:
    _start(decoder)
    mma, n, k = _take_mma(decoder)
    bits, stored_k = _INPUT_BITS[mma.a], k // (1 + mma.sparse)

    # The last operands are the two signs, for floats; then the transposes of what is in shared memory, for 16 bits.
    a_in_registers = isinstance(decoder.operands(4, 10)[1], Group)
    options = 0 if mma.d == "s32" else 2 if bits != 16 else 4 - a_in_registers
    target, a_operand, b_operand, *rest = decoder.operands(4 + 2 * mma.sparse + options)
    metadata = (decoder.source(rest.pop(0), "b32"), decoder.integer(rest.pop(0))) if mma.sparse else None
    count = n // (4 if mma.d == "f16" else 2)
    decoder.data(target, "b32", count)
    d = decoder.destinations(target, "b32", count)
    a = decoder.data(a_operand, "b32", 4) if a_in_registers else (decoder.source(a_operand, "b64"),)
    b, accumulates = decoder.source(b_operand, "b64"), decoder.source(rest.pop(0), "pred")
    flags = [decoder.integer(operand) for operand in rest]
    negates = flags[:2].count(-1) == 1
    transpose_a, transpose_b = map(bool, [0, 0, *flags[2:]][-2:])
    a_forms = [
        matrix_form("A", range(first, first + _ROWS), stored_k, bits, transpose_a, mma.a)
        for first in range(0, Warpgroup.SIZE * _ROWS, _ROWS)
    ]
    b_form, accumulator = matrix_form("B", range(n), k, bits, transpose_b, mma.b), _accumulator(d, mma.d)
    lent_a = frozenset(filter(decoder.symbols.is_register, a if a_in_registers else ()))
    work = Work(tensor_core_instructions=1, tensor_core_flops=2 * 64 * n * k)
    issue = Issue(decoder.instruction, Operands(accumulator.lent, lent_a, f"n{n}k{k}"))
    decoder.op.lends = (*d, *lent_a)

    def execute(warp: Warp, mask: int) -> None:
        if mask != ALL_LANES or count >= warp.register_budget:
            require_whole_warp(warp, mask)
            warp.require_registers(count)
        queue, member, adds = _place(warp)[1], warp.index % Warpgroup.SIZE, bool(warp.uniform(accumulates, mask))
        issue.check_fenced(warp, adds)
        if not member:
            warp.tally[warp.instruction, work] += 1
        access = queue.issue(warp, False)
        if a_in_registers:
            _lend_a(warp, lent_a, access)
            left = warp.fetch(a).map(lambda block: decode_elements(operand_rows(block, _ROWS), mma.a))
        else:
            left = a_forms[member].read(warp, warp.cta, access, warp.uniform(a[0], mask))
        right = b_form.read(warp, warp.cta, access, warp.uniform(b, mask))
        if metadata:
            words, warn = warp.registers[metadata[0]], partial(warp.warn, "descriptor")
            left = left.map(lambda stored: expand_fragment(stored, words, metadata[1], mma.a, bits, warn))
        if negates:
            left = left.map(np.negative)
        accumulator.update(warp, access, mma, left, right, adds)

    return execute


@instruction("wgmma.fence")
def fence(decoder: Decoder) -> Execute:
    _start(decoder)

    def execute(warp: Warp, mask: int) -> None:
        _place(warp)
        warp.since_wgmma_fence = {}

    return execute


@instruction("wgmma.commit_group")
def commit(decoder: Decoder) -> Execute:
    _start(decoder)
    return lambda warp, mask: _place(warp)[1].commit(mask)


@instruction("wgmma.wait_group")
def wait(decoder: Decoder) -> Execute:
    _start(decoder)
    pending = decoder.integer(decoder.operands(1)[0])

    def execute(warp: Warp, mask: int) -> Flow:
        group, queue = _place(warp)
        tick = queue.finished_leaving(pending, mask)
        return Wait(
            partial(group.have_all_issued, tick),
            lambda: "waits for a wgmma that another warp of its warpgroup has not issued",
            lambda: warp.complete(queue.agent, tick),
        )

    return execute
