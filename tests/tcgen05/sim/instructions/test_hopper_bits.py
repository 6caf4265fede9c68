"""The same sm_90a PTX gives the same bits in the simulator and on a Hopper GPU."""

import json

import ml_dtypes
import numpy as np
import pytest

from gemm.dispatch.heuristics import rank
from gemm.dispatch.heuristics.request import request_for
from gemm.launches import gemm_launch
from gemm.problem import Problem
from tcgen05 import sim
from tcgen05.runtime import Gpu, Kernel, Launch, Simulator
from tests.tcgen05.sim.instructions.hopper_records import CASES, RECORDS, run_case
from tests.tcgen05.sim.instructions.rig import Draw, digest

SIMULATOR = Simulator("sm_90a", numerics="hardware")
RECORDED = json.loads(RECORDS.read_text())["digests"]


@pytest.fixture
def gpu():
    if Gpu.get().arch != "sm_90a":
        pytest.skip("needs a Hopper GPU")
    return Gpu.get()


@pytest.mark.parametrize("name", CASES)
def test_the_simulator_gives_what_was_recorded(name):
    assert digest(run_case(name, SIMULATOR)) == RECORDED[name]


def test_a_store_past_the_end_of_its_rows_is_a_warning():
    name = "ragged store bf16 3 13"
    case = CASES[name](name)
    (warning,) = sim.run(case.ptx("sm_90a"), case.arguments()[0], grid=1, block=128, shared_bytes=4096).warnings
    assert (warning.kind, "the 6 bytes after each row" in warning.message) == ("out-of-bounds", True)


@pytest.mark.gpu
def test_the_gpu_gives_what_was_recorded(gpu):
    assert [name for name in CASES if digest(run_case(name, gpu)) != RECORDED[name]] == []


@pytest.mark.gpu
@pytest.mark.parametrize("shape", [(300, 520, 456), (512, 1024, 512), (16, 512, 2048), (1, 256, 1024)])
def test_our_gemms(gpu, shape):
    (m, n, k), draw, results = shape, Draw(shape), []
    a, b = draw.floats(ml_dtypes.bfloat16, m, k), draw.floats(ml_dtypes.bfloat16, n, k)
    for executor in (gpu, SIMULATOR):
        problem = Problem(a, b, np.zeros((m, n), ml_dtypes.bfloat16), None, 1.0, None)
        executor.run(gemm_launch(problem, rank(request_for(problem), gpu.arch, gpu.sm_count)[0], gpu))
        results.append(problem.out)
    assert results[0].any() and digest(results[:1]) == digest(results[1:])


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["fp16", "bf16", "fp32", "fp8e4nv"])
@pytest.mark.parametrize("tile", [(128, 64, 64), (32, 32, 32)], ids=["wgmma", "mma.sync"])
def test_tritons_gemms(gpu, dtype, tile):
    from tests.tcgen05.sim.programs import triton_jobs, triton_kernels

    draw, results = Draw(dtype), [np.zeros((128, 64), np.float32) for _ in range(2)]
    a, b = (draw.floats(triton_jobs.TYPES[dtype], rows, 256) for rows in (128, 64))
    constants = {**dict(zip(("BM", "BN", "BK"), tile, strict=True)), "A_BY_K": True, "B_BY_K": True}
    compiled = triton_jobs.compile_kernel(
        triton_kernels.pointer_matmul, 90, [a, b, results[0], 128, 64, 256], constants
    )
    kernel = Kernel.from_ptx(compiled.asm["ptx"], block=128, shared_bytes=compiled.metadata.shared)
    for executor, c in zip((gpu, SIMULATOR), results, strict=True):
        executor.run(
            Launch(kernel, (a, b, c, *np.int32([128, 64, 256]), None, None), grid=(128 // tile[0], 64 // tile[1]))
        )
    assert results[0].any() and digest(results[:1]) == digest(results[1:])
