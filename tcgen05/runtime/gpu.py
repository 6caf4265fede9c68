"""The executor that launches on a GPU, through cuda-python."""

import contextlib
import ctypes
import functools
import math
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from descriptors import Architecture, TensorMap
from tcgen05.runtime import driver
from tcgen05.runtime.arrays import DeviceArray, address_of
from tcgen05.runtime.errors import DriverError, LaunchError
from tcgen05.runtime.kernel import Dims, Kernel
from tcgen05.runtime.launch import Launch
from tcgen05.runtime.staging import host_arrays, staged
from tcgen05.runtime.tensor_maps import encode


class Gpu:
    """One GPU, through its primary context, which torch and CuPy share. Get one with `Gpu.get`."""

    def __init__(self, index: int) -> None:
        count = driver.call("cuDeviceGetCount")
        if not 0 <= index < count:
            raise DriverError(f"there is no GPU {index}, as this process sees {count}: use an index below that")
        self.index = index
        self._device = driver.call("cuDeviceGet", index)
        self._context = driver.call("cuDevicePrimaryCtxRetain", self._device)
        self._functions: dict[Kernel, Any] = {}
        self._loading = threading.Lock()
        self.name: str = driver.call("cuDeviceGetName", 96, self._device).partition(b"\0")[0].decode()
        self.sm_count = self._attribute("MULTIPROCESSOR_COUNT")
        self.capability = (self._attribute("COMPUTE_CAPABILITY_MAJOR"), self._attribute("COMPUTE_CAPABILITY_MINOR"))

    @staticmethod
    def get(index: int = 0) -> "Gpu":
        """The GPU of that index. Raises `DriverError` where there is none."""
        return _open(index)

    @staticmethod
    def find() -> "Gpu | None":
        """The first GPU, or None on a machine that has none."""
        return _first()

    @functools.cached_property
    def arch(self) -> str:
        return Architecture.for_capability(*self.capability).name

    def resident_clusters(self, kernel: Kernel, size: int) -> int:
        """How many clusters of `size` CTAs run at once. A cluster cannot span two groups of SMs, so some may idle."""
        with self.current():
            function = self._function(kernel)
            if size == 1:
                query = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
                return self.sm_count * driver.call(query, function, math.prod(kernel.block), kernel.shared_bytes)
            config = _launch_config(kernel, (size, 1, 1), (size, 1, 1), pdl=False)
            return driver.call("cuOccupancyMaxActiveClusters", function, config)

    def run(self, *launches: Launch, stream: Any = None) -> None:
        """Queue the launches in order on `stream`: a handle, a torch or CuPy stream, or None for the default.

        Device arrays are used where they are, and the call does not wait. NumPy arrays are copied to the GPU and
        back, and then it does.
        """
        handle = stream_handle(stream)
        with self.current(), staged(launches, handle) as on_device:
            for launch in on_device:
                self.prepare(launch)(handle)

    def prepare(self, launch: Launch) -> "PreparedLaunch":
        """Do a launch's host work once, so that calling the result costs one driver call."""
        if host_arrays([launch]):
            raise LaunchError("a prepared launch cannot copy NumPy arrays: pass device arrays, or call Gpu.run")
        for parameter, value in zip(launch.kernel.parameters, launch.args, strict=True):
            array = value.array if isinstance(value, TensorMap) else value
            if isinstance(array, DeviceArray) and array.device != self.index:
                raise LaunchError(f"{parameter.name!r} is on GPU {array.device}, not GPU {self.index}: move it")
        with self.current():
            return PreparedLaunch(self, launch, self._function(launch.kernel))

    def synchronize(self) -> None:
        """Wait for all queued work, and raise if any of it failed."""
        with self.current():
            driver.call("cuCtxSynchronize", doing="waiting for the GPU")

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Make this GPU's context the thread's current one."""
        driver.call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            driver.call("cuCtxPopCurrent")

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return driver.call("cuDeviceGetAttribute", attribute, self._device)

    def _function(self, kernel: Kernel) -> Any:
        with self._loading:
            if kernel not in self._functions:
                doing = f"loading {kernel.name}, compiled for {kernel.arch}, on {self.name} ({self.arch})"
                module = driver.call("cuModuleLoadData", kernel.cubin or kernel.ptx.encode() + b"\0", doing=doing)
                function = driver.call("cuModuleGetFunction", module, kernel.entry.encode(), doing=doing)
                limit = driver.api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.call("cuFuncSetAttribute", function, limit, kernel.shared_bytes, doing=doing)
                self._functions[kernel] = function
            return self._functions[kernel]


class PreparedLaunch:
    """A launch whose arguments are already packed. Call it with a stream handle."""

    def __init__(self, gpu: Gpu, launch: Launch, function: Any) -> None:
        self._gpu = gpu
        self._name = launch.kernel.name
        self._function = function
        self._shape = (launch.kernel, launch.grid, launch.cluster, launch.pdl)
        self._configs: dict[int, Any] = {}
        self._values = [ctypes.create_string_buffer(_argument_bytes(value)) for value in launch.args]
        self._pointers = (ctypes.c_void_p * len(self._values))(*map(ctypes.addressof, self._values))
        self._table = ctypes.addressof(self._pointers)
        self._api = driver.api()

    def __call__(self, stream: int = 0) -> None:
        config = self._configs.get(stream)
        if config is None:
            config = self._configs[stream] = _launch_config(*self._shape, stream=stream)
        if self._api.cuCtxGetCurrent()[1] == self._gpu._context:
            (status,) = self._api.cuLaunchKernelEx(config, self._function, self._table, 0)
        else:
            with self._gpu.current():
                (status,) = self._api.cuLaunchKernelEx(config, self._function, self._table, 0)
        if status:
            raise driver.failure(status, f"launching {self._name} on a grid of {self._shape[1]}")


def stream_handle(stream: Any) -> int:
    """The driver's handle for None, an integer, or a stream from torch, CuPy or cuda-python."""
    if hasattr(stream, "cuda_stream"):
        return stream.cuda_stream
    if hasattr(stream, "__cuda_stream__"):
        return stream.__cuda_stream__()[1]
    handle = getattr(stream, "ptr", stream or 0)
    if isinstance(handle, int) or type(handle).__name__ == "CUstream":
        return int(handle)
    raise LaunchError(f"stream is {stream!r}, which is not a CUDA stream: pass one from torch or CuPy, or its handle")


_open = functools.cache(Gpu)


@functools.cache
def _first() -> Gpu | None:
    try:
        driver.api()
    except DriverError:
        return None
    return _open(0)


def _argument_bytes(value: Any) -> bytes:
    if isinstance(value, TensorMap):
        return encode(value)
    if value is None or isinstance(value, DeviceArray):
        value = np.uint64(address_of(value) if value else 0)
    return value if isinstance(value, bytes) else value.tobytes()


def _launch_config(kernel: Kernel, grid: Dims, cluster: Dims | None, pdl: bool, stream: int = 0) -> Any:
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
    config.hStream = api.CUstream(stream)
    config.attrs, config.numAttrs = attributes, len(attributes)
    return config
