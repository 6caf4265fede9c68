"""`GemmRunner`: fp16 GEMMs on raw device pointers, from a bundle, for deployments that have no compiler."""

import numbers
import operator
import os
import threading
from typing import Any

import numpy as np

from descriptors import Architecture
from gemm import plans
from gemm.dispatch import candidates
from gemm.dispatch.heuristics import Request
from gemm.errors import REFUSALS, GemmError
from gemm.kernels.configs import Fusion
from gemm.kernels.helpers.launches import compile_copy, compile_epilogue
from gemm.problem.calls import Options
from gemm.problem.checks import check_apart
from tcgen05.runtime import Bundle, DeviceArray, Gpu, only_from
from tcgen05.runtime.arrays import dense_strides
from tcgen05.runtime.streams import stream_handle

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)


class GemmRunner:
    """Computes C = A @ B.T for dense, row-major A of (m, k), B of (n, k) and C of (m, n). It never compiles.

    `bundle` is a folder from `tcgen05-gemm build`, by default `TCGEN05_BUNDLE`. `device` is by default the GPU that
    is current when the kernels are loaded. A method that cannot do its job returns False, and `reason` says why.
    """

    def __init__(self, bundle: str | os.PathLike[str] | None = None, device: int | None = None) -> None:
        self._folder, self._device = bundle, device
        self._loaded: tuple[Gpu, Bundle] | None = None
        self._lock = threading.Lock()  # also keeps an unload from passing a launch
        self._thread = threading.local()

    @property
    def reason(self) -> str:
        """Why this thread's last call returned False; empty if it returned True."""
        return getattr(self._thread, "reason", "")

    def can_implement(self, sm: int) -> bool:
        """Whether the bundle serves GPUs of this SM version, such as 90 or 100. No GPU is needed."""
        return self._attempt(lambda: self._bundle_for(Architecture.for_capability(*divmod(_count("sm", sm), 10)).name))

    def load_kernel_module(self) -> bool:
        """Load the bundle's kernels for this GPU, unless they are loaded already."""
        return self._attempt(self._load)

    def unload_kernel_module(self) -> bool:
        """Wait for the GPU, and unload the kernels. Graphs that captured them must not be replayed afterwards."""
        return self._attempt(self._unload)

    def run(self, a_ptr: int, b_ptr: int, c_ptr: int, m: int, n: int, k: int, stream: Any = None) -> bool:
        """Queue C = A @ B.T, in fp16. If that fails, it returns False and sets `reason`."""
        return self._attempt(self._run, (a_ptr, b_ptr, None, c_ptr), (m, n, k), stream, _HALF, None)

    def run_fp16_in_fp32_out(
        self, a_ptr: int, b_ptr: int, c_ptr: int, m: int, n: int, k: int, stream: Any = None
    ) -> bool:
        """As `run`, with C in fp32."""
        return self._attempt(self._run, (a_ptr, b_ptr, None, c_ptr), (m, n, k), stream, _SINGLE, None)

    def run_bias(
        self, a_ptr: int, b_ptr: int, c_ptr: int, bias_ptr: int, m: int, n: int, k: int, stream: Any = None
    ) -> bool:
        """As `run`, with a bias of n fp16 values, one for each column."""
        return self._attempt(self._run, (a_ptr, b_ptr, bias_ptr or 0, c_ptr), (m, n, k), stream, _HALF, None)

    def run_bias_silu(
        self, a_ptr: int, b_ptr: int, c_ptr: int, bias_ptr: int, m: int, n: int, k: int, stream: Any = None
    ) -> bool:
        """As `run_bias`, followed by SiLU."""
        return self._attempt(self._run, (a_ptr, b_ptr, bias_ptr or 0, c_ptr), (m, n, k), stream, _HALF, "silu")

    def _attempt(self, action: Any, *args: Any) -> bool:
        try:
            with self._lock:
                action(*args)
        except REFUSALS as error:
            self._thread.reason = str(error)
            return False
        self._thread.reason = ""
        return True

    def _bundle_for(self, arch: str) -> Bundle:
        folder = self._folder or os.environ.get("TCGEN05_BUNDLE")
        remedy = f"make one with `tcgen05-gemm build --arch {arch} --out DIR`"
        if not folder or not os.path.isdir(os.path.expanduser(folder)):
            raise GemmError(f"the bundle is {folder}, which is no folder: {remedy}, and name it in TCGEN05_BUNDLE")
        with only_from(bundle := Bundle(folder)):
            last_resort = candidates.general_choices(Request(1, 1, 1, "f16", fusion=Fusion("f32")), arch)
            if not any(candidates.is_held(choice.config) for choice in last_resort):
                raise GemmError(f"the bundle {folder} has no float16 kernels for {arch}: {remedy}")
            compile_copy(arch)
            compile_epilogue(arch)
        return bundle

    def _load(self) -> None:
        if self._loaded is None:
            gpu = Gpu(Gpu.get(self._device).index)  # its modules are ours alone, so unloading them disturbs nobody
            bundle = self._bundle_for(gpu.arch)
            for kernel in [kernel for kernel in bundle if kernel.arch == gpu.arch]:
                gpu.load(kernel)
            self._loaded = gpu, bundle

    def _unload(self) -> None:
        if self._loaded:
            gpu, self._loaded = self._loaded[0], None
            plans.forget(gpu)
            gpu.unload()

    def _run(self, pointers: tuple[Any, ...], sizes: tuple[Any, ...], stream: Any, dtype: Any, activation: Any) -> None:
        if self._loaded is None:
            raise GemmError("the kernels are not loaded: call load_kernel_module() first")
        gpu, bundle = self._loaded
        m, n, k = map(_count, "mnk", sizes)
        arrays: list[Any] = []
        shapes = {"a_ptr": (m, k), "b_ptr": (n, k), "bias_ptr": (n,), "c_ptr": (m, n)}
        for (name, shape), pointer in zip(shapes.items(), pointers, strict=True):
            if name == "bias_ptr" and pointer is None:
                arrays.append(None)
                continue
            if _count(name, pointer) == 0 and 0 not in (*shape, m, n):
                raise GemmError(f"{name} is null, but it stands for {shape} elements: pass their device address")
            kind = dtype if name == "c_ptr" else _HALF
            arrays.append(DeviceArray(operator.index(pointer), shape, dense_strides(shape, kind), kind, gpu.index))
        for name, array in zip(shapes, arrays[:-1], strict=False):
            if array:
                check_apart(arrays[-1], name, array)

        a, b, bias, out = arrays
        with only_from(bundle):
            options = Options(activation, backend="generated", gpu=gpu)
            plans.enqueue((a, b.mT, bias, out), options, stream_handle(stream))


def _count(name: str, value: Any) -> int:
    if not isinstance(value, numbers.Integral) or value < 0:
        raise GemmError(f"{name} is {value!r}, but it must be an integer of 0 or more: pass one")
    return operator.index(value)
