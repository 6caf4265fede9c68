"""Groups, gates, residuals and FP8 under autograd and torch.compile, against the same formula in torch."""

import pytest

import gemm

torch = pytest.importorskip("torch")
pytest.importorskip("cutlass")

WHERE = {"backend": "sim", "arch": "sm_80"}
OFFSETS = torch.tensor([3, 3, 4, 14], dtype=torch.int32)  # of 16 rows


def integers(*shape):
    return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(sum(shape))).half()


A, B, BIAS, RESIDUAL = integers(16, 8), integers(4, 8, 8).mT, integers(4, 8), integers(16, 8).flip(0)
GATE = B.flip(0)


def by_groups(a, b, bias=None):
    groups = zip([0, *OFFSETS], OFFSETS, b.float(), torch.zeros(4) if bias is None else bias, strict=False)
    return torch.cat([*(a[start:end].float() @ w + shift for start, end, w, shift in groups), torch.zeros(2, 8)])


def gradients(function, *inputs):
    inputs = [x.clone().requires_grad_() for x in inputs]
    result = function(*inputs)
    return result.float(), *torch.autograd.grad(result, inputs, RESIDUAL.to(result.dtype))


def experts(a, b, gate, bias, residual):
    options = {"gate": gate, "bias": bias, "residual": residual, "activation": "relu", "out_dtype": "float32"}
    return gemm.grouped_matmul(a, b, OFFSETS, **options, **WHERE)


def torchs_experts(a, b, gate, bias, residual):
    return by_groups(a, gate).relu() * by_groups(a, b, bias) + residual


@pytest.mark.parametrize("compiled", [False, True])
def test_a_gated_grouped_product_has_every_gradient(compiled):
    ours = torch.compile(experts, fullgraph=True, backend="aot_eager") if compiled else experts
    inputs = A, B, GATE, BIAS, RESIDUAL
    torch.testing.assert_close(gradients(ours, *inputs), gradients(torchs_experts, *inputs), rtol=0, atol=0)
    with torch.no_grad():
        torch.testing.assert_close(ours(*inputs), torchs_experts(*inputs), rtol=0, atol=0)


def test_groups_have_tangents_and_second_derivatives():
    def ours(a, b):
        return gemm.grouped_matmul(a, b, OFFSETS, out_dtype="float32", **WHERE)

    def penalty(function):
        return lambda a, b: (torch.func.grad(lambda w: (function(a, w) ** 2).sum() / 8)(b) * GATE).sum()

    for transform in (
        lambda f: torch.func.jvp(f, (A, B), (RESIDUAL, GATE)),
        lambda f: torch.func.grad(penalty(f), (0, 1))(A, B),
    ):
        torch.testing.assert_close(transform(ours), transform(by_groups), rtol=0, atol=0)


def test_a_plain_product_has_the_gradients_of_its_gate_and_residual(bundled):
    def ours(a, b, gate, residual):
        return gemm.matmul(a, b, gate=gate, residual=residual, activation="relu", out_dtype="float32", **bundled)

    def theirs(a, b, gate, residual):
        return (a.float() @ gate.float()).relu() * (a.float() @ b.float()) + residual

    inputs = A, B[0], GATE[0], RESIDUAL
    torch.testing.assert_close(gradients(ours, *inputs), gradients(theirs, *inputs), rtol=0, atol=0)


def test_quantising_and_an_fp8_product_compile_into_one_graph():
    weights = gemm.quantize(integers(4, 8, 16), "fp8_128x128")

    def layer(x, residual):
        a = gemm.quantize(x, "fp8_1x128")
        return gemm.grouped_matmul(a, weights, OFFSETS, gate=weights, residual=residual, backend="sim", arch="sm_90a")

    x, compiled = integers(16, 16), torch.compile(layer, fullgraph=True, backend="aot_eager", dynamic=True)
    sums = by_groups(gemm.quantize(x, "fp8_1x128").dequantize(), weights.dequantize().mT)
    torch.testing.assert_close(layer(x, RESIDUAL), (sums**2 + RESIDUAL).bfloat16())
    assert torch.equal(compiled(x, RESIDUAL), layer(x, RESIDUAL))
