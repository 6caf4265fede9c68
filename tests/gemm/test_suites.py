"""The benchmark's draws can be repeated, and cover what the published figures say that they do."""

import pytest

from gemm.bench.models import WEIGHTS
from gemm.bench.suites import DRAWS, draw


@pytest.mark.parametrize("name", DRAWS)
def test_the_seed_alone_decides_the_shapes(name):
    assert draw(name, 3, 20) == draw(name, 3, 20) != draw(name, 4, 20)


@pytest.mark.parametrize(("name", "least", "most"), [("decode", 1, 32), ("batch", 33, 1024), ("prefill", 1025, 16384)])
def test_rows_are_log_uniform_on_public_weights(name, least, most):
    cases = draw(name, 0, 999)
    assert least <= cases[0].m < 1.1 * least
    assert 0.9 * most < cases[-1].m <= most
    assert cases[499].m == pytest.approx((least * most) ** 0.5, rel=0.2)
    assert {(case.n, case.k) for case in cases} <= set(WEIGHTS)
