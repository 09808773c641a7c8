"""A convolution's bias on a channels-last map. torch's own kernels are slow in that layout."""

import math

from torch import Tensor

from sanain_fast.ops.gpu import support
from sanain_fast.reference import steerable_conv as reference
from sanain_fast.steerable.representation import Representation


def _suits_kernels(x: Tensor) -> bool:
    return x.numel() > 0 and not support.too_many(x.numel() // x.shape[1])


def add_bias(y: Tensor, bias: Tensor, field: Representation) -> None:
    offset = reference.expand_bias(bias, field)
    if _suits_kernels(y):
        norm, steps = (None, offset, None, None, 0.0), (1, 1, "none", "none")
        support.kernels("field_norm_act").Fields(y, None, None, *norm, *steps).forward(y)
    else:
        y.movedim(1, -1).add_(offset)


def bias_gradient(grad: Tensor, field: Representation) -> Tensor:
    if not _suits_kernels(grad):
        return reference.bias_gradient(grad, field)
    means = support.kernels("field_norm_act").statistics(support.channels_last(grad), 1, 1)[0]
    pixels = len(grad) * math.prod(grad.shape[2:])
    return reference.bias_gradient(means[None], field) * pixels
