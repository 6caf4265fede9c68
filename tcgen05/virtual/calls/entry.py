"""Where every call arrives from the shim."""

import ctypes
import re
import traceback

from tcgen05.virtual.calls import arguments
from tcgen05.virtual.calls.table import CALLS
from tcgen05.virtual.device.errors import CannotRun, CudaError, Fault, Lacking, require
from tcgen05.virtual.device.gpu import Gpu, the_gpu
from tcgen05.virtual.device.streams import LEGACY_STREAM, PER_THREAD_STREAM

_WORDS = 16  # of arguments; the caller's address follows them
_PER_THREAD_SUFFIX = re.compile(r"_pt(sz|ds)$")  # in such a call, stream 0 is the thread's own
_BEFORE_INITIALIZING = ("cuInit", "cuDriverGetVersion", "cuGetProcAddress", "cuGetError", "cuGetExportTable")


def answer(name: str, words: list[int], caller: int) -> int:
    gpu = the_gpu()
    gpu.thread.caller = caller
    is_driver = re.match(r"cu[A-Z]", name) is not None
    with gpu.lock:
        try:
            return _perform(gpu, name, words, is_driver) or 0
        except CudaError as error:
            failure = error
        except Exception:
            failure = CannotRun("UNKNOWN", f"this is a fault in tcgen05 itself.\n{traceback.format_exc()}")
        _report(gpu, name.lstrip("_"), failure)
    if is_driver:
        return failure.driver_status
    gpu.thread.last_error = failure.runtime_status
    return failure.runtime_status


def _perform(gpu: Gpu, name: str, words: list[int], is_driver: bool) -> int | None:
    name, is_per_thread = _PER_THREAD_SUFFIX.subn("", name)
    gpu.thread.default_stream = PER_THREAD_STREAM if is_per_thread else LEGACY_STREAM
    found = CALLS.get(name) or CALLS.get(name.removeprefix("_"))  # the CuTe DSL adds an underscore
    if found is None:
        raise Lacking("this call")
    if not is_driver:
        gpu.is_initialized = True
    elif not name.startswith(_BEFORE_INITIALIZING):
        require(gpu.is_initialized, "cuInit must be called first", "NOT_INITIALIZED")
    if found.needs_context:
        if not is_driver:
            gpu.ensure_context()
        require(gpu.thread.contexts, "this thread has no current context", "INVALID_CONTEXT")
        gpu.raise_fault()
    remaining = iter(words)
    values = [
        arguments.read(gpu, annotation, iter([found.supplied[key]]) if key in found.supplied else remaining)
        for key, annotation in found.parameters.items()
    ]
    return found.function(gpu, *values)


def _report(gpu: Gpu, name: str, error: CudaError) -> None:
    message = f"{name} failed: {error.reason}"
    if isinstance(error, CannotRun):
        gpu.journal.write("error", kind="unsupported", message=message, text=f"unsupported: {message}")
    elif isinstance(error, Lacking):
        gpu.journal.write("warning", kind="unsupported", message=message, text=f"unsupported: {message}")
    elif error.reason and not isinstance(error, Fault):
        gpu.note(message)


@ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64), ctypes.POINTER(ctypes.c_int64))
def _callback(
    name: bytes, words: "ctypes._Pointer[ctypes.c_uint64]", result: "ctypes._Pointer[ctypes.c_int64]"
) -> None:
    # No exception can pass through the caller's C frames. Given no result, the shim repeats the interrupt.
    try:
        result[0] = answer(name.decode(), words[:_WORDS], words[_WORDS])
    except KeyboardInterrupt:
        return


CALLBACK_ADDRESS = ctypes.cast(_callback, ctypes.c_void_p).value
