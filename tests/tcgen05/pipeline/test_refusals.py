"""A mistake in a pipeline is refused as it is declared, or while the kernel is traced, with the author's line."""

import inspect
from types import SimpleNamespace

import pytest
from cutlass import Uint32, cute

from descriptors import DescriptorError, InstructionDescriptor, TileLayout
from tcgen05 import mma, runtime
from tcgen05.pipeline import CpAsync, DynamicScheduler, InTurn, Mma, Pipeline, Ring, TileStore, Tma, Wgmma
from tcgen05.ptx import TensorMapParameter, loop, memory, only_if, threads

TILE, PRODUCT = TileLayout(128, 64, "f16"), InstructionDescriptor("f16", m=128, n=128, a="f16", b="f16")


def roles(arch="sm_100a", **options):
    pipeline = Pipeline(arch, **options)
    return SimpleNamespace(
        pipeline=pipeline, four=pipeline.role("four", 4), one=pipeline.role("one"), other=pipeline.role("other")
    )


def ring(p, holds=None, name="ring", **changes):
    options = {"stages": 2, "producers": Tma(p.one), "consumers": Mma(p.other)} | changes
    return Ring(p.pipeline, name, {"a": TILE, "b": TILE} if holds is None else holds, **options)


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda p: Pipeline(cluster=3, cta_group=2), "whole pairs"),
        (lambda p: p.pipeline.role("one"), "new identifier"),
        (lambda p: p.pipeline.role("many", 27), "33 warps"),
        (lambda p: p.pipeline.role("odd", registers=100), "multiple of 8"),
        (lambda p: Tma(p.four), "role of one warp"),
        (lambda p: Wgmma(p.pipeline.role("late", 4)), "from warp 6"),
        (lambda p: ring(p, producers=CpAsync(p.four)), "that threads read"),
        (lambda p: ring(p, consumers=CpAsync(p.four)), "that threads read"),
        (lambda p: InTurn(p.four, p.one), "one kind and size"),
        (lambda p: ring(p, stages=8), "fewer stages"),
        (lambda p: ring(p, {"d": PRODUCT}, stages=5, producers=p.four), "640 columns"),
        (lambda p: ring(p, {"d": PRODUCT}, producers=p.one, consumers=p.four), "as Mma"),
        (lambda p: ring(p, {"index": TILE}), "rename it"),
        (lambda p: ring(p, {"a": 128}, producers=p.four), "cannot hold"),
        (lambda p: ring(p, [TILE]), "a dict"),
        (lambda p: [ring(p), ring(p)], "new name"),
        (lambda p: ring(p, producers=[Tma(p.one), Tma(p.other)]), "each once"),
        (lambda p: ring(p, consumers=roles().four), "its own pipeline"),
        (lambda p: ring(p, multicast=["c"]), "not a tile"),
        (lambda p: ring(roles(cluster=3), multicast=["a"]), "3 CTAs would share the 128 rows"),
        (lambda p: ring(roles("sm_90a")), "sm_90a"),
        (lambda p: ring(pair := roles(cta_group=2), consumers=[Mma(pair.other), pair.four]), "only the leader"),
        (lambda p: TileStore(p.four, "f16", 20), "round it up"),
        (lambda p: p.pipeline.launch(runtime.Simulator(), None, []), "give one"),
    ],
)
def test_a_declaration_is_refused(declare, message):
    with pytest.raises(DescriptorError, match=message):
        declare(roles())


def load(p):
    with p.operands.produce() as stage:
        stage.load("a", p.map, (0, 0))
        stage.load("b", p.map, (0, 0))


def multiply(p):
    with p.operands.consume() as stage, p.sums.produce() as sums:
        mma.ss(PRODUCT, sums.d, stage.a, stage.b, accumulate=False)


def read(p):
    with p.sums.consume() as stage:
        stage.read("d")


def trace(p=None, consumer=Mma, **functions):
    p = p or roles()
    p.operands = ring(p, consumers=consumer(p.other))
    p.sums = ring(p, {"d": PRODUCT}, "sums", stages=1, producers=Mma(p.other), consumers=p.four)
    functions = {"one": load, "other": multiply, "four": read} | functions

    @cute.kernel
    def kernel(tensor_map: TensorMapParameter):
        p.map = tensor_map
        p.pipeline.run(**{name: lambda function=function: function(p) for name, function in functions.items()})

    return p.pipeline.compile(kernel)


def forgets_a_tile(p):
    with p.operands.produce() as stage:  # refused: the bytes of .'b'., which nothing loads
        stage.load("a", p.map, (0, 0))


def loads_twice(p):
    with p.operands.produce() as stage:
        stage.load("a", p.map, (0, 0))
        stage.load("a", p.map, (0, 64))  # refused: loaded already


def takes_the_wrong_side(p):
    p.operands.consume()  # refused: 'one' is not one of the consumers


def never_releases(p):
    p.sums.consume().read("d")  # refused: never releases


def releases_twice(p):
    stage = p.sums.consume()
    stage.release()
    for _ in loop(0, threads.block_count()):
        stage.release()  # refused: was released at .*test_refusals.py


def releases_inside_its_block(p):
    with p.sums.consume() as stage:
        stage.release()  # refused: second time


def keeps_a_tile(p):
    with p.operands.consume() as stage:
        a, b = stage.a.slice(k=16), stage.b
    with p.sums.produce() as sums:
        mma.ss(PRODUCT, sums.d, a, b)  # refused: was released at


def waits_for_itself(p):
    with p.sums.consume():
        p.sums.consume()  # refused: holds all 1 stages


def reads_with_threads(p):
    with p.operands.consume() as stage:
        memory.read_tile(stage.a, 0, 0, 8)  # refused: declare it as Threads


def reads_past_the_end(p):
    with p.sums.consume() as stage:
        stage.read("d", 96, 64)  # refused: has 128 columns


def takes_a_turn_alone(p):
    with p.sums.turn():  # refused: declared with InTurn
        read(p)


def uses_another_roles_index(p):
    p.one.thread_index()  # refused: belongs to the role 'one'


def keeps_the_last_stage_in_a_plain_variable(p):
    previous = p.sums.consume()
    for _ in loop(0, threads.block_count()):  # refused: `previous` changes
        previous.release()
        previous = p.sums.consume()


def waits_for_the_whole_cta(p):
    read(p)
    threads.sync()  # refused: the role 'one' never joins


MISTAKES = {
    "one": [forgets_a_tile, loads_twice, takes_the_wrong_side],
    "other": [keeps_a_tile, reads_with_threads],
    "four": [
        never_releases,
        waits_for_the_whole_cta,
        releases_twice,
        releases_inside_its_block,
        waits_for_itself,
        reads_past_the_end,
        takes_a_turn_alone,
        uses_another_roles_index,
        keeps_the_last_stage_in_a_plain_variable,
    ],
}


@pytest.mark.parametrize(("role", "function"), [(role, each) for role, listed in MISTAKES.items() for each in listed])
def test_a_mistake_is_refused_at_its_line(role, function):
    lines, first = inspect.getsourcelines(function)
    ((number, text),) = [(number, text) for number, text in enumerate(lines, first) if "# refused: " in text]
    with pytest.raises(DescriptorError, match=f"test_refusals.py:{number}: .*{text.split('# refused: ')[1].strip()}"):
        trace(**{role: function})


def test_an_mma_warp_declared_as_threads_would_release_too_soon():
    with pytest.raises(DescriptorError, match="declare it as Mma"):
        trace(consumer=lambda role: role)


def test_every_role_must_do_its_part():
    with pytest.raises(DescriptorError, match="counts on the role 'four', which never calls `consume`"):
        trace(four=lambda p: None)
    with pytest.raises(DescriptorError, match=r"for each of \['four', 'one', 'other'\]"):
        trace(fifth=read)
    p = roles()
    DynamicScheduler(p.pipeline, paced_by=p.one)
    with pytest.raises(DescriptorError, match="never calls `indices`"):
        trace(p)


def test_registers_must_add_up():
    p = roles()
    p.pipeline.role("idle", 2)
    p.pipeline.role("greedy", 4, registers=256)
    with pytest.raises(DescriptorError, match=r"\[168, 168, 256\] registers"):
        trace(p)


def test_a_stage_may_be_loaded_or_released_in_either_branch():
    def load_either(p):
        with p.operands.produce() as stage:
            stage.load("a", p.map, (0, 0))
            with only_if(threads.block_index() == 0) as first:
                stage.load("b", p.map, (0, 0))
            with first.otherwise():
                stage.load("b", p.map, (128, 0))

    def release_either(p):
        stage = p.sums.consume()
        with only_if(threads.block_index() == 0) as first:
            stage.release()
        with first.otherwise():
            stage.write("d", [Uint32(0)])
            stage.release()

    assert trace(one=load_either, four=release_either).ptx.count("cp.async.bulk.tensor") == 3
