"""Refuses a kernel that would misread a problem or wait for ever on it."""

from descriptors.integers import ceil_div
from gemm.kernels.configs import AmpereConfig, ClusterSplitKConfig
from gemm.kernels.configs.base import VECTOR, Config, PersistentConfig, TiledConfig, need
from gemm.kernels.configs.scalable import ScalableConfig
from gemm.operand_maps import line_alignment, tma_can_store
from gemm.problem import INPUT_TYPES, RESULT_TYPES, Problem
from gemm.scaled.problem import ScaledProblem
from gemm.views import has_aligned_rows


def check_fit(problem: Problem | ScaledProblem, cfg: Config, splits: int) -> None:
    name, sizes = type(cfg).__name__, (problem.batches, problem.m, problem.n)
    need(0 not in sizes, f"the result is {' x '.join(map(str, sizes))}, and a grid cannot be empty: launch nothing")
    need(problem.batches == 1 or isinstance(cfg, PersistentConfig), f"{name} takes no stacks: use a persistent kernel")
    _check_types(problem, cfg)
    _check_operands(problem, cfg, splits)
    if isinstance(cfg, ClusterSplitKConfig) and cfg.paired:
        need(problem.n % 2 == 0 and has_aligned_rows(problem.out), "the result's columns do not pair up: unset paired")
    if isinstance(cfg, PersistentConfig) and cfg.tma_store:
        need(tma_can_store(problem.out), "the result's rows do not start and end on 16 bytes: set tma_store to False")


def _check_types(problem: Problem | ScaledProblem, cfg: Config) -> None:
    given = problem.formats if isinstance(problem, ScaledProblem) else (INPUT_TYPES[problem.a.dtype],) * 2
    taken = cfg.oriented(*cfg.formats) if isinstance(cfg, ScalableConfig) else (cfg.dtype,) * 2
    need(given == taken, f"the operands are {given}, but the kernel is for {taken}: change its dtype")
    types = RESULT_TYPES[problem.out.dtype], None if problem.bias is None else RESULT_TYPES[problem.bias.dtype]
    fused = cfg.fusion.dtype, cfg.fusion.bias
    need(types == fused, f"the result and bias are {types}, but the kernel is for {fused}: change its fusion")
    asked, built = problem.activation, cfg.fusion.activation
    need(asked == built, f"activation is {asked!r}, but the kernel is for {built!r}: change its fusion")
    need(cfg.fusion.scaled or problem.alpha == 1, f"alpha is {problem.alpha}, which is not fused: set fusion.scaled")
    if isinstance(cfg, ScalableConfig) and cfg.block_scaled and cfg.tile_n % 128:
        need(problem.m <= cfg.tile_n, f"M = {problem.m}, but a narrow tile has the first rows' scales only: widen it")


def _check_operands(problem: Problem | ScaledProblem, cfg: Config, splits: int) -> None:
    name, operands = type(cfg).__name__, (problem.a, problem.b)
    if isinstance(cfg, AmpereConfig):
        accesses = (cfg.a_major, cfg.a_alignment), (cfg.b_major, cfg.b_alignment)
        for operand, (major, size) in zip(operands, accesses, strict=True):
            fits = problem.k == 0 or line_alignment(operand, major) >= size
            need(fits, f"an operand with strides {operand.strides} has no {size}-byte {major}-major loads: use fewer")
        return
    if isinstance(cfg, TiledConfig):
        steps = ceil_div(problem.k, cfg.tile_k)
        need(splits <= steps, f"K = {problem.k} is {steps} steps, too few for {splits} splits: use another kernel")
        majors = cfg.oriented(cfg.a_major, cfg.b_major)
    else:
        need(problem.k % VECTOR == 0, f"K = {problem.k}, but {name} loads {VECTOR} at a time: use a TMA kernel")
        majors = ("k", "k")
    for operand, major in zip(operands, majors, strict=True):
        fits = problem.k == 0 or has_aligned_rows(operand if major == "k" else operand.mT)
        need(fits, f"an operand with strides {operand.strides} has no aligned {major}-major rows: copy it")
