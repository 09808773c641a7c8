"""The backends for CUDA tensors, one file an op."""
