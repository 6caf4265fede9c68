"""Use our intrinsics in an ordinary CuTe DSL program, which has its own atoms and which the DSL launches itself.

    tcgen05 run examples/19_with_cute_atoms.py

That command gives it a virtual B200. Started with `python` where there is no real one, it calls that command itself.

CuTe's TMA atom loads A, through a barrier of ours. Our TMA load fills B, from a map of a CuTe tensor. Our MMA reads
both, since CuTe's 128-byte swizzle is that of a `TileLayout`. CuTe's copy atom then stores each thread's row.
"""

import subprocess
import sys

import cutlass
from cutlass import Float16, Float32, cute
from cutlass.cute.nvgpu import cpasync, tcgen05
from cutlass.cute.runtime import from_dlpack

from descriptors import InstructionDescriptor, TileLayout
from tcgen05 import SharedTile, mma, runtime
from tcgen05.pipeline import Mma, Pipeline, Ring, Tma
from tcgen05.ptx import TensorMapParameter, threads

try:
    import torch
except ImportError:
    sys.exit("This example keeps its arrays in torch, whose CPU build will do: pip install torch")

M, N, TILE_K = 128, 64, 64
INSTRUCTION = InstructionDescriptor("f16", m=M, n=N, a="f16", b="f16")
TILES = {"a": TileLayout(M, TILE_K, "f16"), "b": TileLayout(N, TILE_K, "f16")}

PIPELINE = Pipeline("sm_100a")
STORE, LOAD, MULTIPLY = PIPELINE.role("store", warps=4), PIPELINE.role("load"), PIPELINE.role("multiply")
OPERANDS = Ring(PIPELINE, "operands", TILES, stages=3, producers=Tma(LOAD), consumers=Mma(MULTIPLY))
SUMS = Ring(PIPELINE, "sums", {"d": INSTRUCTION}, stages=1, producers=Mma(MULTIPLY), consumers=STORE)


def a_layout() -> cute.ComposedLayout:
    atom = tcgen05.make_smem_layout_atom(tcgen05.SmemLayoutAtomKind.K_SW128, Float16)
    return cute.tile_to_shape(atom, (M, TILE_K), order=(0, 1))


def shared_pointer(dtype: type, address: cutlass.Uint32, alignment: int) -> cute.Pointer:
    return cute.make_ptr(dtype, address, cutlass.AddressSpace.smem, assumed_align=alignment)


def as_tensor(tile: SharedTile) -> cute.Tensor:
    pointer = cute.recast_ptr(shared_pointer(Float16, tile.address, 1024), a_layout().inner)
    return cute.make_tensor(pointer, a_layout().outer)


@cute.jit
def load(a_atom: cute.CopyAtom, a: cute.Tensor, b_map, steps) -> None:
    a_tiles = cute.group_modes(cute.local_tile(a, (M, TILE_K), (threads.block_index().to(cutlass.Int32), None)), 0, 2)
    for step in range(steps):
        with OPERANDS.produce() as stage:
            whole = cute.group_modes(as_tensor(stage.a), 0, 2)
            target, source = cpasync.tma_partition(a_atom, 0, cute.make_layout(1), whole, a_tiles)
            cute.copy(
                a_atom, source[None, step], target, tma_bar_ptr=shared_pointer(cutlass.Int64, stage.full.address, 8)
            )
            stage.load("b", b_map, (0, step * TILE_K))


@cute.jit
def multiply(steps) -> None:
    with SUMS.produce() as sums:
        for step in range(steps):
            with OPERANDS.consume() as stage:
                mma.ss(INSTRUCTION, sums.d, stage.a, stage.b, k=TILE_K, accumulate=step > 0)


@cute.jit
def store(d: cute.Tensor) -> None:
    registers = cute.make_rmem_tensor(N, Float32)
    with SUMS.consume() as sums:
        for column, value in enumerate(sums.read("d")):
            registers[column] = value
    row = cutlass.Int32(threads.block_index() * M + STORE.tmem_lane())
    if row < d.shape[0]:
        cute.copy(cute.make_copy_atom(cute.nvgpu.CopyUniversalOp(), Float32), registers, d[row, None])


@cute.kernel
def kernel(a_atom: cute.CopyAtom, a: cute.Tensor, b_map: TensorMapParameter, d: cute.Tensor) -> None:
    steps = cute.ceil_div(a.shape[1], TILE_K)
    PIPELINE.run(load=lambda: load(a_atom, a, b_map, steps), multiply=lambda: multiply(steps), store=lambda: store(d))


@cute.jit
def matmul(a: cute.Tensor, b: cute.Tensor, d: cute.Tensor) -> None:
    a_atom, a_view = cpasync.make_tiled_tma_atom(cpasync.CopyBulkTensorTileG2SOp(), a, a_layout(), (M, TILE_K))
    kernel(a_atom, a_view, OPERANDS.tensor_map("b", b), d).launch(
        grid=(cute.ceil_div(a.shape[0], M), 1, 1), block=(PIPELINE.threads, 1, 1), smem=PIPELINE.plan.nbytes
    )


def check() -> None:
    a, b = (torch.randint(-3, 4, (rows, 296), device="cuda").half() for rows in (200, N))
    d = torch.empty(len(a), N, device="cuda")
    matmul(*(from_dlpack(tensor, assumed_align=16) for tensor in (a, b, d)))
    assert torch.equal(d.cpu(), a.cpu().float() @ b.cpu().float().T)
    print("CuTe's atoms and our intrinsics together are exact on", torch.cuda.get_device_name())


if __name__ == "__main__":
    if "--here" in sys.argv or isinstance(runtime.executor_like("sm_100a"), runtime.Gpu):
        check()
    else:
        subprocess.run([sys.executable, "-m", "tcgen05", "run", __file__, "--here"], check=True)
