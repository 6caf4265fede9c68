"""Any rank, broadcast and strides: the reduction to one stack, and whole calls in the simulator."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gemm
from gemm import reference
from gemm.dispatch import candidates
from gemm.problem.batches import as_matrices, stacked
from tcgen05.runtime import DeviceArray
from tcgen05.runtime.arrays import numpy_view
from tests.gemm.operands import DTYPES, GUARD, small_integers
from tests.gemm.views import calls


def placed(view, buffer):
    strides = [step * buffer.itemsize for step in view.strides]
    return np.ndarray(view.shape, buffer.dtype, buffer, view.offset * buffer.itemsize, strides)


def addresses(array):
    return DeviceArray(array.ctypes.data, array.shape, array.strides, array.dtype)


def reduced(a, b, out):
    return stacked(as_matrices({"a": addresses(a), "b": addresses(b), "out": addresses(out)}))


@settings(max_examples=250)
@given(calls(st.integers(0, 4), may_reverse=True).filter(lambda call: call[3]))
def test_the_stack_and_its_loop_cover_the_product(call):
    a, b, out = (placed(view, small_integers((view.size,), "f32", seed)) for seed, view in enumerate(call) if seed != 2)
    arrays, offsets = reduced(a, b, out)
    views = arrays.values()
    for turn in offsets:
        left, right, result = (
            numpy_view(DeviceArray(real.ctypes.data + offset, view.shape, view.strides, view.dtype))
            for real, view, offset in zip((a, b, out), views, turn.values(), strict=True)
        )
        result[...] = left @ right.mT
        for moved, view in zip((left, right, result), views, strict=True):
            assert moved.ctypes.data % min(16, view.address & -view.address) == 0 or not moved.size
    np.testing.assert_array_equal(out, a @ b)


@pytest.mark.parametrize(
    ("a", "b", "a_shape", "turns"),
    [
        (np.ones((4, 5, 6, 8)), np.ones((8, 3)), (120, 8), 1),
        (np.ones((4, 9, 8))[:, -1:], np.ones((8, 3)), (4, 8), 1),
        (np.ones((4, 5, 6, 8)), np.ones((4, 5, 8, 3)), (20, 6, 8), 1),
        (np.ones((2, 4, 3, 6, 8)), np.ones((2, 4, 1, 8, 3)), (8, 18, 8), 1),
        (np.ones((2, 6, 5, 8)).swapaxes(1, 2), np.ones((2, 5, 8, 3)), (5, 6, 8), 2),
    ],
    ids=["linear layer", "last token", "heads", "grouped queries", "heads inside tokens"],
)
def test_usual_batches_take_few_launches(a, b, a_shape, turns):
    found = reduced(a, b, a @ b if turns == 1 else np.ascontiguousarray(a @ b))
    assert (found.arrays["a"].shape, len(found.turns)) == (a_shape, turns)


def check_call(call, out_dtype, bias_dtype, activation, alpha, where):
    a, b = (placed(view, small_integers((view.size,), "f16", seed)) for seed, view in enumerate(call[:2]))
    bias = call[2] and placed(call[2], small_integers((call[2].size,), bias_dtype))
    guarded = call[3] and np.full(call[3].size, GUARD, DTYPES[out_dtype])
    out = call[3] and placed(call[3], guarded)
    fused = {"activation": activation, "alpha": alpha}
    result = gemm.matmul(a, b, bias=bias, out=out, out_dtype=DTYPES[out_dtype], **fused, **where)
    assert (result.shape, result.dtype) == (np.shape(a @ b), DTYPES[out_dtype])
    assert reference.compare(result, a, b, bias if bias is None or b.ndim > 1 else bias[0], **fused).wrong == 0
    if out is not None:
        out[...] = GUARD
        assert (guarded == guarded.dtype.type(GUARD)).all()


@settings(max_examples=40)
@given(
    call=calls(st.sampled_from([5, 1, 8, 19, 72, 0]), may_reverse=True),
    out_dtype=st.sampled_from(list(DTYPES)),
    bias_dtype=st.sampled_from(list(DTYPES)),
    activation=st.sampled_from([None, "relu", "silu", "gelu"]),
    alpha=st.sampled_from([1.0, -0.25]),
)
def test_the_smallest_bundle_makes_every_call_right(bundled, call, out_dtype, bias_dtype, activation, alpha):
    check_call(call, out_dtype, bias_dtype, activation, alpha, bundled)


@pytest.mark.parametrize("copy_pays", [False, True])
def test_unaligned_stacks_are_read_in_place_or_copied(fresh, monkeypatch, copy_pays):
    monkeypatch.setattr(candidates, "_copy_pays", lambda problem: copy_pays)
    a, b = small_integers((2, 3, 9, 21))[..., 1:], small_integers((20, 26))[::-1, ::2]
    plan = gemm.plan(a[:, ::2], b, backend="sim")
    assert ("copy a" in plan.explain()) == ("in place" not in plan.explain()) == copy_pays
    assert reference.compare(plan(a[:, ::2], b), a[:, ::2], b).wrong == 0
