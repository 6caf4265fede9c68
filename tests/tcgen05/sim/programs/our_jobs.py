"""This project's own GEMM kernels, as jobs."""

import ml_dtypes

from gemm.kernels.configs import BlackwellConfig, HopperConfig
from gemm.launches import Choice, gemm_launch
from gemm.problem import Problem
from tcgen05 import sim
from tcgen05.runtime import Simulator
from tests.tcgen05.sim.programs.jobs import Job, integers, product, unwritten


def job(config, m, n, k):
    a, b = integers((m, k), ml_dtypes.bfloat16), integers((n, k), ml_dtypes.bfloat16, seed=1)
    out = unwritten((m, n), ml_dtypes.bfloat16)
    launch = gemm_launch(Problem(a, b, out, None, 1.0, None), Choice(config), Simulator(config.arch, sm_count=2))
    shape = {"grid": launch.grid, "block": launch.kernel.block, "cluster": launch.cluster}

    def run(ptx, **options):
        return sim.run(ptx, launch.args, shared_bytes=launch.kernel.shared_bytes, **shape, **options)

    return Job(launch.kernel.ptx, run, out, product(a, b.T))


def blackwell():
    """Each CTA laps both of its rings."""
    return job(BlackwellConfig(tile_n=64), 384, 128, 448)


def hopper():
    return job(HopperConfig(tile_n=64, cluster_m=2), 256, 192, 448)
