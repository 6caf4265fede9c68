"""`GemmRunner` on a GPU, real or virtual, from the bundle that TCGEN05_BUNDLE names or a small one built here."""

import os

import pytest
from typer.testing import CliRunner

import gemm
from gemm.cli import app
from tcgen05.runtime import Gpu
from tests.gemm.on_gpu import captured, exact, integers, sized, torch

pytestmark = pytest.mark.gpu(or_virtual=True)

BUILD = ["--dtype", "fp16", "--no-stock", *sized([], ["--jobs", "1"])]


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    if not (folder := os.environ.get("TCGEN05_BUNDLE")):
        folder = str(tmp_path_factory.mktemp("bundle"))
        CliRunner().invoke(app, ["build", "--arch", Gpu.get().arch, "--out", folder, *BUILD])
    runner = gemm.GemmRunner(folder)
    assert runner.load_kernel_module(), runner.reason
    return runner


@pytest.mark.parametrize("shape", [(1, 512, 512), (300, 264, 128), (33, 77, 1001)], ids=str)
def test_every_variant_is_right_eagerly_and_in_a_graph(runner, shape):
    m, n, k = (min(size, sized(size, 64 + size % 8)) for size in shape)
    a, b, bias, plain, biased, activated = (
        integers(*size, dtype=torch.float16) for size in ((m, k), (n, k), (n,), *[(m, n)] * 3)
    )
    wide, inputs = plain.float(), (a.data_ptr(), b.data_ptr())

    def run():
        rest = m, n, k, torch.cuda.current_stream().cuda_stream
        assert runner.run(*inputs, plain.data_ptr(), *rest), runner.reason
        assert runner.run_fp16_in_fp32_out(*inputs, wide.data_ptr(), *rest), runner.reason
        assert runner.run_bias(*inputs, biased.data_ptr(), bias.data_ptr(), *rest), runner.reason
        assert runner.run_bias_silu(*inputs, activated.data_ptr(), bias.data_ptr(), *rest), runner.reason

    for action in (run, captured(run)[0].replay):
        a.neg_()
        action()
        assert torch.equal(plain, exact(a, b.T))
        assert torch.equal(wide, exact(a, b.T, dtype=torch.float32))
        assert torch.equal(biased, exact(a, b.T, bias))
        expected = torch.nn.functional.silu(exact(a, b.T, bias, torch.float32))
        torch.testing.assert_close(activated.float(), expected, rtol=2**-10, atol=2e-3)


def test_unloading_leaves_matmul_alone_and_can_be_undone(runner):
    a, b, c = (integers(64, 64, dtype=torch.float16) for _ in range(3))
    expected = gemm.matmul(a, b.T)
    assert runner.unload_kernel_module()
    assert torch.equal(gemm.matmul(a, b.T), expected)
    assert runner.load_kernel_module()
    assert runner.run(a.data_ptr(), b.data_ptr(), c.data_ptr(), 64, 64, 64, 0)
    assert torch.equal(c, expected)
