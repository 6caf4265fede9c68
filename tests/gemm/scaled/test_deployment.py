"""Block-scaled products on device arrays, on the virtual GPU, and from a bundle."""

import ml_dtypes
import numpy as np
import pytest
from typer.testing import CliRunner

from gemm import quantize, reference, scaled_matmul
from gemm.cli import app
from tcgen05.runtime import Bundle, only_from
from tcgen05.runtime.arrays import numpy_view
from tests.gemm.kernels.variants import SWEEP


def matrices():
    random = np.random.default_rng(0)
    return (random.standard_normal((rows, 96)).astype(ml_dtypes.bfloat16) for rows in (9, 77))


def test_device_arrays_stay_on_their_stream(virtual_gpu):
    virtual_gpu.become("sm_100a")
    own = virtual_gpu.new_stream()
    x, w = matrices()
    a, b = (quantize(virtual_gpu.upload(values), "mxfp6", stream=own) for values in (x, w))
    result = scaled_matmul(a, b, stream=own)
    launches = [(name.split("_")[0], stream) for kind, name, stream in virtual_gpu.log if kind == "launch"]
    assert launches == [("quantize", own)] * 2 + [("repack", own)] * 4 + [("sm100", own)]
    on_host = [quantize(values, "mxfp6").dequantize() for values in (x, w)]
    np.testing.assert_array_equal(numpy_view(a.dequantize()), on_host[0])
    assert reference.compare(numpy_view(result), on_host[0], on_host[1].T).wrong == 0


@pytest.mark.skipif(not SWEEP, reason="it builds a bundle: set SWEEP=1")
def test_a_bundle_needs_no_compiler(tmp_path):
    options = "--arch sm_120a --dtype bf16 --no-stock --block-scaled nvfp4 --jobs 1"
    assert CliRunner().invoke(app, ["build", "--out", str(tmp_path), *options.split()]).exit_code == 0
    a, b = (quantize(values[:72], "nvfp4") for values in matrices())
    with only_from(Bundle(tmp_path)):
        result = scaled_matmul(a, b, backend="sim", arch="sm_120a")
    assert reference.compare(result, a.dequantize(), b.dequantize().T).wrong == 0
