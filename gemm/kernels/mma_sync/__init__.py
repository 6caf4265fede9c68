"""The kernels for GPUs that have neither tcgen05 nor wgmma: Ampere, Ada and consumer Blackwell."""
