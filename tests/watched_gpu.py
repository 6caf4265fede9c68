"""The virtual GPU as tests of the launch path see it."""

import numpy as np
from cuda.bindings import driver

from tcgen05.runtime import DeviceArray
from tcgen05.virtual.device.gpu import the_gpu
from tcgen05.virtual.models import model


class WatchedGpu:
    """Stands for the driver's module, and passes every call on. A test may replace a call by setting its name."""

    def __init__(self):
        self.device = the_gpu()
        self.log = []  # ("launch", name, stream) and ("wait", stream, the stream waited for)
        self._uploads, self._streams_of_events = [], {}
        self.become("sm_90a")
        self.device.ensure_context()

    def __getattr__(self, name):
        return getattr(driver, name)

    def become(self, arch):
        self.device.model = model(arch, sms=4)

    def upload(self, values):
        """A device array with `values`' layout, over the same memory."""
        base = values
        while isinstance(base.base, np.ndarray):
            base = base.base
        if base.size and not self.device.memory.find(base.ctypes.data):
            self._uploads.append(self.device.memory.adopt(base.ravel("K").view(np.uint8), "registered"))
        return DeviceArray(values.ctypes.data, values.shape, values.strides, values.dtype)

    def new_stream(self):
        return int(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING)[1])

    def begin_capture(self, stream):
        driver.cuStreamBeginCapture(stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)

    def close(self):
        self.become("sm_90a")
        self.device.captures.clear()
        for block in self._uploads:
            self.device.memory.free(block)

    def cuLaunchKernelEx(self, config, kernel, *arguments):
        self.log.append(("launch", driver.cuFuncGetName(kernel)[1].decode(), int(config.hStream)))
        return driver.cuLaunchKernelEx(config, kernel, *arguments)

    def cuEventRecord(self, event, stream):
        self._streams_of_events[int(event)] = int(stream)
        return driver.cuEventRecord(event, stream)

    def cuStreamWaitEvent(self, stream, event, flags):
        self.log.append(("wait", int(stream), self._streams_of_events[int(event)]))
        return driver.cuStreamWaitEvent(stream, event, flags)
