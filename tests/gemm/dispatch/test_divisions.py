"""Products in several launches: slices of K, and a head of whole waves before the rest."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemm
from descriptors.integers import ceil_div
from gemm import reference
from gemm.dispatch.divisions import Division, Head
from gemm.dispatch.heuristics import Request, engines
from gemm.kernels.configs import ConfigError, Fusion, HopperConfig, Sm100Config
from gemm.launches import Choice
from gemm.problem import Problem
from gemm.problem.formats import kernel_format
from tests.gemm.operands import GUARD, aligned, guarded_result, small_integers
from tests.gemm.products import Product

FUSED = Fusion("bf16", scaled=True, bias="f32", activation="relu")


def check(executor, division, m, n, k):
    a, b = aligned(small_integers((m, k))), aligned(small_integers((n, k), seed=1))
    with guarded_result(HopperConfig(fusion=FUSED), a, b) as rest:
        problem = Problem(a, b, *rest)
        shape = division.partials_shape(problem)
        partials = shape and np.full(shape, np.nan, np.float32)
        executor.run(*(launch for launch, _ in division.launches(problem, partials, executor, pdl=False)))


def sliced(config):
    return Choice(replace(config, sliced=True, fusion=Fusion("f32")))


@pytest.mark.parametrize(("m", "n", "k", "slices"), [(70, 40, 1000, 3), (5, 21, 64 * 37 + 3, 37)])
def test_slices_on_hopper(hopper, m, n, k, slices):
    check(hopper, Division(sliced(HopperConfig(tile_m=64, tile_n=32, tma_store=n % 4 == 0)), slices), m, n, k)


def test_slices_on_blackwell(blackwell):
    check(blackwell, Division(sliced(Sm100Config(arch=blackwell.arch, tile_n=128)), 5), 130, 72, 700)


@pytest.mark.parametrize("axis", ["rows", "columns"])
@pytest.mark.parametrize("slices", [1, 2])
def test_a_head_and_the_rest_cover_the_result(hopper, axis, slices):
    tile = HopperConfig(tile_m=64, tile_n=32, fusion=FUSED)
    check(
        hopper,
        Division(sliced(tile) if slices > 1 else Choice(tile), slices, Head(Choice(tile), axis, 64)),
        70,
        88,
        200,
    )


@pytest.mark.parametrize(("axis", "extent"), [("rows", 64), ("columns", 128)])
@pytest.mark.parametrize("formats", [("fp8_1x128", "fp8_128x128"), ("fp8_tensor", "fp8_row")], ids=["blocks", "rows"])
def test_fp8s_scales_are_divided_with_its_elements(hopper, formats, axis, extent):
    a, b = map(kernel_format, formats)
    tile = HopperConfig(dtype=a, b_dtype=b, tile_m=64, tile_n=64, tile_k=128, fusion=FUSED)
    division = Division(sliced(tile), 2, Head(Choice(tile), axis, extent))
    Product(70, 136, 400, formats, FUSED).run_kernel(hopper, division)


def test_a_head_that_ends_within_a_block_of_scales_is_refused(hopper):
    tile = HopperConfig(dtype="fp8_1x128", b_dtype="fp8_128x128", tile_m=64, tile_n=64, tile_k=128, fusion=FUSED)
    with pytest.raises(ConfigError, match="the head has 64 columns, but 128 of them share their scales"):
        division = Division(Choice(tile), head=Head(Choice(tile), "columns", 64))
        Product(8, 136, 128, tile.formats, FUSED).run_kernel(hopper, division)


def test_a_gate_is_divided_with_the_weights(hopper):
    tile = Choice(HopperConfig(tile_m=64, tile_n=64, fusion=replace(FUSED, gated=True)))
    Product(9, 88, 72, fusion=tile.config.fusion).run_kernel(hopper, Division(tile, head=Head(tile, "columns", 64)))


def test_a_slice_with_no_step_is_refused(hopper):
    with pytest.raises(ConfigError, match="K = 100 is 2 steps, too few for 3 splits"):
        check(hopper, Division(sliced(HopperConfig(tile_m=64, tile_n=32)), 3), 8, 8, 100)


@pytest.mark.parametrize("arch", ["sm_90a", "sm_100a"])
def test_matmul_slices_a_long_sum_and_adds_to_the_result_in_place(arch):
    a, b = small_integers((30_000, 40)).T, small_integers((30_000, 24), seed=1)
    out, where = small_integers((40, 24), "f32"), {"backend": "sim", "arch": arch}
    expected = reference.reference(a, b) + out
    assert "slices of K" in gemm.plan(a, b, out=out, residual=out, **where).explain()
    np.testing.assert_array_equal(gemm.matmul(a, b, out=out, residual=out, **where), expected)


@pytest.mark.parametrize(("arch", "sm_count"), [("sm_90a", 132), ("sm_90a", 78), ("sm_100a", 148)])
@settings(max_examples=25)
@given(st.integers(1, 512), st.integers(1, 64), st.integers(50_000, 2_000_000))
def test_a_small_result_with_a_long_k_gets_enough_sms_to_keep_dram_busy(arch, sm_count, m, n, k):
    first = engines(Request(m, 8 * n, 8 * k), arch, sm_count)[0]
    choice, slices = (first.choice, first.slices) if isinstance(first, Division) else (first, 1)
    cfg, (rows, columns) = choice.config, choice.config.oriented(m, 8 * n)
    assert ceil_div(rows, cfg.tile_m) * ceil_div(columns, cfg.tile_n) * slices * choice.splits > sm_count / 3


def test_a_nearly_empty_last_wave_gets_a_launch_of_its_own():
    request = Request(256 * 12, 256 * 11 + 8, 16384, a_major="mn", b_major="mn")
    first = engines(request, "sm_90a", 132)[0]
    cfg, extent = first.head.choice.config, first.head.extent
    m, n = (extent, request.n) if first.head.axis == "rows" else (request.m, extent)
    assert -(ceil_div(m, cfg.tile_m) * ceil_div(n, cfg.tile_n)) % 132 < 8  # idle SMs in the head's last wave
    assert not any(isinstance(x, Division) for x in engines(replace(request, batch_invariant=True), "sm_90a", 132))


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(12))
def test_divisions_are_exact_on_views_between_guards_in_graphs_on_two_streams(seed):
    from tests.gemm.on_gpu import exact, integers, torch

    random = np.random.default_rng(seed)
    m, n, k = (int(size) for size in random.integers((1, 1, 50_000), (600, 600, 120_000)))
    m, n, k = (m, n, k) if seed % 4 else (3072, 2824, 8192 + m)

    def view(rows):
        padded = integers(rows + 16, k // 8 * 8 + 16) if seed % 2 else integers(k + 16, rows // 8 * 8 + 16).T
        return padded[8 : 8 + rows, 8 : 8 + k]

    runs = []
    for stream in (torch.cuda.Stream(), torch.cuda.Stream()):
        a, weights, graph = view(m), view(n), torch.cuda.CUDAGraph()
        guarded = torch.full((m + 2, n + 16), GUARD, dtype=torch.bfloat16, device="cuda")
        with torch.cuda.graph(graph):
            gemm.matmul(a, weights.T, out=guarded[1:-1, 8:-8])
        runs.append((stream, graph, a, weights, guarded))
    torch.cuda.synchronize()
    for stream, graph, *_ in runs * 20:
        with torch.cuda.stream(stream):
            graph.replay()
    torch.cuda.synchronize()
    for *_, a, weights, guarded in runs:
        assert torch.equal(guarded[1:-1, 8:-8], exact(a, weights.T))
        guarded[1:-1, 8:-8] = GUARD
        assert bool((guarded == GUARD).all())
