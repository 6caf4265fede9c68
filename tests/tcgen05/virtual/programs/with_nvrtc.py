"""cuda-python with NVRTC and NumPy, and no torch. With `race`, the barrier is left out."""

import sys

import numpy as np
from cuda.core import Device, LaunchConfig, LegacyPinnedMemoryResource, Program, ProgramOptions, launch

SOURCE = """
extern "C" __global__ void reverse(int *row, int race) {
    __shared__ int staged[128];
    staged[threadIdx.x] = row[threadIdx.x];
    if (!race) __syncthreads();
    row[threadIdx.x] = staged[127 - threadIdx.x];  // the race
}
"""

device = Device()
device.set_current()
stream = device.create_stream()
kernel = Program(SOURCE, "c++", ProgramOptions(arch=f"sm_{device.arch}")).compile("cubin").get_kernel("reverse")
host, row = LegacyPinnedMemoryResource().allocate(512), device.allocate(512, stream=stream)
values = np.from_dlpack(host).view(np.int32)
values[:] = np.arange(128)
row.copy_from(host, stream=stream)

builder = stream.create_graph_builder().begin_building()
launch(builder, LaunchConfig(grid=1, block=128), kernel, row, np.int32("race" in sys.argv))
graph = builder.end_building().complete()
graph.launch(stream)
while "forever" in sys.argv:
    print("started", flush=True)
    graph.launch(stream)
row.copy_to(host, stream=stream)
stream.sync()
assert values.tolist() == list(range(128))[::-1]
print("right on", device.name)
