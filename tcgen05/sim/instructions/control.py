"""Branches, the end of a thread, and the hints that change nothing here."""

from __future__ import annotations

from descriptors import Feature
from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import EXIT, Cause, Execute, Flow, Wait
from tcgen05.sim.lanes import splat
from tcgen05.sim.ptx.operands import Name, Operand
from tcgen05.sim.state.warp import Warp


def _label(decoder: Decoder, name: str) -> int:
    position = decoder.frame.label(decoder.instruction.scope, name)
    if position is None:
        raise decoder.malformed(f"the label {name} is not defined")
    return position


def _name(decoder: Decoder, operand: Operand) -> str:
    if not isinstance(operand, Name):
        raise decoder.malformed("expected a label")
    return operand.name


def _jump(decoder: Decoder, target: int) -> Execute:
    decoder.take("uni")
    decoder.op.targets, decoder.op.falls_through = (target,), False
    return lambda warp, mask: target


@instruction("bra")
def branch(decoder: Decoder) -> Execute:
    return _jump(decoder, _label(decoder, _name(decoder, decoder.operands(1)[0])))


@instruction("ret", "exit")
def leave(decoder: Decoder) -> Execute:
    decoder.operands(0)
    frame = decoder.frame
    return _jump(decoder, EXIT if decoder.name == "exit" or frame.function.is_entry else frame.positions[-1])


@instruction("brx.idx")
def indexed_branch(decoder: Decoder) -> Execute:
    decoder.take("uni")
    index_operand, table = decoder.operands(2)
    index, name = decoder.source(index_operand, "u32"), _name(decoder, table)
    labels = next((s.branch_tables[name] for s in decoder.instruction.scope.chain() if name in s.branch_tables), None)
    if not labels:
        raise decoder.malformed(f"{name} is not a list of .branchtargets")
    targets = tuple(_label(decoder, label) for label in labels)
    decoder.op.targets, decoder.op.falls_through = targets, False

    def execute(warp: Warp, mask: int) -> Flow:
        destinations: dict[int, int] = {}
        for lane, lanes in warp.lane_groups(mask, index):
            choice = warp.registers[index].item(lane)
            if choice >= len(targets):
                raise warp.error("out-of-bounds", f"the branch index {choice} is beyond its {len(targets)} targets")
            destinations[targets[choice]] = destinations.get(targets[choice], 0) | lanes
        return destinations

    return execute


@instruction("trap", "brkpt")
def trap(decoder: Decoder) -> Execute:
    decoder.op.falls_through = False

    def execute(warp: Warp, mask: int) -> None:
        raise warp.error("launch", f"the kernel traps in lanes {mask:#010x}, which makes the launch fail")

    return execute


@instruction(
    "nop", "nanosleep", "pmevent", "prefetch", "prefetchu", "applypriority", "discard", "cp.async.bulk.prefetch"
)
def hint(decoder: Decoder) -> Execute:
    decoder.modifiers.clear()
    return lambda warp, mask: None


@instruction("griddepcontrol")
def dependent_launch(decoder: Decoder) -> Execute:
    decoder.require_target(decoder.symbols.target.generation >= 9)
    if decoder.need("wait", "launch_dependents") == "wait":
        return lambda warp, mask: warp.clock.learn(warp.cluster.previous_grid, 1)
    return lambda warp, mask: None


@instruction("createpolicy")
def create_policy(decoder: Decoder) -> Execute:
    decoder.modifiers.clear()
    d = decoder.destination(decoder.operands(1, 4)[0], "b64")
    return lambda warp, mask: warp.write(d, splat(0, 64), mask)


@instruction("setmaxnreg")
def set_register_budget(decoder: Decoder) -> Execute:
    decoder.require_target(decoder.symbols.target.has(Feature.TMA))
    decoder.aligned()
    decoder.need("u32")
    growing, count = decoder.need("inc", "dec") == "inc", decoder.integer(decoder.operands(1)[0])
    if count % 8 or not 24 <= count <= 256:
        raise decoder.malformed(f"{count} must be a multiple of 8 from 24 to 256")
    if growing:
        decoder.symbols.register_requests.add(count)

    def execute(warp: Warp, mask: int) -> Flow:
        cta, extra = warp.cta, count - warp.register_budget
        earlier = cta.register_budgets[warp.index]

        def trade() -> None:
            cta.free_registers -= extra
            warp.register_budget = count

        if not growing and extra > 0:
            message = f"setmaxnreg.dec cannot raise a thread's {warp.register_budget} registers to {count}"
            warp.warn("launch", f"{message}: check .maxnreg and .minnctapersm, which set how many it starts with")
        if growing and extra < 0 and earlier:  # before the first, the assembler may have given it fewer
            message = f"setmaxnreg.inc cannot lower a thread's {warp.register_budget} registers to {count}"
            warp.warn("launch", f"{message}: use setmaxnreg.dec")
        earlier.append((count, warp.site()))
        if not growing or extra <= 0:
            trade()
            return None
        wanted = f"waits for {extra} more registers for each thread, which no other warp has given back"
        cause = Cause(
            0,
            f"setmaxnreg.inc asks for {count} registers, and the CTA has too few: its threads start with "
            f"{warp.launch.registers_per_thread} each, which the block's size, .maxnreg and .minnctapersm decide",
        )
        return Wait(lambda: cta.free_registers >= extra, lambda: wanted, trade, cause=lambda: cause)

    return execute
