"""Layers in sequence, with a norm folded into the convolution that follows it."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn.modules import module as torch_module

from sanain_fast import ops
from sanain_fast.nn.conv import SteerableConv
from sanain_fast.nn.fieldwise import FieldBatchNorm


def _observed(layer: nn.Module) -> bool:
    """Whether a hook expects the layer to be called."""
    return bool(
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
    )


def _fold(norm: FieldBatchNorm, conv: SteerableConv, x: Tensor) -> Tensor:
    norm._check(x)
    options = norm.norm.eps, norm._activation, *conv._options()
    y, statistics = ops.norm_conv(x, *norm._state(), conv.weight, conv.bias, *options)
    norm._track(statistics, x.numel() // norm.in_type.count)
    return y


def run_chain(layers: Sequence[nn.Module], x: Tensor) -> Tensor:
    index = 0
    while index < len(layers):
        norm, conv = layers[index], layers[min(index + 1, len(layers) - 1)]
        if (
            type(norm) is FieldBatchNorm
            and type(conv) is SteerableConv
            and norm._pool == "none"
            and not norm.in_type.max_frequency
            and norm._field == conv._field
            and type(norm.norm) is nn.BatchNorm1d
            and not (_observed(norm) or _observed(conv))
        ):
            x, index = _fold(norm, conv, x), index + 2
        else:
            x, index = layers[index](x), index + 1
    return x


class Chain(nn.Sequential):
    def forward(self, input: Tensor) -> Tensor:
        return run_chain(list(self), input)
