"""`tcgen05-gemm verify`: whether this GPU does what the kernels and the simulator assume."""
