"""The ops at `torch.ops.sanain_fast`: their checks, their gradients and their backends."""

# These add the kernels to the ops, which rank them in this order.
from sanain_fast.ops import native  # noqa: F401

# isort: split
from sanain_fast.ops import gpu  # noqa: F401
from sanain_fast.ops.copy_moments import copy_moments
from sanain_fast.ops.field_norm_act import field_norm_act
from sanain_fast.ops.norm_conv import norm_conv
from sanain_fast.ops.steerable_conv import steerable_conv
from sanain_fast.ops.warp_conv import warp_conv
from sanain_fast.ops.warp_copies import warp_copies

__all__ = [
    "copy_moments",
    "field_norm_act",
    "norm_conv",
    "steerable_conv",
    "warp_conv",
    "warp_copies",
]
