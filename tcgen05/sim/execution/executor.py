"""The inner loop: run one path of one warp for a while."""

from __future__ import annotations

from collections import defaultdict

from descriptors import DescriptorError
from tcgen05.sim.decode.op import EXIT, Flow, Op, Wait
from tcgen05.sim.decode.runs import Run
from tcgen05.sim.execution import paths
from tcgen05.sim.execution.loans import check_loans
from tcgen05.sim.execution.paths import Path, RunningWarp
from tcgen05.sim.findings import STUMBLES, Postponed, SimulationError, own_fault
from tcgen05.sim.lanes import ALL_LANES, differs, flags_of, joined_bytes, mask_of_bytes
from tcgen05.sim.state.warp import Warp

_HALTED = Wait(lambda: False, lambda: "stopped by an error")


def run_path(warp: RunningWarp, path: Path, budget: int) -> int:
    """Execute at most `budget` instructions, and return how many were."""
    try:
        if path.wait:
            _resume(warp, path, path.wait)
        return _run(warp, path, budget)
    except Postponed as postponed:
        warp.log.halt(postponed.error)
        path.wait = _HALTED
        return 1
    except DescriptorError as error:
        raise warp.error("descriptor", str(error)) from None
    except SimulationError as error:
        error.sites = error.sites or (warp.site(),)
        raise
    except STUMBLES as error:
        raise own_fault(error, warp.site()) from error


def _resume(warp: RunningWarp, path: Path, wait: Wait) -> None:
    warp.instruction = warp.program.code[path.pc].instruction
    path.wait = None
    path.pc += 1
    if warp.machine.timeline.is_wanted:
        warp.machine.timeline.waited(warp.actor, warp.instruction, path.waiting_since, warp.machine.steps)
    if wait.finish:
        warp.lanes = path.waiting_lanes
        wait.finish()


def _run(warp: RunningWarp, path: Path, budget: int) -> int:
    pc, active, join, image = path.pc, path.mask, path.join, warp.image
    code, runs = image.code, image.whole_warp_runs if active == ALL_LANES else image.runs
    if active != ALL_LANES:
        warp.write_temporaries()  # some lanes' runs are shorter, and pass these on in registers
    registers, twins = warp.registers, warp.twins
    executed, path.ahead = path.ahead, 0
    while executed < budget:
        if join and pc == join.pc:
            paths.arrive_at_join(warp, path, join)
            return executed + 1
        if run := runs[pc]:
            _execute_run(run, warp, active)
            pc += run.length
            executed += run.length
            continue
        executed += 1
        op = code[pc]
        warp.instruction = op.instruction
        mask = active
        if op.guard is not None:
            if op.guard in twins:
                _require_defined(warp, op.guard, active, "the guard of this instruction")
            mask &= mask_of_bytes(registers[op.guard].tobytes()) ^ op.guard_flip
            if not mask:
                pc += 1
                continue
        if op.meeting and mask != warp.alive:
            path.pc = pc
            partners = paths.gather(warp, path, op, mask)
            if partners is None:
                return executed
            if partners:
                _pass_barrier_together(warp, [path, *partners], op)
                return executed

        warp.lanes = mask
        if op.borrows:
            check_loans(warp, op, (op,))
        if twins and not twins.keys().isdisjoint(op.inputs):
            flow = _execute_on_poison(op, warp, mask)
        else:
            flow = op.execute(warp, mask)

        if flow is None:
            pc += 1
        elif type(flow) is int and mask == active and flow != EXIT:
            pc = flow
        else:
            path.pc = pc
            _redirect(warp, path, mask, flow)
            return executed
    path.pc, path.ahead = pc, executed - budget
    return budget


def _execute_run(run: Run, warp: RunningWarp, mask: int) -> None:
    if run.borrows:
        check_loans(warp, run, run.ops)
    schedule, warp.lanes = run.schedule or run.scheduled(), mask
    if warp.twins and not warp.twins.keys().isdisjoint(schedule.inputs):
        warp.write_temporaries()
        for op in run.ops:
            warp.instruction = op.instruction
            _execute_on_poison(op, warp, mask)
        return
    warp.instruction, blocks = run.last, [*schedule.pick_inputs(warp.registers)]
    if indices := schedule.indices:
        key, memo = joined_bytes(schedule.pick_key(blocks)), warp.image.memo
        if results := memo.results[indices].get(key):
            blocks += results
        else:
            memo.work_out(indices, key, blocks)
    if schedule.data:
        schedule.data.evaluate(blocks)
    if run.stores:
        warp.storing = run
        warp.image.bursts.store(warp, run.stores, schedule.pick_addresses(blocks), schedule.stored(blocks))
        warp.storing = None
    warp.evaluated[schedule] = blocks
    if mask == ALL_LANES:
        warp.replace(schedule.outputs, schedule.pick_outputs(blocks))
    else:
        warp.write_block(schedule.outputs, schedule.pick_outputs(blocks), mask)
    for each in run.work:
        warp.tally[each] += 1


def _redirect(warp: RunningWarp, path: Path, mask: int, flow: int | dict[int, int] | Wait) -> None:
    if isinstance(flow, Wait):
        path.wait, path.waiting_lanes = flow, warp.lanes
        return
    destinations = flow if isinstance(flow, dict) else {flow: mask}
    if mask != path.mask:
        destinations[path.pc + 1] = destinations.get(path.pc + 1, 0) | path.mask & ~mask
    paths.split(warp, path, destinations)
    if not warp.alive:
        warp.retire()


def _pass_barrier_together(warp: RunningWarp, group: list[Path], op: Op) -> None:
    warp.lanes = sum(path.mask for path in group)
    flow = op.execute(warp, warp.lanes)
    for path in group:
        path.missing = 0
        if isinstance(flow, Wait):
            _redirect(warp, path, path.mask, flow)
        else:
            path.pc += 1


def _execute_on_poison(op: Op, warp: Warp, mask: int) -> Flow:
    """The slow way, for an instruction that may read a poisoned register."""
    tainted = sorted(warp.twins.keys() & op.inputs)
    if tainted and op.pure:
        _execute_twice(op, warp, mask, tainted)
        return None
    for slot in tainted:
        _require_defined(warp, slot, mask, "an address or a control operand of this instruction")
    return op.execute(warp, mask)


def _execute_twice(op: Op, warp: Warp, mask: int, tainted: list[int]) -> None:
    registers, twins = warp.registers, warp.twins
    saved = {slot: registers[slot] for slot in (*tainted, *op.writes)}
    saved_twins = {slot: twins[slot] for slot in saved if slot in twins}
    for slot in tainted:
        registers[slot] = twins[slot].value
    tally, warp.tally = warp.tally, defaultdict(int)  # the instruction counts once
    op.execute(warp, mask)
    warp.tally = tally
    other_results = [registers[slot] for slot in op.writes]
    for slot, value in saved.items():
        registers[slot] = value
    twins.update(saved_twins)
    op.execute(warp, mask)
    for slot, other in zip(op.writes, other_results, strict=True):
        warp.poison(slot, other, mask, saved_twins[tainted[0]].origin)


def _require_defined(warp: Warp, slot: int, mask: int, what: str) -> None:
    twin, lanes = warp.twins[slot], flags_of(mask)
    if differs(twin.value[lanes], warp.registers[slot][lanes]):
        postponed = warp.poison_reaches(what, twin.origin)
        if warp.instruction.opcode.startswith("tcgen05") and not warp.cta.tensor_memory.allocations:
            message = "tensor memory is used, but the CTA has allocated none: execute tcgen05.alloc first"
            postponed = Postponed(warp.error("tmem", message, *postponed.error.sites[1:]))
        raise postponed
