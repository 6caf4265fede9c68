"""torch tensors, autograd and tracing: on the CPU through the simulator, and on a GPU when there is one."""

import copy

import pytest

import gemm
from gemm.dispatch import executors
from tests.gemm.on_gpu import captured, torch

F = torch.nn.functional


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch.manual_seed(0)
    torch.compiler.reset()
    return request.param


@pytest.fixture
def where(device, request):
    return request.getfixturevalue("bundled") if device == "cpu" else {}


def integers(device, *shape):
    return torch.randint(-3, 4, shape, device=device).half()


def compiled(function, device):
    """Inductor takes most of a minute to start on a CPU, and the graph is captured and differentiated without it."""
    return torch.compile(function, fullgraph=True, backend="aot_eager" if device == "cpu" else "inductor")


def test_tensors_give_tensors_and_out_counts_as_changed(device, where):
    a, b = integers(device, 2, 5, 32), integers(device, 24, 32).T
    assert torch.equal(gemm.matmul(a, b, **where), a @ b)
    out = torch.zeros(2, 5, 24, device=device, dtype=a.dtype)
    version = out._version
    assert gemm.matmul(a, b, out=out, **where) is out
    assert torch.equal(out, a @ b)
    assert out._version > version


@pytest.mark.parametrize(
    ("a_shape", "b_shape", "activation"),
    [
        ((2, 8, 16), (16, 24), "silu"),
        ((8, 16), (2, 16, 24), "gelu"),
        ((2, 1, 8, 16), (3, 16, 8), "relu"),
        ((16,), (2, 16, 8), None),
        ((8, 16), (16,), None),
    ],
)
def test_gradients_agree_with_torchs(device, where, a_shape, b_shape, activation):
    bias_shape = b_shape[1:][-1:] or (1,)
    ours = [(integers(device, *shape) / 4).requires_grad_() for shape in (a_shape, b_shape, bias_shape)]
    theirs = [tensor.detach().double().requires_grad_() for tensor in ours]
    result = gemm.matmul(*ours[:2], bias=ours[2], activation=activation, alpha=0.5, **where)
    expected = (getattr(F, activation) if activation else torch.clone)(0.5 * theirs[0] @ theirs[1] + theirs[2])
    weights = integers(device, *result.shape)
    (result * weights).sum().backward()
    (expected * weights).sum().backward()
    for got, wanted in [(result, expected), *((x.grad, y.grad) for x, y in zip(ours, theirs, strict=True))]:
        assert got.dtype == torch.float16
        torch.testing.assert_close(got.double(), wanted, rtol=2**-9, atol=2**-9 * wanted.abs().max().item())


def test_the_operator_passes_torchs_own_checks(device, where):
    import gemm.nn  # noqa: F401

    a, b, bias = (integers(device, *shape).requires_grad_() for shape in ((2, 8, 16), (16, 24), (24,)))
    verdicts = torch.library.opcheck(torch.ops.tcgen05.matmul.default, (a, b, bias), where)
    assert set(verdicts.values()) == {"SUCCESS"}


def test_every_entry_point_compiles_whole_for_any_number_of_rows(device):
    b, bias = integers(device, 24, 32).bfloat16().T, integers(device, 24).bfloat16()
    where = {"backend": "sim" if device == "cpu" else "auto"}

    def function(a, out):
        gemm.matmul(a, b, bias=bias, out=out, **where)
        return gemm.matmul(a, b, bias=bias, **where) + gemm.mm_bf16(a, b, bias, **where)

    function = compiled(function, device)
    for m in (3, 5, 7):
        a, out = integers(device, m, 32).bfloat16(), integers(device, m, 24).bfloat16()
        expected = torch.addmm(bias.float(), a.float(), b.float()).bfloat16()
        assert torch.equal(function(a, out), 2 * expected)
        assert torch.equal(out, expected)


def test_swapped_linears_keep_their_parameters_and_agree_when_compiled(device, where, monkeypatch):
    monkeypatch.setattr(executors, "_REFERENCE_ARCH", "sm_90a")  # the bundle's
    import gemm.nn

    layers = torch.nn.Linear(32, 48), torch.nn.SiLU(), torch.nn.Linear(48, 32, bias=False)
    model, x = torch.nn.Sequential(*layers).to(device, torch.float16), integers(device, 2, 4, 32)
    expected, names = model(x), list(model.state_dict())
    gemm.nn.replace_linears(model, backend="sim" if device == "cpu" else "auto")
    assert [type(layer) for layer in model[::2]] == [gemm.nn.Linear] * 2
    assert list(model.state_dict()) == names
    result = compiled(model, device)(x)
    torch.testing.assert_close(result, expected, rtol=2**-8, atol=2**-8)
    result.sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())
    if device == "cuda":
        with torch.no_grad():
            graph, replayed = captured(lambda: model(x))
        graph.replay()
        torch.testing.assert_close(replayed, expected, rtol=2**-8, atol=2**-8)


def test_tracers_and_transforms_of_plain_tensors_see_the_product(device, where):
    from torch.fx.experimental.proxy_tensor import make_fx

    a, b = integers(device, 2, 8, 16), integers(device, 16, 8)
    plan = gemm.plan(a[0], b, **where)
    assert torch.equal(plan(a[0], b), a[0] @ b)
    assert torch.equal(make_fx(lambda x, y: plan(x, y))(a[0], b)(a[1], b), a[1] @ b)
    assert torch.equal(torch.vmap(lambda x: plan(x, b))(a), a @ b)
    assert torch.equal(compiled(lambda x: plan(x, b), device)(a[1]), a[1] @ b)


def test_a_plan_that_has_run_still_notices_every_change(device, where):
    a, b = integers(device, 8, 16), integers(device, 16, 8).requires_grad_()
    plan = gemm.plan(a, b, **where)
    with torch.no_grad():
        for left in (a, -a, torch.nn.Parameter(a)):
            assert torch.equal(plan(left, b), left @ b)
        shifted = integers(device, 129)[1:].view(8, 16)
        for other in (a[:4], a.T.contiguous().T, a.bfloat16(), shifted, a._neg_view(), [1]):
            plan(a, b)
            with pytest.raises(gemm.GemmError, match="a plan keeps to one layout"):
                plan(other, b)
        with pytest.raises(gemm.GemmError, match="bias is"):
            plan(a, b, bias=b[0])
    assert plan(a, b).requires_grad


def test_meta_tensors_give_the_shape():
    a, b = (torch.empty(shape, dtype=torch.float16, device="meta") for shape in ((7, 1, 5, 8), (3, 8, 2)))
    result = gemm.matmul(a, b, out_dtype=torch.float32)
    assert (result.shape, result.dtype, result.is_meta) == ((7, 3, 5, 2), torch.float32, True)


A = torch.ones(8, 8, dtype=torch.float16)
LEARNED = A.clone().requires_grad_()


@pytest.mark.parametrize(
    ("a", "b", "options", "message"),
    [
        (A, A.numpy(), {}, "a is a Tensor on cpu and b is a ndarray on the host"),
        (A, A.to("meta"), {}, "a is a Tensor on cpu and b is a Tensor on meta"),
        (A.to_sparse(), A, {}, "torch.sparse_coo"),
        (A.float(), A.float(), {}, "a is float32"),
        (A, A.clone(), {"out": A}, "out overlaps a"),
        (A, LEARNED, {"out": A.clone()}, "an input needs a gradient"),
        (A, LEARNED, {"activation": abs}, "activation is a function"),
        (A, LEARNED, {"activation": "tanh"}, "activation is 'tanh'"),
        (A, LEARNED, {"stream": 5}, "stream is given"),
    ],
)
def test_what_torch_cannot_do_is_named(a, b, options, message):
    with pytest.raises(gemm.GemmError, match=message):
        gemm.matmul(a, b, backend="sim", **options)


def test_layers_follow_autocast_and_give_gradients_in_their_own_type(device, where, monkeypatch):
    import gemm.nn

    monkeypatch.setattr(executors, "_REFERENCE_ARCH", "sm_90a")
    theirs = torch.nn.Linear(32, 48, device=device)
    backend = "sim" if device == "cpu" else "auto"
    ours = gemm.nn.replace_linears(copy.deepcopy(theirs), backend=backend, batch_invariant=True, autocast=True)
    assert (type(ours), ours.batch_invariant) == (gemm.nn.Linear, True)
    x = integers(device, 5, 32).float()
    with torch.autocast(device, torch.float16):
        results = [layer(x) for layer in (ours, theirs)]
    torch.testing.assert_close(*results, rtol=2e-3, atol=2e-3)
    for result in results:
        result.sum().backward()
    torch.testing.assert_close(ours.weight.grad, theirs.weight.grad)
    with pytest.raises(gemm.GemmError, match="float32"):
        ours(x)


def test_a_layer_that_cannot_be_made_batch_invariant_is_named():
    import gemm.nn

    with pytest.warns(UserWarning, match=r"layer '0' is torch.float32.*autocast=True"):
        gemm.nn.replace_linears(torch.nn.Sequential(torch.nn.Linear(8, 8)), batch_invariant=True)
