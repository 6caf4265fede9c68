"""Packing in a kernel, from run-time values, gives the host's words."""

from dataclasses import replace

import cutlass
import numpy as np
from cutlass import Int32, Int64, Uint32, Uint64, cute
from hypothesis import given, settings
from hypothesis import strategies as st

import tcgen05
from descriptors import InstructionDescriptor, SmemDescriptor, Swizzle, WgmmaDescriptor, ZeroColumnMask, strategies
from tcgen05 import Tcgen05SmemDescriptor, runtime
from tcgen05.ptx import Global, threads

SWIZZLE_CODES = {Swizzle.NONE: 0, Swizzle.B128_ATOM32: 1, Swizzle.B128: 2, Swizzle.B64: 4, Swizzle.B32: 6}
START = SmemDescriptor(0x400, 16, 1024, Swizzle.B128)


@cute.kernel
def initialises(fields: Global[Int32], words: Global[Int64]):
    thread = threads.thread_index()
    desc = Tcgen05SmemDescriptor(-1)
    tcgen05.initialize_tcgen05_descriptor(desc, *[fields[thread * 6 + index] for index in range(6)])
    words[thread] = desc.desc_i64[0]


def initialised(executor, rows):
    words = np.zeros(32, np.uint64)
    kernel = runtime.compile(initialises, arch=executor.arch, block=32)
    executor.run(runtime.Launch(kernel, [np.resize(np.array(rows, np.int32), (32, 6)), words]))
    return words[: len(rows)].tolist()


@settings(max_examples=20)
@given(st.lists(strategies.smem_descriptors(), min_size=32, max_size=32))
def test_tilelangs_initialiser_packs_as_the_host_does(executor, descriptors):
    rows = [
        (
            d.start_address,
            d.leading_byte_offset // 16,
            d.stride_byte_offset // 16,
            d.base_offset,
            d.leading_absolute,
            SWIZZLE_CODES[d.swizzle],
        )
        for d in descriptors
    ]
    assert initialised(executor, rows) == [descriptor.pack() for descriptor in descriptors]


def test_a_run_time_value_that_is_too_large_stays_in_its_own_field(executor):
    masks = [0x3FFF, 0x3FFF << 16, 0x3FFF << 32, 7 << 49, 1 << 52, 7 << 61]
    assert initialised(executor, -np.eye(6)) == [1 << 46 | mask for mask in masks]
    # In a cluster, a shared address has the CTA's rank in its top byte.
    assert initialised(executor, [(0x0100_0400, 1, 64, 0, 0, 2)]) == [START.pack()]


REPLACEMENTS = [
    (START, {"start_address": 0x3FFF0, "leading_byte_offset": 0x2340, "leading_absolute": True}),
    (WgmmaDescriptor(16, 16, 16, Swizzle.B64), {"start_address": 0x800, "stride_byte_offset": 512, "base_offset": 5}),
    (InstructionDescriptor(), {"n": 72, "m": 64, "negate_b": True}),
    (InstructionDescriptor("mxf8f6f4", a="e2m1", b="e5m2", scale_a_id=1), {"scale_a_id": 2, "scale_b_id": 3}),
    (ZeroColumnMask(), {"skip_span": 256, "use_span": 7, "column_shift": 9}),
]


def pack_each(values, words):
    position = iter(range(100))
    for index, (descriptor, fields) in enumerate(REPLACEMENTS):
        at_run_time = {name: values[next(position)] for name in fields}
        words[2 * index] = Uint64(tcgen05.pack_on_device(descriptor, **at_run_time))
        words[2 * index + 1] = Uint64(tcgen05.pack_on_device(descriptor, **fields))


@cute.kernel
def packs(values: Global[Int32], words: Global[Uint64]):
    pack_each(values, words)


def test_any_descriptor_packs_on_the_device(executor):
    values = np.array([value for _, fields in REPLACEMENTS for value in fields.values()], np.int32)
    words = np.zeros((len(REPLACEMENTS), 2), np.uint64)
    executor.run(runtime.Launch(runtime.compile(packs, arch=executor.arch, block=1), [values, words]))
    assert words.tolist() == [[replace(descriptor, **fields).pack()] * 2 for descriptor, fields in REPLACEMENTS]


@cute.jit
def reinitialise(desc: Tcgen05SmemDescriptor):
    tcgen05.initialize_tcgen05_descriptor(desc, 0x800, 0, 32, 0, False, 4)


@cute.kernel
def moves(steps: Int32, words: Global[Uint64]):
    first = Tcgen05SmemDescriptor(START)
    walker = first + 0
    for _ in cutlass.range(steps):
        walker = walker + 32
    changed = Tcgen05SmemDescriptor(START.pack())
    if steps > 2:
        reinitialise(changed)
    halves = Tcgen05SmemDescriptor(first.desc_i64[0])
    while halves.desc[1] < first.desc[1] + steps:
        halves.desc[1] = halves.desc[1] + 1
    for index, desc in enumerate((first, walker, changed, halves, first + -steps * 16)):
        words[index] = desc.word
    words[5] = Uint64(Uint32(first.desc[0]))


def test_a_device_descriptor_moves_and_changes_in_run_time_control_flow(executor):
    kernel = runtime.compile(moves, arch=executor.arch, block=1)
    for steps, changed in ((0, START), (3, SmemDescriptor(0x800, 0, 512, Swizzle.B64))):
        words = np.zeros(6, np.uint64)
        executor.run(runtime.Launch(kernel, [steps, words]))
        halves = replace(START, stride_byte_offset=1024 + 16 * steps)
        expected = [START, START.advance(32 * steps), changed, halves, START.advance(-16 * steps)]
        assert words.tolist() == [*(descriptor.pack() for descriptor in expected), 0x10040]
    assert ".local" not in kernel.ptx
