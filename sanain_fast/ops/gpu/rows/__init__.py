"""The route "rows+matmul" of `steerable_conv`: the harmonic form on torch's matrix products."""
