"""Run-time loops count as `range` does, and a body that cannot be traced once is refused."""

import gc
import inspect
from types import SimpleNamespace

import numpy as np
import pytest
from cutlass import Constexpr, Float32, Int32, Int64, Uint32, cute

from descriptors import DescriptorError
from tcgen05 import Tcgen05SmemDescriptor, runtime
from tcgen05.ptx import Global, Variable, loop, loop_while, only_if


@cute.kernel
def evaluate(function: Constexpr, out: Global[Int64], signed: Int32, unsigned: Uint32):
    out[0] = Int64(function(signed, unsigned))


def value_of(function, executor=None, signed=-3, unsigned=4):
    executor, out = executor or runtime.Simulator("sm_90a"), np.zeros(1, np.int64)
    kernel = runtime.compile(evaluate, function, arch=executor.arch, block=1)
    executor.run(runtime.Launch(kernel, [out, signed, unsigned]))
    return out[0]


def digest(indices):
    """It depends on every index and on their order."""
    total = Variable(Int64(0))
    for index in indices:
        total.value = total.value * 3 + Int64(index) + 1
    return total.value


RANGES = {
    "down": lambda s, u: (u, 0, -1),
    "down to zero": lambda s, u: (u, -1, -1),
    "down past zero": lambda s, u: (u, -7, -3),
    "down, empty": lambda s, u: (0, u, -1),
    "from a negative constant": lambda s, u: (-2, u, 1),
    "from a negative value": lambda s, u: (s, 2, 2),
    "by a negative value": lambda s, u: (10, s, s),
    "by a positive signed value": lambda s, u: (0, 10, -s),
    "by an unsigned value": lambda s, u: (1, 10, u),
    "past 32 bits": lambda s, u: (u, 2**33, 2**31),
    "to a difference below zero": lambda s, u: (0, u - 5, 1),
}


@pytest.mark.parametrize("name", RANGES)
def test_a_loop_counts_as_range_does(name, executor):
    expected = 0
    for index in range(*RANGES[name](-3, 4)):
        expected = expected * 3 + index + 1
    assert value_of(lambda s, u: digest(loop(*RANGES[name](s, u))), executor) == expected


def test_two_loops_may_start_from_one_run_time_value():
    assert value_of(lambda _, u: digest(loop(u, 6)) + digest(loop(u, 5))) == 21 + 5


def plain_value(_, n):
    total, last = Uint32(0), Variable(0)
    for i in loop(0, n):
        total = total + i
        last.value = total
    return last.value


def python_flag(_, n):
    first, total = True, Variable(0)
    for _ in loop(0, n):
        total.value += 10 if first else 1
        first = False
    return total.value


def item(_, n):
    sums, last = [Uint32(0)], Variable(0)
    for i in loop(0, n):
        sums[0] += i
        last.value = sums[0]
    return last.value


def attribute(_, n):
    state, last = SimpleNamespace(phase=0), Variable(0)
    for _ in loop(0, n):
        state.phase ^= 1
        last.value = state.phase
    return last.value


def closure(_, n):
    count, last = 0, Variable(0)

    def advance():
        nonlocal count
        count += 1
        return count

    for _ in loop(0, n):
        last.value = advance()
    return last.value


def in_a_generator(_, n):
    def offsets():
        offset = 0
        for _ in loop(0, n):
            yield offset
            offset += 8

    return digest(offsets())


def through_a_generator(_, n):
    descriptor, last = Tcgen05SmemDescriptor(), Variable(0)
    for _ in (i for i in loop(0, n)):
        last.value = descriptor.word
        descriptor = descriptor + 32
    return last.value


def while_plain(_, n):
    i = Uint32(0)
    for _ in loop_while(lambda: i < n):  # noqa: B023
        i += 1
    return 0


def enumerated(_, n):
    total = Variable(0)
    for count, _ in enumerate(loop(0, n)):
        total.value += count
    return total.value


def breaks(_, n):
    for _ in loop(0, n):  # this line is named
        break
    return 0


def returns(_, n):
    kept = loop_while(lambda: n > 0)
    for _ in kept:  # this line is named
        return 1


def escapes(_, n):
    for i in loop(0, n):
        double = i * 2
    return double + 1  # this line is named


def assigns_under_a_branch(_, n):
    factor = 1
    with only_if(n > 9):
        factor = 2
    return n * factor


def returns_under_a_branch(_, n):
    with only_if(n > 9):
        return 1
    return 2


def continues_under_a_branch(_, n):
    for i in loop(0, n):
        with only_if(i == 2):
            continue
    return 0


def fraction(_, n):
    Variable(0).value = Float32(n) / 3


MISTAKES = {
    plain_value: "`total` changes in a run-time loop",
    python_flag: "`first` changes",
    item: r"`sums\[0\]` changes",
    attribute: "`state.phase` changes",
    closure: "`count` changes",
    in_a_generator: "`offset` changes",
    through_a_generator: "`descriptor` changes",
    while_plain: "`i` changes",
    enumerated: "enumerate over a run-time loop",
    breaks: "left by break or return",
    returns: "left by break or return",
    escapes: "used outside it",
    assigns_under_a_branch: "`factor` changes under only_if",
    returns_under_a_branch: "the return on line",
    continues_under_a_branch: "the continue on line",
    fraction: "would drop a float's fraction",
    lambda _, n: digest(loop(0, n, 0)): "step is 0",
    lambda _, n: digest(loop(0, 2.5)): "stop is 2.5",
    lambda _, n: digest(loop(0, n / 2)): "stop is a Float32",
    lambda _, n: digest(loop_while(n > 0)): "pass a function",
    lambda _, n: Variable(n) == 4: "use its .value",
}


@pytest.mark.parametrize(("function", "message"), MISTAKES.items(), ids=[f.__name__ for f in MISTAKES])
def test_a_mistake_is_refused(function, message):
    with pytest.raises(DescriptorError, match=message) as refusal:
        value_of(function)
    lines, first = inspect.getsourcelines(function)
    for number in (number for number, line in enumerate(lines, first) if "is named" in line):
        assert f"test_control.py:{number}:" in str(refusal.value)


def test_a_branch_and_its_opposite(executor):
    def signed_sum(_, n):
        total = Variable(0)
        for i in loop(1, n + 1):
            with only_if(i % 2) as odd:
                total.value += i
            with odd.otherwise():
                total.value += 100 * i
        return total.value

    assert value_of(signed_sum, executor) == 604


def test_a_name_may_be_used_afresh_in_each_iteration():
    def reuses(_, n):
        total, scratch, parts = Variable(0), n * 2, [None]
        total.value = scratch
        for _ in range(2):
            for i in loop(0, n):
                scratch = i * i
                parts = [scratch + j for j in range(2)]
                total.value += parts[1]
        return total.value

    assert value_of(reuses) == 8 + 2 * (1 + 2 + 5 + 10)


def test_a_generator_may_finish_loops_between_its_values():
    def digests(n):
        for stop in (n, n - 1):
            yield digest(loop(0, stop))
            for _ in loop(0, 1):
                pass

    assert value_of(lambda _, n: sum(index * value for index, value in enumerate(digests(n), 1))) == 58 + 2 * 18


@pytest.mark.parametrize("opened", [lambda n: loop(0, n), lambda n: loop_while(lambda: n > 0)], ids=["for", "while"])
def test_the_next_kernel_compiles_after_an_error_in_a_loop(opened):
    @cute.jit
    def broken(_, n):
        if n > 1:
            outer, inner = opened(n), opened(n)
            for _ in outer:
                for _ in inner:
                    int("a typo")
        return n

    with pytest.raises(ValueError, match="a typo") as kept:  # as a notebook keeps the last traceback
        value_of(broken)
    assert value_of(lambda _, n: digest(loop(0, n)) + 1) == 59
    del kept
    gc.collect()
    assert value_of(lambda _, n: digest(loop(0, n)) + 2) == 60
