"""Every architecture gets a kernel of its own that fits it, and every family keeps fp32's range."""

import itertools
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemm
from descriptors import ARCHITECTURES, Architecture, DescriptorError, architecture
from gemm.dispatch.heuristics import Request, rank, stock_configs
from gemm.kernels.configs import Fusion
from gemm.launches import compile_config, gemm_launch
from gemm.problem import Problem
from gemm.problem.views import operand_access
from tcgen05.runtime import Simulator
from tests.conftest import StrictSimulator
from tests.gemm.kernels.variants import SWEEP
from tests.gemm.operands import guarded_result, small_integers

# From NVIDIA's table of compute capabilities: the target, and the KiB of shared memory that one CTA may have.
CHIPS = {
    (8, 0): ("sm_80", 163),
    (8, 6): ("sm_86", 99),
    (8, 7): ("sm_87", 163),
    (8, 9): ("sm_89", 99),
    (9, 0): ("sm_90a", 227),
    (10, 0): ("sm_100a", 227),
    (10, 3): ("sm_103a", 227),
    (11, 0): ("sm_110a", 227),
    (12, 0): ("sm_120a", 99),
    (12, 1): ("sm_121a", 99),
}


@pytest.mark.parametrize("capability", CHIPS, ids=str)
def test_each_chip_has_its_own_target_and_limit(capability):
    arch, kib = CHIPS[capability]
    assert Architecture.for_capability(*capability).name == arch
    assert all(cfg.arch == arch and cfg.plan.nbytes <= kib * 1024 for cfg in stock_configs(arch, "bf16"))
    for m in (1, 20, 40, 70, 300) if SWEEP else (70,):
        a, b = small_integers((m, 72)), small_integers((40, 72), seed=1)
        result = gemm.matmul(a, b.T, backend="sim", arch=arch)
        np.testing.assert_array_equal(result, (a.astype(np.float32) @ b.T.astype(np.float32)).astype(a.dtype))
        cfg = rank(Request(m, 40, 72), arch, Simulator().sm_count)[0].config
        assert architecture(re.search(r"\.target (\w+)", compile_config(cfg).ptx)[1]).name == arch


def test_an_unknown_chip_is_a_clear_error():
    with pytest.raises(DescriptorError, match=r"7\.5.*8\.0"):
        Architecture.for_capability(7, 5)
    with pytest.raises(ValueError, match=r"sm_130a.*sm_80"):
        gemm.matmul(small_integers((8, 8)), small_integers((8, 8)), backend="sim", arch="sm_130a")


@pytest.mark.parametrize("arch", [row.name for row in ARCHITECTURES if not row.has_wgmma])
def test_every_layout_has_choices_that_fit(arch):
    for m, a_major, b_major, result in itertools.product((1, 50, 5000), ("k", "mn"), ("k", "mn"), ("f16", "f32")):
        choices = rank(Request(m, 3000, 1000, "f16", a_major, b_major, Fusion(result)), arch, 100)
        assert choices and all(choice.config.plan.free_bytes >= 0 for choice in choices)


@pytest.mark.parametrize(
    ("arch", "dtype"), [("sm_80", "bf16"), ("sm_120a", "bf16"), ("sm_100a", "bf16"), ("sm_100a", "nvfp4")]
)
@pytest.mark.parametrize(("n", "k"), [(4096, 4096), (256, 7168), (14336, 4096)])
def test_rows_up_to_512_take_a_handful_of_stock_kernels(arch, dtype, n, k):
    stock = stock_configs(arch, dtype)
    requests = (Request(m, n, k, dtype, fusion=stock[0].fusion) for m in (*range(1, 70, 3), *range(70, 513, 26)))
    used = {rank(request, arch, 148)[0].config for request in requests}
    assert len(used) <= 6 and used <= set(stock)


def test_a_bundles_last_kernel_takes_any_strides(ampere):
    """It is the last choice for operands that TMA cannot take."""
    choice = rank(Request(9, 9, 9, a_alignment=8), ampere.arch, 4)[-1]
    assert choice.config in stock_configs(ampere.arch, "bf16")
    a, b = small_integers((2, 150, 140))[::-1, ::-2, 1::2], np.broadcast_to(small_integers((70, 1)), (2, 70, 70))
    with guarded_result(choice.config, a, b) as rest:
        ampere.run(gemm_launch(Problem(a, b, *rest), choice, ampere))
    with guarded_result(choice.config, a[..., :0], b[..., :0]) as rest:
        ampere.run(gemm_launch(Problem(a[..., :0], b[..., :0], *rest), choice, ampere))


@settings(max_examples=200)
@given(
    st.integers(1, 5),
    st.integers(1, 20),
    st.integers(0, 9),
    st.integers(0, 8),
    st.sampled_from([1, 2, -1]),
    st.booleans(),
)
def test_operand_access_is_the_widest_that_every_line_allows(rows, columns, gap, start, step, transposed):
    lines = np.zeros((rows, start + 2 * columns + gap), np.float16)[:, start:][:, ::step][:, :columns]
    operand = lines.T if transposed else lines
    major, size = operand_access(operand)
    lines = operand if major == "k" else operand.T
    contiguous = lines.shape[1] == 1 or lines.strides[1] == 2
    allowed = [s for s in (16, 8, 4) if contiguous and all(line.ctypes.data % s == 0 for line in lines)]
    assert size == max(allowed, default=2) or (size == 8 and lines.strides[0] < 2 * lines.shape[1])


def mel_problem(frames):
    """A power spectrum that falls by 10 orders of magnitude, and triangular filters whose gains fall by 8."""
    bins, edges = np.arange(256), 255 * (np.geomspace(1, 12, 42) - 1) / 11
    rising, falling = (
        (bins - edges[:-2, None]) / np.diff(edges)[:-1, None],
        (edges[2:, None] - bins) / np.diff(edges)[1:, None],
    )
    filters = np.maximum(0, np.minimum(rising, falling)) * np.geomspace(1e3, 1e-6, 40)[:, None]
    power = np.geomspace(3e4, 3e-7, 256) * np.random.default_rng(0).uniform(0.5, 2, (frames, 256))
    return power.astype(np.float16), filters.astype(np.float16)


@pytest.mark.parametrize(("arch", "frames"), [("sm_80", 70), ("sm_120a", 70), ("sm_100a", 70), ("sm_100a", 9)])
def test_small_values_survive_beside_large_ones(arch, frames):
    """With the tensor core's own truncating arithmetic."""
    power, filters = mel_problem(frames)
    expected, out = power.astype(np.float64) @ filters.T.astype(np.float64), np.empty((frames, 40), np.float32)
    assert expected.max() / expected.min() > 1e17
    simulator = StrictSimulator(arch, numerics="hardware")
    choices = rank(Request(frames, 40, 256, "f16", fusion=Fusion("f32")), arch, simulator.sm_count)
    choice = next(choice for choice in choices if hasattr(choice.config, "tile_k"))
    simulator.run(gemm_launch(Problem(power, filters, out), choice, simulator))
    np.testing.assert_allclose(out, expected, rtol=1e-4)
