"""`_channel_moments` in C++."""

import torch
from torch import Tensor

from sanain_fast.ops.block_act import Block, BlockAct, plan
from sanain_fast.ops.channel_moments import OP, ChannelMoments
from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty
from sanain_fast.ops.native import block_act
from sanain_fast.ops.native.scale_shift import few_pixels
from sanain_fast.reference._scale_shift import by_pixel


def forward(spec: ChannelMoments) -> tuple[Tensor, Tensor]:
    x, moments = by_pixel(spec.x), empty(spec.x, 2, spec.x.shape[1])
    extension.call(extension.native.channel_moments, x, moments, torch.get_num_threads())
    return moments, moments.clone()


def backward(spec: ChannelMoments, back: Backward) -> Gradients:
    """The gradient is x · scale + shift, with one of each a channel."""
    x, channels = spec.x, spec.x.shape[1]
    to_mean, to_variance = back.grads[0] * (channels / x.numel())
    scale = 2 * to_variance
    shift = to_mean - scale * back.constants[0][0]
    whole = plan([Block("each", 0, channels)])
    return {"x": block_act.forward(BlockAct.parse(x, scale, shift, None, None, None, whole))}


run = kernel(ChannelMoments, "native", forward, backward)
OP.add(extension.route("kernel", run, drawback=few_pixels))
