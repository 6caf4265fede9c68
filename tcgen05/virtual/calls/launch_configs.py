"""The structs that describe a launch to `cuLaunchKernelEx` and `cudaLaunchKernelEx`."""

import ctypes
from ctypes import c_size_t, c_uint, c_uint64

from cuda.bindings.driver import CUlaunchAttributeID

from tcgen05.virtual.calls.arguments import array_at
from tcgen05.virtual.device.errors import Lacking
from tcgen05.virtual.device.launches import Dim3
from tcgen05.virtual.device.streams import Event

_NAMES = {int(each): each.name.removeprefix("CU_LAUNCH_ATTRIBUTE_") for each in CUlaunchAttributeID}
_EVENTS = ("PROGRAMMATIC_EVENT", "LAUNCH_COMPLETION_EVENT")
_UNDERSTOOD = ("CLUSTER_DIMENSION", "COOPERATIVE", "PROGRAMMATIC_STREAM_SERIALIZATION", *_EVENTS)
# A GPU is free to ignore these.
_HINTS = (
    "IGNORE",
    "ACCESS_POLICY_WINDOW",
    "CLUSTER_SCHEDULING_POLICY_PREFERENCE",
    "PRIORITY",
    "MEM_SYNC_DOMAIN",
    "MEM_SYNC_DOMAIN_MAP",
    "PREFERRED_CLUSTER_DIMENSION",
    "PREFERRED_SHARED_MEMORY_CARVEOUT",
    "NVLINK_UTIL_CENTRIC_SCHEDULING",
)


class _Value(ctypes.Union):
    _fields_ = (("flag", c_uint), ("sizes", c_uint * 3), ("event", c_uint64), ("padding", ctypes.c_char * 64))


class _Attribute(ctypes.Structure):
    _fields_ = (("id", c_uint), ("value", _Value))


class _Config(ctypes.Structure):
    def attribute(self, name: str) -> _Value:
        """Its value, which is all zeros if the attribute was not given."""
        given = {}
        for attribute in array_at(self.attributes, _Attribute, self.attribute_count):
            key = _NAMES.get(attribute.id, str(attribute.id))
            if key not in _UNDERSTOOD + _HINTS and attribute.value.flag:
                raise Lacking(f"the launch attribute {key}")
            given[key] = attribute.value
        return given.get(name, _Value())

    @property
    def cluster(self) -> Dim3 | None:
        sizes = Dim3(*self.attribute("CLUSTER_DIMENSION").sizes)
        return sizes if any(sizes) else None

    @property
    def events(self) -> list[Event]:
        """Those that the launch records."""
        return [Event.named(handle) for name in _EVENTS if (handle := self.attribute(name).event)]


_SHAPE = (("grid", c_uint * 3), ("block", c_uint * 3))
_REST = (("stream", c_uint64), ("attributes", c_uint64), ("attribute_count", c_uint))


class DriverConfig(_Config):
    _fields_ = (*_SHAPE, ("shared_bytes", c_uint), *_REST)


class RuntimeConfig(_Config):
    _fields_ = (*_SHAPE, ("shared_bytes", c_size_t), *_REST)
