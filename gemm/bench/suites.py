"""The shapes that the published figures are measured on."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """(m, k) activations times the transpose of (n, k) weights. `fused` adds a bias and SiLU."""

    m: int
    n: int
    k: int
    fused: bool = False

    @property
    def flops(self) -> int:
        return 2 * self.m * self.n * self.k

    @property
    def nbytes(self) -> int:
        """Each operand read once and the result written once."""
        return 2 * (self.m * self.k + self.n * self.k + self.m * self.n)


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
