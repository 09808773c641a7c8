"""`_conv_transpose` on a GPU: a convolution's route, with forward and backward exchanged."""

from collections.abc import Callable

from torch import Tensor

from sanain_fast.ops.conv_transpose import OP, ConvTranspose
from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.core.route import Route
from sanain_fast.ops.gpu import steerable_conv_dense as dense
from sanain_fast.ops.gpu import steerable_conv_registers as registers
from sanain_fast.ops.gpu import support
from sanain_fast.ops.gpu.bias import add_bias, bias_gradient
from sanain_fast.ops.steerable_conv import SteerableConv


def _conv(spec: ConvTranspose) -> SteerableConv:
    """Return the convolution's call on an input that has a shape and no memory."""
    return spec.conv(spec.x.new_empty(()).expand(spec.output_shape))


def _transposed(
    route: Route[SteerableConv],
    convolve: Callable[[SteerableConv], Tensor],
    differentiate: Callable[[SteerableConv, Backward], Gradients],
    multiplies: Callable[[SteerableConv], int],
) -> Route[ConvTranspose]:
    def forward(spec: ConvTranspose) -> Tensor:
        unread = support.empty_channels_last(spec.x, spec.output_shape)  # so it is not copied
        y = differentiate(spec.conv(unread), Backward([spec.x], (), ["x"]))["x"]
        assert y is not None
        if spec.bias is not None:
            add_bias(y, spec.bias, spec.basis.source)
        return y

    def backward(spec: ConvTranspose, back: Backward) -> Gradients:
        conv, found = spec.conv(support.channels_last(back.grads[0])), {}
        if "weight" in back.needs:
            found = dict(differentiate(conv, Backward([spec.x], (), ["weight"])))
        if "x" in back.needs:
            found["x"] = convolve(conv)
        if "bias" in back.needs:
            found["bias"] = bias_gradient(conv.x, spec.basis.source)
        return found

    return support.route(
        ConvTranspose,
        route.name,
        forward,
        backward,
        support.channels_last_like,
        limits=lambda spec: route.obstacle(_conv(spec)),
        drawback=lambda spec: route.drawback(_conv(spec)),
        rank=route.rank,
        speculative=route.speculative,
        multiplies=lambda spec: multiplies(_conv(spec)),
    )


for _module, _multiplies in (
    (dense, SteerableConv.dense_multiplies),
    (registers, SteerableConv.harmonic_multiplies),
):
    OP.add(_transposed(_module.ROUTE, _module.forward, _module.backward, _multiplies))
