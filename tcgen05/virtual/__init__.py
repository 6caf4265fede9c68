"""The virtual GPU behind `tcgen05 run`: CUDA's own calls, answered by the simulator.

`launcher` starts a program with a small C library in place of CUDA's. That library passes each call to `calls`, which
works on the `device`. `clients` holds what each framework needs besides. Importing any of this changes nothing.
"""
