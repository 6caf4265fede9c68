import numpy as np
import pytest

from descriptors import TensorMap
from tcgen05 import runtime
from tcgen05.runtime import CompileError, DeviceArray, DriverError, Gpu, Kernel, Launch, LaunchError, Simulator

AFFINE = "tests.tcgen05.runtime.kernels:affine"
FOREIGN = """
.version 8.0
.target sm_80
.address_size 64
// .entry commented_out(.param .u32 nothing)
.visible .entry fill(.param .u64 .ptr .global .align 4 out, .param .u32 value) {
    .reg .b32 %r<2>;
    .reg .b64 %rd<2>;
    ld.param.u64 %rd0, [out];
    ld.param.u32 %r0, [value];
    mov.u32 %r1, %tid.x;
    mul.wide.u32 %rd1, %r1, 4;
    add.s64 %rd0, %rd0, %rd1;
    st.global.u32 [%rd0], %r0;
    ret;
}
"""


def affine(arch="sm_90a"):
    return runtime.compile(AFFINE, 2, arch=arch, block=32)


def test_a_users_kernel_gets_each_argument_even_after_an_unused_one(executor):
    x, y = np.arange(70, dtype=np.float32), np.full(72, -1, np.float32)
    executor.run(Launch(affine(executor.arch), [x, y, (3.0, 99, 0.5), 70], grid=3))
    np.testing.assert_array_equal(y, [*(3 * x**2 + 0.5), -1, -1])


def test_an_optional_parameter_exists_only_where_its_condition_holds(executor):
    for sloped, line, expected in ((True, [(3.0, 0, 0.0)], 3), (False, [], -1)):
        kernel = runtime.compile("tests.tcgen05.runtime.kernels:optionally_sloped", sloped, arch=executor.arch, block=1)
        executor.run(Launch(kernel, [*line, y := np.zeros(1, np.float32)]))
        assert y[0] == expected


def test_launches_run_in_order_and_views_of_one_array_stay_aliases(executor):
    memory = np.full(96, 2, np.float32)
    steps = [Launch(affine(executor.arch), [memory[i:], memory[i + 32 :], (1, 0, 1), 32]) for i in (0, 32)]
    executor.run(*steps)
    np.testing.assert_array_equal(memory, np.repeat([2, 5, 26], 32))


def test_ptx_from_another_compiler_takes_the_same_path(executor):
    out = np.zeros(32, np.uint32)
    executor.run(Launch(Kernel.from_ptx(FOREIGN, block=32), [out, np.uint32(7)]))
    assert (out == 7).all()


X = np.zeros(64, np.float32)


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ([X, X], {}, r"got 2 arguments.*x, y, line.slope, line.unused, line.offset, count"),
        ([X, 5, (1, 0, 1), 1], {}, "'y' was given a int, but it takes an array"),
        ([X, [1.0], (1, 0, 1), 1], {}, "got a list"),
        ([X, TensorMap.for_array(X, box=(4,)), (1, 0, 1), 1], {}, "'y' was given a TensorMap"),
        ([X, X, (1, 0, 1), 2**31], {}, "'count' was given 2147483648, but int32 holds"),
        ([X, X, (1, 0, 1), 1.5], {}, "'count' was given 1.5"),
        ([X, X, (1, 0, 1), X], {}, "'count' was given a ndarray"),
        ([X, X, (1, 0, 1), 1], {"grid": 0}, "grid is 0"),
        ([X, X, (1, 0, 1), 1], {"grid": (1, 70000)}, "at most"),
        ([X, X, (1, 0, 1), 1], {"grid": 3, "cluster": 2}, "must divide the grid"),
    ],
)
def test_a_launch_that_does_not_fit_its_kernel_is_refused(args, options, message):
    with pytest.raises(LaunchError, match=message):
        Launch(affine(), args, **options)


def test_foreign_ptx_refuses_a_scalar_of_the_wrong_size_and_a_missing_entry():
    with pytest.raises(LaunchError, match="4 bytes"):
        Launch(Kernel.from_ptx(FOREIGN, block=32), [X, np.uint64(7)])
    with pytest.raises(CompileError, match=r"defines \['fill'\]"):
        Kernel.from_ptx(FOREIGN, block=32, entry="other")


def test_the_simulator_refuses_gpu_memory():
    on_gpu = DeviceArray(0x7000_0000, (64,), (4,), X.dtype)
    with pytest.raises(LaunchError, match="'x' is on a GPU"):
        Simulator().run(Launch(affine(), [on_gpu, X, (1, 0, 1), 1]))


def test_a_missing_driver_is_one_clear_error():
    if Gpu.find():
        pytest.skip("this machine has a GPU")
    with pytest.raises(DriverError, match="or use the simulator"):
        Gpu.get()


@pytest.mark.gpu(or_virtual=True)
def test_a_kernel_for_another_architecture_names_both():
    gpu = Gpu.get()
    other = "sm_100a" if gpu.arch == "sm_90a" else "sm_90a"
    with pytest.raises(DriverError, match=f"compiled for {other}, on .*{gpu.arch}"):
        gpu.run(Launch(affine(other), [X, X, (1, 0, 1), 1]))


def test_a_kernel_for_another_architecture_compiles_without_its_gpu():
    kernel = affine("sm_100a")
    assert ".target sm_100a" in kernel.ptx
    assert kernel.cubin.startswith(b"\x7fELF")
    assert "FFMA" in kernel.sass()
