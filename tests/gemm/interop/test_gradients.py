"""Every way of differentiating gives torch's own derivative, or a refusal."""

import pytest

import gemm
from tests.gemm.on_gpu import torch

func, forward_ad = torch.func, torch.autograd.forward_ad


def quarters(*shape, seed=0):
    return torch.randint(-3, 4, shape, generator=torch.Generator().manual_seed(seed)).half() / 4


A, B, BIAS = quarters(2, 8), quarters(8, 8, seed=1), quarters(8, seed=2)


def dual_tangent(f, x):
    with torch.no_grad(), forward_ad.dual_level():
        return forward_ad.unpack_dual(f(forward_ad.make_dual(x, x + 1))).tangent


def jvp(f):
    return lambda x: func.jvp(f, (x,), (torch.ones_like(x),))[1]


def grad(f):
    return func.grad(lambda x: f(x).sum())


TRANSFORMS = {
    "dual": dual_tangent,
    "jvp": lambda f, x: jvp(f)(x),
    "grad": lambda f, x: grad(f)(x),
    "jvp of jvp": lambda f, x: jvp(jvp(f))(x),
    "jvp of grad": lambda f, x: jvp(grad(f))(x),
    "grad of jvp": lambda f, x: grad(jvp(f))(x),
    "grad of grad": lambda f, x: grad(grad(f))(x),
    "vmap of grad": lambda f, x: func.vmap(grad(f))(torch.stack([x, -x])),
    "compiled jvp": lambda f, x: torch.compile(jvp(f), backend="aot_eager", fullgraph=True)(x),
    "compiled dual": lambda f, x: torch.compile(lambda x: dual_tangent(f, x), backend="aot_eager")(x),
}


def assert_close(got, wanted):
    assert wanted.any()
    torch.testing.assert_close(got.double(), wanted, rtol=2**-8, atol=2**-8 * wanted.abs().max().item())


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_agree_with_torchs(bundled, name):
    def ours(x):
        return gemm.matmul(x[:2], x, bias=x[3], alpha=0.5, activation="gelu", **bundled)

    def theirs(x):
        return torch.nn.functional.gelu(0.5 * x[:2] @ x + x[3])

    torch.compiler.reset()
    assert_close(TRANSFORMS[name](ours, B), TRANSFORMS[name.removeprefix("compiled ")](theirs, B.double()))


@pytest.mark.parametrize("activation", [None, "relu", "silu"])
@pytest.mark.parametrize(("b", "bias"), [(B, BIAS), (B[0], BIAS[:1])])
def test_a_tangent_of_the_bias_alone(bundled, b, bias, activation):
    function = getattr(torch.nn.functional, activation) if activation else torch.clone
    got = dual_tangent(lambda x: gemm.matmul(A.abs(), b.abs(), bias=x, activation=activation, **bundled), bias)
    assert_close(got, dual_tangent(lambda x: function(A.abs().double() @ b.abs().double() + x), bias.double()))


def test_tangents_pass_through_every_entry(bundled):
    import gemm.nn

    plan = gemm.plan(A, B, **bundled)
    plan(A, B)
    with torch.no_grad():
        plan(A, B)
    entries = [
        lambda x: plan(x, B),
        lambda x: gemm.matmul(x, B, out=torch.zeros_like(A), **bundled),
        lambda x: torch.ops.tcgen05.matmul(x, B, **bundled),
    ]
    for entry in entries:
        assert torch.equal(dual_tangent(entry, A), (A + 1) @ B)
    assert not dual_tangent(lambda x: gemm.matmul(A, B, out=x.clone(), **bundled), A).any()


def test_a_tensor_as_alpha_is_refused_when_compiled_too(bundled):
    compiled = torch.compile(lambda alpha: gemm.matmul(A, B, alpha=alpha, **bundled), backend="aot_eager")
    with pytest.raises(gemm.GemmError, match="alpha is"):
        compiled(torch.tensor(2.0, requires_grad=True))


@pytest.mark.parametrize("activation", [None, "silu"])
def test_a_block_scaled_product_has_its_bias_gradient_and_compiles(activation):
    q, finish = gemm.quantize(B, "mxfp8"), torch.nn.functional.silu if activation else torch.positive

    def ours(bias):
        return gemm.scaled_matmul(
            q, q, bias=bias, activation=activation, alpha=0.125, out_dtype="float32", backend="sim"
        )

    def theirs(bias):
        return finish(0.125 * B.float() @ B.float().T + bias)

    bias = BIAS.float()
    for transform in (lambda f: f, lambda f: torch.func.grad(lambda x: f(x).sum()), jvp):
        torch.testing.assert_close(transform(ours)(bias), transform(theirs)(bias))
    compiled, learned = torch.compile(ours, fullgraph=True, backend="aot_eager"), bias.clone().requires_grad_()
    torch.testing.assert_close(compiled(bias), theirs(bias))
    torch.testing.assert_close(*(torch.autograd.grad(f(learned).sum(), learned) for f in (compiled, theirs)))


def test_block_scaled_functions_refuse_what_needs_a_gradient():
    from torch.fx.experimental.proxy_tensor import make_fx

    q, learned = gemm.quantize(B, "mxfp8"), BIAS.clone().requires_grad_()
    elements = q.data.view(torch.float8_e4m3fn).requires_grad_()
    trained = gemm.ScaledTensor(elements, q.scales, "mxfp8", layout="blocked", k=8)
    for message, call in [
        ("out is given and an input needs", lambda: gemm.scaled_matmul(q, q, bias=learned, out=B.clone())),
        ("operand needs a gradient", lambda: gemm.scaled_matmul(q, trained)),
        ("data needs a gradient", trained.dequantize),
        ("x needs a gradient", lambda: gemm.quantize(B * learned, "mxfp8")),
        ("torch.func transform", lambda: jvp(lambda x: gemm.quantize(x, "mxfp8").dequantize())(B)),
        ("torch is tracing", lambda: make_fx(lambda x: gemm.quantize(x, "mxfp8").data)(B)),
    ]:
        with pytest.raises(gemm.GemmError, match=message):
            call()
    assert torch.equal(gemm.quantize(torch.nn.Parameter(B), "mxfp8").dequantize(), B.float())
    with torch.no_grad():
        assert torch.equal(gemm.quantize(learned, "mxfp8").dequantize(), BIAS.float())
