"""One module per GEMM kernel, beside the ring, scheduler and epilogue that they share.

Every kernel computes `epilogue(a @ b.T)` for `a` of (m, k) and `b` of (n, k). Only `configs` is public, and only it
imports without the DSL. `gemm.launches` runs a configuration.
"""
