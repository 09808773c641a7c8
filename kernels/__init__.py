"""Triton kernels, one file an op. Installed as `sanain_fast.kernels`, and private."""
