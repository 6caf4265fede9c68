"""Cluster launch control: a running cluster takes over the work of one that has not started."""

from __future__ import annotations

import numpy as np

from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.instructions.addressing import own_offset, shared_address
from tcgen05.sim.instructions.modifiers import take_space
from tcgen05.sim.instructions.tma.bulk_copies import cell_range, deliver
from tcgen05.sim.lanes import WARP_SIZE
from tcgen05.sim.races.cells import CELL
from tcgen05.sim.state.poison import Fetched
from tcgen05.sim.state.warp import Warp


@instruction("clusterlaunchcontrol.try_cancel")
def try_cancel(decoder: Decoder) -> Execute:
    """The response is laid out as a GB300 gives it: x, y | z << 16, and 1 for success."""
    decoder.require_target(decoder.symbols.target.generation >= 10)
    for word in ("async", "mbarrier::complete_tx::bytes", "b128"):
        decoder.need(word)
    space, to_all = take_space(decoder), decoder.take("multicast::cluster::all")
    response, signal = (decoder.address(operand) for operand in decoder.operands(2))

    def execute(warp: Warp, mask: int) -> None:
        if mask & (mask - 1):
            raise warp.error("divergence", f"{mask.bit_count()} lanes each try to cancel a cluster: elect one")
        lane = mask.bit_length() - 1
        if (failure := warp.cta.failed_cancel) and failure.known_to(warp.clock):
            message = "try_cancel is issued after the CTA has seen one fail, which the ISA leaves undefined"
            warp.log.fail(warp.error("cluster", f"{message}: stop at the first failure", failure.site("fails")))
        number = None if failure else warp.machine.cancel_a_cluster()
        x, y, z = (2, 0, 0) if number is None else warp.launch.first_cta(number)
        data = np.array([x, y | z << 16, number is not None, 0], np.uint32).view(CELL)
        offset, barrier = (own_offset(warp, shared_address(warp, space, place, lane)) for place in (response, signal))
        warp.cta.shared.check_range(warp, offset, offset + data.nbytes)
        for cta in warp.cluster.ctas if to_all else [warp.cta]:
            receiver = (cta, cta.mbarriers.find(warp, barrier))
            write = deliver(warp, receiver, cell_range(warp, offset, data.nbytes), Fetched(data))
            cta.failed_cancel = cta.failed_cancel or (write if number is None else None)

    return execute


@instruction("clusterlaunchcontrol.query_cancel")
def query_cancel(decoder: Decoder) -> Execute:
    decoder.need("b128")
    if decoder.take("is_canceled"):
        return decoder.elementwise(lambda answer: answer.view(np.uint32)[2::4] == 1, decoder.need("pred"), "b128")
    axis = decoder.need("get_first_ctaid", *(f"get_first_ctaid::{axis}" for axis in "xyz")).partition("::")[2]
    count, (target, operand) = decoder.take_count("v", 4), decoder.operands(2)
    answer, slots = decoder.source(operand, "b128"), decoder.destinations(target, decoder.need("b32"), count)
    first = "xyz".index(axis or "x")
    decoder.op.pure = True

    def execute(warp: Warp, mask: int) -> None:
        x, yz, _, zero = warp.registers[answer].view(np.uint32).reshape(WARP_SIZE, 4).T
        warp.write_block(slots, np.array([x, yz & 0xFFFF, yz >> 16, zero])[first : first + count], mask)

    return execute
