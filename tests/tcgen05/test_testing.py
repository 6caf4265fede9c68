"""`for_shapes` finds what only some shapes or schedules show, and reduces it to the smallest case."""

import numpy as np
import pytest
from cutlass import Int32, cute
from hypothesis import strategies as st

from tcgen05 import runtime
from tcgen05.ptx import Global, loop, threads
from tcgen05.runtime import Simulator
from tcgen05.sim import SimulationError
from tcgen05.testing import for_shapes


@cute.kernel
def count_up(out: Global[Int32], size: Int32, limit: Int32):
    for index in loop(threads.thread_index(), min(size, limit), 32):
        out[index] = Int32(index)


@pytest.fixture(scope="module")
def kernel():
    return runtime.compile(count_up, arch="sm_90a", block=32)


def counted(executor, kernel, size, limit=10**6, extra=0):
    out = np.full(size, -1, np.int32)
    executor.run(runtime.Launch(kernel, [out, size + extra, limit]))
    return out.tolist()


@for_shapes("sm_90a", size=range(1, 300))
def test_it_is_a_test_that_may_take_fixtures(executor, kernel, size):
    assert counted(executor, kernel, size) == list(range(size))


def test_a_wrong_answer_shrinks_to_the_first_shape_that_has_it(kernel):
    @for_shapes("sm_90a", size=range(8, 500, 8), unused=st.integers(3, 99))
    def check(executor, size, unused):
        assert counted(executor, kernel, size, limit=100) == list(range(size))

    with pytest.raises(AssertionError) as caught:
        check()
    (call,) = (note.removeprefix("To repeat it: ") for note in caught.value.__notes__ if "repeat" in note)
    assert "size=104, unused=3" in call
    with pytest.raises(AssertionError):
        eval(call, {"check": check, "Simulator": Simulator})


def test_the_last_shape_is_always_tried_and_the_simulators_errors_come_through(kernel):
    @for_shapes("sm_90a", examples=2, size=range(1, 2000))
    def check(executor, size):
        counted(executor, kernel, size, extra=int(size == 1999))

    with pytest.raises(SimulationError, match="out-of-bounds"):
        check()


def test_every_shape_meets_every_schedule():
    seen = set()

    @for_shapes("sm_100a", schedules=4, side=["k", "mn"])
    def check(executor, side):
        if isinstance(executor, Simulator):
            seen.add((side, executor.seed, executor.sm_count, executor.strict))

    check()
    assert seen == {(side, seed, sms, True) for side in ("k", "mn") for seed, sms in enumerate((4, 1, 16, 4))}


def test_what_it_cannot_draw_or_pass_is_refused():
    with pytest.raises(TypeError, match=r"m is \(1, 300\).*range"):
        for_shapes("sm_90a", m=(1, 300))
    with pytest.raises(TypeError, match=r"does not take \['executor', 'm'\]"):
        for_shapes("sm_90a", m=range(3))(lambda n: None)
