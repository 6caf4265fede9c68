"""From the arrays and options of one call to its `Problem`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np

from gemm.problem import scales
from gemm.problem.arrays import ARRAYS
from gemm.problem.batches import Turn, as_matrices, stacked
from gemm.problem.checks import Activation, check_gate, check_output, result_shape, result_type, sees_place
from gemm.problem.definition import Problem
from gemm.problem.formats import FORMATS, FP8_FORMATS
from gemm.problem.groups import Grouping, check_offsets
from gemm.problem.views import Array, merged, placeholder, repeated
from tcgen05.runtime import DeviceArray, Gpu
from tcgen05.runtime.arrays import dense_strides

Backend = Literal["auto", "generated", "cublaslt", "sim"]

_NOWHERE = 2**62  # the address of a result that is yet to be allocated, which overlaps nothing


class Options(NamedTuple):
    """All of a call but its arrays and its stream."""

    activation: Activation = None
    alpha: float = 1.0
    out_dtype: Any = None
    backend: Backend = "auto"
    arch: str | None = None
    pdl: bool = False
    batch_invariant: bool = False
    scaled: tuple[scales.Scaled, ...] | None = None
    """How each operand is stored, if they have scales."""
    tensor_scales: tuple[float, float] = 1.0, 1.0
    """A's tensor scale times B's, and times the gate's. They join `alpha`."""
    gpu: Gpu | None = None
    """A caller's own handle on the GPU, which keeps its loaded kernels apart from everyone else's."""


def checked_layouts(views: Sequence[Array | None], options: Options) -> list[Any]:
    """Refuse what cannot be computed. Then give a placeholder for each of the call's arrays, the result included."""
    given = {name: view for name, view in zip(ARRAYS, views, strict=False) if view is not None}
    a, b, grouping = given["a"], given["b"], _grouping(given)
    if options.scaled:
        shape, usual_type, columns = scales.result_shape(a, b), np.dtype(ml_dtypes.bfloat16), b.shape[-2]
    else:
        shape, usual_type, columns = result_shape(a, b), a.dtype, b.shape[-1] if b.ndim > 1 else 1
        check_gate(b, given.get("gate"))
    if grouping:
        check_offsets(given["offsets"], b.shape[0] if grouping == "m" else None)
        shape = shape[1:] if grouping == "m" else (*given["offsets"].shape, *shape)
    dtype = result_type(usual_type, given.get("out"), options.out_dtype)
    given.setdefault("out", DeviceArray(_NOWHERE, shape, dense_strides(shape, dtype), dtype))
    check_output(shape, given, options.alpha, options.activation, columns)
    return [placeholder(given[name], slot) if name in given else None for slot, name in enumerate(ARRAYS)]


def problem_for(layouts: Sequence[Any], options: Options) -> tuple[Problem, list[Turn]]:
    """The problem, and the turns in which it must run to cover batch axes that no single stride walks."""
    arrays = {name: layout for name, layout in zip(ARRAYS, layouts, strict=True) if layout is not None}
    grouping, turns = _grouping(arrays), [Turn()]
    fields = {name: arrays.pop(name, None) for name in ("bias", "offsets")}
    arrays = scales.as_matrices(arrays, options.scaled) if options.scaled else as_matrices(arrays)
    formats = options.scaled and (options.scaled[0].format, options.scaled[1].format)

    # Rows of several matrices cannot be numbered as one, nor share scales that come in blocks of rows.
    in_blocks = formats and (formats[0] in FORMATS or FP8_FORMATS[formats[0]].scale_rows > 1)
    if not (grouping or (formats and formats[0] in FORMATS)):
        arrays, turns = stacked(arrays, may_join_rows=not (in_blocks or sees_place(options.activation)))
    if formats or grouping == "k":
        arrays = {name: array if array.ndim >= 3 else merged(name, array) for name, array in arrays.items()}
    if grouping == "k" or (formats and not grouping):
        arrays = {name: repeated(array, arrays["out"].shape[0]) for name, array in arrays.items()}

    alpha, gate_alpha = (float(options.alpha) * scale for scale in options.tensor_scales)
    fields |= {"alpha": alpha, "gate_alpha": gate_alpha if "gate" in arrays else None, "activation": options.activation}
    fields |= {"formats": formats, "grouping": grouping, "batch_invariant": bool(options.batch_invariant)}
    return Problem(**arrays, **fields), turns


def _grouping(arrays: Mapping[str, Array]) -> Grouping:
    """As in `torch._grouped_mm`, offsets cut the rows if `b` is a stack, and otherwise K."""
    return None if "offsets" not in arrays else "m" if arrays["b"].ndim == 3 else "k"
