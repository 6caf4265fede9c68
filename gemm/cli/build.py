"""`tcgen05-gemm build`"""

import itertools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import track

from descriptors import architecture
from gemm.cli.common import InputType, dtype_of
from gemm.heuristics import stock_configs
from gemm.launches import compile_config, compile_copy
from gemm.problem import INPUT_TYPES
from tcgen05.runtime import Bundle


def build(
    arch: Annotated[str, typer.Option(help="The GPUs to build for, such as sm_90a or sm_100a.")],
    out: Annotated[Path, typer.Option(help="The bundle's folder. Kernels already there are kept.")],
    dtype: Annotated[list[InputType] | None, typer.Option(help="Only this operand type. By default, both.")] = None,
    jobs: Annotated[int, typer.Option(min=1, help="How many kernels to compile at once.")] = os.cpu_count() or 1,
) -> None:
    """Compile the GEMM kernels into a bundle, for machines without the DSL. Point TCGEN05_BUNDLE at it there."""
    target = architecture(arch).name
    types = [INPUT_TYPES[dtype_of(choice)] for choice in dtype or InputType]
    configs = list(itertools.chain.from_iterable(stock_configs(target, name) for name in types))
    bundle = Bundle(out)
    bundle.add(compile_copy(target))
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
        kernels = pool.map(compile_config, configs)
        for kernel in track(kernels, "Compiling", len(configs), console=Console(stderr=True), transient=True):
            bundle.add(kernel)
    typer.echo(f"Wrote {len(configs) + 1} kernels for {target} to {out}")
