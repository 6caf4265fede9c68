"""Graphs of work."""

import graphlib
from collections.abc import Callable, Iterable
from typing import Literal

from tcgen05.virtual.device.errors import CudaError
from tcgen05.virtual.device.handles import Handled
from tcgen05.virtual.device.launches import Launch

Work = Launch | Callable[[], object]
NodeType = Literal[
    "KERNEL", "MEMCPY", "MEMSET", "HOST", "GRAPH", "EMPTY", "EVENT_RECORD", "WAIT_EVENT", "MEM_ALLOC", "MEM_FREE"
]


class Node(Handled):
    def __init__(self, graph: "Graph", kind: NodeType, work: Work, dependencies: Iterable["Node"]) -> None:
        super().__init__()
        self.graph, self.kind, self.work, self.dependencies = graph, kind, work, list(dependencies)
        self.lent: list[object] = []
        """Memory that the program was given pointers to, which lasts as long as the node."""


class Graph(Handled):
    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.owners: list[object] = []
        """Whatever must live as long as the graph may run."""

    def add(self, kind: NodeType, work: Work, dependencies: Iterable[Node]) -> Node:
        self.nodes.append(Node(self, kind, work, dependencies))
        return self.nodes[-1]

    @property
    def edges(self) -> list[tuple[Node, Node]]:
        return [(earlier, node) for node in self.nodes for earlier in node.dependencies]

    def in_order(self) -> dict[Node, Work]:
        """Each node's present work, after that of the nodes that it depends on."""
        try:
            sorter = graphlib.TopologicalSorter({node: node.dependencies for node in self.nodes})
            return {node: node.work for node in sorter.static_order()}
        except graphlib.CycleError:
            raise CudaError("INVALID_VALUE", "the graph's dependencies form a cycle") from None

    def destroy(self) -> None:
        for node in self.nodes:
            node.destroy()
        self.nodes, self.owners = [], []
        super().destroy()


class ExecutableGraph(Handled):
    """A graph as it was when it was instantiated."""

    def __init__(self, graph: Graph) -> None:
        self.work, self.owners = graph.in_order(), list(graph.owners)
        super().__init__()
