"""What every kernel's configuration has: its choices, its checks, its shared-memory plan and its launch."""

import abc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeVar

from descriptors import DescriptorError, Feature, SharedMemoryPlan, architecture
from descriptors.errors import one_of
from gemm.errors import GemmError
from gemm.kernels.compiling import compile_kernel
from gemm.problem import Problem
from gemm.problem.checks import RESULT_TYPES, fits_float32, sees_place
from gemm.problem.definition import operand_types
from gemm.problem.formats import FORMATS
from gemm.problem.views import has_aligned_rows
from tcgen05.runtime import Gpu, Kernel, Launch, Simulator
from tcgen05.runtime.compiling import traced

# The bundled epilogue kernel relies on these positions.
ACTIVATION_CODES = (None, "silu", "relu", "gelu")
TYPE_CODES = ("f16", "bf16", "f32")

FRAGMENT_BYTES = 16 * 8 * 4
MAX_GRID_Y = 65535
MAX_SPLITS = 8  # the largest cluster that every GPU can schedule
VECTOR = 8  # 16-bit elements in one 16-byte load

T = TypeVar("T")
Executor = Gpu | Simulator


class ConfigError(ValueError):
    """No kernel can be built with these choices."""


def need(holds: bool, message: str) -> None:
    if not holds:
        raise ConfigError(message)


def need_one_of(name: str, value: Any, legal: Sequence[Any]) -> None:
    if value not in legal:
        raise ConfigError(f"{name} is {value!r}, which is unknown: use {one_of(map(repr, legal))}")


@dataclass(frozen=True)
class Fusion:
    """What happens to a sum on its way out: `activation(alpha * sum + bias) + residual`, rounded to `dtype`.

    `bias` and `residual` are their types. If `gated`, the activation takes a second sum, and multiplies the first.
    """

    dtype: str = "bf16"
    scaled: bool = False
    bias: str | None = None
    activation: str | Callable[..., Any] | None = None
    gated: bool = False
    residual: str | None = None

    def __post_init__(self) -> None:
        need_one_of("dtype", self.dtype, TYPE_CODES)
        need_one_of("bias", self.bias, (None, *TYPE_CODES))
        need_one_of("residual", self.residual, (None, *TYPE_CODES))
        if not callable(self.activation):
            need_one_of("activation", self.activation, ACTIVATION_CODES)

    @property
    def products(self) -> int:
        """How many sums make one element of the result."""
        return 2 if self.gated else 1

    @property
    def sees_place(self) -> bool:
        """Whether the activation takes each value's row and column too."""
        return callable(self.activation) and sees_place(self.activation)

    def traced(self, arch: str) -> "Fusion":
        """The same, with a user's activation fixed as it is now, so that it can key a kernel."""
        return replace(self, activation=traced(self.activation, arch)) if callable(self.activation) else self

    def activate(self, x: Any, row: Any = None, column: Any = None) -> Any:
        """In a kernel: the activation of one `Float32`, which is at that place in the result."""
        from gemm.kernels.parts.activations import activation

        return activation(self.activation, self.dtype, self.sees_place)(x, row, column)


def fusion_for(problem: Problem) -> Fusion:
    bias, residual = (None if x is None else RESULT_TYPES[x.dtype] for x in (problem.bias, problem.residual))
    scaled = set(problem.alphas) != {1} or operand_types(problem)[0] in FORMATS  # NVFP4's tensor scales change
    return Fusion(RESULT_TYPES[problem.out.dtype], scaled, bias, problem.activation, problem.gate is not None, residual)


class Job(NamedTuple):
    """What a launch is to do, and the settings of it that need no recompiling."""

    problem: Problem
    splits: int
    band: int
    timestamps: Any
    resident: int = 1
    """How many of the kernel's clusters the executor runs at once."""


@dataclass(frozen=True, kw_only=True)
class Config(abc.ABC):
    """What every kernel is compiled for. A kernel that can transpose or split its problem makes those into fields."""

    KERNEL: ClassVar[str]
    FEATURES: ClassVar[tuple[Feature, ...]] = ()
    TAKES_STACKS: ClassVar[bool] = False
    FUSES_GATE: ClassVar[bool] = False
    SUMS_IN_ORDER: ClassVar[bool] = True
    swapped = clustered = sliced = timestamps = False

    arch: str
    dtype: str = "bf16"
    fusion: Fusion = Fusion()
    blocks_per_sm: int = 1

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self) if field.type is int and field.default != 0):
            value = getattr(self, name)
            need(type(value) is int and value > 0, f"{name} is {value!r}, but it is a count: use an int of 1 or more")
        try:
            object.__setattr__(self, "arch", architecture(self.arch).name)  # one key for all its spellings
            architecture(self.arch).require(*self.FEATURES)
            self._check_types()
            need(self.FUSES_GATE or not self.fusion.gated, "the fusion is gated, which this kernel lacks: use another")
            self._check()
            _ = self.plan
        except (DescriptorError, GemmError) as error:
            raise ConfigError(str(error)) from None

    def oriented(self, for_a: T, for_b: T) -> tuple[T, T]:
        """Something of each of the problem's operands, in the kernel's order; or back again."""
        return (for_b, for_a) if self.swapped else (for_a, for_b)

    @property
    @abc.abstractmethod
    def threads(self) -> int: ...

    @cached_property
    def plan(self) -> SharedMemoryPlan:
        return SharedMemoryPlan(self.arch)

    @property
    def cluster_size(self) -> int:
        """The CTAs that share each stage."""
        return 1

    @property
    def formats(self) -> tuple[str, str]:
        """The types of the kernel's two operands."""
        return self.dtype, self.dtype

    def compile(self) -> Kernel:
        config = replace(self, fusion=self.fusion.traced(self.arch)) if callable(self.fusion.activation) else self
        resources = {"block": self.threads, "shared_bytes": self.plan.nbytes, "blocks_per_sm": self.blocks_per_sm}
        return compile_kernel(self.KERNEL, config, arch=self.arch, **resources)

    def launch(self, job: Job, executor: Executor, pdl: bool) -> Launch:
        self._check_job(job)
        kernel = self.compile()
        job = job._replace(resident=executor.resident_clusters(kernel, self.cluster_size))
        pdl = pdl and architecture(self.arch).has_clusters  # it is a permission, which older GPUs have no way to use
        return Launch(
            kernel, self._arguments(job), grid=self._grid(job), cluster=self.cluster_size * job.splits, pdl=pdl
        )

    @abc.abstractmethod
    def _arguments(self, job: Job) -> list[Any]:
        """One for each of the kernel's parameters."""

    @abc.abstractmethod
    def _grid(self, job: Job) -> tuple[int, ...]: ...

    def _check_job(self, job: Job) -> None:
        """Refuse a problem that this kernel would misread, or wait for ever on."""
        problem, name = job.problem, type(self).__name__
        sizes = problem.batches, problem.m, problem.n
        need(0 not in sizes, f"the result is {' x '.join(map(str, sizes))}, and a grid cannot be empty: launch nothing")
        need(problem.batches == 1 or self.TAKES_STACKS, f"{name} takes no stacks: use a persistent kernel")
        grouped = problem.grouping
        need(
            grouped == getattr(self, "grouping", None),
            f"the problem's grouping is {grouped!r}: use a persistent kernel with the same",
        )
        given, taken = operand_types(problem), self.oriented(*self.formats)
        need(given == taken, f"the operands are {given}, but the kernel is for {taken}: change its dtype")
        self._check_epilogue(problem)
        self._check_operands(job)
        unused = job.timestamps is not None and not self.timestamps
        need(not unused, "timestamps was given, but this kernel records none: use Sm100Config(timestamps=True)")

    def _check_epilogue(self, problem: Problem) -> None:
        asked, built = fusion_for(problem), self.fusion
        types, fused = (asked.dtype, asked.bias), (built.dtype, built.bias)
        need(types == fused, f"the result and bias are {types}, but the kernel is for {fused}: change its fusion")
        need(
            asked.activation == built.activation,
            f"activation is {asked.activation!r}, but the kernel is for {built.activation!r}: change its fusion",
        )
        terms, fused_terms = (asked.gated, asked.residual), (built.gated, built.residual)
        need(terms == fused_terms, f"gated and residual are {terms}, not {fused_terms}: change the kernel's fusion")
        for alpha in problem.alphas:
            need(built.scaled or alpha == 1, f"alpha is {alpha}, which is not fused: set fusion.scaled")
            need(fits_float32(alpha), f"alpha is {alpha}, but a kernel takes a normal float32: use matmul to split it")

    @abc.abstractmethod
    def _check_operands(self, job: Job) -> None:
        """Refuse operands that this kernel's loads cannot read."""

    def _check_types(self) -> None:
        plain = self.dtype in ("f16", "bf16")
        need(plain, f"dtype is {self.dtype!r}, but this kernel takes 16-bit floats with no scales: use f16 or bf16")

    @abc.abstractmethod
    def _check(self) -> None:
        """Refuse what this kernel cannot be built with."""


def need_aligned_rows(problem: Problem, majors: tuple[str, str]) -> None:
    for operand, major in zip([getattr(problem, x) for x in problem.operands], (*majors, majors[1]), strict=False):
        fits = problem.k == 0 or has_aligned_rows(operand if major == "k" else operand.mT)
        need(fits, f"an operand with strides {operand.strides} has no aligned {major}-major rows: copy it")


def plan_inbox(plan: SharedMemoryPlan, fragments: int, products: int = 1) -> None:
    """Add what a `ClusterSum` needs. Where the splits do not divide the fragments, a CTA has one more from each."""
    plan.raw("inbox", products * FRAGMENT_BYTES, count=fragments + MAX_SPLITS - 1)
    plan.barriers("inbox.full")
