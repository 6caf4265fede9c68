"""This simulator beside another checkout's, on the same PTX: python benchmarks/simulator_speedup.py OTHER_CHECKOUT

For the first release, make that with `git worktree add ../release 2c9a6de`. Every check is on. Times are CPU time, and
include parsing the PTX. The two take turns, each time in a fresh process, and must give the same bits.
"""

import gc
import hashlib
import importlib
import multiprocessing
import statistics
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import gemm
from descriptors import TensorMap
from tcgen05.runtime import Simulator

ROUNDS = 3
KEYS, HEAD = 2048, 64


class Case(NamedTuple):
    name: str
    ptx: str
    args: list[Any]  # with each tensor map as its bytes, which any version takes
    shape: dict[str, Any]
    arrays: list[np.ndarray]  # the last is the result


def product(arch: str) -> Case:
    """The launch that `matmul` makes."""
    random = np.random.default_rng(0)
    a, b, out = (random.standard_normal((1024, 1024), np.float32).astype(ml_dtypes.bfloat16) for _ in range(3))
    with mock.patch.object(Simulator, "run", return_value=[]) as run:
        gemm.matmul(a, b.T, out=out, backend="sim", arch=arch)
    (launch,) = run.call_args.args
    args = [value.pack() if isinstance(value, TensorMap) else value for value in launch.args]
    kernel = launch.kernel
    shape = {"grid": launch.grid, "block": kernel.block, "cluster": launch.cluster, "shared_bytes": kernel.shared_bytes}
    return Case(f"{arch} GEMM, 1024 cubed", kernel.ptx, args, shape, [a, b, out])


@triton.jit
def flash_attention(q, k, v, out, keys, HEAD: tl.constexpr):  # type: ignore[no-untyped-def]
    rows, block, depth = tl.program_id(0) * 128 + tl.arange(0, 128), tl.arange(0, 64), tl.arange(0, HEAD)
    queries = tl.load(q + rows[:, None] * HEAD + depth[None, :])
    total, weight = tl.zeros((128, HEAD), tl.float32), tl.zeros((128,), tl.float32)
    top = tl.full((128,), -float("inf"), tl.float32)
    for first in range(0, keys, 64):
        scores = tl.dot(queries, tl.load(k + (first + block)[None, :] * HEAD + depth[:, None])) * 0.18
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, decay = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
        values = tl.load(v + (first + block)[:, None] * HEAD + depth[None, :])
        total = tl.dot(weights.to(tl.float16), values, total * decay[:, None])
        top, weight = new_top, weight * decay + tl.sum(weights, 1)
    tl.store(out + rows[:, None] * HEAD + depth[None, :], (total / weight[:, None]).to(tl.float16))


def attention(capability: int) -> Case:
    random = np.random.default_rng(0)
    arrays = [random.standard_normal((rows, HEAD), np.float32).astype(np.float16) for rows in (512, KEYS, KEYS, 512)]
    signature = dict.fromkeys(("q", "k", "v", "out"), "*fp16") | {"keys": "i32", "HEAD": "constexpr"}
    source = ASTSource(flash_attention, signature, {"HEAD": HEAD}, {(i,): [["tt.divisibility", 16]] for i in range(5)})
    with warnings.catch_warnings(action="ignore"):
        kernel = triton.compile(source, GPUTarget("cuda", capability, 32))
    shape = {"grid": 4, "block": 128, "shared_bytes": kernel.metadata.shared}
    return Case(
        f"sm_{capability}a attention, 512 by {KEYS}", kernel.asm["ptx"], [*arrays, KEYS, None, None], shape, arrays
    )


def cases() -> Iterator[Case]:
    yield from map(product, ("sm_100a", "sm_90a"))
    yield from map(attention, (100, 90))


def simulate(checkout: Path, case: Case, results: Any) -> None:
    """In a forked process, where the arrays have the addresses that the tensor maps hold."""
    for name in [name for name in sys.modules if name.partition(".")[0] in ("tcgen05", "descriptors", "tmem")]:
        del sys.modules[name]
    sys.path.insert(0, str(checkout))
    sim = importlib.import_module("tcgen05.sim")
    assert Path(str(sim.__file__)).is_relative_to(checkout), f"{checkout} is not a checkout of this project"
    gc.freeze()  # or collections would copy the whole of the parent's heap
    start = time.process_time()
    report = sim.run(case.ptx, case.args, buffers=case.arrays, progress=False, **case.shape)
    results.put((time.process_time() - start, report.instructions, hashlib.sha256(case.arrays[-1].tobytes()).digest()))


def measure(checkout: Path, case: Case) -> tuple[float, int, bytes]:
    context = multiprocessing.get_context("fork")
    process = context.Process(target=simulate, args=(checkout, case, results := context.SimpleQueue()))
    process.start()
    process.join()
    if process.exitcode:
        sys.exit(f"the simulator in {checkout} failed on {case.name}")
    return results.get()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    checkouts = Path(sys.argv[1]).expanduser().resolve(), Path(__file__).resolve().parents[1]
    for case in cases():
        rounds = [[measure(checkout, case) for checkout in checkouts] for _ in range(ROUNDS)]
        assert len({digest for pair in rounds for _, _, digest in pair}) == 1, "the results differ"
        theirs, ours = (min(pair[side][0] for pair in rounds) for side in range(2))
        ratio = statistics.median(other[0] / own[0] for other, own in rounds)
        speed = rounds[0][1][1] / ours
        print(
            f"{case.name}: {ours:.2f} s against {theirs:.2f} s, {ratio:.1f}x; {speed:,.0f} warp instructions a second"
        )
