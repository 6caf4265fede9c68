"""One kernel that tries any instruction form: fill shared and tensor memory, run the form, and dump tensor memory.

A form is a frozen dataclass with `cta_group`, `every_warp`, `emit(shared, base)` and `scene(rng)`. Many forms share
one compiled kernel, which picks among them at run time.
"""

import functools
from dataclasses import dataclass, field

import cutlass
import numpy as np
from cutlass import Int32, Uint32, cute

import tcgen05
import tmem
from tcgen05 import mma, runtime
from tcgen05.ptx import Global, Mbarrier, cluster, memory, threads, tma

THREADS = 128
IMAGE_BYTES = 192 * 1024
PASS_BYTES = THREADS * 16


@dataclass
class Scene:
    """Memory before a form runs, and what tensor memory must hold afterwards. The first axis is the CTA."""

    cells: np.ndarray
    expected: np.ndarray
    shared: np.ndarray = field(default_factory=lambda: np.zeros((1, 0), np.uint8))
    defined_bits: np.ndarray | int = 0xFFFFFFFF


def random_cells(rng, columns, cta_group=1):
    return rng.integers(0, 1 << 32, (cta_group, tmem.LANES, columns + -columns % 32), np.uint32)


def synchronise(cta_group):
    tcgen05.fence_before_thread_sync()
    (threads.sync if cta_group == 1 else cluster.sync)()
    tcgen05.fence_after_thread_sync()


def fill(place, words):
    tmem.store(place, [word for first in range(0, 32, 4) for word in memory.load_global(words + first, Uint32, 4)])


def dump(place, words):
    values = tmem.load(place, count=32, dtype=Uint32)
    tmem.wait_load()
    for first in range(0, 32, 4):
        memory.store_global(words + first, values[first : first + 4])


@cute.kernel
def rig(
    forms: cutlass.Constexpr,
    which: Int32,
    image_bytes: Int32,
    image: Global[Uint32],
    columns: Int32,
    cells: Global[Uint32],
):
    cta_group = forms[0].cta_group
    shared, thread, warp, cta = (
        memory.dynamic_shared(),
        threads.thread_index(),
        threads.warp_index(),
        threads.block_index(),
    )
    done = Mbarrier(shared + IMAGE_BYTES)
    if warp == 0:
        done.init(1)
        done.fence_init()
    for first in cutlass.range(0, image_bytes, PASS_BYTES, unroll=1):
        byte = Uint32(first) + thread * 16
        memory.store_shared(
            shared + byte, memory.load_global(image + (cta * Uint32(image_bytes) + byte) // 4, Uint32, 4)
        )
    tma.fence_shared_writes()
    lane_words = cells + (cta * THREADS + thread) * Uint32(columns)

    with tmem.allocation(shared + IMAGE_BYTES + 8, 512, cta_group=cta_group) as base:
        own_lanes = tmem.for_warp(base, warp)
        for column in cutlass.range(0, columns, 32, unroll=1):
            fill(own_lanes + Uint32(column), lane_words + column)
        tmem.wait_store()
        synchronise(cta_group)

        issuer = (warp == 0) & (cta == 0)
        for index in cutlass.range_constexpr(len(forms)):
            if (which == index) & (issuer | forms[index].every_warp):
                forms[index].emit(shared, own_lanes)
        if issuer:
            mma.commit(done, cta_group=cta_group, multicast=0b11 if cutlass.const_expr(cta_group == 2) else None)
        done.wait(0)
        tcgen05.fence_after_thread_sync()

        for column in cutlass.range(0, columns, 32, unroll=1):
            dump(own_lanes + Uint32(column), lane_words + column)


@functools.cache
def compiled(forms, arch):
    return runtime.compile(rig, forms, arch=arch, block=THREADS, shared_bytes=IMAGE_BYTES + 16)


def check(executor, forms, form):
    """Run `form`, which is one of `forms`, and compare all of tensor memory."""
    scene = form.scene(np.random.default_rng(0))
    size = scene.shared.shape[1]
    image = np.pad(scene.shared, ((0, 0), (0, -size % PASS_BYTES)))
    cells = scene.cells.copy()
    arguments = [forms.index(form), image.shape[1], image if size else None, cells.shape[2], cells]
    executor.run(runtime.Launch(compiled(forms, executor.arch), arguments, grid=form.cta_group, cluster=form.cta_group))
    np.testing.assert_array_equal(cells & scene.defined_bits, scene.expected & scene.defined_bits)
