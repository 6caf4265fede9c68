"""What several GEMM kernels share, and only a GEMM needs."""
