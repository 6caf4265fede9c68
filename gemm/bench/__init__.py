"""`tcgen05-gemm bench`: our kernels beside cuBLAS and Triton, in one run on one GPU. It needs torch."""
