"""Gluon kernels, in which the layouts and the synchronisation are spelled out."""

from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell, hopper
from triton.experimental.gluon.language.nvidia.ampere import async_copy
from triton.experimental.gluon.language.nvidia.blackwell import clc, mbarrier, tma


@gluon.jit
def _barrier(count: gl.constexpr = 1, two_ctas: gl.constexpr = False):
    barrier = mbarrier.allocate_mbarrier(two_ctas=two_ctas)
    mbarrier.init(barrier, count)
    return barrier


@gluon.jit
def _buffer(descriptor):
    return gl.allocate_shared_memory(descriptor.dtype, descriptor.block_shape, descriptor.layout)


@gluon.jit
def _store(c, row, values):
    staged = _buffer(c)
    staged.store(values.to(c.dtype))
    hopper.fence_async_shared()
    tma.async_store(c, [row, 0], staged)
    tma.store_wait(0)


@gluon.jit
def matmul(a, b, c, K, D_LAYOUT: gl.constexpr, A_LAYOUT: gl.constexpr, MULTICAST: gl.constexpr):
    """One tile, on one CTA or across a cluster. With `A_LAYOUT`, A goes through tensor memory."""
    x, y = _buffer(a), _buffer(b)
    loaded = _barrier(1, D_LAYOUT.two_ctas)
    multiplied = _barrier(blackwell.tcgen05_mma_barrier_count([x, y], MULTICAST, D_LAYOUT.two_ctas))
    total = blackwell.allocate_tensor_memory(gl.float32, c.block_shape, D_LAYOUT)
    for step in range(gl.cdiv(K, a.block_shape[1])):
        mbarrier.expect(loaded, a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [0, step * a.block_shape[1]], loaded, x, multicast=MULTICAST)
        tma.async_load(b, [step * a.block_shape[1], 0], loaded, y, multicast=MULTICAST)
        mbarrier.wait(loaded, step % 2)
        if A_LAYOUT is None:
            blackwell.tcgen05_mma(x, y, total, use_acc=step > 0, multicast=MULTICAST, mbarriers=[multiplied])
        else:
            held = blackwell.allocate_tensor_memory(a.dtype, a.block_shape, A_LAYOUT)
            held.store(x.load(held.get_reg_layout()))
            blackwell.tcgen05_mma(held, y, total, use_acc=step > 0, mbarriers=[multiplied])
        mbarrier.wait(multiplied, step % 2)
    mbarrier.invalidate(loaded)
    mbarrier.invalidate(multiplied)
    _store(c, 0, total.load())


@gluon.jit
def _produce(a, b, x, y, full, empty, steps):
    for step in range(steps):
        stage = step % 2
        mbarrier.wait(empty.index(stage), (step // 2 + 1) % 2)
        mbarrier.expect(full.index(stage), a.nbytes_per_cta + b.nbytes_per_cta)
        tma.async_load(a, [0, step * 64], full.index(stage), x.index(stage))
        tma.async_load(b, [step * 64, 0], full.index(stage), y.index(stage))


@gluon.jit
def _multiply(x, y, total, full, empty, done, steps):
    for step in range(steps):
        stage = step % 2
        mbarrier.wait(full.index(stage), step // 2 % 2)
        blackwell.tcgen05_mma(x.index(stage), y.index(stage), total, use_acc=step > 0, mbarriers=[empty.index(stage)])
    blackwell.tcgen05_commit(done)


@gluon.jit
def _finish(c, total, done):
    mbarrier.wait(done, 0)
    _store(c, 0, total.load())


@gluon.jit
def specialised_matmul(a, b, c, K):
    x = gl.allocate_shared_memory(a.dtype, [2, 128, 64], a.layout)
    y = gl.allocate_shared_memory(b.dtype, [2, 64, 128], b.layout)
    full, empty, done = mbarrier.allocate_mbarrier(2), mbarrier.allocate_mbarrier(2), _barrier()
    for stage in gl.static_range(2):
        mbarrier.init(full.index(stage), 1)
        mbarrier.init(empty.index(stage), 1)
    total = blackwell.allocate_tensor_memory(gl.float32, [128, 128], blackwell.TensorMemoryLayout((128, 128), 1))
    steps = gl.cdiv(K, 64)
    gl.warp_specialize(
        [
            (_finish, (c, total, done)),
            (_produce, (a, b, x, y, full, empty, steps)),
            (_multiply, (x, y, total, full, empty, done, steps)),
        ],
        [1, 1],
        [24, 24],
    )


@gluon.jit
def async_wgmma(a, b, c, K):
    """cp.async signals an mbarrier, and A is multiplied from registers."""
    copying: gl.constexpr = gl.BlockedLayout([1, 8], [4, 8], [4, 1], [1, 0])
    sums: gl.constexpr = gl.NVMMADistributedLayout([3, 0], [4, 1], [16, 64, 16])
    rows = gl.arange(0, 64, gl.SliceLayout(1, copying))[:, None]
    columns = gl.arange(0, 64, gl.SliceLayout(0, copying))[None, :]
    layout: gl.constexpr = gl.NVMMASharedLayout(128, 16)
    x, y = (
        gl.allocate_shared_memory(gl.float16, [64, 64], layout),
        gl.allocate_shared_memory(gl.float16, [64, 64], layout),
    )
    loaded, total = _barrier(128), gl.zeros([64, 64], gl.float32, sums)
    for step in range(K // 64):
        async_copy.async_load(x, a + rows * K + step * 64 + columns)
        async_copy.async_load(y, b + (step * 64 + rows) * 64 + columns)
        async_copy.mbarrier_arrive(loaded, increment_count=False)
        mbarrier.wait(loaded, step % 2)
        hopper.fence_async_shared()
        pending = hopper.warpgroup_mma(x.load(gl.DotOperandLayout(0, sums, 2)), y, total, is_async=True)
        total = hopper.warpgroup_mma_wait(0, [pending])
    _store(c, 0, total)


@gluon.jit
def stealing(counts):
    """Cluster launch control: each CTA counts its own index, then those of the CTAs that it cancels."""
    answer = gl.allocate_shared_memory(gl.int64, [2], gl.SwizzledSharedLayout(1, 1, 1, [0]))
    answered, tile, phase, more = _barrier(), gl.program_id(0) + 5 * gl.program_id(1), 0, True
    while more:
        mbarrier.expect(answered, 16)
        clc.try_cancel(answer, answered)
        gl.atomic_add(counts + tile, 1)
        mbarrier.wait(answered, phase)
        result = clc.load_result(answer)
        more, tile, phase = result.is_canceled(), result.program_id(0) + 5 * result.program_id(1), phase ^ 1
