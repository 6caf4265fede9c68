"""Every variant of the Ampere, SM120 and production Blackwell kernels is exact, and assembles without spills."""

import random
import re
from dataclasses import replace

import pytest

from gemm.dispatch.heuristics import stock_configs
from gemm.kernels.configs import AmpereConfig, Sm100Config, Sm100SplitKConfig, Sm120Config
from gemm.launches import Choice, compile_config
from tcgen05.runtime import Simulator
from tests.assembling import with_cubin
from tests.gemm.kernels import variants
from tests.gemm.kernels.variants import SWEEP, label
from tests.gemm.operands import check_kernel
from tests.gemm.scaled.exact import check_scaled_kernel

TCGEN05_TARGETS = ("sm_100a", "sm_100f", "sm_103a", "sm_110a")
FAMILIES = [
    (AmpereConfig, variants.AMPERE, ("sm_80", "sm_86", "sm_87", "sm_89", "sm_90a", "sm_100a", "sm_120a")),
    (Sm120Config, variants.SM120, ("sm_120a", "sm_121a", "sm_90a")),
    (Sm120Config, variants.SM120_SCALED, ("sm_120a", "sm_121a")),
    (Sm100Config, variants.SM100 + variants.SM100_SCALED, TCGEN05_TARGETS),
    (Sm100SplitKConfig, variants.SM100_SPLIT_K, TCGEN05_TARGETS),
]


def runs(executor, options):
    """(executor, random numbers) for each seed. The seed also shuffles the simulator's warps."""
    for seed in range(3 if SWEEP else 1):
        numbers = random.Random(f"{label(options)} {seed}")
        yield replace(executor, seed=numbers.randrange(1000)) if isinstance(executor, Simulator) else executor, numbers


def check_tiled(executor, cfg, options):
    """Two ragged shapes: one with several tiles each way that laps the ring, and a stack of very small ones."""
    check = check_scaled_kernel if getattr(cfg, "block_scaled", False) else check_kernel
    for seeded, numbers in runs(executor, options):
        down, across = cfg.tile_m * cfg.cluster_m, cfg.tile_n * cfg.cluster_n
        m, n = numbers.randint(down + 1, 2 * down), numbers.randint(2 * across + 1, 3 * across)
        if cfg.swapped:
            m, n = numbers.randint(1, cfg.tile_n) if cfg.block_scaled else n, m + down
        choice = Choice(cfg, band=numbers.randint(1, 3))
        steps = cfg.stages + 1 if isinstance(cfg, AmpereConfig) else min(cfg.stages // 2 + 1, 3)
        check(seeded, choice, m, n, numbers.randint((steps - 1) * cfg.tile_k + 1, steps * cfg.tile_k), pdl=True)
        check(seeded, choice, *(numbers.randint(1, 30) for _ in range(3)), batches=3)


@pytest.mark.parametrize("options", variants.AMPERE, ids=label)
def test_ampere(ampere, options):
    check_tiled(ampere, AmpereConfig(arch=ampere.arch, **options), options)


@pytest.mark.parametrize("options", variants.SM120, ids=label)
def test_sm120(sm120, options):
    check_tiled(sm120, Sm120Config(arch=sm120.arch, **options), options)


@pytest.mark.parametrize("options", variants.SM120_SCALED, ids=label)
def test_sm120_block_scaled(scaled_sm120, options):
    check_tiled(scaled_sm120, Sm120Config(arch=scaled_sm120.arch, **options), options)


@pytest.mark.parametrize("options", variants.SM100 + variants.SM100_SCALED, ids=label)
def test_sm100(blackwell, options):
    check_tiled(blackwell, Sm100Config(arch=blackwell.arch, **options), options)


@pytest.mark.parametrize("options", variants.SM100_SPLIT_K, ids=label)
def test_sm100_split_k(blackwell, options):
    cfg = Sm100SplitKConfig(arch=blackwell.arch, **options)
    for seeded, numbers in runs(blackwell, options):
        for splits in (2, numbers.randint(3, 7), 8) if cfg.clustered else (1,):
            k = numbers.randint(splits, cfg.stages + splits + 1) * cfg.tile_k - numbers.randrange(cfg.tile_k)
            check_kernel(seeded, Choice(cfg, splits), numbers.randint(1, 40), numbers.randint(1, 100), k, pdl=True)


def assembled():
    """Every variant for the simulated target, and for the others all of them or only the last."""
    for kind, group, targets in FAMILIES:
        for options in group:
            for arch in targets:
                if SWEEP or arch == targets[0] or (arch, options) == (targets[-1], group[-1]):
                    yield pytest.param(kind, arch, options, id=f"{kind.__name__}-{arch}-{label(options)}")


def local_accesses(cfg):
    return re.findall(r"\b(?:LDL|STL)\b", with_cubin(compile_config(cfg)).sass())


@pytest.mark.parametrize(("kind", "arch", "options"), list(assembled()))
def test_no_spills(kind, arch, options):
    assert local_accesses(kind(arch=arch, **options)) == []


@pytest.mark.skipif(not SWEEP, reason="it compiles over a hundred kernels: set SWEEP=1")
@pytest.mark.parametrize(
    ("arch", "dtype"),
    [
        ("sm_80", "bf16"),
        ("sm_86", "f16"),
        *((a, d) for a in ("sm_100a", "sm_120a") for d in ("bf16", "mxfp8", "nvfp4")),
    ],
)
def test_stock_kernels_do_not_spill(arch, dtype):
    assert [cfg for cfg in stock_configs(arch, dtype) if local_accesses(cfg)] == []
