"""From the arrays and options of one call to its `Problem`."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import ml_dtypes
import numpy as np

from gemm.problem import scales
from gemm.problem.batches import Turn, stacked
from gemm.problem.checks import Activation, check_output, result_shape, result_type
from gemm.problem.definition import ARRAYS, OUT, Problem
from gemm.problem.views import Array, placeholder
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
    scaled: tuple[scales.Scaled, scales.Scaled] | None = None
    """How each operand is stored, if they are block-scaled."""
    tensor_scale: float = 1.0
    """The product of their tensor scales, which joins `alpha`."""
    gpu: Gpu | None = None
    """A caller's own handle on the GPU, which keeps its loaded kernels apart from everyone else's."""


def checked_layouts(views: Sequence[Array | None], options: Options) -> list[Any]:
    """Refuse what cannot be computed. Then give a placeholder for each of the call's arrays, the result included."""
    given = {name: view for name, view in zip(ARRAYS, views, strict=False) if view is not None}
    a, b = given["a"], given["b"]
    if options.scaled:
        shape, usual_type, columns = scales.result_shape(a, b), np.dtype(ml_dtypes.bfloat16), b.shape[-2]
    else:
        shape, usual_type, columns = result_shape(a, b), a.dtype, b.shape[-1] if b.ndim > 1 else 1
    dtype = result_type(usual_type, given.get("out"), options.out_dtype)
    given.setdefault("out", DeviceArray(_NOWHERE, shape, dense_strides(shape, dtype), dtype))
    check_output(shape, given, options.alpha, options.activation, columns)
    return [placeholder(given[name], slot) if name in given else None for slot, name in enumerate(ARRAYS)]


def problem_for(layouts: Sequence[Any], options: Options) -> tuple[Problem, list[Turn]]:
    """The problem, and the turns in which it must run to cover batch axes that no single stride walks."""
    a, b, bias, out = layouts[: OUT + 1]
    if options.scaled:
        arrays, turns = scales.stacked(dict(zip(ARRAYS, layouts, strict=True)), *options.scaled), [Turn(0, 0, 0)]
    else:
        a, b, out, turns = stacked(a, b, out)
        arrays = {"a": a, "b": b, "out": out}
    alpha = float(options.alpha) * options.tensor_scale
    invariant = bool(options.batch_invariant)
    return Problem(**arrays, bias=bias, alpha=alpha, activation=options.activation, batch_invariant=invariant), turns
