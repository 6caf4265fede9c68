"""From a problem and a choice of kernel to the launch: the one piece of host code that both executors run."""

from dataclasses import dataclass
from typing import Any

from descriptors import TensorMap, TileLayout
from gemm.kernels.configs import (
    ClusterSplitKConfig,
    Config,
    DirectConfig,
    HopperConfig,
    PersistentConfig,
    WarpSplitKConfig,
)
from gemm.kernels.configs.base import VECTOR, need
from gemm.problem import Array, Problem
from gemm.views import as_stack, batch_stride, has_aligned_rows, row_stride
from tcgen05 import runtime
from tcgen05.runtime import Gpu, Kernel, Launch, Simulator

Executor = Gpu | Simulator

MAX_GRID_Y = 65535

_COPY_THREADS = 128


@dataclass(frozen=True)
class Choice:
    """A kernel, and the settings that need no recompiling."""

    config: Config
    splits: int = 1
    """How many CTAs share a tile's K."""
    band: int = 8
    """How many clusters tall the bands of a persistent kernel's tile order are."""


def compile_config(config: Config) -> Kernel:
    return runtime.compile(
        config.KERNEL,
        config,
        arch=config.arch,
        block=config.threads,
        shared_bytes=config.plan.nbytes,
        blocks_per_sm=config.blocks_per_sm,
    )


def compile_copy(arch: str) -> Kernel:
    return runtime.compile("gemm.kernels.copy:pad_rows", arch=arch, block=_COPY_THREADS)


def gemm_launch(problem: Problem, choice: Choice, executor: Executor, pdl: bool = False) -> Launch:
    cfg, splits = choice.config, choice.splits
    _check_fit(problem, choice)
    kernel = compile_config(cfg)
    _, m, n, _ = shape = problem.batches, problem.m, problem.n, problem.k
    a, b, output = problem.a, problem.b, _output(problem, cfg)
    match cfg:
        case PersistentConfig():
            rows, columns = ceil_div(m, cfg.tile_m * cfg.cluster_m), ceil_div(n, cfg.tile_n * cfg.cluster_n)
            tiles, resident = problem.batches * rows * columns, executor.resident_clusters(kernel, cfg.cluster_size)
            streams_b = tiles <= resident or rows == 1  # every CTA that needs a part of B reads it at the same time
            args = [tensor_map(a, cfg.a_share), tensor_map(b, cfg.b_share, streams_b), output, shape]
            args += [min(choice.band, rows), *([streams_b] if isinstance(cfg, HopperConfig) else [])]
            return Launch(kernel, args, grid=min(tiles, resident) * cfg.cluster_size, cluster=cfg.cluster_size, pdl=pdl)
        case ClusterSplitKConfig():
            tile_m, tile_n = (cfg.tile_n, cfg.tile_m) if cfg.swapped else (cfg.tile_m, cfg.tile_n)
            a, b = (b, a) if cfg.swapped else (a, b)
            args = [tensor_map(a, cfg.a_tile, streamed=True), tensor_map(b, cfg.b_tile, streamed=True), output, shape]
            grid = (splits, ceil_div(n, tile_n), ceil_div(m, tile_m))
            return Launch(kernel, args, grid=grid, cluster=splits, pdl=pdl)
        case WarpSplitKConfig():
            grid = (splits, ceil_div(n, cfg.TILE_N), ceil_div(m, cfg.tile_m))
            return Launch(kernel, [_rows(a), _rows(b), output, shape], grid=grid, cluster=splits, pdl=pdl)
        case DirectConfig():
            grid = (ceil_div(n, cfg.warps), min(ceil_div(m, cfg.tile_m), MAX_GRID_Y), 1)
            return Launch(kernel, [_rows(a), _rows(b), output, shape], grid=grid, pdl=pdl)
    raise TypeError(f"{cfg!r} is not the configuration of a GEMM kernel")


def copy_launch(source: Array, target: Array, arch: str) -> Launch:
    """Copy the matrix `source` into `target`, whose rows are aligned and padded to a multiple of 16 bytes."""
    rows, columns = source.shape
    grid = (ceil_div(columns, VECTOR * _COPY_THREADS), min(rows, 1024))
    return Launch(compile_copy(arch), [source, *source.strides, _rows(target), rows, columns], grid=grid)


def tensor_map(operand: Array, tile: TileLayout, streamed: bool = False) -> TensorMap:
    """The (batch, rows, columns) map that fills `tile`. What is streamed from DRAM is fetched in longer bursts."""
    stack = as_stack(operand if tile.major == "k" else operand.mT)
    return TensorMap.for_array(stack, box=(1, *tile.box), swizzle=tile.swizzle, l2_promotion=256 if streamed else 128)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def _check_fit(problem: Problem, choice: Choice) -> None:
    """Refuse a kernel that would misread the problem or wait for ever on it."""
    cfg, splits, name = choice.config, choice.splits, type(choice.config).__name__
    need(problem.batches == 1 or isinstance(cfg, PersistentConfig), f"{name} takes no stacks: use a persistent kernel")
    need(
        (splits > 1) == getattr(cfg, "clustered", False), f"splits is {splits}: set `clustered` just when it exceeds 1"
    )
    if getattr(cfg, "paired", False):
        need(problem.n % 2 == 0 and has_aligned_rows(problem.out), "the result's columns do not pair up: unset paired")
    if isinstance(cfg, PersistentConfig | ClusterSplitKConfig):
        steps = ceil_div(problem.k, cfg.tile_k)
        need(splits <= steps, f"K = {problem.k} is {steps} steps, too few for {splits} splits: use another kernel")
        majors = (cfg.b_major, cfg.a_major) if getattr(cfg, "swapped", False) else (cfg.a_major, cfg.b_major)
    else:
        need(problem.k % VECTOR == 0, f"K = {problem.k}, but {name} loads {VECTOR} at a time: use a TMA kernel")
        majors = ("k", "k")
    for operand, major in zip((problem.a, problem.b), majors, strict=True):
        fits = problem.k == 0 or has_aligned_rows(operand if major == "k" else operand.mT)
        need(fits, f"an operand with strides {operand.strides} has no aligned {major}-major rows: copy it")
    if isinstance(cfg, PersistentConfig) and cfg.tma_store:
        need(has_aligned_rows(problem.out), "the result has no aligned rows: set tma_store to False")


def _rows(operand: Array) -> tuple[Array, int]:
    return operand, row_stride(operand)


def _output(problem: Problem, cfg: Config) -> tuple[Any, ...]:
    """The fields of `gemm.kernels.output.Output`."""
    out, bias = problem.out, problem.bias
    out_map = tensor_map(out, cfg.staging_tile) if isinstance(cfg, PersistentConfig) and cfg.tma_store else None
    strides = batch_stride(out), *out.strides[-2:]
    return out_map, out, *strides, bias, 0 if bias is None else bias.strides[0], float(problem.alpha)
