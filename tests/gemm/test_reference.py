import numpy as np
import pytest

from gemm import reference

A, B = (np.random.default_rng(seed).standard_normal((64, 64)).astype(np.float16) for seed in (0, 1))


def test_the_rounded_answer_passes():
    assert reference.compare(reference.reference(A, B).astype(np.float16), A, B).wrong == 0


@pytest.mark.parametrize("damage", [lambda x: x * 1.004 + 0.002, lambda x: np.nan, lambda x: np.inf])
def test_one_damaged_element_fails(damage):
    result = abs(reference.reference(abs(A), abs(B))).astype(np.float16)
    result[3, 5] = damage(result[3, 5])
    assert reference.compare(result, abs(A), abs(B)).wrong == 1


def test_overflow_and_nan_pass_only_where_the_reference_has_them():
    a, b = np.float16([[60000], [np.nan]]), np.float16([[2]])
    assert reference.compare(np.float16([[np.inf], [np.nan]]), a, b).wrong == 0
    assert reference.compare(np.float16([[1], [0]]), a, b).wrong == 2


def test_a_large_result_is_compared_strip_by_strip(monkeypatch):
    monkeypatch.setattr(reference, "_STRIP_ELEMENTS", 3 * B.shape[1])
    bias = np.arange(B.shape[1], dtype=np.float16)
    result = reference.reference(A, B, bias).astype(np.float16)
    result[[0, -1], -1] += 100
    assert reference.compare(result, A, B, bias).wrong == 2
