"""Kernels that run before or after a GEMM: they copy, quantise or finish an array."""
