"""Arrays whose memory is not the whole story, at each entry that takes one."""

from types import SimpleNamespace

import numpy as np
import pytest

import gemm
from descriptors import DescriptorError, ScaleLayout, TensorMap, TileLayout, compress_sparse
from gemm.launches import Problem
from tcgen05.runtime import DeviceArray, Gpu, Kernel, Launch, LaunchError

X = np.ones((64, 64), np.float16)
TILE = TileLayout(64, 64, "f16")
PTX = ".version 8.0\n.target sm_90a\n.address_size 64\n.visible .entry idle({})\n{{\nret;\n}}\n"
TAKES_POINTER = Kernel.from_ptx(PTX.format(".param .u64 x"), block=32)
TAKES_MAP = Kernel.from_ptx(PTX.format(".param .align 64 .b8 x[128]"), block=32)

ENTRIES = {
    "a": lambda x: gemm.matmul(x, X, backend="sim"),
    "bias": lambda x: gemm.matmul(X, X, bias=x[0], backend="sim"),
    "out": lambda x: gemm.matmul(X, X, out=x, backend="sim"),
    "plan": lambda x: gemm.plan(X, x, backend="sim"),
    "quantize": lambda x: gemm.quantize(x, "mxfp8"),
    "scaled bias": lambda x: gemm.scaled_matmul(*[gemm.quantize(X, "mxfp8")] * 2, bias=x[0], backend="sim"),
    "Problem": lambda x: Problem(x, X, X.copy()),
    "Launch": lambda x: Launch(TAKES_POINTER, [x]),
    "for_array": lambda x: TensorMap.for_array(x, (8, 8), dtype="u16"),
    "tensor_map": TILE.tensor_map,
    "image": TILE.image,
    "compress_sparse": lambda x: compress_sparse(x, "f16"),
    "to_blocked": ScaleLayout(64, 64).to_blocked,
}
MISLEADING = {
    "masked": np.ma.masked_array(X.copy(), np.eye(64)),
    "big-endian": X.astype(">f2"),
    "Python objects": X.astype(object),
}


@pytest.mark.parametrize("entry", ENTRIES)
@pytest.mark.parametrize("kind", MISLEADING)
def test_numpy_arrays_that_a_kernel_would_misread_are_refused(entry, kind):
    with pytest.raises((gemm.GemmError, LaunchError, DescriptorError), match=kind):
        ENTRIES[entry](MISLEADING[kind])


def test_a_cached_product_does_not_let_them_in(bundled):
    torch = pytest.importorskip("torch")
    tensor, freed = torch.from_numpy(X), torch.ones(64, 64).half()
    freed.untyped_storage().resize_(0)
    for good, bad in [(X, MISLEADING["masked"]), (X, MISLEADING["big-endian"]), (tensor, freed)]:
        plan = gemm.plan(good, good, **bundled)
        assert (plan(good, good) == 64).all()
        for call in (plan, lambda a, b: gemm.matmul(a, b, **bundled)):
            with pytest.raises(gemm.GemmError):
                call(bad, good)


@pytest.mark.filterwarnings("ignore")
def test_torch_tensors_that_a_kernel_would_misread_are_refused():
    torch = pytest.importorskip("torch")
    x = torch.ones(4, 32)
    for message, tensor in [
        ("negated", x._neg_view()),
        ("conjugated", x.cfloat().conj()),
        ("sparse_csr", x.to_sparse_csr()),
        ("nested", torch.nested.as_nested_tensor([x, x[:2]])),
        ("MaskedTensor with no memory", torch.masked.masked_tensor(x, x > 0)),
        ("no memory", torch._efficientzerotensor((4, 32))),
    ]:
        with pytest.raises(gemm.GemmError, match=message):
            gemm.quantize(tensor, "mxfp8")
        with pytest.raises(LaunchError, match=message):
            DeviceArray.of(tensor)


def test_another_makers_gpu_is_not_taken_for_the_host():
    class OnRocm:
        __dlpack__ = X.__dlpack__

        def __dlpack_device__(self):
            return 10, 0

    with pytest.raises(LaunchError, match="device type 10"):
        gemm.matmul(OnRocm(), OnRocm())


def with_interface(**fields):
    interface = {"version": 3, "data": (X.ctypes.data, False), "shape": X.shape, "typestr": "<f2"}
    return SimpleNamespace(__cuda_array_interface__=interface | fields)


@pytest.mark.parametrize(("fields", "message"), [({"mask": X}, "has a mask"), ({"typestr": ">f2"}, "big-endian")])
def test_a_cuda_array_interface_is_read_whole(fields, message):
    with pytest.raises(DescriptorError, match=message):
        TensorMap.for_array(with_interface(**fields), (8, 8), dtype="u16")


@pytest.mark.parametrize("named", ["another", "legacy", "own", None])
def test_a_launch_waits_for_the_stream_that_an_array_names(virtual_gpu, named):
    own, other = virtual_gpu.new_stream(), virtual_gpu.new_stream()
    array = with_interface(stream={"another": other, "legacy": 1, "own": own}.get(named))
    Gpu.get().run(Launch(TAKES_MAP, [TILE.tensor_map(array)]), stream=own)
    waits = {"another": [("wait", own, other)], "legacy": [("wait", own, 0)]}.get(named, [])
    assert virtual_gpu.log == [*waits, ("launch", "idle", own)]
