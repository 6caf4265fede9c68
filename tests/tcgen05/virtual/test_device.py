"""The device's memory, launches and graphs, through the driver's calls."""

import ctypes

import numpy as np
import pytest
from cuda.bindings import driver, runtime

from descriptors import Im2colMap
from tests.tcgen05.virtual.programs.kernels import PTX, Failure, Kernels, allocate, call, read

NUMBERS = list(range(64))


@pytest.fixture
def kernels(virtual_gpu):
    return Kernels()


@pytest.fixture
def simulated(monkeypatch):
    """The names of the kernels that really went through the simulator."""
    from tcgen05 import sim

    names, run = [], sim.run
    monkeypatch.setattr(sim, "run", lambda *args, **options: names.append(options["entry"]) or run(*args, **options))
    return names


def fault(virtual_gpu, status):
    """The report of the kernel that failed."""
    with pytest.raises(Failure, match=status):
        call("cuCtxSynchronize")
    (error,) = virtual_gpu.device.recover()
    return error


def test_freed_memory_is_out_of_bounds_even_after_more_is_allocated(kernels, virtual_gpu):
    call("cuMemFree", array := allocate())
    assert array not in [allocate() for _ in range(20)]
    kernels.launch("number", array)
    assert "argument 0 points into device allocation" in fault(virtual_gpu, "ILLEGAL_ADDRESS")


def test_an_overrun_of_one_word_is_caught(kernels, virtual_gpu):
    kernels.launch("number", allocate(63))
    assert "bytes 252 to 255 of device allocation" in fault(virtual_gpu, "ILLEGAL_ADDRESS")


@pytest.mark.parametrize("written_words", [0, 63, 64])
def test_fresh_memory_is_unwritten_and_a_copy_keeps_it_so(kernels, virtual_gpu, written_words):
    call("cuMemsetD32", source := allocate(), 7, written_words)
    call("cuMemcpyDtoD", array := allocate(), source, 256)
    kernels.launch("increment", array)
    if written_words == 64:
        assert read(array) == [8] * 64
    else:
        assert "that nothing has written" in fault(virtual_gpu, "LAUNCH_FAILED")


@pytest.mark.parametrize("text", ["no PTX at all", PTX.replace("sm_90", "sm_100a")], ids=["garbage", "newer"])
def test_text_that_a_real_gpu_could_not_load_is_refused(kernels, text):
    with pytest.raises(Failure, match="INVALID_PTX"):
        call("cuModuleLoadData", text.encode())


def test_a_hang_is_an_error(kernels, virtual_gpu):
    call("cuMemsetD32", array := allocate(), 0, 64)
    kernels.launch("hang", array)
    assert fault(virtual_gpu, "LAUNCH_TIMEOUT").startswith("deadlock")


def test_a_dependent_launch_must_wait_before_it_touches_what_the_last_kernel_wrote(kernels, virtual_gpu):
    kernels.launch("number", array := allocate())
    kernels.launch("wait_and_number", array, dependent=True)
    kernels.launch("number", allocate(), dependent=True)
    kernels.launch("number", array)
    kernels.launch("increment", array, dependent=True)
    assert "griddepcontrol.wait" in fault(virtual_gpu, "LAUNCH_FAILED")


def test_a_launch_that_can_change_nothing_is_not_simulated_again(kernels, simulated):
    array = allocate()
    for _ in range(10):
        kernels.launch("number", array)
    assert len(simulated) == 2
    call("cuMemsetD32", array + 12, 0, 1)
    kernels.launch("number", array)
    assert read(array) == NUMBERS


def test_launches_that_change_memory_or_variables_all_run(kernels):
    kernels.launch("number", array := allocate())
    for _ in range(5):
        kernels.launch("increment", array)
        kernels.launch("count", 0, threads=1)
    assert read(array) == [number + 5 for number in NUMBERS]
    assert read(call("cuModuleGetGlobal", kernels.module, b"launches")[0], 1) == [5]


def test_a_graph_keeps_the_dependencies_of_forked_streams_and_runs_only_when_launched(kernels, virtual_gpu):
    main, side, event = virtual_gpu.new_stream(), virtual_gpu.new_stream(), call("cuEventCreate", 0)
    call("cuMemsetD32", array := allocate(), 0, 64)
    virtual_gpu.begin_capture(main)
    for stream, following in ((main, side), (side, main)):
        kernels.launch("increment", array, stream=stream)
        call("cuEventRecord", event, stream)
        call("cuStreamWaitEvent", following, event, 0)
    graph = call("cuStreamEndCapture", main)
    (first, second), _ = call("cuGraphGetNodes", graph, 2)
    assert [list(map(int, ends)) for ends in call("cuGraphGetEdges", graph, 1)[:2]] == [[int(first)], [int(second)]]
    executable = call("cuGraphInstantiate", graph, 0)
    call("cuGraphDestroy", graph)
    assert read(array) == [0] * 64
    for _ in range(2):
        call("cuGraphLaunch", executable, main)
    assert read(array) == [4] * 64


def test_a_graph_built_by_hand_follows_its_edges_and_its_changed_nodes(kernels):
    graph, arrays = call("cuGraphCreate", 0), [allocate(), allocate()]

    def parameters(name, array):
        made = driver.CUDA_KERNEL_NODE_PARAMS()
        made.func, made.kernelParams = kernels.function(name), ((array,), (ctypes.c_void_p,))
        made.gridDimX = made.gridDimY = made.gridDimZ = made.blockDimY = made.blockDimZ = 1
        made.blockDimX = 64
        return made

    later, earlier = (
        call("cuGraphAddKernelNode", graph, [], 0, parameters(name, arrays[0])) for name in ("increment", "number")
    )
    call("cuGraphAddDependencies", graph, [earlier], [later], None, 1)
    assert call("cuGraphKernelNodeGetParams", later).blockDimX == 64
    call("cuGraphLaunch", executable := call("cuGraphInstantiate", graph, 0), 0)
    assert read(arrays[0]) == [number + 1 for number in NUMBERS]
    call("cuGraphExecKernelNodeSetParams", executable, later, parameters("number", arrays[1]))
    call("cuGraphLaunch", executable, 0)
    assert [read(array) for array in arrays] == [NUMBERS] * 2


def test_a_user_object_ends_with_the_last_graph_that_holds_it(virtual_gpu):
    ended = []
    destructor = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(ended.append)
    held = call("cuUserObjectCreate", 5, driver.CUhostFn(ctypes.cast(destructor, ctypes.c_void_p).value), 1, 1)
    call("cuGraphRetainUserObject", graph := call("cuGraphCreate", 0), held, 1, 1)
    executable = call("cuGraphInstantiate", graph, 0)
    call("cuGraphDestroy", graph)
    assert ended == []
    call("cuGraphExecDestroy", executable)
    assert ended == [5]


def test_a_box_is_copied_between_pitched_arrays(virtual_gpu):
    source, target = np.arange(4 * 5 * 6, dtype=np.uint8).reshape(4, 5, 6), np.zeros((3, 4, 8), np.uint8)
    copy = runtime.cudaMemcpy3DParms()
    for pointer, array in ((copy.srcPtr, source), (copy.dstPtr, target)):
        pointer.ptr, pointer.pitch, pointer.ysize = array.ctypes.data, array.shape[2], array.shape[1]
    copy.srcPos.z, copy.srcPos.y, copy.dstPos.x = 1, 2, 3
    copy.extent.depth, copy.extent.height, copy.extent.width = 2, 3, 4
    assert not runtime.cudaMemcpy3D(copy)[0]
    expected = np.zeros_like(target)
    expected[:2, :3, 3:7] = source[1:3, 2:5, :4]
    np.testing.assert_array_equal(target, expected)


def test_an_im2col_map_lists_its_axes_as_descriptors_does(virtual_gpu):
    sizes, strides = ([driver.cuuint64_t(n) for n in each] for each in ((32, 10, 9, 2), (64, 640, 5760)))
    half = driver.CUtensorMapDataType.CU_TENSOR_MAP_DATA_TYPE_FLOAT16
    kinds = ("Interleave", "Swizzle", "L2promotion", "FloatOOBfill")
    plain, steps = [getattr(driver, f"CUtensorMap{kind}")(0) for kind in kinds], [driver.cuuint32_t(1)] * 4
    encoded = call("cuTensorMapEncodeIm2col", half, 4, 4096, sizes, strides, [-1, -2], [0, -3], 16, 24, steps, *plain)
    found = Im2colMap.unpack(ctypes.string_at(encoded.getPtr(), 128))
    assert (found.tensor.shape, found.tensor.box) == ((2, 9, 10, 32), (1, 1, 1, 16))
    assert (found.lower_corner, found.upper_corner, found.pixels) == ((-2, -1), (-3, 0), 24)
