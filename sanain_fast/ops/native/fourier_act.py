"""`_fourier_act` in C++."""

from collections.abc import Iterable

import torch
from torch import Tensor

from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty
from sanain_fast.ops.fourier_act import OP, FourierAct
from sanain_fast.ops.native import scale_shift
from sanain_fast.reference._scale_shift import numbered


def _call(spec: FourierAct, y: Tensor, grads: Iterable[Tensor | None]) -> None:
    own = spec.to_samples, spec.from_samples, numbered(spec.function)
    arguments = *scale_shift.inputs(spec), *own, y, *grads
    extension.call(extension.native.fourier_act, *arguments, torch.get_num_threads())


def forward(spec: FourierAct) -> Tensor:
    x = spec.x
    fields = x.shape[1] // spec.to_samples.shape[1]
    y = empty(x, x.shape[0], fields * len(spec.from_samples), *x.shape[2:])
    _call(spec, y, [None] * 4)
    return y.to(x.dtype)


def backward(spec: FourierAct, back: Backward) -> Gradients:
    grads = scale_shift.room_for_gradients(spec, back)
    _call(spec, back.grads[0], grads.values())
    return grads


run = kernel(FourierAct, "native", forward, backward)
OP.add(extension.route("kernel", run, drawback=scale_shift.few_pixels))
