"""The autotuner: which of our kernels and cuBLASLt's is fastest, for each bucket of M."""
