"""torch with `device="cuda"`, in whichever build is installed."""

import copy
import io

import pytest

from tests.gemm.on_gpu import captured, torch
from tests.gemm.scaled.exact import exact_operand
from tests.tcgen05.virtual.programs.kernels import Kernels

pytestmark = pytest.mark.usefixtures("virtual_gpu")
F = torch.nn.functional


def random(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


def test_training_gives_what_it_gives_on_the_cpu():
    layers = [torch.nn.Conv2d(1, 2, 3), torch.nn.Flatten(), torch.nn.Linear(8, 4), torch.nn.LayerNorm(4)]
    on_cpu, images, labels = torch.nn.Sequential(*layers), torch.randn(3, 1, 4, 4), torch.tensor([0, 3, 1])
    on_gpu = copy.deepcopy(on_cpu).cuda()
    for model, device in ((on_cpu, "cpu"), (on_gpu, "cuda")):
        F.cross_entropy(model(images.to(device)), labels.to(device)).backward()
        torch.optim.SGD(model.parameters(), lr=0.1).step()
    assert all(parameter.grad.is_cuda for parameter in on_gpu.parameters())
    torch.testing.assert_close(on_gpu.state_dict(), on_cpu.state_dict(), check_device=False)


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda: random(2) + torch.ones(2), "same device"),
        (lambda: torch.cat([random(2), torch.ones(2)]), "same device"),
        (lambda: random(2).numpy(), "cpu"),
        (lambda: torch.zeros(2, device="cuda:1"), "invalid device"),
        (lambda: torch.empty(1 << 40, device="cuda"), "out of memory"),
    ],
)
def test_mistakes_that_a_gpu_refuses_are_refused(mistake, error):
    with pytest.raises((RuntimeError, TypeError), match=error):
        mistake()


def test_a_kernel_sees_which_elements_torch_has_written(virtual_gpu):
    kernels, array = Kernels(), torch.empty(128, dtype=torch.int32, device="cuda")
    array[:64:2], array[1:64:2], array[64::2] = 1, 2, 3
    kernels.launch("increment", array.data_ptr())
    assert array[:4].tolist() == [2, 3, 2, 3]
    kernels.launch("increment", array[64:].data_ptr())
    with pytest.raises(RuntimeError, match="uninitialized"):
        array.sum()
    assert len(virtual_gpu.device.recover()) == 1


def test_a_tensors_memory_is_freed_with_it(virtual_gpu):
    Kernels().launch("number", torch.zeros(64, device="cuda").data_ptr())
    (error,) = virtual_gpu.device.recover()
    assert "which was freed" in error


def test_a_graph_replays_operators_and_kernels_in_order_with_new_random_numbers():
    kernels, counts = Kernels(), torch.zeros(64, dtype=torch.int32, device="cuda")

    def work():
        counts.mul_(2)
        kernels.launch("increment", counts.data_ptr(), stream=torch.cuda.current_stream().cuda_stream)
        return counts.sum(), random(1)

    graph, (total, noise) = captured(work)
    assert not counts.any()
    seen = [graph.replay() or (total.item(), noise.item()) for _ in range(3)]
    assert [total for total, _ in seen] == [64, 3 * 64, 7 * 64]
    assert len({noise for _, noise in seen}) == 3


def test_a_compiled_function_gives_what_the_plain_one_does():
    pytest.importorskip("triton")
    x, compiled = random(100), torch.compile(lambda x: (x * 2).sin())
    torch.testing.assert_close(compiled(x), (x * 2).sin())
    torch.compiler.reset()


def test_the_device_has_random_numbers_of_its_own():
    torch.manual_seed(1)
    first, on_cpu = random(4), torch.randn(4)
    torch.manual_seed(1)
    assert torch.equal(torch.randn(4), on_cpu)
    assert torch.equal(random(4), first)
    assert not torch.equal(random(4), first)


def test_a_saved_tensor_comes_back_to_the_device():
    torch.save(saved := random(3), file := io.BytesIO())
    torch.testing.assert_close(torch.load(io.BytesIO(file.getvalue())), saved)


def test_operators_take_the_types_that_cuda_takes():
    half = random(4, 8, dtype=torch.float16, requires_grad=True)
    torch.testing.assert_close(torch.mm(half.detach(), half.detach().T, torch.float32), half.float() @ half.float().T)
    results = [half.softmax(-1, torch.float32), half.float().softmax(-1)]
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(result[0, 0], half) for result in results))
    assert torch.histc(torch.tensor([0, 2, 2], device="cuda"), 3, 0, 3).tolist() == [1, 0, 2]


@pytest.mark.parametrize(
    ("a_block", "b_block"), [((256, 256), (256, 256)), ((1, 256), (1, 256)), ((1, 128), (128, 128))]
)
def test_an_fp8_product_applies_each_scale_to_its_block(a_block, b_block):
    def operand(rows, columns):
        data, scales = random(256, 256).to(torch.float8_e4m3fn), random(256 // rows, 256 // columns)
        return data, scales, data.float() * torch.kron(scales, torch.ones(rows, columns, device="cuda"))

    (a, a_scales, a_values), (b, b_scales, b_values) = operand(*a_block), operand(*b_block)
    product = torch._scaled_mm(a, b.T, a_scales, b_scales.T, out_dtype=torch.float32)
    torch.testing.assert_close(product, a_values @ b_values.T)


@pytest.mark.parametrize("name", ["mxfp8", "nvfp4"])
def test_a_block_scaled_product_takes_blocked_scales_under_both_interfaces(name):
    data_type, scale_type, recipe = {
        "mxfp8": (torch.float8_e4m3fn, torch.float8_e8m0fnu, F.ScalingType.BlockWise1x32),
        "nvfp4": (torch.float4_e2m1fn_x2, torch.float8_e4m3fn, F.ScalingType.BlockWise1x16),
    }[name]
    tensor, values = exact_operand(name, (144, 256))
    data = torch.from_numpy(tensor.data).cuda().view(data_type)
    scales = torch.from_numpy(tensor.scales).cuda().flatten().view(scale_type)
    scaling = (scales, recipe) * 2 + (F.SwizzleType.SWIZZLE_32_4_4,) * 2
    for product in (
        torch._scaled_mm(data, data.T, scales, scales, out_dtype=torch.float32),
        F.scaled_mm(data, data.T, *scaling, output_dtype=torch.float32),
    ):
        assert torch.equal(product.cpu(), torch.from_numpy(values @ values.T).float())
