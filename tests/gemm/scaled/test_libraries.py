"""Block-scaled tensors made of torch's arrays, on the host and on a GPU; and the repacking that both may need."""

import numpy as np
import pytest

from descriptors import ScaleLayout
from gemm import ScaledTensor, quantize, scaled_matmul
from gemm.kernels.helpers.scaled_launches import repack_launch
from tests.gemm.scaled.exact import exact_operand


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["mxfp8", "mxfp6", "mxfp4", "nvfp4"])
def test_torch_quantises_as_numpy_does(torch, name, device):
    x = torch.randn(3, 1000, 210, generator=torch.Generator().manual_seed(0)).to(torch.bfloat16).mT
    tensor, expected = quantize(x.to(device), name), quantize(x.float().numpy(), name)
    assert tensor.tensor_scale == expected.tensor_scale
    for got, wanted in ((tensor.data, expected.data), (tensor.scales, expected.scales)):
        assert got.device.type == device
        np.testing.assert_array_equal(got.cpu().numpy(), wanted)
    np.testing.assert_array_equal(tensor.dequantize().cpu().numpy(), expected.dequantize())


def test_torchs_own_narrow_types(torch):
    tensor, values = exact_operand("nvfp4", (40, 128))
    data, scales = torch.from_numpy(tensor.data), torch.from_numpy(tensor.scales)
    a = ScaledTensor(data.view(torch.float4_e2m1fn_x2), scales.view(torch.float8_e4m3fn), "nvfp4", layout="blocked")
    result = scaled_matmul(a, a, out_dtype=torch.float32, backend="sim")
    assert torch.equal(result, torch.from_numpy(values @ values.T).float())


def test_repacking_keeps_every_byte_and_zeroes_the_rest(executor):
    source = np.random.default_rng(0).integers(1, 256, (2, 131, 14), np.uint8)[:, :, ::2]
    layout = ScaleLayout(131, 7)
    rows, blocked, again = (np.full((2, *shape), 0xAA, np.uint8) for shape in [(131, 16), *[(*layout.blocks, 512)] * 2])
    executor.run(
        repack_launch(source, (131, 7), rows, executor.arch),
        repack_launch(source, (131, 7), blocked, executor.arch),
        repack_launch(blocked, (130, 5), again, executor.arch),
    )
    np.testing.assert_array_equal(rows, np.pad(source, ((0, 0), (0, 0), (0, 9))))
    for matrix, whole, part in zip(source, blocked, again, strict=True):
        np.testing.assert_array_equal(whole.ravel(), layout.to_blocked(matrix).ravel())
        np.testing.assert_array_equal(part.ravel(), ScaleLayout(130, 5).to_blocked(matrix[:130, :5]).ravel())
