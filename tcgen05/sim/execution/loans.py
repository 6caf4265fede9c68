"""Instructions that use a register which a wgmma or a tcgen05.ld is still working on."""

from __future__ import annotations

from collections.abc import Sequence

from tcgen05.sim.decode.op import Op
from tcgen05.sim.decode.runs import Run
from tcgen05.sim.races.accesses import Unit
from tcgen05.sim.state.registers import Loan
from tcgen05.sim.state.warp import Warp


def check_loans(warp: Warp, step: Op | Run, ops: Sequence[Op]) -> None:
    """Before the `ops` of a step execute."""
    if warp.since_wgmma_fence is not None:
        warp.since_wgmma_fence.pop(step, None)
        warp.since_wgmma_fence[step] = None
    for loan in warp.loans:
        if not loan.slots.isdisjoint(step.borrows):
            break
    else:
        return
    for op in ops:
        if op.copies and _passes_on(warp, op):
            continue
        if op.borrows and (loans := [loan for loan in warp.loans if not loan.slots.isdisjoint(op.borrows)]):
            warp.instruction = op.instruction
            _borrow(warp, op, loans)
            if not warp.loans:
                return


def _passes_on(warp: Warp, op: Op) -> bool:
    """The commonest case, quickly: a move out of the one loan, or past it, into registers that are not lent."""
    loan = warp.loans[0]
    if len(warp.loans) > 1 or loan.sums is not None or not loan.slots.isdisjoint(op.writes):
        return False
    if loan.written and not loan.slots.isdisjoint(op.reads):
        loan.slots = loan.slots.union(op.writes)
    return True


def _borrow(warp: Warp, op: Op, loans: list[Loan]) -> None:
    for loan in loans:
        warp.settle(loan)
    read = [loan for loan in loans if loan.written and not loan.slots.isdisjoint(op.reads)]
    latest = max(read, key=lambda loan: loan.source.tick, default=None)
    if latest and not op.copies:
        _use_early(warp, latest)
    for loan in (loan for loan in loans if loan.source.unit is Unit.WGMMA and not latest):
        overwrites = not loan.slots.isdisjoint(op.writes)
        if overwrites or not op.copies:
            message = (
                f"a register of {'the accumulator' if loan.written else 'A'} is {'written' if overwrites else 'read'} "
                "while a wgmma that uses it is in flight: commit its group and wgmma.wait_group first"
            )
            warp.warn("race", message, loan.source.site("uses the register"))
    warp.take_back(frozenset(op.writes))
    if latest and op.copies:  # the assembler renames registers rather than copy them, so a move passes the wait on
        latest.slots |= op.borrows.intersection(op.writes)
        if latest not in warp.loans:
            warp.loans.append(latest)


def _use_early(warp: Warp, loan: Loan) -> None:
    source = loan.source
    if source.unit is Unit.WGMMA:
        message = "an accumulator is read while a wgmma may still be writing it: commit its group and wait for it first"
        warp.log.fail(warp.error("race", message, source.site("writes the register")))
    else:  # hardware holds the instruction back until the load has finished
        message = "a register is used before tcgen05.wait::ld has waited for its load"
        warp.warn("tmem", message, source.site("loads the register"))
    warp.complete(source.agent, source.tick)
