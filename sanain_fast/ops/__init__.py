"""The ops at `torch.ops.sanain_fast`: their checks, their gradients and their routes."""

from sanain_fast._lazy import import_all
from sanain_fast.ops import gpu, native, plain
from sanain_fast.ops.affine_warp import affine_warp
from sanain_fast.ops.block_act import block_act
from sanain_fast.ops.channel_moments import channel_moments
from sanain_fast.ops.conv_transpose import conv_transpose
from sanain_fast.ops.copy_moments import copy_moments
from sanain_fast.ops.copy_scales import copy_scales
from sanain_fast.ops.dropout import dropout
from sanain_fast.ops.field_norm_act import field_norm_act
from sanain_fast.ops.fourier_act import fourier_act
from sanain_fast.ops.layer_norm import layer_norm
from sanain_fast.ops.loss_terms import loss_terms
from sanain_fast.ops.norm_conv import norm_conv
from sanain_fast.ops.pool import pool
from sanain_fast.ops.pose_sum import pose_sum
from sanain_fast.ops.spatial_moments import spatial_moments
from sanain_fast.ops.steerable_conv import steerable_conv
from sanain_fast.ops.unwarp_moments import unwarp_moments
from sanain_fast.ops.upsample import upsample
from sanain_fast.ops.warp_conv import warp_conv
from sanain_fast.ops.warp_copies import warp_copies

__all__ = [
    "affine_warp",
    "block_act",
    "channel_moments",
    "conv_transpose",
    "copy_moments",
    "copy_scales",
    "dropout",
    "field_norm_act",
    "fourier_act",
    "layer_norm",
    "loss_terms",
    "norm_conv",
    "pool",
    "pose_sum",
    "spatial_moments",
    "steerable_conv",
    "unwarp_moments",
    "upsample",
    "warp_conv",
    "warp_copies",
]

for _routes in (native, gpu, plain):
    import_all(_routes.__name__)
