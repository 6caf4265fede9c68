"""`tcgen05-gemm run`"""

import enum
import math
import time
from pathlib import Path
from typing import Annotated, Any

import ml_dtypes
import numpy as np
import typer

from gemm import reference
from gemm.api import matmul
from gemm.cli.common import InputType, ResultType, check_outputs, dtype_of, parse_shape
from gemm.dispatch.executors import executor_for
from gemm.problem.checks import INPUT_TYPES, result_shape
from tcgen05.cli.common import FOUND_FAULT, UsageError
from tcgen05.cli.files import load_array
from tcgen05.runtime import Gpu


class Activation(enum.StrEnum):
    SILU = "silu"
    RELU = "relu"
    GELU = "gelu"


class Backend(enum.StrEnum):
    AUTO = "auto"
    GENERATED = "generated"
    CUBLASLT = "cublaslt"
    SIM = "sim"


def run(
    a: Annotated[Path | None, typer.Argument(help="A .npy file of shape (M, K).")] = None,
    b: Annotated[Path | None, typer.Argument(help="A .npy file of shape (K, N).")] = None,
    shape: Annotated[str | None, typer.Option(metavar="M,N,K", help="Use random operands instead of files.")] = None,
    dtype: Annotated[InputType | None, typer.Option(help="Round the operands to this type. Random ones: bf16.")] = None,
    out_dtype: Annotated[ResultType | None, typer.Option(help="By default, that of the operands.")] = None,
    bias: Annotated[Path | None, typer.Option(help="A .npy file of shape (N,).")] = None,
    activation: Annotated[Activation | None, typer.Option(help="Applied after the bias.")] = None,
    alpha: Annotated[float, typer.Option(help="Multiplies the product, before the bias is added.")] = 1.0,
    backend: Annotated[Backend, typer.Option(help="auto: the GPU if one fits, else the simulator.")] = Backend.AUTO,
    arch: Annotated[str | None, typer.Option(help="Whose kernel to run, such as sm_90a or sm_100a.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="For the random operands.")] = 0,
    save: Annotated[Path | None, typer.Option(help="Write the result as .npy; bf16 is widened to float32.")] = None,
) -> None:
    """Compute activation(alpha * A @ B + bias) and check it against float64. The exit status is 1 if it is wrong."""
    check_outputs([save], [a, b, bias])
    if a and b and shape is None:
        left, right = _load_operand(a, dtype), _load_operand(b, dtype)
    elif shape is not None and a is None:
        m, n, k = parse_shape(shape, may_be_empty=True)
        random = np.random.default_rng(seed)
        kind = dtype_of(dtype or InputType.BF16)
        left, right = (random.standard_normal(size, np.float32).astype(kind) for size in ((m, k), (k, n)))
    else:
        raise UsageError("run takes either two .npy files or --shape M,N,K: give one of those")
    result_shape(left, right)
    m, n, k = math.prod(left.shape[-2:-1]), math.prod(right.shape[1:][-1:]), left.shape[-1]
    fused: dict[str, Any] = {"activation": activation and activation.value, "alpha": alpha}
    fused["bias"] = None if bias is None else _load(bias)

    executor = executor_for(backend, arch, quiet=True)
    on_gpu = isinstance(executor, Gpu)
    where = f"on the GPU: {executor.name} ({executor.arch})" if on_gpu else f"in {executor.name}, on the CPU"
    typer.echo(f"Running {m} x {n} x {k} (M x N x K) in {left.dtype} {where}")
    start = time.perf_counter()
    options: dict[str, Any] = {"backend": backend.value if on_gpu else "sim", "arch": executor.arch}
    result = matmul(left, right, out_dtype=out_dtype and dtype_of(out_dtype), **options, **fused)
    typer.echo(f"Finished in {time.perf_counter() - start:.1f} s, compiling included")

    if save:
        with save.open("wb") as file:
            np.save(file, result.astype(np.float32) if result.dtype == ml_dtypes.bfloat16 else result)
        typer.echo(f"Saved the result to {save}")
    verdict = reference.compare(result, left, right, **fused)
    error = f"the largest error is {verdict.largest_error:.3g}"
    if verdict.wrong:
        typer.echo(f"WRONG: {verdict.wrong} of {result.size} elements are too far from the float64 reference; {error}")
        raise typer.Exit(FOUND_FAULT)
    typer.echo(f"Correct: every element is within rounding of the float64 reference; {error}")


def _load(path: Path) -> np.ndarray:
    array = load_array(path)
    if array.dtype.kind not in "biuf" and array.dtype not in INPUT_TYPES:
        raise UsageError(f"{path} holds {array.dtype}, but a product needs real numbers: save it as float16")
    return array


def _load_operand(path: Path, dtype: InputType | None) -> np.ndarray:
    array = _load(path)
    if dtype is None:
        if array.dtype not in INPUT_TYPES:
            raise UsageError(
                f"{path} holds {array.dtype}, but operands must be float16 or bfloat16: "
                "pass --dtype bf16 or --dtype fp16 to round it"
            )
        return array
    with np.errstate(over="ignore"):
        rounded = array.astype(dtype_of(dtype))
    if np.any(lost := np.isinf(rounded) & np.isfinite(array)):
        raise UsageError(f"{path} holds {array[lost][0]}, which is too large for {dtype}: scale it, or use bf16")
    return rounded
