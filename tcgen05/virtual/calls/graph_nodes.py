"""Building a graph node by node."""

import ctypes
import functools
from ctypes import c_uint, c_uint64

from cuda.bindings import driver, runtime

from tcgen05.virtual.calls.arguments import Int, OutInt, OutWord, Word, array_at, find_kernel
from tcgen05.virtual.calls.copies import Rows, checked_copy, checked_fill
from tcgen05.virtual.calls.described_copies import checked_driver_box, checked_runtime_box
from tcgen05.virtual.calls.graph_edges import nodes_at
from tcgen05.virtual.calls.graphs import run_all
from tcgen05.virtual.calls.launches import host_work, read_arguments
from tcgen05.virtual.calls.table import call, call_anywhere
from tcgen05.virtual.device.errors import CudaError, require
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.graphs import ExecutableGraph, Graph, Node, Work
from tcgen05.virtual.device.launches import Dim3, Launch
from tcgen05.virtual.device.streams import Event


class KernelParameters(ctypes.Structure):
    """The driver's struct and the runtime's begin alike. Only the driver's has `library_kernel`."""

    _fields_ = (
        ("kernel", c_uint64),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("pointers", c_uint64),
        ("extra", c_uint64),
        ("library_kernel", c_uint64),
    )

    def launch(self, gpu: Gpu, like: Work | None = None) -> Launch:
        """The struct has no place for a launch's attributes, so a node that is changed keeps its own."""
        kernel = find_kernel(gpu, self.kernel or self.library_kernel)
        arguments = read_arguments(kernel, self.pointers, self.extra)
        kept = (like.cluster, like.is_cooperative, like.is_dependent) if isinstance(like, Launch) else ()
        return Launch(kernel, Dim3(*self.grid), Dim3(*self.block), self.shared_bytes, arguments, *kept)


@call("cuGraphAddKernelNode cuGraphAddKernelNode_v2 cudaGraphAddKernelNode")
def add_kernel(gpu: Gpu, node: OutWord, graph: Graph, after: Word, count: Word, kernel: KernelParameters) -> None:
    node.set(graph.add("KERNEL", kernel.launch(gpu), nodes_at(after, count)).handle)


@call("cudaGraphAddMemcpyNode1D")
def add_copy(
    gpu: Gpu, node: OutWord, graph: Graph, after: Word, count: Word, target: Word, source: Word, size: Word, kind: Int
) -> None:
    work = checked_copy(gpu, Rows(target), Rows(source), size, 1, kind)
    node.set(graph.add("MEMCPY", work, nodes_at(after, count)).handle)


@call("cuGraphAddMemcpyNode")
def add_driver_box(gpu: Gpu, node: OutWord, graph: Graph, after: Word, count: Word, copy: driver.CUDA_MEMCPY3D) -> None:
    node.set(graph.add("MEMCPY", checked_driver_box(gpu, copy), nodes_at(after, count)).handle)


@call("cudaGraphAddMemcpyNode")
def add_runtime_box(
    gpu: Gpu, node: OutWord, graph: Graph, after: Word, count: Word, copy: runtime.cudaMemcpy3DParms
) -> None:
    node.set(graph.add("MEMCPY", checked_runtime_box(gpu, copy), nodes_at(after, count)).handle)


@call("cuGraphAddMemsetNode cudaGraphAddMemsetNode")
def add_fill(
    gpu: Gpu, node: OutWord, graph: Graph, after: Word, count: Word, fill: driver.CUDA_MEMSET_NODE_PARAMS
) -> None:
    work = checked_fill(gpu, Rows(int(fill.dst), fill.pitch), fill.value, fill.elementSize, fill.width, fill.height)
    node.set(graph.add("MEMSET", work, nodes_at(after, count)).handle)


@call("cuGraphAddHostNode cudaGraphAddHostNode")
def add_host_function(gpu: Gpu, node: OutWord, graph: Graph, after: Word, count: Word, function_and_data: Word) -> None:
    node.set(graph.add("HOST", host_work(*array_at(function_and_data, c_uint64, 2)), nodes_at(after, count)).handle)


@call("cuGraphAddChildGraphNode cudaGraphAddChildGraphNode")
def add_child(gpu: Gpu, node: OutWord, graph: Graph, after: Word, count: Word, child: Graph) -> None:
    work = functools.partial(run_all, gpu, list(child.in_order().values()))
    graph.owners += child.owners
    node.set(graph.add("GRAPH", work, nodes_at(after, count)).handle)


@call_anywhere("cuGraphAddEmptyNode cudaGraphAddEmptyNode")
def add_empty(gpu: Gpu, node: OutWord, graph: Graph, after: Word, count: Word) -> None:
    node.set(graph.add("EMPTY", lambda: None, nodes_at(after, count)).handle)


@call("cuGraphAddEventRecordNode cudaGraphAddEventRecordNode")
def add_record(gpu: Gpu, node: OutWord, graph: Graph, after: Word, count: Word, event: Event) -> None:
    node.set(graph.add("EVENT_RECORD", functools.partial(gpu.stamp, event), nodes_at(after, count)).handle)


@call("cuGraphAddEventWaitNode cudaGraphAddEventWaitNode")
def add_wait(gpu: Gpu, node: OutWord, graph: Graph, after: Word, count: Word, event: Event) -> None:
    node.set(graph.add("WAIT_EVENT", lambda: None, nodes_at(after, count)).handle)


@call_anywhere("cuGraphNodeGetType cudaGraphNodeGetType")
def get_type(gpu: Gpu, node: Node, kind: OutInt) -> None:
    kind.set(int(getattr(driver.CUgraphNodeType, f"CU_GRAPH_NODE_TYPE_{node.kind}")))


@call("cuGraphKernelNodeGetParams cuGraphKernelNodeGetParams_v2 cudaGraphKernelNodeGetParams")
def describe_kernel(gpu: Gpu, node: Node, result: KernelParameters) -> None:
    launch = node.work
    if not isinstance(launch, Launch):
        raise CudaError("INVALID_VALUE", "the node is not a kernel that the program launched")
    values = [ctypes.create_string_buffer(argument) for argument in launch.arguments]
    pointers = (c_uint64 * len(values))(*map(ctypes.addressof, values))
    node.lent.extend((values, pointers))
    result.kernel, result.grid, result.block = launch.kernel.handle, launch.grid, launch.block
    result.shared_bytes, result.pointers, result.extra = launch.shared_bytes, ctypes.addressof(pointers), 0


@call("cuGraphKernelNodeSetParams cuGraphKernelNodeSetParams_v2 cudaGraphKernelNodeSetParams")
def change_kernel(gpu: Gpu, node: Node, kernel: KernelParameters) -> None:
    require(node.kind == "KERNEL", "the node is not a kernel")
    node.work = kernel.launch(gpu, like=node.work)


@call("cuGraphExecKernelNodeSetParams cuGraphExecKernelNodeSetParams_v2 cudaGraphExecKernelNodeSetParams")
def change_executable_kernel(gpu: Gpu, executable: ExecutableGraph, node: Node, kernel: KernelParameters) -> None:
    require(node.kind == "KERNEL" and node in executable.work, "the node is not a kernel of this graph")
    executable.work[node] = kernel.launch(gpu, like=node.work)
