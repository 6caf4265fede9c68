"""`TensorMap` against the CUDA driver: live where there is a GPU, and from a record everywhere.

The record has one word for each generated case: "-" if the driver refused it, or else the CRC-32 of its 128 bytes.
It was made on an H100 with driver 580, and `python -m tests.descriptors.test_tensor_map_driver` makes it again.
"""

import textwrap
import zlib
from pathlib import Path

import pytest

from descriptors import TensorMap, architecture
from tcgen05.runtime import DriverError, Gpu, tensor_maps
from tests.descriptors.driver_cases import generate, our_map

CASES = 8000
RECORD = Path(__file__).with_name("driver_record.txt")


def driver_bytes(arguments):
    try:
        with Gpu.get().current():
            return tensor_maps.encode_arguments(*arguments)
    except DriverError:
        return None


def summary(data):
    return "-" if data is None else f"{zlib.crc32(data):08x}"


def test_verdicts_and_bytes_are_those_recorded_from_the_driver():
    recorded = RECORD.read_text().split()
    assert 3000 < recorded.count("-") < 5000
    for arguments, expected in zip(generate(CASES), recorded, strict=True):
        ours = our_map(arguments, "sm_90a")
        assert summary(ours and ours.pack()) == expected, arguments
        assert ours is None or ours.driver_arguments() == arguments


@pytest.mark.gpu
def test_accepts_just_what_the_driver_accepts():
    arch = architecture(Gpu.get().arch)
    if arch.shared_bytes != architecture("sm_90a").shared_bytes:
        pytest.skip(f"the cases are for GPUs with TMA and Hopper's shared memory, not {arch}")
    for arguments in generate(CASES):
        ours, data = our_map(arguments, arch), driver_bytes(arguments)
        assert (ours is None) == (data is None), arguments
        assert ours is None or TensorMap.decode(data).descriptor == ours


if __name__ == "__main__":
    RECORD.write_text(textwrap.fill(" ".join(map(summary, map(driver_bytes, generate(CASES)))), 120) + "\n")
