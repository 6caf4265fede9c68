"""A launch whose host work is done, so that repeating it costs little more than the driver's own call."""

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from descriptors import TensorMap
from descriptors.integers import round_up
from tcgen05.runtime import driver, streams
from tcgen05.runtime.arrays import DeviceArray, find_home, producing_stream
from tcgen05.runtime.kernel import Dims, Kernel
from tcgen05.runtime.launch import Launch
from tcgen05.runtime.tensor_maps import address_field, encode

_SLOT_BYTES = 128  # each argument starts on a multiple of this, which satisfies a tensor map


class PreparedLaunch:
    """Call it with a stream handle and, if it has movable arrays, a tuple of their addresses. Threads may share it."""

    def __init__(self, context: Any, launch: Launch, function: Any, movable: Sequence[DeviceArray | None]) -> None:
        self.description = f"{launch.kernel.name} on a grid of {launch.grid}"
        self._context, self._function, self._api = context, function, driver.api()
        self._config = launch_config(launch.kernel, launch.grid, launch.cluster, launch.pdl)
        self._stream = 0
        self._addresses: tuple[int, ...] | None = None
        self._lock = threading.Lock()  # the driver reads the arguments with the GIL released
        arrays = (value.array if isinstance(value, TensorMap) else value for value in launch.args)
        self._producers = {stream for stream in map(producing_stream, arrays) if stream is not None}

        values = [_argument_bytes(value) for value in launch.args]
        self._buffers = [ctypes.create_string_buffer(len(value) + _SLOT_BYTES) for value in values]
        places = [round_up(ctypes.addressof(buffer), _SLOT_BYTES) for buffer in self._buffers]
        self._places = (ctypes.c_void_p * len(places))(*places)
        self._table = ctypes.addressof(self._places)
        self._moving: list[tuple[Any, int, int]] = []  # an address's field, its array's index, its offset in that
        for argument, value, place in zip(launch.args, values, places, strict=True):
            ctypes.memmove(place, value, len(value))
            if isinstance(argument, TensorMap) and (home := find_home(argument.address, movable)):
                self._moving.append((address_field(place, argument), *home))
            elif isinstance(argument, DeviceArray) and (home := find_home(argument.address, movable)):
                self._moving.append((ctypes.c_uint64.from_address(place), *home))

    def __call__(self, stream: int = 0, addresses: tuple[int, ...] = ()) -> None:
        api = self._api
        if api.cuCtxGetCurrent()[1] != self._context:
            with driver.current(self._context):
                return self(stream, addresses)
        with self._lock:
            if addresses != self._addresses:
                while self._producers:  # so only in the first call
                    streams.order(self._producers.pop(), stream)
                self._move(addresses)
            if stream != self._stream:
                self._config.hStream, self._stream = api.CUstream(stream), stream
            (status,) = api.cuLaunchKernelEx(self._config, self._function, self._table, 0)
        if status:
            raise driver.failure(status, f"launching {self.description}")
        driver.recent_launches.append(self.description)

    def _move(self, addresses: tuple[int, ...]) -> None:
        self._addresses = None  # until all of them are in place
        for field, index, offset in self._moving:
            field.value = addresses[index] + offset
        self._addresses = addresses


def launch_config(kernel: Kernel, grid: Dims, cluster: Dims | None, pdl: bool) -> Any:
    api = driver.api()
    attributes = []
    if cluster:
        attributes.append(attribute := api.CUlaunchAttribute())
        attribute.id = api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
        dims = attribute.value.clusterDim
        dims.x, dims.y, dims.z = cluster
    if pdl:
        attributes.append(attribute := api.CUlaunchAttribute())
        attribute.id = api.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
        attribute.value.programmaticStreamSerializationAllowed = 1
    config = api.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = grid
    config.blockDimX, config.blockDimY, config.blockDimZ = kernel.block
    config.sharedMemBytes = kernel.shared_bytes
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config


def _argument_bytes(value: Any) -> bytes:
    if isinstance(value, TensorMap):
        return encode(value)
    if value is None or isinstance(value, DeviceArray):
        value = np.uint64(value.address if value else 0)
    return value if isinstance(value, bytes) else value.tobytes()
