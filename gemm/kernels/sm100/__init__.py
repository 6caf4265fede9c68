"""Datacenter Blackwell's production kernels, on tcgen05. Read `gemm/kernels/blackwell.py` first."""
