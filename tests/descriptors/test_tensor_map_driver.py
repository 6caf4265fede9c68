"""`TensorMap` against the CUDA driver itself."""

import json
import os

import pytest

from tcgen05.runtime import DriverError, Gpu, tensor_maps
from tests.descriptors.driver_cases import generate, our_map


def driver_bytes(arguments):
    try:
        return tensor_maps.encode_arguments(*arguments)
    except DriverError:
        return None


@pytest.mark.gpu
def test_accepts_just_what_the_driver_accepts():
    gpu = Gpu.get()
    with gpu.current():
        records = [(arguments, driver_bytes(arguments)) for arguments in generate(8000)]
    if "OUT" in os.environ:
        with open(os.path.join(os.environ["OUT"], "tensor_map_cases.json"), "w") as file:
            json.dump([(arguments, data and data.hex()) for arguments, data in records], file)
    assert 2000 < sum(data is not None for _, data in records) < 6000
    assert [case for case, data in records if (data is None) != (our_map(case, gpu.arch) is None)] == []
