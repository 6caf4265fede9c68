"""A mixture-of-experts layer in FP8: route the tokens, and run all the experts' gated MLPs in two launches.

With no GPU, `grouped_matmul` warns once that it is simulating.
"""

import numpy as np

import gemm

TOKENS, HIDDEN, MLP, EXPERTS, CHOSEN = 24, 256, 128, 6, 2

random = np.random.default_rng(0)
x = random.standard_normal((TOKENS, HIDDEN), np.float32)
shapes = {"gate": (MLP, HIDDEN), "up": (MLP, HIDDEN), "down": (HIDDEN, MLP)}
weights = {name: random.standard_normal((EXPERTS, n, k), np.float32) / k**0.5 for name, (n, k) in shapes.items()}
gate, up, down = (gemm.quantize(one, "fp8_128x128") for one in weights.values())  # as a checkpoint holds them

# Each token goes to its two best experts. Sorted by expert, the copies of the tokens make one group for each.
scores = random.standard_normal((TOKENS, EXPERTS)) - 9 * (np.arange(EXPERTS) == 3)  # nobody picks expert 3
experts = np.argsort(-scores)[:, :CHOSEN]
shares = np.exp(np.take_along_axis(scores, experts, 1))
shares /= shares.sum(1, keepdims=True)
order = np.argsort(experts.ravel(), kind="stable")
sizes = np.bincount(experts.ravel(), minlength=EXPERTS)
offsets = sizes.cumsum(dtype=np.int32)

rows = gemm.quantize(x[order // CHOSEN], "fp8_1x128")
inner = gemm.grouped_matmul(rows, up, offsets, gate=gate, activation="silu")  # silu(rows @ gate.T) * (rows @ up.T)
outputs = gemm.grouped_matmul(gemm.quantize(inner, "fp8_1x128"), down, offsets, out_dtype=np.float32)
y = np.zeros_like(x)
np.add.at(y, order // CHOSEN, outputs * shares.ravel()[order, None])

# The same layer in float64, a token at a time, from the weights as they were before quantising.
exact = np.zeros(x.shape)
for (token, choice), expert in np.ndenumerate(experts):
    gating, linear = (weights[name][expert] @ x[token].astype(np.float64) for name in ("gate", "up"))
    exact[token] += shares[token, choice] * weights["down"][expert] @ (gating / (1 + np.exp(-gating)) * linear)

error = np.linalg.norm(y - exact) / np.linalg.norm(exact)
assert error < 0.08  # FP8 has three bits after the point, and five arrays were rounded to it
print(f"The experts got {sizes.tolist()} rows, and FP8 cost a relative error of {error:.1%}")
