"""The parts work in a `cute.jit` program whose tensors have run-time shapes, beside CuTe's own allocator."""

import cutlass
import pytest
from cutlass import Float32, cute
from cutlass.cute.runtime import from_dlpack

from descriptors import DescriptorError, TileLayout
from tcgen05.pipeline import Pipeline, Ring, TileStore, Tma
from tcgen05.ptx import TensorMapParameter, cluster, loop, memory, tensor_map_of
from tests.tmem.tracing import while_tracing

TILE = TileLayout(128, 64, "bf16")
PIPELINE = Pipeline("sm_90a", cluster=2)
ROWS, LOAD = PIPELINE.role("rows", 4), PIPELINE.role("load")
RING = Ring(PIPELINE, "tiles", {"x": TILE}, stages=2, producers=Tma(LOAD), consumers=ROWS, multicast=["x"])
STORE = TileStore(ROWS, "f32", 64)


@cute.kernel
def scale_kernel(x: TensorMapParameter, out: TensorMapParameter, factors: cute.Tensor, tiles: cutlass.Int32):
    """Each CTA of the cluster scales the same matrix by its own factor."""
    allocator = cutlass.memory.SmemAllocator()
    staged = allocator.allocate_tensor(Float32, cute.make_layout(128))
    place = allocator.allocate(PIPELINE.plan.nbytes, 1024)

    def load():
        for tile in loop(0, tiles):
            with RING.produce() as stage:
                stage.load("x", x, (tile * 128, 0))

    def scale():
        row, rank = cutlass.Int32(ROWS.thread_index()), cutlass.Int32(cluster.rank())
        staged[row] = factors[rank]
        ROWS.sync()
        for tile in loop(0, tiles):
            with RING.consume() as stage:
                values = memory.read_tile(stage.x, row, 0, 64)
            STORE.from_rows([value * staged[127 - row] for value in values], out, (rank, tile * 128, 0))

    with PIPELINE.start(prefetch=[x], place=place):
        PIPELINE.run(load=load, rows=scale)


@cute.jit
def scale_twice(x: cute.Tensor, out: cute.Tensor, factors: cute.Tensor):
    kernel = scale_kernel(RING.tensor_map("x", x), STORE.tensor_map(out), factors, cute.ceil_div(x.shape[0], 128))
    kernel.launch(grid=(2, 1, 1), block=(PIPELINE.threads, 1, 1), cluster=(2, 1, 1))


@pytest.mark.gpu(or_virtual=True)
def test_one_compilation_serves_any_shape():
    torch, compiled = pytest.importorskip("torch"), None
    for rows, columns in ((300, 64), (5, 24)):
        x, factors = torch.randn(rows, columns, device="cuda").bfloat16(), torch.tensor([2.0, -3.0], device="cuda")
        out = torch.zeros(2, rows, columns, device="cuda")
        tensors = [from_dlpack(t, assumed_align=16).mark_layout_dynamic(t.ndim - 1) for t in (x, out, factors)]
        compiled = compiled or cute.compile(scale_twice, *tensors)
        compiled(*tensors)
        assert torch.equal(out.cpu(), factors.cpu()[:, None, None] * x.cpu().float())


@pytest.mark.parametrize(
    ("kind", "strides", "said"),
    [(cutlass.Float16, (64, 1), "holds Float16"), (cutlass.BFloat16, (1, 64), "contiguous")],
)
def test_a_tensor_that_the_tile_would_misread_is_refused(kind, strides, said):
    def make():
        pointer = cute.make_ptr(kind, 1024, cutlass.AddressSpace.gmem)
        tensor_map_of(TILE, cute.make_tensor(pointer, cute.make_layout((64, 64), stride=strides)))

    with pytest.raises(DescriptorError, match=said):
        while_tracing(make)
