"""The GEMM kernels, in a folder for each family. `blackwell.py` is the short one to read first.

Every kernel computes `epilogue(a @ b.T)` for `a` of (m, k) and `b` of (n, k). Only `configs` is public, and only it
imports without the DSL. `gemm.launches` runs a configuration.
"""
