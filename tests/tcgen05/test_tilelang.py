"""Code in TileLang's style: its names, its pointers and tensors, and the DSL's own `cute.compile`."""

from dataclasses import dataclass

import cutlass
import numpy as np
import pytest
from cutlass import Float32, Int32, Int64, Uint32, cute
from cutlass.memory import SmemAllocator

import tcgen05
import tmem
from descriptors import InstructionDescriptor, ScaleLayout, TileLayout, element_type
from tcgen05 import runtime
from tcgen05.ptx import memory, threads, tma
from tests.tcgen05.mma_forms import Multiply, of_kind
from tests.tmem import rig
from tests.tmem.forms import WarpForm, blank_scene, read, show_registers, take_registers, write

TILE = TileLayout(128, 64, "bf16")
IDESC = InstructionDescriptor("f16", 128, 128).pack()


@cute.kernel
def gemm(images: cute.Pointer, out: cute.Pointer, steps: Int32):
    allocator = SmemAllocator()
    tiles = allocator.allocate_tensor(Int32, cute.make_layout(TILE.nbytes // 2), byte_alignment=1024)
    barrier = allocator.allocate_array(Int64, 1)
    slot = allocator.allocate_tensor(Uint32, cute.make_layout(1))
    thread, warp = cute.arch.thread_idx()[0], cute.arch.warp_idx()
    for index in cutlass.range(thread, cute.size(tiles), 128, unroll=1):
        tiles[index] = images[index]
    if warp == 0:
        tcgen05.tmem_allocate(slot.iterator, 128)
    if thread == 0:
        cute.arch.mbarrier_init(barrier, 1)
    cute.arch.mbarrier_init_fence()
    cute.arch.fence_proxy("async.shared", space="cta")
    tcgen05.tcgen05_before_thread_sync()
    cute.arch.sync_threads()
    tcgen05.tcgen05_after_thread_sync()

    desc_a, desc_b = tcgen05.Tcgen05SmemDescriptor(), tcgen05.Tcgen05SmemDescriptor()
    if warp == 0:
        tcgen05.initialize_tcgen05_descriptor(desc_a, tiles, 1, 64, 0, 0, 2)
        tcgen05.initialize_tcgen05_descriptor(desc_b, tiles.iterator + TILE.nbytes // 4, 1, 64, 0, 0, 2)
        for k in range(steps):
            tcgen05.tcgen05mma_ss("bfloat16", desc_a + k * 32, desc_b + k * 32, slot[0] + 0, IDESC, k * 2, 0, 0, 0, 0)
        tcgen05.tcgen05_mma_arrive(barrier)
    cute.arch.mbarrier_wait(barrier, 0)
    tcgen05.tcgen05_after_thread_sync()

    row = cute.make_rmem_tensor(128, Float32)
    tcgen05.tcgen05_ld_32dp32bNx(128, False, slot[0], warp * 32 << 16, row.iterator)
    for column in cutlass.range(128, unroll_full=True):
        out[thread * 128 + column] = row[column]
    tcgen05.tcgen05_before_thread_sync()
    cute.arch.sync_threads()
    if warp == 0:
        tcgen05.tcgen05_after_thread_sync()
        tcgen05.tmem_deallocate(slot.iterator, 128)


@cute.jit
def launch_gemm(images: cute.Pointer, out: cute.Pointer, steps: Int32):
    gemm(images, out, steps).launch(grid=(1, 1, 1), block=(128, 1, 1))


def test_a_gemm_compiled_with_cute_compile(blackwell, tmp_path):
    pointers = [cute.runtime.make_ptr(kind, 0, cutlass.AddressSpace.gmem) for kind in (Int32, Float32)]
    cute.compile(
        launch_gemm, *pointers, Int32(4), options=f"--gpu-arch {blackwell.arch} --keep-ptx --dump-dir {tmp_path}"
    )
    ptx = next(tmp_path.glob("*.ptx")).read_text().rstrip("\0")
    kernel = runtime.Kernel.from_ptx(ptx, block=128, shared_bytes=2 * TILE.nbytes + 1024)
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 128, 64)).astype(element_type("bf16").numpy)
    out = np.zeros((128, 128), np.float32)
    blackwell.run(runtime.Launch(kernel, [np.concatenate([TILE.image(a), TILE.image(b)]), out, np.int32(4)]))
    np.testing.assert_array_equal(out, a.astype(float) @ b.astype(float).T)


@dataclass(frozen=True)
class Transfer(WarpForm):
    """One of the fourteen loads and stores."""

    direction: str
    lanes: int
    bits: int
    count: int
    packed: bool

    @property
    def fragment(self):
        return tmem.Fragment(f"{32 if self.bits == 32 else 16}x{self.bits}b", self.count, packed=self.packed)

    @property
    def registers(self):
        return self.count * self.bits // 32 * self.lanes // 32

    def emit(self, shared, base):
        function = getattr(tcgen05, f"tcgen05_{self.direction}_{self.lanes}dp{self.bits}bNx")
        registers = cute.make_rmem_tensor(self.registers, Uint32)
        if self.direction == "ld":
            function(self.count, self.packed, base, 4, registers.iterator)
            show_registers(base, [Uint32(registers[index]) for index in range(self.registers)])
        else:
            for index, value in enumerate(take_registers(base, self.registers)):
                registers[index] = value
            function(self.count, self.packed, Int32(base), Int32(4), registers)

    def scene(self, rng):
        scene = blank_scene(rng, 4 + self.fragment.columns)
        halves = range(0, self.lanes, self.fragment.lanes)
        if self.direction == "ld":
            scene.expected[0, :, : self.registers] = np.hstack(
                [read(scene.cells[0], self.fragment, lane, 4) for lane in halves]
            )
        else:
            for lane, registers in zip(
                halves, np.hsplit(scene.cells[0, :, : self.registers], len(halves)), strict=True
            ):
                write(scene, registers, self.fragment, lane, 4)
        return scene


@dataclass(frozen=True)
class TileLangMultiply(Multiply):
    """One MMA through the TileLang name that fits it."""

    steps: int = 1
    kind_dtype: str = "fp16"

    def emit(self, shared, base):
        i, places = self.instruction, {item.name: Int32(base + item.offset) for item in self.columns()}
        a, b = tcgen05.Tcgen05SmemDescriptor(), tcgen05.Tcgen05SmemDescriptor()
        for desc, region in zip((a, b), self.tiles(), strict=True):
            tcgen05.initialize_tcgen05_descriptor(desc, shared + region.offset, 1, 64, 0, False, 2)
        common = (self.kind_dtype, places.get("a", a), b, places["d"], i.pack(), int(self.accumulate))
        masks = [self.disabled_lanes >> low & 0xFFFFFFFF for low in range(0, 128, 32)]
        if i.block_scaled:
            tcgen05.tcgen05mma_blockscaled_ss(*common, places["scale_a"], places["scale_b"], i.cta_group == 2)
        elif i.ws:
            tcgen05.tcgen05mma_ws_ss(*common)
        else:
            (tcgen05.tcgen05mma_ts if self.a_in_tmem else tcgen05.tcgen05mma_ss)(*common, *masks, i.cta_group == 2)


@dataclass(frozen=True)
class ScalesFromRows:
    """Row-major scales are transposed in shared memory, then copied."""

    cta_group = 1
    every_warp = False

    def emit(self, shared, base):
        scales, slot = (cute.make_ptr(Uint32, shared + offset, cutlass.AddressSpace.smem) for offset in (0, 512))
        tcgen05.tcgen05_sf_warp_transpose(scales)
        memory.store_shared(slot, [base], when=threads.lane_index() == 0)
        tma.fence_shared_writes()
        threads.sync_warp()
        tcgen05.tcgen05_cp_warpx4(scales, slot, 8)

    def scene(self, rng):
        scene, scales = blank_scene(rng, 32), rng.integers(0, 256, (128, 4), np.uint8)
        scene.shared = scales.reshape(1, -1)
        scene.expected[0, :, 8:12] = np.tile(
            ScaleLayout(128, 4).to_blocked(scales).reshape(32, 16).view(np.uint32), (4, 1)
        )
        return scene


MASK = 0x8000_0000_0000_00F0_0000_0000_0000_0003
SHAPES = [(32, 32), (32, 64), (32, 128), (32, 256), (16, 64), (16, 128), (16, 256)]
FORMS = [
    *(
        Transfer(way, *shape, count, packed)
        for way in ("ld", "st")
        for shape in SHAPES
        for count, packed in ((11, False), (3, True))
    ),
    TileLangMultiply(of_kind("f16"), disabled_lanes=MASK),
    TileLangMultiply(of_kind("f16", "bf16"), a_in_tmem=True, disabled_lanes=MASK, kind_dtype="bf16"),
    TileLangMultiply(of_kind("f16", cta_group=2), disabled_lanes=MASK << 128 | MASK),
    TileLangMultiply(of_kind("f16", cta_group=2), a_in_tmem=True, accumulate=False),
    TileLangMultiply(of_kind("tf32", m=64, ws=True), kind_dtype="float32"),
    TileLangMultiply(of_kind("f8f6f4", "e2m1"), kind_dtype="float4_e2m1_unpacked"),
    TileLangMultiply(of_kind("mxf8f6f4", "e5m2", cta_group=2), kind_dtype="float8_e5m2"),
    *(TileLangMultiply(of_kind(kind, "e2m1"), kind_dtype="float4_e2m1fn") for kind in ("mxf8f6f4", "mxf4", "mxf4nvf4")),
    TileLangMultiply(of_kind("mxf4nvf4", scale="ue8m0", scale_block=16), kind_dtype="mxf4nvf4"),
    ScalesFromRows(),
]


@pytest.mark.parametrize("form", FORMS, ids=lambda form: f"{FORMS.index(form)}-{type(form).__name__}")
def test_values(blackwell, form):
    rig.check(blackwell, tuple(other for other in FORMS if other.cta_group == form.cta_group), form)
