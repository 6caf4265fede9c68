"""From a problem and a choice of kernel to the launch: the one piece of host code that both executors run."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from descriptors import architecture
from descriptors.integers import ceil_div
from gemm.fit import check_fit
from gemm.kernels.compiling import compile_kernel
from gemm.kernels.configs import (
    TIMESTAMPS,
    AmpereConfig,
    ClusterSplitKConfig,
    DirectConfig,
    HopperConfig,
    Sm100Config,
    Sm100SplitKConfig,
    WarpSplitKConfig,
)
from gemm.kernels.configs.base import MAX_SPLITS, Config, PersistentConfig, TiledConfig, need
from gemm.kernels.configs.scalable import ScalableConfig
from gemm.operand_maps import scale_map, strided, tensor_map
from gemm.problem import Array, Problem
from gemm.scaled.problem import ScaledProblem
from gemm.views import batch_stride, row_stride
from tcgen05.runtime import DeviceArray, Gpu, Kernel, Launch, Simulator
from tcgen05.runtime.arrays import dense_strides
from tcgen05.runtime.compiling import traced

__all__ = ["Choice", "Problem", "compile_config", "gemm_launch", "timestamps_shape"]

Executor = Gpu | Simulator

MAX_GRID_Y = 65535


@dataclass(frozen=True)
class Choice:
    """A kernel, and the settings that need no recompiling."""

    config: Config
    splits: int = 1
    """How many CTAs share a tile's K."""
    band: int = 8
    """How many clusters tall the bands of a persistent kernel's tile order are."""

    def __post_init__(self) -> None:
        need(isinstance(self.config, Config), f"config is {self.config!r}: pass one from gemm.kernels.configs")
        need(type(self.band) is int and self.band > 0, f"band is {self.band!r}, but it is a count: use 1 or more")
        need(self.splits in range(1, MAX_SPLITS + 1), f"splits is {self.splits!r}: use 1 to {MAX_SPLITS}, one cluster")
        clustered = (self.splits > 1) == self.config.clustered
        need(clustered, f"splits is {self.splits}: set a split-K configuration's `clustered` just when it exceeds 1")


def compile_config(config: Config) -> Kernel:
    """The kernel that a configuration describes, from the cache or the bundle if either has it."""
    if callable(activation := config.fusion.activation):
        config = replace(config, fusion=replace(config.fusion, activation=traced(activation, config.arch)))
    return compile_kernel(
        config.KERNEL,
        config,
        arch=config.arch,
        block=config.threads,
        shared_bytes=config.plan.nbytes,
        blocks_per_sm=config.blocks_per_sm,
    )


def gemm_launch(
    problem: Problem | ScaledProblem, choice: Choice, executor: Executor, pdl: bool = False, timestamps: Any = None
) -> Launch:
    """The launch that computes `problem`, for `executor.run`. A kernel that does not fit the problem is refused.

    `timestamps` is a uint64 array of `timestamps_shape`, for a configuration that records them.
    """
    cfg, splits = choice.config, choice.splits
    check_fit(problem, cfg, splits)
    _check_timestamps(problem, cfg, timestamps)
    kernel = compile_config(cfg)
    pdl = pdl and architecture(cfg.arch).has_clusters  # it is a permission, which older GPUs have no way to use
    _, m, n, _ = shape = problem.batches, problem.m, problem.n, problem.k
    a, b, output = problem.a, problem.b, _output(problem, cfg)
    match cfg:
        case PersistentConfig():
            rows, columns = _tile_counts(problem, cfg, cfg.cluster_m, cfg.cluster_n)
            tiles, resident = problem.batches * rows * columns, executor.resident_clusters(kernel, cfg.cluster_size)
            # Weights are streamed if every CTA that needs a part of them reads it at the same time.
            streamed = tiles <= resident or cfg.oriented(rows, columns)[0] == 1
            band = min(choice.band, rows if cfg.raster == "n" else columns)
            args = [*_operands(problem, cfg, streamed), output, shape, band]
            args += [streamed] if isinstance(cfg, HopperConfig) else [timestamps] * isinstance(cfg, Sm100Config)
            grid_covers_tiles = isinstance(cfg, AmpereConfig) or (isinstance(cfg, Sm100Config) and cfg.dynamic)
            clusters = tiles if grid_covers_tiles else min(tiles, resident)
            return Launch(kernel, args, grid=clusters * cfg.cluster_size, cluster=cfg.cluster_size, pdl=pdl)
        case ClusterSplitKConfig() | Sm100SplitKConfig():
            tile_m, tile_n = cfg.oriented(cfg.tile_m, cfg.tile_n)
            a, b = cfg.oriented(a, b)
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


def timestamps_shape(problem: Problem | ScaledProblem, cfg: PersistentConfig) -> tuple[int, ...]:
    """(batches, tiles down, tiles across, events). A swapped kernel's tiles are those of the transposed result."""
    return problem.batches, *_tile_counts(problem, cfg), len(TIMESTAMPS)


def _tile_counts(problem: Problem | ScaledProblem, cfg: TiledConfig, down: int = 1, across: int = 1) -> tuple[int, int]:
    """How many groups of `down` by `across` tiles cover the result, each way."""
    m, n = cfg.oriented(problem.m, problem.n)
    return ceil_div(m, cfg.tile_m * down), ceil_div(n, cfg.tile_n * across)


def _check_timestamps(problem: Problem | ScaledProblem, cfg: Config, records: Any) -> None:
    if not (isinstance(cfg, Sm100Config) and cfg.timestamps):
        need(records is None, "timestamps was given, but this kernel records none: use Sm100Config(timestamps=True)")
        return
    shape, dtype = timestamps_shape(problem, cfg), np.dtype(np.uint64)
    view = records if records is None or isinstance(records, np.ndarray) else DeviceArray.of(records)
    fits = view is not None and (view.shape, view.strides, view.dtype) == (shape, dense_strides(shape, dtype), dtype)
    need(fits, f"this kernel records timestamps, and has nowhere to put them: pass a dense uint64 array of {shape}")


def _operands(problem: Problem | ScaledProblem, cfg: PersistentConfig, streamed: bool) -> list[Any]:
    """A tiled kernel's two operand arguments."""
    a, b = cfg.oriented(problem.a, problem.b)
    if isinstance(cfg, AmpereConfig):
        return [strided(a, cfg.a_major), strided(b, cfg.b_major)]
    maps = list(map(tensor_map, (a, b), (cfg.a_share, cfg.b_share), cfg.oriented(False, streamed)))
    if not isinstance(cfg, ScalableConfig):
        return maps
    if not isinstance(problem, ScaledProblem):
        return [(elements, None) for elements in maps]
    scales = map(scale_map, cfg.oriented(problem.a_scales, problem.b_scales), cfg.scale_tiles.values())
    return list(zip(maps, scales, strict=True))


def _rows(operand: Array) -> tuple[Array, int]:
    return operand, row_stride(operand)


def _output(problem: Problem | ScaledProblem, cfg: Config) -> tuple[Any, ...]:
    """The fields of `gemm.kernels.parts.output.Output`."""
    out, bias = problem.out, problem.bias
    out_map = tensor_map(out, cfg.staging_tile) if isinstance(cfg, PersistentConfig) and cfg.tma_store else None
    strides = batch_stride(out), *out.strides[-2:]
    return out_map, out, *strides, bias, 0 if bias is None else bias.strides[0], float(problem.alpha)
