"""Block-scaled operands whose products are exact in fp32, built without `quantize`."""

from contextlib import ExitStack

import numpy as np

from descriptors import ScaleLayout, element_type
from descriptors.elements import pack_bits
from gemm import ScaledTensor
from gemm.dispatch.prepared import PreparedLaunches
from gemm.dispatch.routes import Route
from gemm.problem.arrays import Arrays
from gemm.problem.calls import Options, checked_layouts, problem_for
from gemm.problem.formats import FORMATS
from gemm.problem.scales import unreadable, with_padding
from gemm.scaled import operands
from tcgen05.runtime import Simulator
from tcgen05.runtime.arrays import address_of
from tcgen05.runtime.staging import mirrored
from tests.gemm.operands import guarded_result, storable


def tensor_of(elements, scales, name, layout="blocked", padding=0):
    """The `ScaledTensor` of these values of its elements and scales. Blocked scales are padded with `padding`."""
    form = FORMATS[name]
    data = pack_bits(elements.astype(element_type(form.element).numpy), form.bits)
    scales = scales.astype(np.float32).astype(element_type(form.scale).numpy).view(np.uint8)
    if layout == "blocked":
        order = ScaleLayout(*scales.shape[-2:])
        blocked = np.full((*scales.shape[:-2], order.nbytes), padding, np.uint8)
        blocked[..., order.byte_of(*np.indices(scales.shape[-2:]))] = scales
        scales = blocked
    return ScaledTensor(data, scales, name, layout=layout)


def exact_operand(name, shape, seed=0, **options):
    """A tensor with a different power of two in each block, and the values that it stands for."""
    random, block = np.random.default_rng([seed, *shape]), FORMATS[name].block
    elements = random.choice(np.float32([-3, -1.5, -1, 0, 0.5, 1, 2]), shape)
    scales = 2.0 ** random.integers(-1, 3, (*shape[:-1], shape[-1] // block))
    return tensor_of(elements, scales, name, **options), elements * scales.repeat(block, axis=-1)


def check_scaled_kernel(executor, choice, m, n, k, pdl=False, batches=None):
    """`check_kernel` for a block-scaled configuration. K is rounded up to whole blocks."""
    cfg, stack = choice.config, () if batches is None else (batches,)
    formats = cfg.oriented(*cfg.formats)
    n, k = storable(cfg, n), k + -k % FORMATS[cfg.dtype].block
    (a, a_values), (b, b_values) = (
        exact_operand(f, (*stack, rows, k), rows) for f, rows in zip(formats, (m, n), strict=True)
    )
    with guarded_result(cfg, a_values, b_values) as (out, bias, alpha, activation):
        arrays, options = operands.unpacked(Arrays(a, b, bias, out), Options(activation, alpha))
        problem, _ = problem_for(checked_layouts(arrays, options), options)
        copies = dict.fromkeys(unreadable(problem) + with_padding(problem))
        launches = PreparedLaunches(problem, Route(choice, tuple(copies)), executor, pdl)
        present = [x for x in arrays if x is not None]
        with ExitStack() as held:
            place = (lambda x: x) if isinstance(executor, Simulator) else _mirror(executor, present, held)
            launches.run(0, [0 if x is None else address_of(place(x)) for x in arrays])


def _mirror(gpu, arrays, held):
    held.enter_context(gpu.current())
    return held.enter_context(mirrored(arrays, 0))
