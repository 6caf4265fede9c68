"""Copies that a struct describes, in two or three dimensions."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver, runtime

from tcgen05.virtual.calls.copies import INFERRED, Rows, checked_copy
from tcgen05.virtual.calls.table import call
from tcgen05.virtual.device.errors import Lacking
from tcgen05.virtual.device.gpu import Gpu
from tcgen05.virtual.device.streams import Stream


@call("cuMemcpy2DAsync_v2")
@call("cuMemcpy2D_v2 cuMemcpy2DUnaligned_v2", stream=0)
def copy_rows(gpu: Gpu, copy: driver.CUDA_MEMCPY2D, stream: Stream) -> None:
    target, source = _driver_rows(copy, "dst"), _driver_rows(copy, "src")
    gpu.submit(stream, "MEMCPY", checked_copy(gpu, target, source, copy.WidthInBytes, copy.Height, INFERRED))


@call("cuMemcpy3DAsync_v2")
@call("cuMemcpy3D_v2", stream=0)
def copy_driver_box(gpu: Gpu, copy: driver.CUDA_MEMCPY3D, stream: Stream) -> None:
    gpu.submit(stream, "MEMCPY", checked_driver_box(gpu, copy))


@call("cudaMemcpy3DAsync")
@call("cudaMemcpy3D", stream=0)
def copy_runtime_box(gpu: Gpu, copy: runtime.cudaMemcpy3DParms, stream: Stream) -> None:
    gpu.submit(stream, "MEMCPY", checked_runtime_box(gpu, copy))


def checked_driver_box(gpu: Gpu, copy: Any) -> Callable[[], object]:
    def plane(side: str, z: int) -> Rows:
        return _driver_rows(copy, side, (getattr(copy, side + "Z") + z) * getattr(copy, side + "Height"))

    planes = [(plane("dst", z), plane("src", z)) for z in range(copy.Depth)]
    works = [checked_copy(gpu, *sides, copy.WidthInBytes, copy.Height, INFERRED) for sides in planes]
    return lambda: [work() for work in works]


def checked_runtime_box(gpu: Gpu, copy: Any) -> Callable[[], object]:
    def plane(pointer: Any, corner: Any, z: int) -> Rows:
        first_row = (corner.z + z) * pointer.ysize + corner.y
        return Rows(int(pointer.ptr) + first_row * pointer.pitch + corner.x, pointer.pitch)

    if int(copy.srcArray) or int(copy.dstArray):
        raise Lacking("CUDA arrays")
    box = copy.extent
    planes = [(plane(copy.dstPtr, copy.dstPos, z), plane(copy.srcPtr, copy.srcPos, z)) for z in range(box.depth)]
    works = [checked_copy(gpu, *sides, box.width, box.height, int(copy.kind)) for sides in planes]
    return lambda: [work() for work in works]


def _driver_rows(copy: Any, side: str, rows_before: int = 0) -> Rows:
    memory_type, x, y, pitch = (getattr(copy, side + field) for field in ("MemoryType", "XInBytes", "Y", "Pitch"))
    if memory_type == driver.CUmemorytype.CU_MEMORYTYPE_ARRAY:
        raise Lacking("CUDA arrays")
    field = "Host" if memory_type == driver.CUmemorytype.CU_MEMORYTYPE_HOST else "Device"
    return Rows(int(getattr(copy, side + field)) + (rows_before + y) * pitch + x, pitch)
