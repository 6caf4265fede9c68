"""GEMMs made only of NVIDIA's high-level CuTe atoms and pipelines, so that every layout in them is NVIDIA's choice."""

import cutlass
from cutlass import Float16, Float32, cute, pipeline, utils
from cutlass.cute.nvgpu import cpasync, tcgen05, warp, warpgroup
from cutlass.utils import blackwell_helpers, hopper_helpers

STAGES, TILE_K = 2, 64


def matrix(pointer, rows, columns, major="k"):
    return cute.make_tensor(
        pointer, cute.make_layout((rows, columns), stride=(columns, 1) if major == "k" else (1, rows))
    )


def threads(count):
    return pipeline.CooperativeGroup(pipeline.Agent.Thread, count)


def shared_tensor(allocator, layout):
    return allocator.allocate_tensor(Float16, layout.outer, byte_alignment=1024, swizzle=layout.inner)


class Blackwell:
    """A TMA warp, an MMA warp and four epilogue warps that store through shared memory."""

    def __init__(self, shape, tile, major="k", paired=False, cluster=(1, 1)):
        self.shape, self.tile, self.major, self.paired, self.cluster = shape, (*tile, TILE_K), major, paired, cluster
        self.rows = tile[0] // (1 + paired)
        self.grid, self.block = (-(-shape[0] // tile[0]) * (1 + paired), -(-shape[1] // tile[1]), 1), 192

    @cute.jit
    def __call__(self, a: cute.Pointer, b: cute.Pointer, c: cute.Pointer):
        m, n, k = self.shape
        a, b, c = matrix(a, m, k, self.major), matrix(b, n, k, self.major), matrix(c, m, n)
        major = utils.LayoutEnum.from_tensor(a).mma_major_mode()
        group = tcgen05.CtaGroup.TWO if self.paired else tcgen05.CtaGroup.ONE
        mma = blackwell_helpers.make_trivial_tiled_mma(Float16, Float16, major, major, Float32, group, self.tile[:2])
        ctas = cute.tiled_divide(cute.make_layout((*self.cluster, 1)), (mma.thr_id.shape,))
        a_layout = blackwell_helpers.make_smem_layout_a(mma, self.tile, Float16, STAGES)
        b_layout = blackwell_helpers.make_smem_layout_b(mma, self.tile, Float16, STAGES)
        c_tile = (self.rows, self.tile[1])
        c_layout = blackwell_helpers.make_smem_layout_epi(Float16, utils.LayoutEnum.ROW_MAJOR, c_tile, 1)
        a_op = blackwell_helpers.cluster_shape_to_tma_atom_A(self.cluster, mma.thr_id)
        b_op = blackwell_helpers.cluster_shape_to_tma_atom_B(self.cluster, mma.thr_id)
        one_a, one_b = cute.select(a_layout, [0, 1, 2]), cute.select(b_layout, [0, 1, 2])
        a_atom, a = cute.nvgpu.make_tiled_tma_atom_A(a_op, a, one_a, self.tile, mma, ctas.shape)
        b_atom, b = cute.nvgpu.make_tiled_tma_atom_B(b_op, b, one_b, self.tile, mma, ctas.shape)
        c_atom, c = cpasync.make_tiled_tma_atom(
            cpasync.CopyBulkTensorTileS2GOp(), c, cute.select(c_layout, [0, 1]), c_tile
        )
        self.kernel(a_atom, b_atom, c_atom, a, b, c, mma, ctas, a_layout, b_layout, c_layout).launch(
            grid=self.grid, block=(self.block, 1, 1), cluster=(*self.cluster, 1)
        )

    @cute.kernel
    def kernel(self, a_atom, b_atom, c_atom, a, b, c, mma, ctas, a_layout, b_layout, c_layout):
        thread, role = cute.arch.thread_idx()[0], cute.arch.make_warp_uniform(cute.arch.warp_idx())
        place = ctas.get_flat_coord(cute.arch.make_warp_uniform(cute.arch.block_idx_in_cluster()))
        x, y, _ = cute.arch.block_idx()
        width = 1 + self.paired
        allocator = utils.SmemAllocator()
        barriers, slot = allocator.allocate_array(cutlass.Int64, 8), allocator.allocate_array(cutlass.Int32, 1)
        a_shared, b_shared = shared_tensor(allocator, a_layout), shared_tensor(allocator, b_layout)
        c_shared = shared_tensor(allocator, c_layout)
        operands = pipeline.PipelineTmaUmma.create(
            num_stages=STAGES,
            producer_group=threads(1),
            consumer_group=threads(cute.size(ctas, [1]) + cute.size(ctas, [2]) - 1),
            tx_count=(self.tile[0] + self.tile[1]) * TILE_K * 2,
            barrier_storage=barriers,
            cta_layout_vmnk=ctas,
        )
        sums = pipeline.PipelineUmmaAsync.create(
            num_stages=1,
            producer_group=threads(1),
            consumer_group=threads(128 * width),
            barrier_storage=barriers + 4,
            cta_layout_vmnk=ctas,
        )
        memory = utils.TmemAllocator(
            slot,
            barrier_for_retrieve=pipeline.NamedBarrier(1, self.block),
            is_two_cta=self.paired,
            two_cta_tmem_dealloc_mbar_ptr=barriers + 6,
        )
        pipeline.pipeline_init_arrive(self.cluster, is_relaxed=True)
        pipeline.pipeline_init_wait(self.cluster)
        memory.allocate(128)
        memory.wait_for_alloc()
        columns = memory.retrieve_ptr(Float32)
        total = cute.make_tensor(columns, mma.make_fragment_C(mma.partition_shape_C(self.tile[:2])).layout)
        steps = cute.ceil_div(self.shape[2], TILE_K)

        if role == 4:
            share = mma.get_slice(x % width)
            a_tiles = share.partition_A(cute.local_tile(a, self.tile, (x // width, y, None), proj=(1, None, 1)))
            b_tiles = share.partition_B(cute.local_tile(b, self.tile, (x // width, y, None), proj=(None, 1, 1)))
            a_to, a_from = cpasync.tma_partition(
                a_atom,
                place[2],
                cute.make_layout(cute.size(ctas, [2])),
                cute.group_modes(a_shared, 0, 3),
                cute.group_modes(a_tiles, 0, 3),
            )
            b_to, b_from = cpasync.tma_partition(
                b_atom,
                place[1],
                cute.make_layout(cute.size(ctas, [1])),
                cute.group_modes(b_shared, 0, 3),
                cute.group_modes(b_tiles, 0, 3),
            )
            a_mask = cpasync.create_tma_multicast_mask(ctas, place, mcast_mode=2) if self.cluster != (1, 1) else None
            b_mask = cpasync.create_tma_multicast_mask(ctas, place, mcast_mode=1) if self.cluster != (1, 1) else None
            filling = operands.make_producer()
            for step in cutlass.range(steps, unroll=1):
                stage = filling.acquire_and_advance()
                cute.copy(
                    a_atom, a_from[None, step], a_to[None, stage.index], tma_bar_ptr=stage.barrier, mcast_mask=a_mask
                )
                cute.copy(
                    b_atom, b_from[None, step], b_to[None, stage.index], tma_bar_ptr=stage.barrier, mcast_mask=b_mask
                )
            filling.tail()

        if role == 5 and x % width == 0:
            a_parts, b_parts = mma.make_fragment_A(a_shared), mma.make_fragment_B(b_shared)
            draining, summing = operands.make_consumer(), sums.make_producer()
            result = summing.acquire_and_advance()
            for _ in cutlass.range(steps, unroll=1):
                full = draining.wait_and_advance()
                for part in cutlass.range_constexpr(TILE_K // 16):
                    at = (None, None, part, full.index)
                    cute.gemm(mma, total, a_parts[at], b_parts[at], total)
                    mma.set(tcgen05.Field.ACCUMULATE, True)
                full.release()
            result.commit()
            summing.tail()

        if role < 4:
            finished = sums.make_consumer().wait_and_advance()
            self.store(c_atom, c, c_shared, total, thread, (x, y))
            finished.release()
            memory.relinquish_alloc_permit()
            memory.free(columns)

    @cute.jit
    def store(self, c_atom, c, c_shared, total, thread, where):
        tile, rows = (self.rows, self.tile[1]), utils.LayoutEnum.ROW_MAJOR
        atom = blackwell_helpers.get_tmem_load_op((*tile, TILE_K), rows, Float16, Float32, tile, self.paired)
        source = total[(None, None), 0, 0]
        load = tcgen05.make_tmem_copy(atom, source)
        values = cute.make_rmem_tensor(
            load.get_slice(thread).partition_D(cute.make_identity_tensor(tile)).shape, Float32
        )
        cute.copy(load, load.get_slice(thread).partition_S(source), values)
        store = cute.make_tiled_copy_D(blackwell_helpers.get_smem_store_op(rows, Float16, Float32, load), load)
        narrow = cute.make_rmem_tensor(values.shape, Float16)
        narrow.store(values.load().to(Float16))
        cute.copy(store, store.retile(narrow), store.get_slice(thread).partition_D(c_shared[None, None, 0]))
        cute.arch.fence_proxy("async.shared", space="cta")
        cute.arch.barrier(barrier_id=2, number_of_threads=128)
        if thread < 32:
            target = cute.group_modes(cute.local_tile(c, tile, where), 0, 2)
            c_from, c_to = cpasync.tma_partition(
                c_atom, 0, cute.make_layout(1), cute.group_modes(c_shared, 0, 2), target
            )
            cute.copy(c_atom, c_from[None, 0], c_to)
            cute.arch.cp_async_bulk_commit_group()
            cute.arch.cp_async_bulk_wait_group(0, read=True)


class Hopper:
    """A TMA warp and one warpgroup. In a cluster of two, B is multicast."""

    def __init__(self, shape, tile, major="k", cluster=(1, 1)):
        self.shape, self.tile, self.major, self.cluster = shape, (*tile, TILE_K), major, cluster
        self.grid, self.block = (shape[0] // tile[0], shape[1] // tile[1], 1), 160

    @cute.jit
    def __call__(self, a: cute.Pointer, b: cute.Pointer, c: cute.Pointer):
        m, n, k = self.shape
        a, b, c = matrix(a, m, k, self.major), matrix(b, n, k, self.major), matrix(c, m, n)
        order = utils.LayoutEnum.from_tensor(a)
        major = order.sm90_mma_major_mode()
        mma = hopper_helpers.make_trivial_tiled_mma(Float16, Float16, major, major, Float32, (1, 1, 1), self.tile[:2])
        a_layout = hopper_helpers.make_smem_layout_a(order, self.tile, Float16, STAGES)
        b_layout = hopper_helpers.make_smem_layout_b(order, self.tile, Float16, STAGES)
        plain = cpasync.CopyBulkTensorTileG2SOp()
        b_op = cpasync.CopyBulkTensorTileG2SMulticastOp() if self.cluster[0] > 1 else plain
        a_atom, a = cpasync.make_tiled_tma_atom(plain, a, cute.select(a_layout, [0, 1]), (self.tile[0], TILE_K))
        b_atom, b = cpasync.make_tiled_tma_atom(b_op, b, cute.select(b_layout, [0, 1]), self.tile[1:], self.cluster[0])
        self.kernel(a_atom, b_atom, a, b, c, mma, a_layout, b_layout).launch(
            grid=self.grid, block=(self.block, 1, 1), cluster=(*self.cluster, 1)
        )

    @cute.kernel
    def kernel(self, a_atom, b_atom, a, b, c, mma, a_layout, b_layout):
        thread, (x, y, _), count = cute.arch.thread_idx()[0], cute.arch.block_idx(), self.cluster[0]
        allocator = utils.SmemAllocator()
        barriers = allocator.allocate_array(cutlass.Int64, 2 * STAGES)
        a_shared, b_shared = shared_tensor(allocator, a_layout), shared_tensor(allocator, b_layout)
        operands = pipeline.PipelineTmaAsync.create(
            num_stages=STAGES,
            producer_group=threads(1),
            consumer_group=threads(4 * count),
            tx_count=(self.tile[0] + self.tile[1]) * TILE_K * 2,
            barrier_storage=barriers,
            cta_layout_vmnk=cute.make_layout((1, count, 1, 1)),
        )
        steps = cute.ceil_div(self.shape[2], TILE_K)
        if thread >= 128:
            a_tiles = cute.group_modes(cute.local_tile(a, self.tile, (x, y, None), proj=(1, None, 1)), 0, 2)
            b_tiles = cute.group_modes(cute.local_tile(b, self.tile, (x, y, None), proj=(None, 1, 1)), 0, 2)
            a_to, a_from = cpasync.tma_partition(
                a_atom, 0, cute.make_layout(1), cute.group_modes(a_shared, 0, 2), a_tiles
            )
            b_to, b_from = cpasync.tma_partition(
                b_atom, x % count, cute.make_layout(count), cute.group_modes(b_shared, 0, 2), b_tiles
            )
            mask = cutlass.Int16(3) if count > 1 else None
            filling = operands.make_producer()
            for step in cutlass.range(steps, unroll=1):
                stage = filling.acquire_and_advance()
                cute.copy(a_atom, a_from[None, step], a_to[None, stage.index], tma_bar_ptr=stage.barrier)
                cute.copy(
                    b_atom, b_from[None, step], b_to[None, stage.index], tma_bar_ptr=stage.barrier, mcast_mask=mask
                )
            filling.tail()
        else:
            share = mma.get_slice(0)
            a_parts, b_parts = (
                mma.make_fragment_A(share.partition_A(a_shared)),
                mma.make_fragment_B(share.partition_B(b_shared)),
            )
            target = mma.get_slice(thread).partition_C(cute.local_tile(c, self.tile[:2], (x, y)))
            total, draining = cute.make_rmem_tensor(target.shape, Float32), operands.make_consumer()
            for _ in cutlass.range(steps, unroll=1):
                full = draining.wait_and_advance()
                warpgroup.fence()
                for part in cutlass.range_constexpr(TILE_K // 16):
                    at = (None, None, part, full.index)
                    cute.gemm(mma, total, a_parts[at], b_parts[at], total)
                    mma.set(warpgroup.Field.ACCUMULATE, True)
                warpgroup.commit_group()
                warpgroup.wait_group(0)
                full.release()
            target.store(total.load().to(Float16))


class Ampere:
    """cp.async into swizzled tiles, ldmatrix and mma.sync."""

    cluster, block = (1, 1), 128

    def __init__(self, shape):
        self.shape, self.grid = shape, (shape[0] // 64, shape[1] // 64, 1)

    @cute.jit
    def __call__(self, a: cute.Pointer, b: cute.Pointer, c: cute.Pointer):
        m, n, k = self.shape
        self.kernel(matrix(a, m, k), matrix(b, n, k), matrix(c, m, n)).launch(grid=self.grid, block=(self.block, 1, 1))

    @cute.kernel
    def kernel(self, a, b, c):
        thread, (x, y, _), allocator = cute.arch.thread_idx()[0], cute.arch.block_idx(), utils.SmemAllocator()
        layout = cute.make_composed_layout(cute.make_swizzle(3, 3, 3), 0, cute.make_layout((64, 64), stride=(64, 1)))
        a_shared, b_shared = (
            allocator.allocate_tensor(Float16, layout, 16),
            allocator.allocate_tensor(Float16, layout, 16),
        )
        mma = cute.make_tiled_mma(
            warp.MmaF16BF16Op(Float16, Float32, (16, 8, 16)), (2, 2, 1), permutation_mnk=(32, 32, 16)
        )
        fetch = cute.make_copy_atom(cpasync.CopyG2SOp(), Float16, num_bits_per_copy=128)
        fetch = cute.make_tiled_copy_tv(fetch, cute.make_layout((16, 8), stride=(8, 1)), cute.make_layout((1, 8)))
        spread = cute.make_copy_atom(warp.LdMatrix8x8x16bOp(False, 4), Float16)
        a_spread, b_spread = cute.make_tiled_copy_A(spread, mma), cute.make_tiled_copy_B(spread, mma)
        mine, share = fetch.get_slice(thread), mma.get_slice(thread)
        a_parts, b_parts = (
            mma.make_fragment_A(share.partition_A(a_shared)),
            mma.make_fragment_B(share.partition_B(b_shared)),
        )
        target = share.partition_C(cute.local_tile(c, (64, 64), (x, y)))
        total = mma.make_fragment_C(target)
        total.fill(0.0)
        for step in cutlass.range_constexpr(self.shape[2] // 64):
            cute.copy(fetch, mine.partition_S(cute.local_tile(a, (64, 64), (x, step))), mine.partition_D(a_shared))
            cute.copy(fetch, mine.partition_S(cute.local_tile(b, (64, 64), (y, step))), mine.partition_D(b_shared))
            cute.arch.cp_async_commit_group()
            cute.arch.cp_async_wait_group(0)
            cute.arch.sync_threads()
            cute.copy(a_spread, a_spread.get_slice(thread).partition_S(a_shared), a_spread.retile(a_parts))
            cute.copy(b_spread, b_spread.get_slice(thread).partition_S(b_shared), b_spread.retile(b_parts))
            cute.arch.sync_threads()
            cute.gemm(mma, total, a_parts, b_parts, total)
        target.store(total.load().to(Float16))
