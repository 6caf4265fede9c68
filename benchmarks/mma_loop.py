"""Compares the machine code of the Blackwell MMA loop with that of Triton's warp-specialised matmul.

    python benchmarks/mma_loop.py [--listing]

It needs Triton and nvdisasm, and no GPU. These are counts of instructions: nothing is timed.
"""

import argparse
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gemm.kernels.configs import BlackwellConfig, Sm100Config, Sm100SplitKConfig
from gemm.kernels.configs.base import Config
from gemm.launches import compile_config
from gemm.problem.formats import FORMATS
from tcgen05.runtime import Kernel

_PAIR: dict[str, Any] = {"cta_group": 2, "cluster_m": 2}
OURS: dict[str, Config] = {
    "bf16, reference, 128x256x64": BlackwellConfig(),
    "bf16, production, 128x256x64": Sm100Config(),
    "bf16, production pair, 256x256x64": Sm100Config(**_PAIR),
    "bf16, production pair, 256x256x128": Sm100Config(tile_k=128, **_PAIR),
    "bf16, split-K, 64x16x128": Sm100SplitKConfig(),
    "mxfp8, production, 128x256x128": Sm100Config(dtype="mxfp8", tile_k=128),
    "mxfp8, production pair, 256x256x128": Sm100Config(dtype="mxfp8", tile_k=128, **_PAIR),
    "nvfp4, production, 128x256x256": Sm100Config(dtype="nvfp4", tile_k=256),
    "nvfp4, production pair, 256x256x256": Sm100Config(dtype="nvfp4", tile_k=256, **_PAIR),
}
_TRITON_TYPES = {"mxfp8": ("fp8e4nv", "u8"), "nvfp4": ("u8", "fp8e4nv")}  # of elements, and of scales
_MMA = re.compile(r"\bUTC[A-Z]MMA\b")


@dataclass(frozen=True)
class Loop:
    """The instructions of the innermost loop round a kernel's MMAs."""

    instructions: list[str]

    @property
    def mmas(self) -> int:
        return sum(bool(_MMA.search(text)) for text in self.instructions)

    @property
    def per_mma(self) -> float:
        return len(self.instructions) / self.mmas

    @property
    def local_accesses(self) -> int:
        return sum(bool(re.search(r"\b(LDL|STL)\b", text)) for text in self.instructions)

    @property
    def is_per_lane(self) -> bool:
        """Where the assembler cannot see that one lane issues an MMA, it wraps that MMA in a loop over lanes.

        That is then the innermost loop, and it waits on no barrier.
        """
        return not any("SYNCS.PHASECHK" in text for text in self.instructions)


def mma_loops(sass: str) -> list[Loop]:
    """The innermost loop round each MMA that is in one, leaving out padding."""
    instructions: list[str] = []
    labels: dict[str, int] = {}
    for label, text in re.findall(r"^(\.L\w+):|/\*[0-9a-f]{4,}\*/\s+([^;]*);", sass, re.MULTILINE):
        if label:
            labels[label] = len(instructions)
        elif text.strip() != "NOP":
            instructions.append(" ".join(text.split()))
    spans = sorted(_loop_spans(instructions, labels), key=len)
    places = (index for index, text in enumerate(instructions) if _MMA.search(text))
    innermost = dict.fromkeys(next((span for span in spans if index in span), None) for index in places)
    return [Loop(instructions[span.start : span.stop]) for span in innermost if span]


def _loop_spans(instructions: list[str], labels: dict[str, int]) -> Iterator[range]:
    """Retries of a barrier wait lie after the last exit, and the branches back from those are not loops."""
    end = max(index for index, text in enumerate(instructions) if "EXIT" in text)
    for index, text in enumerate(instructions[:end]):
        if (target := re.search(r"\bBRA\b.*\((\.L\w+)\)", text)) and labels[target[1]] <= index:
            yield range(labels[target[1]], index + 1)


@triton.jit
def _matmul(a, b, c, m, n, k, FLATTEN: tl.constexpr):  # type: ignore[no-untyped-def]
    across = tl.cdiv(n, 256)
    tiles = tl.cdiv(m, 128) * across
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=FLATTEN, warp_specialize=True):
        row, column = tile // across * 128, tile % across * 256
        sums = tl.zeros((128, 256), tl.float32)
        for start in range(0, k, 64):
            sums = tl.dot(a.load([row, start]), b.load([column, start]).T, sums)
        c.store([row, column], sums.to(tl.bfloat16))


@triton.jit
def _scaled_matmul(  # type: ignore[no-untyped-def]
    a, b, a_scales, b_scales, c, m, n, k, TYPE: tl.constexpr, SCALES: tl.constexpr, FLATTEN: tl.constexpr
):
    """A stage has 128 bytes of each row, and `SCALES` scales for them, which lie in blocks of 128 rows by 4."""
    across = tl.cdiv(n, 256)
    tiles = tl.cdiv(m, 128) * across
    # Two accumulators of this size would leave no tensor memory for the scales.
    for tile in tl.range(
        tl.program_id(0),
        tiles,
        tl.num_programs(0),
        flatten=FLATTEN,
        warp_specialize=True,
        disallow_acc_multi_buffer=True,
    ):
        down, along = tile // across, tile % across
        sums = tl.zeros((128, 256), tl.float32)
        for step in range(tl.cdiv(k, 128)):
            x, y = a.load([down * 128, step * 128]), b.load([along * 256, step * 128])
            x_scales = _unblocked(a_scales.load([0, down, step * (SCALES // 4), 0, 0]), 128, SCALES)
            y_scales = _unblocked(b_scales.load([0, along * 2, step * (SCALES // 4), 0, 0]), 256, SCALES)
            sums = tl.dot_scaled(x, x_scales, TYPE, y.T, y_scales, TYPE, sums)
        c.store([down * 128, along * 256], sums.to(tl.bfloat16))


@triton.jit
def _unblocked(blocks, ROWS: tl.constexpr, SCALES: tl.constexpr):  # type: ignore[no-untyped-def]
    return blocks.reshape(ROWS // 128, SCALES // 4, 32, 4, 4).trans(0, 3, 2, 1, 4).reshape(ROWS, SCALES)


def triton_loops(dtype: str = "bf16") -> dict[str, Loop]:
    """Triton's persistent, warp-specialised matmul, with its two loops kept apart and fused into one."""
    function, constants, depth = _matmul, dict[str, Any](), 64
    boxes = {"a": ("bf16", [128, 64]), "b": ("bf16", [256, 64])}
    if dtype != "bf16":
        form, (element, scale) = FORMATS[dtype], _TRITON_TYPES[dtype]
        depth = 1024 // form.bits
        function, constants = _scaled_matmul, {"TYPE": form.element, "SCALES": depth // form.block}
        boxes = {"a": (element, [128, 128]), "b": (element, [256, 128])}
        for name, bands in (("a_scales", 1), ("b_scales", 2)):
            boxes[name] = scale, [1, bands, depth // form.block // 4, 2, 256]
    boxes["c"] = "bf16", [128, 256]
    signature = {name: f"tensordesc<{kind}{box}>" for name, (kind, box) in boxes.items()} | dict.fromkeys("mnk", "i32")
    loops = {}
    for name, flatten in (("nested", False), ("flattened", True)):
        constants["FLATTEN"] = flatten
        source = ASTSource(function, signature | dict.fromkeys(constants, "constexpr"), constants)
        with warnings.catch_warnings(action="ignore"):
            compiled = triton.compile(source, GPUTarget("cuda", 100, 32), {"num_warps": 4, "num_stages": 3})
        kernel = Kernel(name, "sm_100a", "", "", compiled.asm["cubin"], (), (128, 1, 1))
        label = f"{dtype}, Triton {triton.__version__} {name}, 128x256x{depth}"
        loops[label] = min(mma_loops(kernel.sass()), key=lambda loop: loop.per_mma)
    return loops


def our_loop(config: Config) -> Loop:
    return max(mma_loops(compile_config(config).sass()), key=lambda loop: loop.per_mma)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--listing", action="store_true", help="also print each loop")
    listing = parser.parse_args().listing
    loops: dict[str, Loop] = {}
    for dtype in ("bf16", *_TRITON_TYPES):
        loops |= triton_loops(dtype) | {name: our_loop(cfg) for name, cfg in OURS.items() if cfg.dtype == dtype}
    print("| Kernel | Instructions | MMAs | For each MMA | Local memory | Loop over lanes |\n" + "|---" * 6 + "|")
    for name, loop in loops.items():
        cells = name, len(loop.instructions), loop.mmas, f"{loop.per_mma:.1f}", loop.local_accesses
        print("|", " | ".join(map(str, cells)), "| yes |" if loop.is_per_lane else "| no |")
    for name, loop in loops.items() if listing else ():
        print(f"\n{name}", *loop.instructions, sep="\n    ")


if __name__ == "__main__":
    main()
