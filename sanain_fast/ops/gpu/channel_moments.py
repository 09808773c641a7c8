"""`_channel_moments` on Triton."""

from torch import Tensor

from sanain_fast.ops.channel_moments import OP, ChannelMoments
from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.gpu import by_rows, support


def _forward(spec: ChannelMoments) -> tuple[Tensor, Tensor]:
    """They are a norm's statistics, for fields of one channel."""
    moments = support.kernels("field_norm_act").statistics(by_rows.dense(spec.x), 1, 1)
    return moments, moments.clone()


def _backward(spec: ChannelMoments, back: Backward) -> Gradients:
    tensors, to_x = (spec.x, *back.constants, *back.grads), by_rows.empty_like(spec.x)
    support.kernels("channel_moments").backward(*map(by_rows.dense, tensors), to_x)
    return {"x": to_x}


OP.add(by_rows.route(ChannelMoments, _forward, _backward))
