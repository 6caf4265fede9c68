"""A launch whose host work is done, so that repeating it costs little more than the driver's own call."""

import ctypes
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from descriptors import TensorMap
from descriptors.integers import round_up
from tcgen05.runtime import driver
from tcgen05.runtime.arrays import DeviceArray, find_home
from tcgen05.runtime.kernel import TENSOR_MAP_BYTES, Dims, Kernel
from tcgen05.runtime.launch import Launch
from tcgen05.runtime.tensor_maps import encode

_SLOT_BYTES = 128  # each argument starts on a multiple of this, which satisfies a tensor map
_FAR_AWAY = 2**47 - 32  # every bit in which two maps' addresses are likely to differ


class PreparedLaunch:
    """Call it with a stream handle and, if it has movable arrays, a tuple of their addresses. Threads may share it."""

    def __init__(self, context: Any, launch: Launch, function: Any, movable: Sequence[DeviceArray | None]) -> None:
        self.description = f"{launch.kernel.name} on a grid of {launch.grid}"
        self._context, self._function, self._api = context, function, driver.api()
        self._config = launch_config(launch.kernel, launch.grid, launch.cluster, launch.pdl)
        self._stream = 0
        self._addresses: tuple[int, ...] | None = None
        self._lock = threading.Lock()  # the driver reads the arguments with the GIL released

        values = [_argument_bytes(value) for value in launch.args]
        self._buffers = [ctypes.create_string_buffer(len(value) + _SLOT_BYTES) for value in values]
        places = [round_up(ctypes.addressof(buffer), _SLOT_BYTES) for buffer in self._buffers]
        self._places = (ctypes.c_void_p * len(places))(*places)
        self._table = ctypes.addressof(self._places)
        self._pointers: list[tuple[Any, int, int]] = []
        self._maps: list[tuple[Any, int, int]] = []
        for argument, value, place in zip(launch.args, values, places, strict=True):
            ctypes.memmove(place, value, len(value))
            if isinstance(argument, TensorMap) and (home := find_home(argument.address, movable)):
                tensor_map = self._api.CUtensorMap(_ptr=place)
                if _leads_with_address(tensor_map, argument.address):
                    self._pointers.append((ctypes.c_uint64.from_address(place), *home))
                else:
                    self._maps.append((tensor_map, *home))
            elif isinstance(argument, DeviceArray) and (home := find_home(argument.address, movable)):
                self._pointers.append((ctypes.c_uint64.from_address(place), *home))

    def __call__(self, stream: int = 0, addresses: tuple[int, ...] = ()) -> None:
        api = self._api
        if api.cuCtxGetCurrent()[1] != self._context:
            with driver.current(self._context):
                return self(stream, addresses)
        with self._lock:
            if addresses != self._addresses:
                self._move(addresses)
            if stream != self._stream:
                self._config.hStream, self._stream = api.CUstream(stream), stream
            (status,) = api.cuLaunchKernelEx(self._config, self._function, self._table, 0)
        if status:
            raise driver.failure(status, f"launching {self.description}")
        driver.recent_launches.append(self.description)

    def _move(self, addresses: tuple[int, ...]) -> None:
        self._addresses = None  # until all of them are in place
        for pointer, index, offset in self._pointers:
            pointer.value = addresses[index] + offset
        for tensor_map, index, offset in self._maps:
            (status,) = self._api.cuTensorMapReplaceAddress(tensor_map, addresses[index] + offset)
            if status:
                raise driver.failure(status, f"moving a tensor map of {self.description} to {addresses[index]:#x}")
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


def _leads_with_address(tensor_map: Any, address: int) -> bool:
    """Whether the driver moves this map by rewriting just its first word, which is cheaper to do ourselves."""
    rest = ctypes.string_at(tensor_map.getPtr(), TENSOR_MAP_BYTES)[8:]
    results = []
    for trial in (address ^ _FAR_AWAY, address):
        driver.call("cuTensorMapReplaceAddress", tensor_map, trial)
        results.append(ctypes.string_at(tensor_map.getPtr(), TENSOR_MAP_BYTES) == trial.to_bytes(8, "little") + rest)
    return all(results)


def _argument_bytes(value: Any) -> bytes:
    if isinstance(value, TensorMap):
        return encode(value)
    if value is None or isinstance(value, DeviceArray):
        value = np.uint64(value.address if value else 0)
    return value if isinstance(value, bytes) else value.tobytes()
