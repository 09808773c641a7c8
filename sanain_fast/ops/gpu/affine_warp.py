"""`affine_warp` on Triton."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from sanain_fast.ops.affine_warp import OP, Resample, too_large, with_widths
from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.core.route import Route
from sanain_fast.ops.gpu import support


def _warp(spec: Resample) -> Any:
    dense = {name: tensor.contiguous() for name, tensor in spec.tensors().items()}
    return support.kernels("affine_warp").Warp(**vars(spec) | dense)


def _forward(spec: Resample) -> Tensor:
    return _warp(spec).forward(spec.x.new_empty(spec.output_shape))


def _backward(spec: Resample, back: Backward) -> Gradients:
    warp, grad = _warp(spec), back.grads[0].contiguous()
    parts = warp.map_gradient(grad) if "matrices" in back.needs else None
    x_grad = warp.input_gradient(grad) if "x" in back.needs else None
    return {"x": x_grad, **spec.gradients_in(parts)}


_given_widths: Route[Any] = support.route(Resample, "kernel", _forward, _backward, limits=too_large)
OP.add(replace(_given_widths, run=with_widths(_given_widths.run)))
