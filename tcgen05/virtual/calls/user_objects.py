"""User objects: a program's own resources, which live as long as it or any graph refers to them."""

import weakref

from tcgen05.virtual.calls.arguments import OutWord, Unsigned, Word
from tcgen05.virtual.calls.launches import host_work
from tcgen05.virtual.calls.table import call_anywhere
from tcgen05.virtual.device.errors import require
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.graphs import Graph
from tcgen05.virtual.device.handles import Handled

_MOVE = 1  # a flag: the graph takes the caller's references


class Resource:
    """Graphs hold this, and the program's destructor runs when the last holder has gone."""


class UserObject(Handled):
    def __init__(self, resource: Resource, references: int) -> None:
        super().__init__()
        self.resource = weakref.ref(resource)
        self.references = [resource] * references
        """The program's own."""


@call_anywhere("cuUserObjectCreate cudaUserObjectCreate")
def create(gpu: Gpu, result: OutWord, data: Word, destructor: Word, references: Unsigned) -> None:
    require(references, "a user object must begin with a reference")
    created = UserObject(resource := Resource(), references)
    for ending in (host_work(destructor, data), created.destroy):
        weakref.finalize(resource, ending).atexit = False
    result.set(created.handle)


@call_anywhere("cuUserObjectRetain cudaUserObjectRetain")
def retain(gpu: Gpu, held: UserObject, count: Unsigned) -> None:
    held.references += filter(None, [held.resource()] * count)


@call_anywhere("cuUserObjectRelease cudaUserObjectRelease")
def release(gpu: Gpu, held: UserObject, count: Unsigned) -> None:
    require(0 < count <= len(held.references), f"the program has {len(held.references)} references, not {count}")
    del held.references[:count]


@call_anywhere("cuGraphRetainUserObject cudaGraphRetainUserObject")
def give_to_graph(gpu: Gpu, graph: Graph, held: UserObject, count: Unsigned, flags: Unsigned) -> None:
    graph.owners += [held.resource()] * count
    if flags & _MOVE:
        release(gpu, held, count)


@call_anywhere("cuGraphReleaseUserObject cudaGraphReleaseUserObject")
def take_from_graph(gpu: Gpu, graph: Graph, held: UserObject, count: Unsigned) -> None:
    places = [place for place, owner in enumerate(graph.owners) if owner is held.resource()]
    require(count <= len(places), f"the graph has {len(places)} references, not {count}")
    graph.owners = [owner for place, owner in enumerate(graph.owners) if place not in places[:count]]
