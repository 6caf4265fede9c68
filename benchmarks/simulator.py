"""How fast the simulator is, with every check on: python benchmarks/simulator.py

The two comparisons need `pip install sentryward mmasim torch`, and are left out without them. Times are CPU time.
They leave out compiling the kernel, but include parsing its PTX.
"""

import json
import math
import resource
import statistics
import tempfile
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from gemm.kernels.configs import BlackwellConfig, Fusion
from gemm.launches import Choice, gemm_launch
from gemm.problem import Problem
from tcgen05 import sim
from tcgen05.runtime import Simulator
from tcgen05.sim import module
from tcgen05.sim.numerics.tensor_core import Mma


def cpu_seconds() -> float:
    """Of every thread and finished child. Unlike the wall clock, it does not count other work on the machine."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def best_time(function: Callable[[], object], runs: int = 3) -> float:
    best = math.inf
    for _ in range(runs):
        module._parsed.cache_clear()
        start = cpu_seconds()
        function()
        best = min(best, cpu_seconds() - start)
    return best


def blackwell_gemm(m: int, n: int, k: int, numerics: Any = "fast", runs: int = 3) -> tuple[float, Problem]:
    random = np.random.default_rng(0)
    a, b = (random.standard_normal((rows, k), np.float32).astype(ml_dtypes.bfloat16) for rows in (m, n))
    problem, simulator = Problem(a, b, np.zeros((m, n), np.float32), None, 1.0, None), Simulator(numerics=numerics)
    launch = gemm_launch(problem, Choice(BlackwellConfig(fusion=Fusion("f32"))), simulator)
    seconds = best_time(lambda: simulator.run(launch), runs)
    np.testing.assert_allclose(problem.out[:64], a[:64].astype(np.float32) @ b.astype(np.float32).T, atol=0.05)
    return seconds, problem


def scaling() -> None:
    """The small runs surround the large one and add up to as much work, so that both meet the same conditions."""
    times = [blackwell_gemm(m, 1024, 1024, runs=1)[0] for m in [1024] * 5 + [10240] + [1024] * 5]
    large, small = times.pop(5), statistics.mean(times)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"1024-cubed Blackwell GEMM: {small:.2f} s")
    print(f"  ten times the work: {large:.1f} s, {large / small:.1f} times as long")
    print(f"  the process, with its arrays and libraries, peaks at {peak:.0f} MiB")


@triton.jit
def one_tile(a, b, c):  # type: ignore[no-untyped-def]
    at, k = tl.arange(0, 128), tl.arange(0, 64)
    total = tl.zeros((128, 128), tl.float32)
    for start in range(0, 512, 64):
        x = tl.load(a + at[:, None] * 512 + start + k[None, :])
        total = tl.dot(x, tl.load(b + (start + k[:, None]) * 128 + at[None, :]), total)
    tl.store(c + at[:, None] * 128 + at[None, :], total)


def against_sentryward() -> None:
    from sentryward import verify

    aligned = {(i,): [["tt.divisibility", 16]] for i in range(3)}
    source = ASTSource(one_tile, {"a": "*fp16", "b": "*fp16", "c": "*fp32"}, {}, aligned)
    with warnings.catch_warnings(action="ignore"):
        kernel = triton.compile(source, GPUTarget("cuda", 100, 32))
    args = [np.ones((128, 512), np.float16), np.ones((512, 128), np.float16), np.zeros((128, 128), np.float32)]
    ours = best_time(lambda: sim.run_triton(kernel, args, grid=1), runs=5)
    assert (args[2] == 512).all()

    launch = {"grid_dim": [1, 1, 1], "block_dim": [128, 1, 1], "dynamic_shared_bytes": kernel.metadata.shared}
    pointers = [{"parameter": i, "type": "pointer", "space": "global", "object": name} for i, name in enumerate("abc")]
    verdicts = []
    with tempfile.TemporaryDirectory() as folder:
        ptx, settings = Path(folder, "kernel.ptx"), Path(folder, "input.json")
        ptx.write_text(kernel.asm["ptx"])
        settings.write_text(
            json.dumps({"schema": "spverify.kernel-input/v1", "launch": launch, "declarations": pointers})
        )
        theirs = best_time(lambda: verdicts.append(verify(ptx, input=settings)["result"]), runs=2)
    print(f"128x128x512 Triton GEMM: {ours:.3f} s")
    print(f"  sentryward finds it {verdicts[0]} in {theirs:.1f} s, {theirs / ours:.0f} times as long")


def against_mmasim() -> None:
    """The arithmetic of one chain of instructions, in both; and the whole simulated kernel that issues it."""
    import torch
    from mmasim.nv_ptx import TCGen05MMA

    torch.set_num_threads(1)  # more would only add CPU time
    kernel, problem = blackwell_gemm(128, 256, 2048, "hardware")
    a, b, expected = (np.asarray(array) for array in (problem.a, problem.b, problem.out))
    slices = [slice(k, k + 16) for k in range(0, 2048, 16)]

    def our_chain() -> None:
        instruction, total = Mma("bf16", "bf16", "f32"), np.zeros((128, 256), np.uint32)
        for k in slices:
            total = instruction("hardware", a[:, k].astype(np.float32), b[:, k].astype(np.float32), total)
        assert total.tobytes() == expected.tobytes()

    def their_chain() -> None:
        instruction, total = TCGen05MMA("Blackwell", "m128n256k16.kind::f16.f32.bf16.bf16"), torch.zeros(128, 256)
        x, y = (torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) for array in (a, b))
        for k in slices:
            total = instruction(x[:, k], y[:, k].T, total)
        assert total.numpy().tobytes() == expected.tobytes()

    rounds = [(best_time(our_chain), best_time(their_chain, runs=1)) for _ in range(3)]
    ours, theirs = map(min, zip(*rounds, strict=True))
    print(f"hardware numerics for 128x256x2048: {ours:.2f} s, or {kernel:.2f} s with the rest of the kernel")
    print(f"  mmasim gives the same bits in {theirs:.1f} s, {theirs / ours:.0f} times as long")


if __name__ == "__main__":
    scaling()
    for package, compare in (("sentryward", against_sentryward), ("mmasim", against_mmasim)):
        if find_spec(package):
            compare()
        else:
            print(f"{package} is not installed, so that comparison is left out")
