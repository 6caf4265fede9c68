"""Kernels that other compilers made run exactly, with no false error."""

import re
import shutil
import subprocess

import numpy as np
import pytest

from tcgen05 import sim
from tests.tcgen05.sim.programs import cute_jobs, gluon_jobs, triton_jobs, triton_kernels

JOBS = triton_jobs.JOBS | gluon_jobs.JOBS | cute_jobs.JOBS

# What those compilers are known to emit against the ISA's letter.
KNOWN_WARNINGS = r"tcgen05\.fence|before tcgen05\.wait::ld|same bulk copy|async proxy|bits 46-48|cp in order after"

# Words in a job's name, and what its PTX must then hold, in case a compiler takes another way.
PROMISES = {
    "sm_1[01].* (fp16|bf16|M =|TMA$)|Gluon$|CuTe Blackwell": r"tcgen05\.mma",
    "A from TMEM": r"tcgen05\.mma\S* \[[^]]*\], \[",
    "pair": r"tcgen05\.mma\.cta_group::2",
    "multicast": r"tensor\S*multicast::cluster",
    "specialised": "setmaxnreg",
    "MXFP8": "kind::mxf8f6f4",
    r"\d MXFP4|NVFP4": "kind::mxf4",
    "tcgen05.cp": r"tcgen05\.cp",
    "sm_100 tf32": "kind::tf32",
    "sm_100 e[45]": "kind::f8f6f4",
    "sm_100 int8": "kind::i8",
    "on the device": r"tensormap\.replace",
    "gather": "gather4",
    "TMA reduction": r"cp\.reduce",
    "launch control": "try_cancel",
    "sm_90|Hopper|wgmma": "wgmma",
}


@pytest.mark.parametrize("name", JOBS)
def test_kernel_is_exact(name):
    job = JOBS[name]()
    assert [text for words, text in PROMISES.items() if re.search(words, name) and not re.search(text, job.ptx)] == []
    report = job.check(seed=len(name))
    assert [warning for warning in report.warnings if not re.search(KNOWN_WARNINGS, warning.message)] == []


@pytest.mark.parametrize(
    "name", ["sm_100 NVFP4", "sm_100 MXFP8", "sm_120 MXFP4", "sm_90 A from registers", "sm_80 fp16"]
)
def test_hardware_numerics_are_exact_on_small_integers_too(name):
    JOBS[name]().check(numerics="hardware")


def test_cancelled_clusters_never_start():
    started = {gluon_jobs.stealing().check(seed=seed).ctas for seed in range(8)}
    assert len(started) > 1 and max(started) < 20


def test_approximate_functions_in_a_softmax():
    x, out = np.random.default_rng(0).standard_normal((3, 300), np.float32), np.zeros((3, 300), np.float32)
    sim.run_triton(
        triton_jobs.compile_kernel(triton_kernels.softmax, 90, [x, out, 300], {"BLOCK": 512}), [x, out, 300], grid=3
    )
    np.testing.assert_allclose(out, x - np.log(np.exp(x).sum(1, keepdims=True)), rtol=1e-5)


CUDA = """
#include <cassert>
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda/barrier>
namespace cg = cooperative_groups;
struct Rule { int factor; long long offset; };
__constant__ int weights[4] = {3, 1, 4, 1};

__device__ __noinline__ int collatz(long long n, Rule rule) {
    int steps = 0;
    for (; n != 1; ++steps) n = n % 2 ? rule.factor * n + rule.offset : n / 2;
    return steps;
}

extern "C" __global__ void mixed(int* out, const int* in, int n, Rule rule) {
    __shared__ alignas(16) int staged[96];
    __shared__ int total;
    #pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    auto block = cg::this_thread_block();
    int t = threadIdx.x, history[24];
    if (t == 0) { init(&barrier, 96); total = 0; }
    block.sync();
    cuda::memcpy_async(block, staged, in, cuda::aligned_size_t<16>(sizeof staged), barrier);
    barrier.arrive_and_wait();
    int sum = cg::reduce(cg::tiled_partition<8>(block), staged[t], cg::plus<int>());
    if (staged[t] % 3 == 0) atomicAdd(&total, t);
    if (t >= n) return;
    assert(staged[t] > 0);
    for (int i = 0; i < 24; ++i) history[i] = i * t;
    int steps = t % 2 ? collatz(staged[t], rule) : -collatz(t + 1, rule);
    __syncthreads();
    out[t] = history[staged[t] % 24] + 1000 * steps + weights[t % 4] * sum + total + (int)sqrt((double)staged[t]);
}
"""


def collatz(n):
    return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("arch", ["sm_80", "sm_100a"])
def test_nvcc_with_divergence_calls_and_local_arrays(arch, tmp_path):
    (tmp_path / "mixed.cu").write_text(CUDA)
    subprocess.run(["nvcc", "-ptx", "-lineinfo", f"-arch={arch}", "mixed.cu"], cwd=tmp_path, check=True)
    x, out, t = np.random.default_rng(0).integers(1, 200, 96, np.int32), np.zeros(75, np.int32), np.arange(96)
    sim.run((tmp_path / "mixed.ptx").read_text(), [out, x, 75, np.array([3, 1]).tobytes()], grid=1, block=96)
    steps = np.array([collatz(x[i]) if i % 2 else -collatz(i + 1) for i in t])
    sums = np.tile([3, 1, 4, 1], 24) * x.reshape(-1, 8).sum(1).repeat(8)
    np.testing.assert_array_equal(
        out, (x % 24 * t + 1000 * steps + sums + t[x % 3 == 0].sum() + np.sqrt(x).astype(int))[:75]
    )
