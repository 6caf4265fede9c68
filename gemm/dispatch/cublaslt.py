"""cuBLASLt, through nvmath-python's bindings.

It is column-major, so it is asked for the transpose: out.T = b @ a.T, with a bias on each of that result's rows.
"""

import ctypes
import functools
import threading
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from descriptors.smem import Major
from gemm.errors import GemmError
from gemm.problem import Problem
from gemm.problem.checks import RESULT_TYPES
from gemm.problem.views import ALIGNMENT, Array, batch_stride, row_stride
from tcgen05.runtime import DriverError, Gpu, driver, streams
from tcgen05.runtime.arrays import address_of
from tcgen05.virtual import settings

WORKSPACE_BYTES = 32 * 2**20

_DATA_TYPES = {"f32": 0, "f16": 2, "bf16": 14}  # cudaDataType
_COMPUTE_32F = 68
_NO_ALGORITHM = (7, 15)  # the statuses INVALID_VALUE and NOT_SUPPORTED
_MOST_ALGORITHMS = 8
_PER_THREAD_STREAM = 2


@dataclass(frozen=True)
class Algorithm:
    """A place in the list that cuBLASLt's heuristic gives for a problem."""

    rank: int = 0

    @property
    def name(self) -> str:
        return f"cuBLASLt algorithm {self.rank}"


@functools.cache
def why_unavailable() -> str | None:
    if settings.is_active():
        return "the virtual GPU cannot run cuBLASLt, which has no PTX"
    try:
        _bindings().get_version()
    except ImportError:
        return "nvmath-python is not installed, and cuBLASLt is called through it: pip install nvmath-python"
    except (RuntimeError, OSError) as error:
        return f"cuBLASLt could not be loaded ({str(error).splitlines()[0]}): pip install nvidia-cublas"
    return None


def major_of(operand: Array) -> Major | None:
    """The order in which cuBLASLt can read a (rows, k) operand, or None. Any alignment will do."""
    return "k" if _has_rows(operand) else "mn" if _has_rows(operand.mT) else None


def why_not_fused(problem: Problem) -> str | None:
    out, bias = problem.out, problem.bias
    if problem.gate is not None or problem.residual is not None:
        return "only our own kernels fuse a gate or a residual"
    if problem.activation is not None:
        return "cuBLASLt has no SiLU, its GELU is the tanh approximation, and its ReLU need not keep NaNs"
    if RESULT_TYPES[out.dtype] != "f32" and out.dtype != problem.a.dtype:
        return f"cuBLASLt makes no {out.dtype} result from {problem.a.dtype} operands"
    if not _has_rows(out):
        return "cuBLASLt writes contiguous rows"
    if bias is not None and (
        bias.dtype != out.dtype or bias.strides[0] != bias.dtype.itemsize or _alignment(bias) < 16
    ):
        return "cuBLASLt fuses only a contiguous, aligned bias of the result's type"
    if bias is not None and min(map(_alignment, (_stored(problem.a), _stored(problem.b), out))) < ALIGNMENT:
        return "on unaligned rows cuBLASLt rounds the sums before it adds the bias"
    return None


class Matmul:
    """The descriptors of a problem that cuBLASLt can take as it is, and the algorithms that it offers."""

    def __init__(self, problem: Problem, gpu: Gpu) -> None:
        if reason := why_unavailable():
            raise GemmError(reason)
        self._lt = lt = _bindings()
        self._gpu, self._handle = gpu, _handle(gpu.index)
        self._scalars = (ctypes.c_float * 2)(float(problem.alpha), 0)
        self._alpha, self._beta = (ctypes.addressof(self._scalars) + offset for offset in (0, 4))
        self._bias = None if problem.bias is None else ctypes.c_uint64(address_of(problem.bias) + ALIGNMENT)
        self._lock = threading.Lock()  # the descriptor holds the bias's address
        self.description = f"cuBLASLt on M, N, K = {problem.m}, {problem.n}, {problem.k}"

        self._operation = self._own(lt.matmul_desc_create(_COMPUTE_32F, _DATA_TYPES["f32"]), lt.matmul_desc_destroy)
        self._describe("TRANSA", ctypes.c_int32(major_of(problem.b) == "k"))
        self._describe("TRANSB", ctypes.c_int32(major_of(problem.a) == "mn"))
        if self._bias is not None:
            self._describe("EPILOGUE", ctypes.c_uint32(lt.Epilogue.BIAS))
            self._describe("BIAS_POINTER", self._bias)
        stored = [_stored(problem.b), _stored(problem.a), problem.out]
        self._layouts = [self._layout(array) for array in stored]
        self.algorithms = self._search([_alignment(array) for array in stored])

    def run(self, algorithm: Any, stream: int, a: int, b: int, bias: int, out: int) -> None:
        if driver.api().cuCtxGetCurrent()[1] != self._gpu.context:
            with self._gpu.current():
                return self.run(algorithm, stream, a, b, bias, out)
        b_layout, a_layout, out_layout = self._layouts
        workspace, in_use = _workspace(self._gpu.index, stream)
        with self._lock, in_use:
            if self._bias is not None and self._bias.value != bias:
                self._bias.value = bias
                self._describe("BIAS_POINTER", self._bias)
            try:
                self._lt.matmul(
                    self._handle, self._operation, self._alpha, b, b_layout, a, a_layout, self._beta,
                    out, out_layout, out, out_layout, algorithm.address, workspace, WORKSPACE_BYTES, stream,
                )  # fmt: skip
            except self._lt.cuBLASLtError as error:
                raise DriverError(f"{error} from {self.description}. {driver.suspects()}") from error
        driver.recent_launches.append(self.description)

    def _own(self, handle: int, destroy: Any) -> int:
        weakref.finalize(self, destroy, handle).atexit = False
        return handle

    def _describe(self, name: str, value: Any) -> None:
        _set(self._lt.matmul_desc_set_attribute, self._operation, self._lt.MatmulDescAttribute[name], value)

    def _layout(self, array: Array) -> int:
        lt, size, (rows, columns) = self._lt, array.dtype.itemsize, array.shape[-2:]
        made = lt.matrix_layout_create(_DATA_TYPES[RESULT_TYPES[array.dtype]], columns, rows, row_stride(array) // size)
        layout, names = self._own(made, lt.matrix_layout_destroy), lt.MatrixLayoutAttribute
        if array.ndim == 3:
            _set(lt.matrix_layout_set_attribute, layout, names.BATCH_COUNT, ctypes.c_int32(array.shape[0]))
            offset = ctypes.c_int64(batch_stride(array) // size)
            _set(lt.matrix_layout_set_attribute, layout, names.STRIDED_BATCH_OFFSET, offset)
        return layout

    def _search(self, alignments: list[int]) -> "list[_Found]":
        lt = self._lt
        preference = self._own(lt.matmul_preference_create(), lt.matmul_preference_destroy)
        settings: dict[str, Any] = {
            "MAX_WORKSPACE_BYTES": ctypes.c_uint64(WORKSPACE_BYTES),
            "REDUCTION_SCHEME_MASK": ctypes.c_uint32(lt.ReductionScheme.COMPUTE_TYPE),  # split sums stay in fp32
        }
        for matrix, alignment in zip("ABCD", [*alignments, alignments[-1]], strict=True):
            settings[f"MIN_ALIGNMENT_{matrix}_BYTES"] = ctypes.c_uint32(alignment)
        for name, value in settings.items():
            _set(lt.matmul_preference_set_attribute, preference, lt.MatmulPreferenceAttribute[name], value)
        results, count = np.zeros(_MOST_ALGORITHMS, lt.matmul_heuristic_result_dtype), ctypes.c_int32()
        problem = self._handle, self._operation, *self._layouts, self._layouts[-1], preference
        try:
            with self._gpu.current(), streams.outside_capture():
                lt.matmul_algo_get_heuristic(*problem, len(results), results.ctypes.data, ctypes.addressof(count))
        except lt.cuBLASLtError as error:
            if error.status not in _NO_ALGORITHM:
                raise DriverError(f"{error} from {self.description}. {driver.suspects()}") from error
        return [_Found(results[index : index + 1]) for index in range(count.value) if results["state"][index] == 0]


class _Found:
    """One result of the heuristic. It begins with the algorithm."""

    def __init__(self, record: np.ndarray) -> None:
        self.record, self.address = record, record.ctypes.data


_workspaces: dict[tuple[int, int, int], tuple[int, threading.Lock]] = {}
_allocating = threading.Lock()


def _workspace(device: int, stream: int) -> tuple[int, threading.Lock]:
    """A stream's workspace, which is never freed: graphs hold its address.

    One call may be two kernels that hand over through it, so threads that share the stream take its lock.
    """
    key = device, stream, threading.get_ident() if stream == _PER_THREAD_STREAM else 0
    if key not in _workspaces:
        with _allocating, streams.outside_capture():
            if key not in _workspaces:
                address = driver.call("cuMemAlloc", WORKSPACE_BYTES, doing="allocating a workspace for cuBLASLt")
                _workspaces[key] = int(address), threading.Lock()
    return _workspaces[key]


@functools.cache
def _handle(device: int) -> int:
    with Gpu.get(device).current(), streams.outside_capture():
        return _bindings().create()


def _bindings() -> Any:
    from nvmath.bindings import cublasLt

    return cublasLt


def _set(setter: Any, target: int, attribute: int, value: Any) -> None:
    setter(target, attribute, ctypes.addressof(value), ctypes.sizeof(value))


def _stored(operand: Array) -> Array:
    return operand if major_of(operand) == "k" else operand.mT


def _has_rows(array: Array) -> bool:
    columns, size = array.shape[-1], array.dtype.itemsize
    contiguous = columns == 1 or array.strides[-1] == size
    return contiguous and columns * size <= row_stride(array) < 2**31 * size and batch_stride(array) >= 0


def _alignment(array: Array) -> int:
    bits = address_of(array) | ALIGNMENT | (row_stride(array) | batch_stride(array) if array.ndim > 1 else 0)
    return bits & -bits
