"""torch, in its CPU build or its CUDA build.

Tensors on "cuda" are real CUDA tensors in the virtual GPU's memory, so autograd, DLPack and C++ extensions treat them
as they would on a GPU. What differs is that torch's own operators, which have no PTX, run on the CPU.
"""
