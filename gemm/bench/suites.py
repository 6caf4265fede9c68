"""The shapes that the benchmark times: seeded draws, which give the published figures, and a few fixed lists."""

import random
from collections.abc import Callable
from functools import partial

from gemm.bench.cases import Case, log_uniform
from gemm.bench.expert_suites import EXPERT_DRAWS
from gemm.bench.models import WEIGHTS


def _layer(least: int, most: int, source: random.Random, fused: bool = False) -> Case:
    """A public model's linear layer, on a batch of `least` to `most` tokens."""
    return Case(log_uniform(source, least, most), *source.choice(WEIGHTS), fused)


def _gradient(source: random.Random) -> Case:
    """One of the two products in such a layer's backward pass."""
    tokens, (n, k) = log_uniform(source, 256, 16384), source.choice(WEIGHTS)
    return source.choice([Case(tokens, k, n, layout="nn"), Case(n, k, tokens, layout="tn")])


def _long_sum(source: random.Random) -> Case:
    """A small result with a long K, such as a Gram matrix or an adapter's gradient."""
    m, n = (log_uniform(source, 16, 1024, step=8) for _ in range(2))
    return Case(m, n, log_uniform(source, 50_000, 400_000, step=8), layout=source.choice(["nt", "tn"]))


DRAWS: dict[str, Callable[[random.Random], Case]] = {
    "decode": partial(_layer, 1, 32),
    "batch": partial(_layer, 33, 1024),
    "prefill": partial(_layer, 1025, 16384),
    "long-k": _long_sum,
    "backward": _gradient,
    "bias-silu": partial(_layer, 1, 16384, fused=True),
}


def draw(name: str, seed: int, count: int) -> list[Case]:
    """The first `count` cases of this suite and seed, which are the same on every machine."""
    source = random.Random(f"{name} {seed}")
    return sorted(
        ((DRAWS | EXPERT_DRAWS)[name](source) for _ in range(count)), key=lambda case: (case.m, case.n, case.k)
    )


_LARGE = (
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (4096, 14336, 4096),
    (4096, 4096, 14336),
    (2048, 6144, 4096),
    (4096, 10240, 8192),  # Llama 3 70B: query, key and value
    (3000, 18944, 3584),  # Qwen2.5 7B: MLP up
    (4000, 5120, 2880),  # gpt-oss: query, key and value
    (4096, 7168, 2048),  # DeepSeek-V3: an expert's down projection
    (1500, 4096, 11008),  # Llama 2 7B: MLP down
    (8224, 5120, 1280),  # ViT-H/14: MLP up, 32 images of 257 tokens
)
_WEIGHTS = ((4096, 4096), (6144, 4096), (14336, 4096), (4096, 14336), (2112, 7168), (256, 7168), (128, 2880))

SUITES = {
    "large": [Case(*shape) for shape in _LARGE],
    "fused": [Case(*shape, fused=True) for shape in _LARGE],
    "small": [Case(m, n, k) for n, k in _WEIGHTS for m in (1, 8, 16, 32)],
    "medium": [Case(m, n, k) for n, k in _WEIGHTS[:4] for m in (64, 128, 256, 512)],
}
