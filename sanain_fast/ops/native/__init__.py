"""The backend "native": the kernels in csrc/, one file an op."""

from sanain_fast.ops.native import (  # noqa: F401 (each adds its kernel to its op)
    copy_moments,
    field_norm_act,
    norm_conv,
    steerable_conv,
    warp_conv,
    warp_copies,
)
