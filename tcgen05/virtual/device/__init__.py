"""The GPU itself: memory, modules, streams and graphs as Python objects, with the simulator running its kernels."""
