"""Streams, graphs, threads, processes and faults on a GPU. The virtual one runs what needs no timing."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gemm
from tcgen05.runtime import DeviceArray, Gpu, Kernel, Launch
from tests.gemm.on_gpu import captured, exact, integers, sized, torch

pytestmark = pytest.mark.gpu

BUSY = 200_000_000  # clock cycles: about a tenth of a second
LONG_K, WIDTH = sized((16384, 256), (2048, 32))

# Lets the next kernel start, idles for 200 microseconds, and only then fills `count` words.
LATE_WRITER = """
.version 8.0
.target sm_90
.address_size 64
.visible .entry late(.param .u64 out, .param .u32 count, .param .u32 value) {
    .reg .b32 %r<3>;
    .reg .b64 %rd<4>;
    .reg .pred %p;
    griddepcontrol.launch_dependents;
    mov.u64 %rd1, %globaltimer;
    add.u64 %rd1, %rd1, 200000;
IDLE:
    mov.u64 %rd2, %globaltimer;
    setp.lt.u64 %p, %rd2, %rd1;
    @%p bra IDLE;
    ld.param.u64 %rd0, [out];
    ld.param.u32 %r1, [count];
    ld.param.u32 %r2, [value];
    mov.u32 %r0, %tid.x;
FILL:
    mad.wide.u32 %rd3, %r0, 4, %rd0;
    setp.lt.u32 %p, %r0, %r1;
    @%p st.global.u32 [%rd3], %r2;
    add.u32 %r0, %r0, 128;
    @%p bra FILL;
    ret;
}
"""


def test_work_goes_on_the_current_stream_and_the_host_does_not_wait(backend):
    a, b = integers(64, 256), integers(256, 128)
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        stream.wait_stream(torch.cuda.default_stream())
        gemm.matmul(a, b, backend=backend)
        a.neg_()
        torch.cuda._sleep(BUSY)
        a.neg_()
        result = gemm.matmul(a, b, backend=backend)
        assert not stream.query()
    stream.synchronize()
    assert torch.equal(result, exact(a, b))


def test_a_given_stream_waits_for_inputs_from_the_current_one(backend):
    a, b, other = integers(64, 256), integers(256, 128), torch.cuda.Stream()
    gemm.matmul(a, b, backend=backend, stream=other)
    a.neg_()
    torch.cuda._sleep(BUSY)
    a.neg_()
    result = gemm.matmul(a, b, backend=backend, stream=other)
    other.synchronize()
    assert torch.equal(result, exact(a, b))


@pytest.mark.gpu(or_virtual=True)
def test_a_captured_split_k_call_outlives_a_larger_one(backend):
    a, b = (torch.randn(rows, LONG_K, dtype=torch.bfloat16, device="cuda") for rows in (16, WIDTH))
    graph, result = captured(lambda: gemm.matmul(a, b.T, backend=backend))  # planned during the capture
    graph.replay()
    first = result.clone()
    torch.testing.assert_close(first, exact(a, b.T), rtol=2**-7, atol=0.05)
    larger = sized((512, 65536), (64, 4096))
    gemm.matmul(integers(*larger), integers(*larger).T, backend=backend)
    bystanders = [torch.zeros(2**20, device="cuda") for _ in range(16)]
    result.zero_()
    graph.replay()
    assert torch.equal(result, first)
    assert not any(tensor.any() for tensor in bystanders)


@pytest.mark.gpu(or_virtual=True)
def test_a_graph_with_a_copy_and_a_separate_epilogue_follows_its_inputs(backend):
    size = sized(1024, 64)
    a, b, bias = integers(size, 2 * size + 2)[:, ::2], integers(size + 1, size), integers(size, dtype=torch.float32)
    graph, result = captured(lambda: gemm.matmul(a, b, bias=bias, activation="relu", backend=backend))
    for _ in range(2):
        a.copy_(integers(*a.shape))
        graph.replay()
        assert torch.equal(result, exact(a, b, bias).relu())


@pytest.mark.gpu(or_virtual=True)
def test_threads_on_their_own_streams_share_a_split_k_plan(backend):
    pairs = [(integers(16, LONG_K), integers(WIDTH, LONG_K).T) for _ in range(4)]
    torch.cuda.synchronize()

    def mistakes(pair):
        with torch.cuda.stream(torch.cuda.Stream()):
            results = torch.stack([gemm.matmul(*pair, backend=backend) for _ in range(sized(200, 2))])
            return int((results != exact(*pair)).sum())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(mistakes, pairs)) == [0] * 4


@pytest.mark.gpu(or_virtual=True)
@pytest.mark.parametrize("m", [1, 8, 64, 512])
def test_a_dependent_launch_sees_what_the_kernel_before_writes_late(m):
    gpu = Gpu.get()
    if gpu.capability < (9, 0):
        pytest.skip("needs dependent launch")
    n, k = sized((1024, 2048), (64, 64))
    inputs, b = integers(m * k + n), integers(n, k).T
    a, bias = inputs[:-n].view(m, k), inputs[-n:]
    ones = np.uint32(0x3F803F80)
    fill = Launch(Kernel.from_ptx(LATE_WRITER, block=128), [DeviceArray.of(inputs), np.uint32(len(inputs) // 2), ones])
    for _ in range(sized(3, 1)):  # the first loads both kernels, which hides any race
        inputs.zero_()
        gpu.run(fill)
        result = gemm.matmul(a, b, bias=bias, activation="silu", pdl=True, backend="generated")
        assert inputs.min() == 1
        assert torch.equal(result, gemm.matmul(a, b, bias=bias, activation="silu", backend="generated"))


def python(code):
    return subprocess.Popen([sys.executable, "-c", code], text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


@pytest.mark.gpu(or_virtual=True)
def test_a_fault_surfaces_at_the_next_call_and_names_the_launch():
    errors = python("""
import time, ml_dtypes, numpy as np, gemm
from tcgen05.runtime import DeviceArray
a, b, out = (DeviceArray(i << 40, (256, 256), (512, 2), np.dtype(ml_dtypes.bfloat16)) for i in (1, 2, 3))
for _ in range(100):
    gemm.matmul(a, b.mT, out=out)
    time.sleep(0.05)
""").communicate(timeout=120)[1]
    assert "DriverError: CUDA_ERROR_ILLEGAL" in errors
    assert "newest first, were: gemm.kernels." in errors


def test_each_process_of_a_distributed_job_multiplies_its_shard(tmp_path):
    code = """
import torch, torch.distributed as dist, gemm
torch.cuda.set_device({rank} % torch.cuda.device_count())
dist.init_process_group("gloo", "file://{store}", rank={rank}, world_size=2)
torch.manual_seed(0)
a, b = (torch.randint(-3, 4, (128, 512)).to("cuda", torch.bfloat16) for _ in range(2))
part = gemm.matmul(a.chunk(2, 1)[{rank}], b.chunk(2, 1)[{rank}].T, out_dtype=torch.float32)
dist.all_reduce(part)
print(torch.equal(part, a.float() @ b.float().T))
"""
    ranks = [python(code.format(rank=rank, store=tmp_path / "store")) for rank in range(2)]
    outputs = [process.communicate(timeout=120) for process in ranks]
    assert [out.split()[-1:] for out, _ in outputs] == [["True"]] * 2, outputs
