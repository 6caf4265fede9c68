"""The CuTe kernels, compiled as a user would compile them, with tensor maps that match their TMA atoms."""

import tempfile
import warnings
from functools import cache, partial
from pathlib import Path

import numpy as np
from cutlass import AddressSpace, Float16, cute
from cutlass.cute.runtime import make_ptr

from descriptors import Swizzle, TensorMap
from tcgen05 import sim
from tests.tcgen05.sim.programs.cute_kernels import Ampere, Blackwell, Hopper
from tests.tcgen05.sim.programs.jobs import Job, integers, product, unwritten


@cache
def compiled(kind, arch, *parameters):
    kernel, pointer = kind(*parameters), make_ptr(Float16, 0, AddressSpace.gmem, assumed_align=16)
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        cute.compile(kernel, pointer, pointer, pointer, options=f"--gpu-arch {arch} --keep-ptx --dump-dir {folder}")
        return kernel, next(Path(folder).glob("*.ptx")).read_text()


def tensor_map(operand, major, rows, sharers=1):
    """CuTe moves 128-byte rows, and gives each CTA that shares a box an equal slice of its outer axis."""
    if major == "k":
        return TensorMap.for_array(operand, (rows // sharers, 64), Swizzle.B128)
    return TensorMap.for_array(operand.T.copy(), (64 // sharers, 64), Swizzle.B128)


def job(kernel, ptx, arguments):
    m, n, k = kernel.shape
    a, b, c = integers((m, k), np.float16), integers((n, k), np.float16, seed=1), unwritten((m, n), np.float16)
    shape = {"grid": kernel.grid, "block": kernel.block, "cluster": kernel.cluster, "shared_bytes": 100_000}
    return Job(ptx, partial(sim.run, args=arguments(a, b, c), **shape), c, product(a, b.T))


def blackwell(tile, major="k", paired=False, cluster=(1, 1), arch="sm_100a"):
    shape = (cluster[0] * tile[0] - 24, 2 * tile[1] - 8, 328)
    kernel, ptx = compiled(Blackwell, arch, shape, tile, major, paired, cluster)

    def arguments(a, b, c):
        a_map = tensor_map(a, major, kernel.rows, cluster[1])
        b_map = tensor_map(b, major, tile[1] // (1 + paired), cluster[0] // (1 + paired))
        return [a_map, b_map, tensor_map(c, "k", kernel.rows), bytes(32 * (1 + paired))]  # the MMA's flags, all off

    return job(kernel, ptx, arguments)


def hopper(major="k", cluster=(1, 1)):
    kernel, ptx = compiled(Hopper, "sm_90a", (128, 128, 328), (64, 64), major, cluster)
    return job(
        kernel, ptx, lambda a, b, c: [tensor_map(a, major, 64), tensor_map(b, major, 64, cluster[0]), c, bytes(1)]
    )


def ampere():
    return job(*compiled(Ampere, "sm_80", (128, 64, 128)), lambda *arrays: list(arrays))


JOBS = {
    "CuTe Blackwell": partial(blackwell, (128, 128)),
    "CuTe Blackwell M = 64, MN-major": partial(blackwell, (64, 64), "mn", arch="sm_110a"),
    "CuTe Blackwell CTA pair": partial(blackwell, (256, 128), paired=True, cluster=(2, 1)),
    "CuTe Blackwell four pairs, multicast": partial(blackwell, (128, 128), paired=True, cluster=(4, 2), arch="sm_103a"),
    "CuTe Hopper": hopper,
    "CuTe Hopper MN-major, multicast": partial(hopper, "mn", (2, 1)),
    "CuTe Ampere": ampere,
}
