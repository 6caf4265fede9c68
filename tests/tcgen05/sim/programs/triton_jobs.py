"""The Triton and Gluon kernels, compiled for each target and given inputs."""

import warnings
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import ml_dtypes
import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from tcgen05 import sim
from tests.tcgen05.sim.programs import triton_kernels as kernels
from tests.tcgen05.sim.programs.jobs import Job, integers, product, unwritten

TYPES = {
    "fp16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp32": np.float32,
    "fp64": np.float64,
    "fp8e4nv": ml_dtypes.float8_e4m3fn,
    "fp8e5": ml_dtypes.float8_e5m2,
    "i8": np.int8,
    "u8": np.uint8,
    "i32": np.int32,
}
NAMES = {np.dtype(dtype): name for name, dtype in TYPES.items()}


class Tiled(NamedTuple):
    """An array that is passed as a tensor descriptor."""

    array: np.ndarray
    box: tuple
    layout: object = None


def compile_kernel(function, arch, args, constants, source=ASTSource, **options):
    def type_of(value):
        if isinstance(value, Tiled):
            layout = f",{value.layout!r}" if value.layout else ""
            return f"tensordesc<{NAMES[value.array.dtype]}{list(value.box)}{layout}>"
        return f"*{NAMES[value.dtype]}" if isinstance(value, np.ndarray) else "i32"

    signature = dict(zip(function.arg_names, [*map(type_of, args), *["constexpr"] * len(constants)], strict=True))
    aligned = [i for i, x in enumerate(args) if isinstance(x, np.ndarray) or (isinstance(x, int) and x % 16 == 0)]
    attributes = {(i,): [["tt.divisibility", 16]] for i in aligned}
    with warnings.catch_warnings(action="ignore"):
        return triton.compile(source(function, signature, constants, attributes), GPUTarget("cuda", arch, 32), options)


def job(function, arch, args, constants, out, expected, grid=1, **options):
    compiled = compile_kernel(function, arch, args, constants, **options)
    arrays = [value.array if isinstance(value, Tiled) else value for value in args]

    def launch(ptx, **options):
        edited = SimpleNamespace(asm={"ptx": ptx}, metadata=compiled.metadata, src=compiled.src)
        return sim.run_triton(compiled if ptx == compiled.asm["ptx"] else edited, arrays, grid=grid, **options)

    return Job(compiled.asm["ptx"], launch, out, expected)


def pointers(arch, dtype="fp16", majors="kn", tile=(128, 64, 64), shape=(144, 80, 208), result="fp32", **options):
    m, n, k = shape
    a, b = integers((m, k), TYPES[dtype]), integers((k, n), TYPES[dtype], seed=1)
    stored = [a if majors[0] == "k" else a.T.copy(), b.T.copy() if majors[1] == "k" else b]
    c, grid = unwritten((m, n), TYPES[result]), (-(-m // tile[0]), -(-n // tile[1]))
    constants = {
        **dict(zip(("BM", "BN", "BK"), tile, strict=True)),
        "A_BY_K": majors[0] == "k",
        "B_BY_K": majors[1] == "k",
    }
    return job(kernels.pointer_matmul, arch, [*stored, c, m, n, k], constants, c, product(a, b), grid, **options)


def descriptors(arch, dtype="fp16", specialise=False, b_by_k=True, tile=(128, 128, 64), **options):
    (m, n, k), (bm, bn, bk) = (400, 208, 336), tile
    a, b, c = integers((m, k), TYPES[dtype]), integers((k, n), TYPES[dtype], seed=1), unwritten((m, n), np.float16)
    args = [Tiled(a, (bm, bk)), Tiled(b.T.copy(), (bn, bk)) if b_by_k else Tiled(b, (bk, bn)), Tiled(c, (bm, bn))]
    constants = {"SPECIALISE": specialise, "B_BY_K": b_by_k}
    return job(kernels.descriptor_matmul, arch, [*args, m, n, k], constants, c, product(a, b), 2, **options)


def device_descriptors(arch):
    a, b, c = (
        integers((200, 144), np.float16),
        integers((80, 144), np.float16, seed=1),
        unwritten((200, 80), np.float16),
    )
    return job(kernels.device_descriptor_matmul, arch, [a, b, c, 200, 80, 144], {}, c, product(a, b.T), 2)


def chained(arch, rows=128, specialise=False):
    q, k, v = (integers((count, 64), np.float16, seed) for seed, count in enumerate((rows, 256, 256)))
    out = unwritten((rows, 64), np.float32)
    args = [Tiled(q, (rows, 64)), Tiled(k, (64, 64)), Tiled(v, (64, 64)), Tiled(out, (rows, 64))]
    constants = {"STEPS": 4, "ROWS": rows, "SPECIALISE": specialise}
    return job(kernels.chained_matmul, arch, args, constants, out, product(np.maximum(product(q, k.T), 0), v))


def scaled(arch, a_type, b_type, block=32, n=128, blocked=False):
    k, args, scale_args, factors = 512, [], [], []
    for seed, (type_, rows) in enumerate(((a_type, 128), (b_type, n))):
        dtype = {"e4m3": TYPES["fp8e4nv"], "e5m2": TYPES["fp8e5"], "e2m1": ml_dtypes.float4_e2m1fn}[type_]
        values, scales = integers((rows, k), dtype, seed), 2.0 ** integers((rows, k // block), int, seed + 2, limit=1)
        codes = values.view(np.uint8)
        packed = codes[:, ::2] | codes[:, 1::2] << 4 if type_ == "e2m1" else values
        args.append(Tiled(packed, (rows, 256 * packed.shape[1] // k)))
        scales *= 1.5 if block == 16 else 1
        stored = scales.astype(TYPES["fp8e4nv"]) if block == 16 else (np.log2(scales) + 127).astype(np.uint8)
        if blocked:
            tiles = (
                stored.reshape(rows // 128, 4, 32, -1, 4).transpose(0, 3, 2, 1, 4).reshape(1, rows // 128, -1, 2, 256)
            )
            stored = Tiled(tiles.copy(), (1, rows // 128, 64 // block, 2, 256))
        scale_args.append(stored)
        factors.append(values.astype(np.float64) * scales.repeat(block, 1))
    c = unwritten((128, n), np.float32)
    constants = {"K": k, "BN": n, "A": a_type, "B": b_type, "BLOCK": block, "BLOCKED": blocked}
    expected = product(factors[0], factors[1].T)
    return job(
        kernels.scaled_matmul, arch, [*args, *scale_args, c], constants, c, expected, num_stages=1 if arch == 120 else 2
    )


def split_k(arch, how):
    a, b, c = integers((64, 384), np.float16), integers((32, 384), np.float16, seed=1), np.zeros((64, 32), np.float32)
    args = [Tiled(a, (64, 64)), Tiled(b, (32, 64)), Tiled(c, (64, 32)) if how == "tma" else c, np.zeros(1, np.int32)]
    return job(kernels.split_k_matmul, arch, args, {"HOW": how}, c, product(a, b.T), 6)


def gather_scatter():
    source, target = integers((100, 64), np.float16, limit=99), unwritten((32, 64), np.float16)
    order = np.random.default_rng(0).permutation(100)[:32].astype(np.int32)
    args = [Tiled(source, (1, 64)), Tiled(target, (1, 64)), order]
    return job(kernels.gather_scatter, 100, args, {}, target, source[order][::-1])


def row_statistics(arch):
    x, out = integers((2, 256), np.int32, limit=200), unwritten((2, 4, 256), np.int32)
    mixed = x * x.argmax(1)[:, None] - np.trunc(x.sum(1)[:, None] / 7)
    counts = [np.bincount(np.abs(row), minlength=256) for row in x]
    return job(
        kernels.row_statistics,
        arch,
        [x, out],
        {"N": 256},
        out,
        np.stack([x.cumsum(1), np.sort(x), mixed, counts], 1),
        2,
    )


JOBS = {
    "sm_100 fp16": partial(pointers, 100),
    "sm_100 bf16, both MN-major": partial(pointers, 100, "bf16", "mn"),
    "sm_100 tf32": partial(pointers, 100, "fp32", "kk", (128, 64, 32)),
    "sm_100 tf32, both MN-major": partial(pointers, 100, "fp32", "mn", (128, 64, 32)),
    "sm_100 e4m3": partial(pointers, 100, "fp8e4nv", "kk"),
    "sm_100 e5m2, both MN-major": partial(pointers, 100, "fp8e5", "mn"),
    "sm_100 int8": partial(pointers, 100, "i8", "kk", result="i32"),
    "sm_100 fp16 accumulator": partial(pointers, 100, result="fp16"),
    "sm_100 M = 64": partial(pointers, 100, tile=(64, 64, 32)),
    "sm_100 M = 64, eight warps": partial(pointers, 100, "bf16", "mk", (64, 128, 16), num_warps=8),
    "sm_100 unaligned": partial(pointers, 100, tile=(128, 16, 32), shape=(70, 21, 75)),
    "sm_103 M = 256": partial(pointers, 103, "bf16", "kk", (256, 64, 32), num_warps=8),
    "sm_110 fp16": partial(pointers, 110),
    "sm_100 two CTAs": partial(pointers, 100, tile=(256, 64, 64), num_ctas=2),
    "sm_100 TMA": partial(descriptors, 100),
    "sm_100 TMA, N-major e4m3": partial(descriptors, 100, "fp8e4nv", b_by_k=False),
    "sm_100 TMA, warp-specialised": partial(descriptors, 100, "bf16", specialise=True),
    "sm_100 TMA, two CTAs": partial(descriptors, 100, tile=(256, 128, 64), num_ctas=2),
    "sm_100 maps built on the device": partial(device_descriptors, 100),
    "sm_100 A from TMEM": partial(chained, 100),
    "sm_100 A from TMEM, M = 64": partial(chained, 100, rows=64),
    "sm_100 A from TMEM, warp-specialised": partial(chained, 100, specialise=True),
    "sm_100 MXFP8": partial(scaled, 100, "e4m3", "e5m2"),
    "sm_100 MXFP8, scales by tcgen05.cp": partial(scaled, 100, "e4m3", "e4m3", n=256, blocked=True),
    "sm_100 MXFP4": partial(scaled, 100, "e2m1", "e2m1", n=64),
    "sm_100 MXFP8 by MXFP4": partial(scaled, 100, "e4m3", "e2m1", blocked=True),
    "sm_100 NVFP4": partial(scaled, 100, "e2m1", "e2m1", block=16),
    "sm_103 NVFP4, scales by tcgen05.cp": partial(scaled, 103, "e2m1", "e2m1", block=16, n=256, blocked=True),
    "sm_100 gather and scatter": gather_scatter,
    "sm_100 split K by TMA reduction": partial(split_k, 100, "tma"),
    "sm_100 row statistics": partial(row_statistics, 100),
    "sm_90 fp16": partial(pointers, 90),
    "sm_90 bf16, both MN-major": partial(pointers, 90, "bf16", "mn", num_warps=8),
    "sm_90 tf32": partial(pointers, 90, "fp32", "kn", (64, 64, 32)),
    "sm_90 e4m3": partial(pointers, 90, "fp8e4nv", "kk"),
    "sm_90 int8": partial(pointers, 90, "i8", "kn", result="i32"),
    "sm_90 TMA": partial(descriptors, 90, b_by_k=False),
    "sm_90 TMA, two CTAs": partial(descriptors, 90, tile=(256, 64, 64), num_ctas=2),
    "sm_90 maps built on the device": partial(device_descriptors, 90),
    "sm_90 A from registers": partial(chained, 90),
    "sm_90 split K by atomics": partial(split_k, 90, "atomic"),
    "sm_90 split K in turns": partial(split_k, 90, "turns"),
    "sm_80 fp16": partial(pointers, 80),
    "sm_80 tf32, both MN-major": partial(pointers, 80, "fp32", "mn", (64, 32, 32), (80, 48, 80)),
    "sm_80 int8": partial(pointers, 80, "i8", "kk", result="i32"),
    "sm_80 fp64": partial(pointers, 80, "fp64", "kn", (32, 32, 16), (32, 16, 32), result="fp64"),
    "sm_80 descriptors without TMA": partial(chained, 80, rows=64),
    "sm_80 row statistics": partial(row_statistics, 80),
    "sm_120 TMA e4m3": partial(descriptors, 120, "fp8e4nv", tile=(64, 64, 128)),
    "sm_120 MXFP8": partial(scaled, 120, "e4m3", "e4m3", n=32),
    "sm_120 MXFP4": partial(scaled, 120, "e2m1", "e2m1", n=32),
    "sm_120 NVFP4": partial(scaled, 120, "e2m1", "e2m1", block=16, n=32),
}
