"""`st.async` and `red.async`: a few bytes for another CTA, which complete on its mbarrier."""

from __future__ import annotations

from descriptors import Feature
from tcgen05.sim.decode.decoder import Decoder, instruction
from tcgen05.sim.decode.op import Execute
from tcgen05.sim.instructions.addressing import locate, store
from tcgen05.sim.instructions.memory.atomics import REDUCTIONS, reduction, update
from tcgen05.sim.instructions.memory.load_store import gather_data
from tcgen05.sim.instructions.modifiers import SCOPES, take_space, take_vector
from tcgen05.sim.instructions.sync.mbarriers import barrier_at
from tcgen05.sim.lanes import STORAGE, WARP_SIZE
from tcgen05.sim.ptx.syntax import TYPE_BITS
from tcgen05.sim.races.accesses import Unit
from tcgen05.sim.state.mbarrier import Copy
from tcgen05.sim.state.warp import Warp


@instruction("st.async", "red.async")
def store_async(decoder: Decoder) -> Execute:
    decoder.require_target(decoder.symbols.target.has(Feature.CLUSTERS))
    decoder.need("mbarrier::complete_tx::bytes")
    decoder.take("weak", "relaxed")
    decoder.take(*SCOPES)
    space, (type_, count, size) = take_space(decoder), take_vector(decoder)
    function = reduction(decoder.need(*REDUCTIONS), type_) if decoder.name == "red.async" else None
    place, source, barrier_place = decoder.operands(3)
    address, slots, signal = decoder.address(place), decoder.data(source, type_, count), decoder.address(barrier_place)

    def execute(warp: Warp, mask: int) -> None:
        if not warp.launch.explicit_cluster:
            raise warp.error("cluster", f"{decoder.name} traps in a launch without a cluster: launch with one")
        values, twin = gather_data(warp, slots, TYPE_BITS[type_])
        for lane, lanes in warp.turns(mask, signal.base):
            barrier = barrier_at(warp, space, signal, lane)
            owner, access = warp.cluster.ctas[barrier.home.rank], barrier.access(warp, True, Unit.ASYNC_STORE)
            access.strong = function is not None
            for span in locate(warp, space, address, lanes, size, writes=True):
                if span.memory is not owner.shared:
                    raise warp.error(
                        "cluster", f"the data and its mbarrier must be in one CTA, but it signals {barrier}"
                    )
                if function:
                    update(
                        warp, span, access, function, [values.view(STORAGE[TYPE_BITS[type_]]).reshape(WARP_SIZE, -1)]
                    )
                else:
                    store(warp, span, access, values, twin)
            owner.life.must_outlive[barrier.agent] = access
            barrier.start_copy(warp, Copy(size * lanes.bit_count(), [access], warp.release()))

    return execute
