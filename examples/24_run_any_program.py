"""`tcgen05 run` gives any GPU program a virtual B200, and shows a kernel's mistakes on its own source lines.

    tcgen05 run examples/24_run_any_program.py
    tcgen05 run examples/24_run_any_program.py --forget-barrier

This is an ordinary CuTe DSL program, which imports nothing of ours. With the flag it has a race, which a real GPU
would hide on most days. Needs torch: pip install ".[torch]"
"""

import subprocess
import sys

import cutlass
from cutlass import cute
from cutlass.cute.runtime import from_dlpack

try:
    import torch
except ImportError:
    raise SystemExit("This example needs torch: pip install torch") from None

SIDE = 16


@cute.kernel
def transpose_kernel(source: cute.Tensor, target: cute.Tensor, has_barrier: cutlass.Constexpr) -> None:
    column, row, _ = cute.arch.thread_idx()
    tile = cutlass.memory.SmemAllocator().allocate_tensor(cutlass.Float32, cute.make_layout((SIDE, SIDE)))
    tile[row, column] = source[row, column]
    if cutlass.const_expr(has_barrier):
        cute.arch.sync_threads()
    target[row, column] = tile[column, row]


@cute.jit
def transpose(source: cute.Tensor, target: cute.Tensor, has_barrier: cutlass.Constexpr) -> None:
    transpose_kernel(source, target, has_barrier).launch(grid=(1, 1, 1), block=(SIDE, SIDE, 1))


if torch.cuda.is_available():
    source = torch.randn(SIDE, SIDE, device="cuda")
    target = torch.empty_like(source)
    transpose(from_dlpack(source), from_dlpack(target), "--forget-barrier" not in sys.argv)
    assert torch.equal(target, source.T)
    print("The transpose is exact on", torch.cuda.get_device_name())
else:  # started with plain `python`, on a machine with no GPU
    sys.exit(subprocess.call([sys.executable, "-m", "tcgen05", "run", *sys.argv]))
