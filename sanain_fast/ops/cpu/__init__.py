"""The backend "native" on the CPU: the C++ kernels, one file an op."""
