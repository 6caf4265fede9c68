"""The weight shapes of public transformer models, from the sizes in their published configurations."""

from typing import NamedTuple


class Model(NamedTuple):
    """The widths in one layer. A mixture of experts gives one expert's as `mlp`."""

    hidden: int
    mlp: int
    queries: int
    keys: int
    gated: bool = True

    @property
    def weights(self) -> list[tuple[int, int]]:
        """(N, K) of attention's two products and the MLP's two, joined as serving engines join them."""
        attention = [(self.queries + 2 * self.keys, self.hidden), (self.hidden, self.queries)]
        return [*attention, (self.mlp * (2 if self.gated else 1), self.hidden), (self.hidden, self.mlp)]


MODELS = {
    "BERT large": Model(1024, 4096, 1024, 1024, gated=False),
    "Falcon 7B": Model(4544, 18176, 4544, 64, gated=False),
    "Gemma 2 2B": Model(2304, 9216, 2048, 1024),
    "Gemma 2 9B": Model(3584, 14336, 4096, 2048),
    "Gemma 2 27B": Model(4608, 36864, 4096, 2048),
    "Gemma 3 4B": Model(2560, 10240, 2048, 1024),
    "Gemma 3 12B": Model(3840, 15360, 4096, 2048),
    "Gemma 3 27B": Model(5376, 21504, 4096, 2048),
    "GLM-4 9B": Model(4096, 13696, 4096, 256),
    "GPT-2 XL": Model(1600, 6400, 1600, 1600, gated=False),
    "GPT-NeoX 20B": Model(6144, 24576, 6144, 6144, gated=False),
    "gpt-oss": Model(2880, 2880, 4096, 512),
    "Llama 2 7B": Model(4096, 11008, 4096, 4096),
    "Llama 2 13B": Model(5120, 13824, 5120, 5120),
    "Llama 3 8B": Model(4096, 14336, 4096, 1024),
    "Llama 3 70B": Model(8192, 28672, 8192, 1024),
    "Llama 3.2 1B": Model(2048, 8192, 2048, 512),
    "Llama 3.2 3B": Model(3072, 8192, 3072, 1024),
    "Mistral NeMo": Model(5120, 14336, 4096, 1024),
    "Mistral Small 24B": Model(5120, 32768, 4096, 1024),
    "Phi-3 mini": Model(3072, 8192, 3072, 3072),
    "Phi-4": Model(5120, 17920, 5120, 1280),
    "Qwen2.5 0.5B": Model(896, 4864, 896, 128),
    "Qwen2.5 1.5B": Model(1536, 8960, 1536, 256),
    "Qwen2.5 3B": Model(2048, 11008, 2048, 256),
    "Qwen2.5 7B": Model(3584, 18944, 3584, 512),
    "Qwen2.5 32B": Model(5120, 27648, 5120, 1024),
    "Qwen3 0.6B": Model(1024, 3072, 2048, 1024),
    "Qwen3 1.7B": Model(2048, 6144, 2048, 1024),
    "Qwen3 4B": Model(2560, 9728, 4096, 1024),
    "Qwen3 8B": Model(4096, 12288, 4096, 1024),
    "Qwen3 32B": Model(5120, 25600, 8192, 1024),
    "Qwen3 30B-A3B": Model(2048, 768, 4096, 512),
    "Qwen3 235B-A22B": Model(4096, 1536, 8192, 512),
    "ViT-H/14": Model(1280, 5120, 1280, 1280, gated=False),
    "Yi 34B": Model(7168, 20480, 7168, 1024),
}

WEIGHTS = sorted({weights for model in MODELS.values() for weights in model.weights})
