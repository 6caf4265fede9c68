"""A graph's shape: listing its nodes, and listing and changing their dependencies."""

import ctypes

from tcgen05.virtual.calls.arguments import OutWord, Word, array_at, write_words
from tcgen05.virtual.calls.table import call_anywhere
from tcgen05.virtual.device.errors import require
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.graphs import Graph, Node


def nodes_at(handles: int, count: int) -> list[Node]:
    return [Node.named(handle) for handle in array_at(handles, ctypes.c_uint64, count)]


def _give(count: OutWord, *arrays: tuple[int, list[int]]) -> None:
    """Fill the arrays that the caller gave, as far as `count` says. If it gave none, it wants only their length."""
    length = len(arrays[0][1])
    for address, words in arrays:
        if address:
            length = min(length, count.get())
            write_words(address, words[:length])
    count.set(length)


def _handles(nodes: list[Node]) -> list[int]:
    return [node.handle for node in nodes]


@call_anywhere("cuGraphGetNodes cudaGraphGetNodes")
def list_nodes(gpu: Gpu, graph: Graph, handles: Word, count: OutWord) -> None:
    _give(count, (handles, _handles(graph.nodes)))


@call_anywhere("cuGraphGetRootNodes cudaGraphGetRootNodes")
def list_roots(gpu: Gpu, graph: Graph, handles: Word, count: OutWord) -> None:
    _give(count, (handles, _handles([node for node in graph.nodes if not node.dependencies])))


# An edge's data is one word, which is 0 for an ordinary dependency.
@call_anywhere("cuGraphGetEdges_v2 cudaGraphGetEdges")
@call_anywhere("cuGraphGetEdges", data=0)
def list_edges(gpu: Gpu, graph: Graph, earlier: Word, later: Word, data: Word, count: OutWord) -> None:
    firsts, seconds = ([edge[end].handle for edge in graph.edges] for end in (0, 1))
    _give(count, (earlier, firsts), (later, seconds), (data, [0] * len(firsts)))


@call_anywhere("cuGraphNodeGetDependencies_v2 cudaGraphNodeGetDependencies")
@call_anywhere("cuGraphNodeGetDependencies", data=0)
def list_dependencies(gpu: Gpu, node: Node, handles: Word, data: Word, count: OutWord) -> None:
    _give(count, (handles, _handles(node.dependencies)), (data, [0] * len(node.dependencies)))


@call_anywhere("cuGraphNodeGetDependentNodes_v2 cudaGraphNodeGetDependentNodes")
@call_anywhere("cuGraphNodeGetDependentNodes", data=0)
def list_dependents(gpu: Gpu, node: Node, handles: Word, data: Word, count: OutWord) -> None:
    dependents = [later for earlier, later in node.graph.edges if earlier is node]
    _give(count, (handles, _handles(dependents)), (data, [0] * len(dependents)))


@call_anywhere("cuGraphAddDependencies_v2 cudaGraphAddDependencies")
@call_anywhere("cuGraphAddDependencies", data=0)
def add_dependencies(gpu: Gpu, graph: Graph, earlier: Word, later: Word, data: Word, count: Word) -> None:
    for first, second in zip(nodes_at(earlier, count), nodes_at(later, count), strict=True):
        require(first.graph is graph and second.graph is graph, "a node belongs to another graph")
        require(first not in second.dependencies, "the graph has that dependency already")
        second.dependencies.append(first)


@call_anywhere("cuGraphRemoveDependencies_v2 cudaGraphRemoveDependencies")
@call_anywhere("cuGraphRemoveDependencies", data=0)
def remove_dependencies(gpu: Gpu, graph: Graph, earlier: Word, later: Word, data: Word, count: Word) -> None:
    for first, second in zip(nodes_at(earlier, count), nodes_at(later, count), strict=True):
        require((first, second) in graph.edges, "the graph has no such dependency")
        second.dependencies.remove(first)


@call_anywhere("cuGraphDestroyNode cudaGraphDestroyNode")
def remove_node(gpu: Gpu, node: Node) -> None:
    node.graph.nodes.remove(node)
    for other in node.graph.nodes:
        other.dependencies = [earlier for earlier in other.dependencies if earlier is not node]
    node.destroy()
