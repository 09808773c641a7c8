"""The backends for CUDA tensors, one file an op."""

from sanain_fast.ops.gpu import (  # noqa: F401 (each adds its kernels to its op)
    copy_moments,
    field_norm_act,
    steerable_conv,
    warp_conv,
    warp_copies,
)
