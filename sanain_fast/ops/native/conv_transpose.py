"""`_conv_transpose` in C++: the convolution's kernel, with forward and backward exchanged."""

from torch import Tensor

from sanain_fast.ops.conv_transpose import OP, ConvTranspose
from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.native import steerable_conv
from sanain_fast.ops.steerable_conv import OP as CONV
from sanain_fast.ops.steerable_conv import SteerableConv
from sanain_fast.reference.steerable_conv import bias_gradient, expand_bias

_HARMONIC = next(route for route in CONV.routes if route.backend == "native")


def _conv(spec: ConvTranspose) -> SteerableConv:
    """The convolution's gradient to its input needs only that input's shape."""
    return spec.conv(spec.x.new_empty(()).expand(spec.output_shape))


def forward(spec: ConvTranspose) -> Tensor:
    y = steerable_conv.backward(_conv(spec), Backward([spec.x], (), ["x"]))["x"]
    assert y is not None
    if spec.bias is not None:
        y += expand_bias(spec.bias, spec.basis.source).view(-1, *[1] * spec.basis.ndim)
    return y.to(spec.x.dtype)


def backward(spec: ConvTranspose, back: Backward) -> Gradients:
    conv, found = spec.conv(extension.working(back.grads[0])), {}
    if "weight" in back.needs:
        found = dict(steerable_conv.backward(conv, Backward([spec.x], (), ["weight"])))
    if "x" in back.needs:
        found["x"] = steerable_conv.forward(conv)
    if "bias" in back.needs:
        found["bias"] = bias_gradient(conv.x, spec.basis.source)
    return found


run = kernel(
    ConvTranspose, "native", forward, backward, multiplies=lambda s: _conv(s).harmonic_multiplies()
)
OP.add(
    extension.route(
        "harmonic",
        run,
        limits=lambda spec: _HARMONIC.obstacle(_conv(spec)),
        drawback=lambda spec: _HARMONIC.drawback(_conv(spec)),
    )
)
