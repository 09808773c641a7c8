"""The backends for CUDA tensors, one file an op."""

from sanain_fast.ops.gpu import copy_moments, field_norm_act, warp_conv, warp_copies  # noqa: F401
