"""What do MXFP8 and NVFP4 cost in accuracy? Run GPT-2's first attention projection in each, on real embeddings.

The weights (OpenAI's, MIT licence) are a 550 MB download from huggingface.co, through: pip install ".[examples]"
Without them it says so, and uses generated ones.
"""

import ml_dtypes
import numpy as np

import gemm

MODEL, WIDTH, OUTPUTS = "openai-community/gpt2", 768, 256  # the queries of four heads keep the simulation short
TOKENS = np.arange(256, 256 + 64)  # the commonest word pieces


def real_layer() -> tuple[np.ndarray, np.ndarray]:
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(MODEL, "model.safetensors"), "numpy") as model:
        x = model.get_tensor("wte.weight")[TOKENS] + model.get_tensor("wpe.weight")[: len(TOKENS)]
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        x = x * model.get_tensor("h.0.ln_1.weight") + model.get_tensor("h.0.ln_1.bias")
        return x, np.ascontiguousarray(model.get_tensor("h.0.attn.c_attn.weight").T[:OUTPUTS])


try:
    x, weights = real_layer()
    print(f"Using {MODEL}'s weights")
except (ImportError, OSError) as error:
    reason = "it needs huggingface_hub and safetensors" if isinstance(error, ImportError) else type(error).__name__
    print(f"{MODEL} cannot be downloaded ({reason}), so these are GENERATED weights")
    x, weights = (np.random.default_rng(n).standard_normal((n, WIDTH), np.float32) for n in (len(TOKENS), OUTPUTS))

options = {"arch": "sm_100a", "out_dtype": np.float32}  # with any other GPU, or none, it simulates and says so
exact = x.astype(np.float64) @ weights.T
results = {"bf16": gemm.matmul(x.astype(ml_dtypes.bfloat16), weights.astype(ml_dtypes.bfloat16).T, **options)}
for name in ("mxfp8", "nvfp4"):
    left, right = gemm.quantize(x, name), gemm.quantize(weights, name)
    results[name] = gemm.scaled_matmul(left, right, **options)
    # All the error is in the quantising: the kernel itself multiplies what it is given.
    np.testing.assert_allclose(results[name], left.dequantize() @ right.dequantize().T, atol=1e-3)

errors = {name: np.linalg.norm(y - exact) / np.linalg.norm(exact) for name, y in results.items()}
assert errors["bf16"] < errors["mxfp8"] < errors["nvfp4"] < 0.2
for name, error in errors.items():
    print(f"{name:>6}: relative error {error:.2%}")
