"""Every wait, fence and barrier of every kernel is needed, and the simulator says so; or it is listed here as harmless.

Each run takes one mutant in eight of a few kernels. `SWEEP=1 pytest -s` takes them all, and prints the counts.
"""

import re
from collections import Counter

import pytest

from gemm.kernels import configs
from gemm.kernels.configs import Fusion
from gemm.launches import Choice
from tcgen05.runtime import Simulator
from tests.gemm.kernels.mutation import mutants, verdict
from tests.gemm.kernels.variants import PAIR, SMALL, SWEEP
from tests.gemm.operands import check_kernel
from tests.gemm.products import Product
from tests.gemm.scaled.exact import check_scaled_kernel

HARMLESS = {}


def plain(config, shape, splits=1, check=check_kernel):
    return config.arch, lambda executor: check(executor, Choice(config, splits), *shape, pdl=True)


def scaled(config, shape):
    return plain(config, shape, check=check_scaled_kernel)


def whole(config, shape, **options):
    product = {"formats": config.formats, "fusion": config.fusion, **options}
    return config.arch, lambda executor: Product(*shape, **product).run_kernel(executor, Choice(config))


TWO = {"max_stages": 2}
FP8 = {"dtype": "fp8_1x128", "b_dtype": "fp8_128x128", "tile_k": 128, "fusion": Fusion(scaled=True)}
# Each CTA laps every ring that it has.
KERNELS = {
    "blackwell": lambda: plain(configs.BlackwellConfig(tile_n=128, **TWO), (640, 128, 192)),
    "hopper": lambda: plain(configs.HopperConfig(tile_n=128, cluster_m=2, **TWO), (256, 384, 192)),
    "ampere": lambda: plain(configs.AmpereConfig(**SMALL, max_stages=3), (64, 64, 160)),
    "sm100, pairs": lambda: plain(configs.Sm100Config(**PAIR, tile_n=128, **TWO), (256, 1024, 192)),
    "sm100, nvfp4": lambda: scaled(configs.Sm100Config(dtype="nvfp4", tile_n=128, tile_k=256, **TWO), (128, 1024, 768)),
    "sm100, fp8": lambda: whole(configs.Sm100Config(**FP8, tile_n=128, scheduler="static", **TWO), (384, 256, 384)),
    "sm100 split K": lambda: plain(configs.Sm100SplitKConfig(tile_n=8, **TWO), (8, 128, 768), 2),
    "hopper, fp8 groups": lambda: whole(
        configs.HopperConfig(**FP8, tile_n=128, grouping="m", **TWO), (400, 256, 384), sizes=(130, 270)
    ),
    "hopper split K": lambda: plain(configs.ClusterSplitKConfig(tile_m=64, tile_n=64, **TWO), (64, 64, 768), 2),
    "sm120": lambda: plain(configs.Sm120Config(**SMALL, **TWO), (192, 128, 192)),
    "sm120, mxfp8": lambda: scaled(configs.Sm120Config(dtype="mxfp8", tile_k=128, warp_m=32, **TWO), (128, 384, 384)),
    "warp split K": lambda: plain(configs.WarpSplitKConfig(tile_m=16, warps=4, clustered=True), (16, 32, 1024), 2),
    "direct": lambda: plain(configs.DirectConfig(tile_m=2), (2, 16, 2048)),
}


@pytest.mark.parametrize("name", KERNELS if SWEEP else list(KERNELS)[:3])
def test_every_mutant_is_named_or_harmless(name):
    arch, run = KERNELS[name]()
    counts, missed = Counter(), []

    def sweep(launch):
        for mutant in list(mutants(launch.kernel.ptx))[:: 1 if SWEEP else 8]:
            kind = verdict(Simulator(arch), launch, mutant)
            excused = not kind and any(re.search(words, f"{name}: {mutant}") for words in HARMLESS)
            counts["named" if kind else "harmless" if excused else "missed"] += 1
            missed.extend([] if kind or excused else [str(mutant)])

    class Sweeping(Simulator):
        """Tries the mutants of each launch, and then the launch itself."""

        def run(self, *launches):
            return [report for launch in launches for report in sweep(launch) or Simulator.run(self, launch)]

    run(Sweeping(arch, sm_count=2, strict=True))
    print(f"\n{name}: {dict(counts)}", *missed, sep="\n  ")
    assert counts and not missed, "\n".join(missed)
