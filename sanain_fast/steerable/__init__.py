"""Groups, field types and filter bases. Mathematics in NumPy, with no knowledge of kernels."""
