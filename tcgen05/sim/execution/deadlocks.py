"""Says what every warp of a stuck launch is waiting for."""

from __future__ import annotations

from operator import attrgetter

from tcgen05.sim.decode.op import Cause
from tcgen05.sim.execution.clusters import ClusterRunner
from tcgen05.sim.findings import Kind, SimulationError
from tcgen05.sim.state.warp import Warp

_MAX_BLOCKED_LISTED = 12
_TELLING_WORDS = ("tensor memory", "registers", "bytes missing", "mbarrier")


def deadlock(clusters: list[ClusterRunner]) -> SimulationError:
    """Warps that wait alike are listed once."""
    machine, code = clusters[0].machine, clusters[0].warps[0].program.code
    kind: Kind = "deadlock"
    causes: list[Cause] = []
    blocked: dict[tuple[int, str], list[Warp]] = {}
    for warp in (warp for cluster in clusters for warp in cluster.warps):
        for path in warp.paths:
            reason = path.wait.describe() if path.wait else f"waits for its lanes {path.missing:#010x}"
            machine.timeline.waited(warp.actor, code[path.pc].instruction, path.waiting_since, machine.steps, reason)
            blocked.setdefault((path.pc, reason), []).append(warp)
            if cause := path.wait and path.wait.cause and path.wait.cause():
                causes.append(cause)
            kind = path.wait.kind if path.wait and path.wait.kind != "deadlock" else kind
    # Warps at CTA and cluster barriers are usually only waiting for the ones that are really stuck.
    ordered = sorted(blocked.items(), key=lambda item: [word not in item[0][1] for word in _TELLING_WORDS])
    sites = [
        warps[0].actor.site(code[pc].instruction, reason + (f" (as do {len(warps) - 1} more)" if warps[1:] else ""))
        for (pc, reason), warps in ordered[:_MAX_BLOCKED_LISTED]
    ]
    message = "no warp can go on, and no asynchronous work is left to finish"
    if causes:
        message = f"{min(causes, key=attrgetter('rank')).text}. So {message}"
    if waiting := machine.clusters_waiting if clusters[0].waits_for_others else 0:
        message += f"; {waiting} more clusters cannot start until one of the {len(clusters)} resident ones ends"
    return SimulationError(kind, message, *sites)
