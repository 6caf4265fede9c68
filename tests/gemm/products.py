"""Whole calls, with any of scales, groups, a gate and a residual, whose results are exact and lie between guards."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

import gemm
from descriptors import element_type
from gemm import api
from gemm.dispatch import candidates
from gemm.dispatch.routes import Route
from gemm.kernels.configs import Fusion
from gemm.problem.arrays import Arrays
from gemm.problem.calls import Options
from gemm.problem.formats import FORMATS, FP8_FORMATS
from tests.gemm.operands import DTYPES, aligned, between_guards, check_guards, small_integers
from tests.gemm.scaled.exact import exact_operand


def by_place(x, row, column):
    return x + (row - 2 * column).to(type(x))


def operand(name, shape, seed, major="k"):
    """An operand with K last, and the values that it stands for."""
    if name in FORMATS:
        return exact_operand(name, shape, seed)
    if name not in FP8_FORMATS:
        values = small_integers(shape, name, seed)
        return aligned(values) if major == "k" else aligned(values.mT).mT, values.astype(np.float64)
    form, elements = FP8_FORMATS[name], small_integers(shape, "f32", seed)
    scales = np.float32(2) ** np.random.default_rng(seed).integers(-2, 2, form.blocks(shape)).astype(np.float32)
    spread = scales.repeat(form.rows or shape[-2], -2).repeat(form.depth or shape[-1], -1)[
        ..., : shape[-2], : shape[-1]
    ]
    scales = np.asfortranarray(scales) if seed % 2 else scales
    return gemm.ScaledTensor(elements.astype(element_type(form.element).numpy), scales, name), elements * spread


@dataclass
class Product:
    """`sizes` are the groups' rows. The last `m - sum(sizes)` rows are in no group."""

    m: int
    n: int
    k: int
    formats: tuple = ("bf16", "bf16")
    fusion: Fusion = Fusion()
    sizes: tuple | None = None
    stack: tuple = ()
    majors: tuple = ("k", "k")
    in_place: bool = False
    odd_rows: bool = False

    def __post_init__(self):
        fusion, m, n = self.fusion, self.m, self.n
        weights = (*(self.stack if self.sizes is None else [len(self.sizes)]), n, self.k)
        self.a, a = operand(self.formats[0], (*self.stack, m, self.k), 1, self.majors[0])
        (b, b_values), (gate, gate_values) = (operand(self.formats[1], weights, s, self.majors[1]) for s in (2, 3))
        self.b, gate = (b, gate) if self.is_scaled else (b.mT, gate.mT)
        self.offsets = None if self.sizes is None else np.cumsum(self.sizes, dtype=np.int32)
        self.out = between_guards((*self.stack, m, n), fusion.dtype, self.odd_rows)
        bias = small_integers((*weights[: self.sizes is not None], n), fusion.bias) if fusion.bias else None
        residual = aligned(small_integers(self.out.shape, fusion.residual, 4)) if fusion.residual else None
        self.arrays = {"bias": bias, "gate": gate if fusion.gated else None, "residual": residual, "out": self.out}
        self.settings = {"activation": fusion.activation, "alpha": 0.125 if fusion.scaled else 1.0}
        self.expected = self._exact(a, b_values, gate_values, bias) + (0 if residual is None else residual)
        if self.in_place:
            self.out[...], self.arrays["residual"] = residual, self.out

    @property
    def is_scaled(self):
        return self.formats[0] not in DTYPES

    def run(self, **where):
        """Through the public function that suits it."""
        function = gemm.scaled_matmul if self.is_scaled else gemm.matmul
        function, offsets = (function, ()) if self.sizes is None else (gemm.grouped_matmul, (self.offsets,))
        assert function(self.a, self.b, *offsets, **self.arrays, **self.settings, **where) is self.out
        self.check()

    def plan(self, **where):
        return gemm.plan(self.a, self.b, offsets=self.offsets, **self.arrays, **self.settings, **where)

    def prepared(self, executor, choice):
        """A plan that runs this kernel or division, and its arrays."""
        call = Arrays(self.a, self.b, offsets=self.offsets, **self.arrays)
        arrays, options = api._unpacked(call, Options(**self.settings, pdl=True, gpu=executor))
        plan = gemm.Plan(arrays, options)
        if callable(activation := plan._problem.activation):  # a plan holds a function as its trace
            choice = replace(choice, config=replace(choice.config, fusion=replace(self.fusion, activation=activation)))
        plan._prepare(Route(choice, candidates._ways_to_read(plan._problem)[-1].copies))
        return plan, arrays

    def run_kernel(self, executor, choice):
        plan, arrays = self.prepared(executor, choice)
        plan._run(arrays, plan._addresses_of(arrays), None)
        self.check()

    def check(self):
        got, expected = self.out.astype(np.float64), self.expected
        if self.fusion.activation == "silu":
            np.testing.assert_allclose(got, expected, rtol=2**-7, atol=abs(expected).max() * 2**-14)
        else:
            np.testing.assert_array_equal(got, expected.astype(np.float32).astype(self.out.dtype).astype(np.float64))
        check_guards(self.out)

    def _exact(self, a, b, gate, bias):
        functions = {
            None: lambda x: x,
            "relu": lambda x: np.maximum(x, 0),
            "silu": lambda x: x / 2 * (1 + np.tanh(x / 2)),
        }
        result, a = np.zeros(self.out.shape), self.settings["alpha"] * a.astype(np.float64)
        groups = (
            [(..., 0, self.m)] if self.sizes is None else [(g, *x) for g, x in enumerate(pairwise([0, *self.offsets]))]
        )
        for group, start, end in groups:
            rows, place = a[..., start:end, :], np.arange(start, end)[:, None] - 2 * np.arange(self.n)
            function = functions.get(self.fusion.activation, lambda x, place=place: x + place)
            linear = rows @ b[group].mT + (0 if bias is None else bias[group].astype(np.float64))
            result[..., start:end, :] = (
                function(rows @ gate[group].mT) * linear if self.fusion.gated else function(linear)
            )
        return result
