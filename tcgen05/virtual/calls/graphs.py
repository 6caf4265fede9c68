"""Whole graphs: making, inspecting and running them."""

import functools

from tcgen05.virtual.calls.arguments import OutInt, OutWord
from tcgen05.virtual.calls.table import call, call_anywhere
from tcgen05.virtual.device.errors import require
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.graphs import ExecutableGraph, Graph, Node, Work
from tcgen05.virtual.device.streams import Stream

_UPDATED, _TOPOLOGY_CHANGED = 0, 2


def run_all(gpu: Gpu, works: list[Work]) -> None:
    inner = Stream()  # a dependent launch overlaps only the graph's own kernels
    inner.destroy()
    for work in works:
        gpu.perform(inner, work)


@call_anywhere("cuGraphCreate cudaGraphCreate")
def create(gpu: Gpu, graph: OutWord) -> None:
    graph.set(Graph().handle)


@call_anywhere("cuGraphClone cudaGraphClone")
def clone(gpu: Gpu, result: OutWord, graph: Graph) -> None:
    cloned, twins = Graph(), {}
    for node, work in graph.in_order().items():
        twins[node] = cloned.add(node.kind, work, [])
    for node, twin in twins.items():
        twin.dependencies = [twins[earlier] for earlier in node.dependencies]
    cloned.owners = list(graph.owners)
    result.set(cloned.handle)


@call_anywhere("cuGraphDestroy cudaGraphDestroy")
def destroy(gpu: Gpu, graph: Graph) -> None:
    graph.destroy()


@call("cuGraphInstantiateWithFlags cuGraphInstantiateWithParams cuGraphInstantiate cuGraphInstantiate_v2")
@call("cudaGraphInstantiate cudaGraphInstantiateWithFlags cudaGraphInstantiateWithParams")
def instantiate(gpu: Gpu, executable: OutWord, graph: Graph) -> None:
    executable.set(ExecutableGraph(graph).handle)


@call("cuGraphExecUpdate_v2 cudaGraphExecUpdate")
def update(gpu: Gpu, executable: ExecutableGraph, graph: Graph, outcome: OutInt) -> None:
    work = graph.in_order()
    is_alike = _topology(list(work)) == _topology(list(executable.work))
    outcome.set(_UPDATED if is_alike else _TOPOLOGY_CHANGED)
    require(is_alike, "", "GRAPH_EXEC_UPDATE_FAILURE")  # programs try this first, and instantiate anew if it fails
    executable.work = dict(zip(executable.work, work.values(), strict=True))
    executable.owners = list(graph.owners)


def _topology(nodes: list[Node]) -> list[tuple[str, list[int | None]]]:
    positions = {node: position for position, node in enumerate(nodes)}
    return [(node.kind, [positions.get(earlier) for earlier in node.dependencies]) for node in nodes]


@call("cuGraphLaunch cudaGraphLaunch")
def launch(gpu: Gpu, executable: ExecutableGraph, stream: Stream) -> None:
    gpu.submit(stream, "GRAPH", functools.partial(run_all, gpu, list(executable.work.values())))


@call("cuGraphUpload cudaGraphUpload")
def upload(gpu: Gpu, executable: ExecutableGraph, stream: Stream) -> None:
    """This affects only speed."""


@call_anywhere("cuGraphExecDestroy cudaGraphExecDestroy")
def destroy_executable(gpu: Gpu, executable: ExecutableGraph) -> None:
    executable.destroy()
