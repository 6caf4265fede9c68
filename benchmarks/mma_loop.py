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

from gemm.kernels.configs import BlackwellConfig, Config, Sm100Config, Sm100SplitKConfig
from gemm.launches import compile_config
from tcgen05.runtime import Kernel

_PAIR: dict[str, Any] = {"cta_group": 2, "cluster_m": 2}
OURS: dict[str, Config] = {
    "reference, 128x256x64": BlackwellConfig(),
    "production, 128x256x64": Sm100Config(),
    "production pair, 256x256x64": Sm100Config(**_PAIR),
    "production pair, 256x256x128": Sm100Config(tile_k=128, **_PAIR),
    "split-K, 64x16x128": Sm100SplitKConfig(),
}
SCALED: dict[str, Config] = {
    "MXFP8 pair, 256x256x128": Sm100Config(dtype="mxfp8", tile_k=128, **_PAIR),
    "NVFP4 pair, 256x256x256": Sm100Config(dtype="nvfp4", tile_k=256, **_PAIR),
}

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


def triton_loops() -> dict[str, Loop]:
    """Triton's persistent, warp-specialised matmul, with its two loops kept apart and fused into one."""
    boxes = {"a": [128, 64], "b": [256, 64], "c": [128, 256]}
    signature = {name: f"tensordesc<bf16{box}>" for name, box in boxes.items()} | dict.fromkeys("mnk", "i32")
    loops = {}
    for name, flatten in (("nested", False), ("flattened", True)):
        source = ASTSource(_matmul, signature | {"FLATTEN": "constexpr"}, {"FLATTEN": flatten})
        with warnings.catch_warnings(action="ignore"):
            compiled = triton.compile(source, GPUTarget("cuda", 100, 32), {"num_warps": 4, "num_stages": 3})
        kernel = Kernel(name, "sm_100a", "", "", compiled.asm["cubin"], (), (128, 1, 1))
        loops[f"Triton {triton.__version__} {name}, 128x256x64"] = min(
            mma_loops(kernel.sass()), key=lambda x: x.per_mma
        )
    return loops


def our_loop(config: Config) -> Loop:
    return max(mma_loops(compile_config(config).sass()), key=lambda loop: loop.per_mma)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--listing", action="store_true", help="also print each loop")
    listing = parser.parse_args().listing
    loops = triton_loops() | {name: our_loop(config) for name, config in (OURS | SCALED).items()}
    print("| Kernel | Instructions | MMAs | For each MMA | Local memory | Loop over lanes |\n" + "|---" * 6 + "|")
    for name, loop in loops.items():
        cells = name, len(loop.instructions), loop.mmas, f"{loop.per_mma:.1f}", loop.local_accesses
        print("|", " | ".join(map(str, cells)), "| yes |" if loop.is_per_lane else "| no |")
    for name, loop in loops.items() if listing else ():
        print(f"\n{name}", *loop.instructions, sep="\n    ")


if __name__ == "__main__":
    main()
