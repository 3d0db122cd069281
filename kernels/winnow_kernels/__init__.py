"""Triton kernels, each beside the torch twin that specifies it and runs on a CPU."""
