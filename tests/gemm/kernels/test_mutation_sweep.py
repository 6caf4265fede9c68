"""Every wait, fence and barrier of every kernel is needed, and the simulator says so; or it is listed here as harmless.

Each run takes one mutant in eight of a few kernels. `SWEEP=1 pytest -s` takes them all, and prints the counts.
"""

import re
from collections import Counter

import numpy as np
import pytest

from gemm.kernels import configs
from gemm.kernels.configs import Fusion
from gemm.kernels.helpers.launches import slice_sum_launch
from gemm.kernels.helpers.scaled_launches import quantize_fp8_launch
from gemm.launches import Choice
from gemm.problem import Problem
from tcgen05.runtime import Launch, Simulator
from tests.gemm.kernels.mutation import mutants, verdict
from tests.gemm.kernels.variants import PAIR, SMALL, SWEEP
from tests.gemm.operands import check_kernel, small_integers
from tests.gemm.products import Product
from tests.gemm.scaled.exact import check_scaled_kernel

BLACKWELL = r"^(blackwell|sm100).*: "
# "KERNEL: OPCODE CHANGE: SOURCE LINE", and why the kernel is right without it. A pipeline emits a ring's whole
# protocol, so most of these repeat something that the kernel has anyway.
HARMLESS = {
    r": mbarrier\.arrive\S* with relaxed: .*(consume|release|indices|pipeline\.run)": "it publishes no write",
    r"(with relaxed|bar\.warp\.sync deleted): .*factors\.produce": "each lane's cp.async arrives by itself",
    r"^(?!hopper:).*fence\.mbarrier_init\S* deleted": "a barrier that releases everything follows",
    r"^hopper: bar\.sync .*pipeline\.start": "a cluster barrier comes just before",
    r"split K: barrier\.cluster\S* with relaxed: .*inboxes": "it publishes only inits, which have their own fence",
    r"split K: bar\.warp\.sync deleted: .*whichever lanes": "both elections pick lane 0, as hardware does",
    BLACKWELL + r"tcgen05\.fence\S* deleted: .*pipeline\.start": "tensor memory is new, or its rings have fenced it",
    BLACKWELL
    + r"tcgen05\.fence::after\S* deleted: .*(produce|operands\.consume|scale_slots)": "the MMA warp has another",
    BLACKWELL
    + r"tcgen05\.wait::ld\S* deleted: .*(accumulators?\S*\.consume|stage\.release)": "the epilogue has waited",
    BLACKWELL + r"tcgen05\.wait::st": "nothing is stored to tensor memory",
    BLACKWELL + r"(bar\.warp\.sync|fence\.proxy\S*) .*(accumulators?\S*\.consume|stage\.release)": "only whole warps "
    "have used the stage, and only tensor memory",
    BLACKWELL + r"mbarrier\.try_wait\S* (deleted|with the other parity): .*pipeline\.run": "within one CTA, the "
    "commits that it waits for come before the last accumulator's",
    r"^sm100, .*with CTA scope: .*(indices|pipeline\.run)": "the answer is an async copy, like a TMA load",
    r"^sm100, pairs: mbarrier\.try_wait\S* deleted: .*indices": "the last answer shows that the last request was taken",
    r"^sm100, nvfp4: fence\.proxy.*pipeline\.run": "the other roles' fences come between this read and the next write",
    r"^sm100, nvfp4: mbarrier\.try_wait\S* deleted: .*scale_slots": "with two stages, the operands' wait implies it",
    r"^sm100 split K: .*(\[\"accumulator\"\]|tmem\.wait_load)": "a CTA has one tile, and its release waits",
    r"^hopper split K: mbarrier\.arrive\S* deleted: .*consumed\(\)": "nothing waits for the last stage",
    r"^hopper, fp8 groups: .*factors\.consume\(\)\.release": "these warps read nothing, and the operands pace them",
    r"^hopper, fp8 groups: .*orders every lane's loads": "the barrier of the consumers' turns does that too",
    r"^sm100, fp8: fence\.proxy.*factors\.consume": "cp.async refills the stage, and takes the same path as threads",
    r"^sm120: bar\.warp\.sync deleted: .*consume": "only ldmatrix reads it, with all the lanes together",
    r"^ampere: cp\.async\.wait_group.*beyond K": "those copies read nothing, and fill stages that nothing reads",
}


def plain(config, shape, splits=1, check=check_kernel):
    return config.arch, lambda executor: check(executor, Choice(config, splits), *shape, pdl=True)


def scaled(config, shape):
    return plain(config, shape, check=check_scaled_kernel)


def whole(config, shape, **options):
    product = {"formats": config.formats, "fusion": config.fusion, **options}
    return config.arch, lambda executor: Product(*shape, **product).run_kernel(executor, Choice(config))


def quantise(executor):
    """One CTA takes two blocks."""
    values, scales = np.ones((1, 256, 128), np.float32), np.zeros((1, 2, 1), np.float32)
    values[0, 128:] = 2
    launch = quantize_fp8_launch(values, "fp8_128x128", np.zeros(values.shape, np.uint8), scales, None, executor.arch)
    executor.run(Launch(launch.kernel, launch.args, grid=1))


def sum_slices(executor):
    partials = small_integers((5, 8, 16), "f32")
    a, b, out = np.zeros((8, 64), np.float16), np.zeros((16, 64), np.float16), np.zeros((8, 16), np.float32)
    executor.run(slice_sum_launch(partials, Problem(a, b, out), executor.arch))
    np.testing.assert_array_equal(out, partials.sum(0))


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
    "hopper, fp8": lambda: whole(configs.HopperConfig(**FP8, tile_m=64, tile_n=128, **TWO), (128, 256, 384)),
    "hopper split K": lambda: plain(configs.ClusterSplitKConfig(tile_m=64, tile_n=64, **TWO), (64, 64, 768), 2),
    "sm120": lambda: plain(configs.Sm120Config(**SMALL, **TWO), (192, 128, 192)),
    "sm120, mxfp8": lambda: scaled(configs.Sm120Config(dtype="mxfp8", tile_k=128, warp_m=32, **TWO), (128, 384, 384)),
    "warp split K": lambda: plain(
        configs.WarpSplitKConfig(arch="sm_90a", tile_m=16, warps=4, clustered=True), (16, 32, 1024), 2
    ),
    "direct": lambda: plain(configs.DirectConfig(arch="sm_90a", tile_m=2), (2, 16, 2048)),
    "fp8 quantiser": lambda: ("sm_90a", quantise),
    "sum of slices": lambda: ("sm_90a", sum_slices),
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
    print(f"\n{name}: {dict(counts)}")
    assert counts and not missed, "\n".join(missed)
