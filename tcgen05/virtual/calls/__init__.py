"""CUDA's driver and runtime calls, a subject to a file. `table.py` says how a call is declared."""

from tcgen05.virtual.calls import (  # noqa: F401  (each fills in the table)
    contexts,
    copies,
    cute_runtime,
    described_copies,
    devices,
    events,
    graph_edges,
    graph_nodes,
    graphs,
    kernels,
    launches,
    memory,
    modules,
    pointers,
    pools,
    statuses,
    streams,
    tensor_maps,
    user_objects,
)
