"""The Ampere and SM120 kernels beside cuBLAS at 4096 cubed in bf16, on whichever GPU there is.

    python benchmarks/warp_mma.py

Each has the tile and stages that it would be given on its own chip, and is compiled for the GPU at hand.
"""

import functools
import statistics
from dataclasses import replace
from typing import Any

import torch

from descriptors import architecture
from gemm.bench import timing
from gemm.dispatch.heuristics import Request, rank
from gemm.launches import Choice, Problem, gemm_launch
from tcgen05.runtime import DeviceArray, Gpu

SIZE = 4096
KERNELS = {  # the chip, its SMs, and the bytes in a load
    "SM120": ("sm_120a", 170, 16),
    "Ampere": ("sm_80", 108, 16),
    "Ampere, 8-byte loads": ("sm_80", 108, 8),
    "Ampere, 2-byte loads": ("sm_80", 108, 2),
}


def choices(arch: str) -> dict[str, Choice]:
    found = {}
    for name, (chip, sm_count, alignment) in KERNELS.items():
        if architecture(arch).has_tma or not architecture(chip).has_tma:
            request = Request(SIZE, SIZE, SIZE, a_alignment=alignment, b_alignment=alignment)
            choice: Any = rank(request, chip, sm_count)[0]
            found[name] = replace(choice, config=replace(choice.config, arch=arch, max_stages=choice.config.stages))
    return found


def main() -> None:
    gpu = Gpu.get()
    a, b, out = (torch.randn(SIZE, SIZE, device="cuda", dtype=torch.bfloat16) for _ in range(3))
    expected = a.float() @ b.float().T
    graphs = {"cuBLAS": timing.capture(lambda: torch.mm(a, b.T, out=out))}
    for name, choice in choices(gpu.arch).items():
        launch = gemm_launch(Problem(DeviceArray.of(a), DeviceArray.of(b), DeviceArray.of(out)), choice, gpu)
        out.fill_(float("nan"))
        graphs[name] = timing.capture(functools.partial(_run, gpu, launch))
        torch.testing.assert_close(out.float(), expected, rtol=2**-7, atol=0.01)
    times = timing.race(graphs)
    print(f"{gpu.name}\n\n| Kernel | us | Speed / cuBLAS |\n|---|---|---|")
    for name, rounds in times.items():
        print(f"| {name} | {statistics.median(rounds):.0f} | {timing.speedup(rounds, times['cuBLAS']):.2f} |")


def _run(gpu: Gpu, launch: Any) -> None:
    gpu.run(launch, stream=torch.cuda.current_stream())


if __name__ == "__main__":
    main()
