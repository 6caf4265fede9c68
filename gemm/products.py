"""All the work of a `matmul` call that does not depend on where its arrays are, done once and cached."""

import threading
from dataclasses import replace
from typing import Any

import numpy as np

from descriptors import architecture
from gemm.calls import NAMES, Call, Options
from gemm.launches import Choice
from gemm.libraries import Library, kind_of
from gemm.problem import check_apart
from gemm.program import Program
from gemm.routes import OUT, Route
from gemm.tuning import tuner
from tcgen05.runtime import DeviceArray, Gpu, streams
from tcgen05.runtime.arrays import byte_bounds, numpy_view
from tcgen05.runtime.staging import mirrored

_MOST_PRODUCTS = 8192  # a few KiB each
_products: dict[Any, "Product"] = {}
_storing = threading.Lock()


class Product:
    """A call that is ready to run, eagerly, on any arrays that have its `signature`."""

    def __init__(self, call: Call, route: Route, signature: tuple[Any, ...]) -> None:
        self.call, self.route, self.signature = call, route, signature
        self.library = library = call.library
        executor, out = call.executor, call.layouts[OUT]
        # `pdl` only allows an overlap, so a GPU that has none keeps the ordinary order.
        pdl = bool(call.options.pdl) and isinstance(route.engine, Choice) and architecture(executor.arch).has_clusters
        self.program = program = Program(call.problem, route, executor, pdl)
        self._new_result = library.allocator(out.shape, out.dtype)
        self._new_scratch = None
        if program.scratch_bytes and library.tracks_streams and library.device is not None:
            self._new_scratch = library.allocator((program.scratch_bytes,), np.dtype(np.uint8))
        self.staged = isinstance(executor, Gpu) and library.device is None
        simple = len(program.steps) == len(call.offsets) == 1 and not (program.scratch_bytes or self.staged)
        self._only_step = program.steps[0] if simple else None
        self._danger = [(slot, *_touching(out, x)) for slot, x in enumerate(call.layouts[:OUT]) if x is not None]

    def run(self, a: Any, b: Any, bias: Any, out: Any, addresses: tuple[int, ...], stream: Any) -> Any:
        library = self.library
        if out is not None:
            for slot, low, high in self._danger:
                if low < addresses[OUT] - addresses[slot] < high:
                    views = self._views(addresses)
                    check_apart(views[OUT], NAMES[slot], views[slot])
            library.note_written(out)
        if stream is None and library.tracks_streams:
            return self._enqueue(out, addresses, library.current_stream())
        handle = library.current_stream() if stream is None else streams.stream_handle(stream)
        with library.working_on(handle, (a, b, bias, out)):
            result = self._enqueue(out, addresses, handle)
        return library.result(result) if out is None else out

    def _enqueue(self, out: Any, addresses: tuple[int, ...], stream: int) -> Any:
        a, b, bias, result = addresses
        if out is None:
            out = self._new_result()
            result = self.library.address(out)
        if self._only_step:
            self._only_step(stream, (a, b, bias, result, 0))
        elif self.staged:
            self._run_staged((a, b, bias, result), stream)
        else:
            self._loop(a, b, bias, result, stream)
        return out

    def _loop(self, a: int, b: int, bias: int, out: int, stream: int) -> None:
        scratch = self._new_scratch() if self._new_scratch else None
        for a_offset, b_offset, out_offset in self.call.offsets:
            addresses = a + a_offset, b + b_offset, bias, out + out_offset
            if scratch is None:
                self.program.run(stream, addresses)
            else:
                self.program.run_with(stream, (*addresses, self.library.address(scratch)))

    def _run_staged(self, addresses: tuple[int, ...], stream: int) -> None:
        arrays = [x if x is None else numpy_view(x, slot == OUT) for slot, x in enumerate(self._views(addresses))]
        gpu = self.call.executor
        assert isinstance(gpu, Gpu)
        with gpu.current(), mirrored([x for x in arrays if x is not None], stream) as on_device:
            a, b, bias, out = (0 if x is None else on_device(x).address for x in arrays)
            self._loop(a, b, bias, out, stream)

    def _views(self, addresses: tuple[int, ...]) -> list[Any]:
        return [x and replace(x, address=at) for x, at in zip(self.call.layouts, addresses, strict=True)]


def run_eagerly(a: Any, b: Any, bias: Any, out: Any, stream: Any, options: tuple[Any, ...]) -> Any:
    found, addresses = product_for(a, b, bias, out, stream, options)
    return found.run(a, b, bias, out, addresses, stream)


def product_for(
    a: Any, b: Any, bias: Any, out: Any, stream: Any, options: tuple[Any, ...]
) -> tuple[Product, tuple[int, ...]]:
    """The product for these arguments, made only if none is cached, and the arrays' addresses."""
    describe = (kind_of(a) or Library).describe
    addresses, signature = describe_all(describe, a, b, bias, out)
    key = signature, options, tuner.generation
    try:
        return _products[key], addresses
    except (KeyError, TypeError):  # what cannot be hashed is refused below
        pass
    call = Call((a, b, bias, out), Options(*options))
    if signature is None:  # they are of one library, so describing one of them failed: let that say why
        for array in (a, b, bias, out):
            _ = array is None or describe(array)
    postponed = tuner.is_active() and _is_capturing(call, stream)
    made = Product(call, call.route(may_tune=tuner.is_active() and not postponed), signature)
    # A function's globals may change between calls, and a thread's current GPU may too.
    if not (postponed or callable(call.options.activation) or made.staged):
        with _storing:
            if len(_products) >= _MOST_PRODUCTS:
                del _products[next(iter(_products))]
            _products[key] = made
    return made, addresses


def _is_capturing(call: Call, stream: Any) -> bool:
    if not isinstance(call.executor, Gpu):
        return False
    with call.executor.current():
        return streams.is_capturing(call.library.current_stream() if stream is None else streams.stream_handle(stream))


def describe_all(describe: Any, a: Any, b: Any, bias: Any, out: Any) -> tuple[tuple[int, ...], Any]:
    """The arrays' addresses and their joint signature, which is None if they are not all of `describe`'s library."""
    try:
        a_address, a_key = describe(a)
        b_address, b_key = describe(b)
        bias_address, bias_key = (0, None) if bias is None else describe(bias)
        out_address, out_key = (0, None) if out is None else describe(out)
    except (AttributeError, TypeError, RuntimeError):
        return (), None
    return (a_address, b_address, bias_address, out_address), (a_key, b_key, bias_key, out_key)


def _touching(out: DeviceArray, array: DeviceArray) -> tuple[int, int]:
    """The open range of `out`'s address minus `array`'s within which their spans meet."""
    (out_low, out_high), (low, high) = ([end - x.address for end in byte_bounds(x)] for x in (out, array))
    return low - out_high, high - out_low
