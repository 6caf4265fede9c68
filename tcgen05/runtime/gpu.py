"""The executor that launches on a GPU, through cuda-python."""

import contextlib
import functools
import math
import threading
from collections.abc import Sequence
from typing import Any

from descriptors import Architecture, TensorMap
from tcgen05.runtime import driver
from tcgen05.runtime.arrays import DeviceArray
from tcgen05.runtime.errors import DriverError, LaunchError
from tcgen05.runtime.kernel import Kernel
from tcgen05.runtime.launch import Launch
from tcgen05.runtime.prepared import PreparedLaunch, launch_config
from tcgen05.runtime.staging import host_arrays, staged
from tcgen05.runtime.streams import outside_capture, stream_handle


class Gpu:
    """One GPU, through its primary context, which torch and CuPy share. Get one with `Gpu.get`."""

    def __init__(self, index: int) -> None:
        count = driver.call("cuDeviceGetCount")
        if not 0 <= index < count:
            raise DriverError(f"there is no GPU {index}, as this process sees {count}: use an index below that")
        self.index = index
        self._device = driver.call("cuDeviceGet", index)
        self.context = driver.call("cuDevicePrimaryCtxRetain", self._device)
        self._functions: dict[Kernel, Any] = {}
        self._modules: list[Any] = []
        self._loading = threading.Lock()
        self.name: str = driver.call("cuDeviceGetName", 96, self._device).partition(b"\0")[0].decode()
        self.sm_count = self._attribute("MULTIPROCESSOR_COUNT")
        self.capability = (self._attribute("COMPUTE_CAPABILITY_MAJOR"), self._attribute("COMPUTE_CAPABILITY_MINOR"))

    @staticmethod
    def get(index: int | None = None) -> "Gpu":
        """The GPU of that index, by default the thread's current one. Raises `DriverError` where there is none."""
        if index is None:
            index = int(driver.call("cuCtxGetDevice")) if int(driver.call("cuCtxGetCurrent")) else 0
        with _opening:
            return _open(index)

    @staticmethod
    def find() -> "Gpu | None":
        """The thread's current GPU, or None on a machine that has none."""
        return Gpu.get() if _has_driver() else None

    @functools.cached_property
    def arch(self) -> str:
        """The target to compile for, such as "sm_90a"."""
        return Architecture.for_capability(*self.capability).name

    def resident_clusters(self, kernel: Kernel, size: int) -> int:
        """How many clusters of `size` CTAs run at once. A cluster cannot span two groups of SMs, so some may idle."""
        with self.current():
            function = self._function(kernel)
            if size == 1:
                query = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
                return self.sm_count * driver.call(query, function, math.prod(kernel.block), kernel.shared_bytes)
            config = launch_config(kernel, (size, 1, 1), (size, 1, 1), pdl=False)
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

    def prepare(self, launch: Launch, movable: Sequence[DeviceArray | None] = ()) -> PreparedLaunch:
        """Do a launch's host work once, so that calling the result costs one driver call.

        Each call gives new addresses, no less aligned, for the `movable` arrays, which must not overlap each other.
        The pointers and tensor maps that lie in them follow.
        """
        if host_arrays([launch]):
            raise LaunchError("a prepared launch cannot copy NumPy arrays: pass device arrays, or call Gpu.run")
        for parameter, value in zip(launch.kernel.parameters, launch.args, strict=True):
            array = value.array if isinstance(value, TensorMap) else value
            if isinstance(array, DeviceArray) and array.device != self.index:
                raise LaunchError(f"{parameter.name!r} is on GPU {array.device}, not GPU {self.index}: move it")
        with self.current():
            return PreparedLaunch(self.context, launch, self._function(launch.kernel), movable)

    def load(self, kernel: Kernel) -> None:
        """Load a kernel now, so that its first launch does not."""
        with self.current():
            self._function(kernel)

    def unload(self) -> None:
        """Wait for the GPU, then unload our kernels. Prepared launches and graphs that hold them become invalid."""
        with self._loading, self.current():
            self.synchronize()
            self._functions.clear()
            while self._modules:
                driver.call("cuModuleUnload", self._modules.pop())

    def synchronize(self) -> None:
        """Wait for all queued work, and raise if any of it failed."""
        with self.current():
            driver.call("cuCtxSynchronize", doing="waiting for the GPU")

    def current(self) -> contextlib.AbstractContextManager[None]:
        """Make this GPU's context the thread's current one."""
        return driver.current(self.context)

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.api().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return driver.call("cuDeviceGetAttribute", attribute, self._device)

    def _function(self, kernel: Kernel) -> Any:
        with self._loading, outside_capture():
            if kernel not in self._functions:
                doing = f"loading {kernel.name}, compiled for {kernel.arch}, on {self.name} ({self.arch})"
                module = driver.call("cuModuleLoadData", kernel.cubin or kernel.ptx.encode() + b"\0", doing=doing)
                self._modules.append(module)
                function = driver.call("cuModuleGetFunction", module, kernel.entry.encode(), doing=doing)
                limit = driver.api().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                driver.call("cuFuncSetAttribute", function, limit, kernel.shared_bytes, doing=doing)
                self._functions[kernel] = function
            return self._functions[kernel]


_open = functools.cache(Gpu)
_opening = threading.Lock()


@functools.cache
def _has_driver() -> bool:
    try:
        driver.api()
    except DriverError:
        return False
    return True
