"""`mm_bf16`, for callers that were written against FlashInfer's function of that name."""

import warnings
from typing import Any

from gemm.api import matmul
from gemm.dispatch import cublaslt
from gemm.errors import GemmError
from gemm.problem.calls import Backend
from gemm.problem.torch_state import needs_operator
from tcgen05.runtime.arrays import is_on_gpu

BACKENDS: dict[str, Backend] = {
    "auto": "auto",
    "cudnn": "auto",
    "cublaslt": "cublaslt",
    **dict.fromkeys(("cutlass", "tgv", "tinygemm", "cutile", "cute-dsl", "generated"), "generated"),
    "sim": "sim",
}


def mm_bf16(
    a: Any,
    b: Any,
    bias: Any = None,
    pdl: bool = False,
    out: Any = None,
    out_dtype: Any = "bfloat16",
    backend: str = "auto",
) -> Any:
    """`a @ b + bias` for bfloat16 `a` of (m, k) and `b` of (k, n), as bfloat16, float16 or float32.

    It is fastest with `a` row-major and `b` column-major, and right for any strides. Every backend name of
    FlashInfer's is served by one of ours. For arrays on the host, each of them acts as "auto".
    """
    if backend not in BACKENDS:
        raise GemmError(f"backend is {backend!r}, which is unknown: use one of {tuple(BACKENDS)}")
    for name, array in (("a", a), ("b", b)):
        if getattr(array, "ndim", 2) != 2 or "bfloat16" not in str(getattr(array, "dtype", "bfloat16")):
            raise GemmError(
                f"{name} is {array.dtype} of shape {tuple(array.shape)}, but mm_bf16 takes bfloat16 matrices: "
                "convert it, or use matmul"
            )
    ours = BACKENDS[backend]
    if backend not in ("generated", "sim") and not is_on_gpu(a):
        ours = "auto"
    elif ours == "cublaslt" and not needs_operator(a, b, bias, out) and (reason := cublaslt.why_unavailable()):
        warnings.warn(f"our own kernels serve backend='cublaslt', as {reason}", stacklevel=2)
        ours = "generated"
    return matmul(a, b, bias=bias, out=out, out_dtype=out_dtype, backend=ours, pdl=pdl)
