"""`tcgen05-gemm build`"""

import multiprocessing
import operator
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated

import typer

from descriptors import architecture
from gemm.cli.common import InputType, dtype_of, parse_shape, with_progress
from gemm.cli.workloads import Epilogues, Layouts, requests_for
from gemm.dispatch.bundling import (
    extended_configs,
    fallback_configs,
    scaled_configs,
    slicing_kernels,
    specialised_kernels,
)
from gemm.dispatch.heuristics import stock_configs
from gemm.dispatch.heuristics.request import TYPICAL_SM_COUNT
from gemm.kernels.configs.base import Config
from gemm.kernels.helpers.launches import SliceSum, compile_copy, compile_epilogue
from gemm.kernels.helpers.scaled_launches import helper_kernels
from gemm.problem.checks import INPUT_TYPES
from gemm.problem.formats import format_named
from tcgen05.cli.files import check_folder
from tcgen05.runtime import Bundle

_TYPICAL_SHAPE = 4096, 4096, 4096
_STOCK_FORMATS = ("fp8_tensor", "fp8_row", "fp8_1x128", "fp8_128x128")


def build(
    arch: Annotated[str, typer.Option(help="The GPUs to build for, such as sm_90a or sm_100a.")],
    out: Annotated[Path, typer.Option(help="The bundle's folder. Kernels already there are kept.")],
    dtype: Annotated[list[InputType] | None, typer.Option(help="Only this operand type. By default, both.")] = None,
    block_scaled: Annotated[
        list[str] | None,
        typer.Option(metavar="FORMAT", help="Add the kernels for this format, such as nvfp4."),
    ] = None,
    stock: Annotated[
        bool, typer.Option(help="Include every tile for plain, bias+SiLU, gated, grouped and FP8 products.")
    ] = True,
    shape: Annotated[
        list[str] | None, typer.Option(metavar="M,N,K", help="Add the best kernels for this shape and smaller M.")
    ] = None,
    epilogue: Epilogues = None,
    layout: Layouts = None,
    candidates: Annotated[int, typer.Option(min=1, help="How many kernels to add for each such case.")] = 1,
    sm_count: Annotated[int, typer.Option(min=1, help="The SMs of the GPU to choose them for.")] = TYPICAL_SM_COUNT,
    jobs: Annotated[int, typer.Option(min=1, help="How many kernels to compile at once.")] = os.cpu_count() or 1,
) -> None:
    """Compile the GEMM kernels into a bundle, for machines without the DSL. Point TCGEN05_BUNDLE at it there.

    Any bundle serves every matmul call. The options add fused kernels, which save a second pass.
    """
    target = architecture(arch).name
    check_folder(out)
    types = [INPUT_TYPES[dtype_of(choice)] for choice in dtype or InputType]
    configs: list[Config | SliceSum] = [cfg for name in types for cfg in fallback_configs(target, name)]
    formats = list(block_scaled or ())
    if stock:
        configs += (cfg for name in types for cfg in (*stock_configs(target, name), *slicing_kernels(target, name)))
        configs += (cfg for name in types for cfg in extended_configs(target, name))
        formats += _STOCK_FORMATS if "bf16" in types and architecture(target).has_tma else ()
    if shape or epilogue or layout:
        requests = requests_for([*map(parse_shape, shape or ())] or [_TYPICAL_SHAPE], types, epilogue, layout)
        configs += specialised_kernels(requests, target, sm_count, candidates)
    for name in formats:
        format_named(name)
        configs += scaled_configs(target, name)
    configs = list(dict.fromkeys(configs))

    bundle = Bundle(out)
    helpers = [compile_copy(target), compile_epilogue(target), compile_epilogue(target, extras=True)]
    helpers += {kernel.key: kernel for name in formats for kernel in helper_kernels(target, name)}.values()
    for kernel in helpers:
        bundle.add(kernel)
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        kernels = (pool.map if jobs > 1 else map)(operator.methodcaller("compile"), configs)
        for kernel in with_progress(kernels, "Compiling", len(configs)):
            bundle.add(kernel)
    typer.echo(f"Wrote {len(configs) + len(helpers)} kernels for {target} to {out}")
