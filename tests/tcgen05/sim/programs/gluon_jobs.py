"""The Gluon kernels, with their layouts and inputs."""

from functools import partial

import numpy as np
from triton.experimental.gluon._runtime import GluonASTSource
from triton.experimental.gluon.language import NVMMASharedLayout
from triton.experimental.gluon.language.nvidia.blackwell import TensorMemoryLayout

from tests.tcgen05.sim.programs import gluon_kernels as kernels
from tests.tcgen05.sim.programs import triton_jobs
from tests.tcgen05.sim.programs.jobs import integers, product, unwritten
from tests.tcgen05.sim.programs.triton_jobs import Tiled

job = partial(triton_jobs.job, source=GluonASTSource)


def operands(m, n, k, swizzle=128, splits=([], [], [])):
    """`splits` says how the CTAs of a cluster divide A, B and C."""
    a, b, c = integers((m, k), np.float16), integers((k, n), np.float16, seed=1), unwritten((m, n), np.float16)
    layouts = [NVMMASharedLayout(swizzle, 16, cga_layout=split) for split in splits]
    return [*map(Tiled, (a, b, c), ((m, 64), (64, n), (m, n)), layouts), k], c, product(a, b)


def one_cta(m=128, swizzle=128, a_in_tmem=False):
    args, c, expected = operands(m, 64, 200, swizzle)
    layout = TensorMemoryLayout((m, 64), 1)
    return job(
        kernels.matmul,
        100,
        args,
        {"D_LAYOUT": layout, "A_LAYOUT": layout if a_in_tmem else None, "MULTICAST": False},
        c,
        expected,
    )


def cluster(m, n, block, splits, paired, multicast):
    args, c, expected = operands(m, n, 200, splits=splits)
    constants = {"D_LAYOUT": TensorMemoryLayout(block, 1, splits[2], paired), "A_LAYOUT": None, "MULTICAST": multicast}
    return job(kernels.matmul, 100, args, constants, c, expected, num_ctas=2 ** len(splits[0]))


def specialised():
    args, c, expected = operands(128, 128, 456)
    return job(kernels.specialised_matmul, 100, args, {}, c, expected)


def async_wgmma():
    (a, b, tiled_c, k), c, expected = operands(64, 64, 192)
    return job(kernels.async_wgmma, 90, [a.array, b.array, tiled_c, k], {}, c, expected)


def stealing():
    counts = np.zeros(20, np.int32)
    return job(kernels.stealing, 100, [counts], {}, counts, np.ones(20), grid=(5, 4))


PAIR = ([[1, 0]], [[0, 1]], [[1, 0]])
JOBS = {
    "Gluon": one_cta,
    "Gluon M = 64, 32-byte swizzle": partial(one_cta, 64, 32),
    "Gluon A from TMEM": partial(one_cta, swizzle=64, a_in_tmem=True),
    "Gluon CTA pair": partial(cluster, 256, 128, (128, 128), PAIR, True, False),
    "Gluon CTA pair, M = 128": partial(cluster, 128, 128, (64, 128), PAIR, True, False),
    "Gluon multicast": partial(cluster, 256, 64, (128, 64), ([[1, 0]], [[0, 0]], [[1, 0]]), False, True),
    "Gluon two pairs, multicast": partial(
        cluster, 512, 128, (128, 128), ([[1, 0], [2, 0]], [[0, 1], [0, 0]], [[1, 0], [2, 0]]), True, True
    ),
    "Gluon warp-specialised": specialised,
    "Gluon cp.async and wgmma": async_wgmma,
    "Gluon cluster launch control": stealing,
}
