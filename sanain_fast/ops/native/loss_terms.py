"""`_loss_terms` in C++."""

from typing import Any

import torch
from torch import Tensor

from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty
from sanain_fast.ops.loss_terms import OP, LossTerms


def _call(function: Any, spec: LossTerms, *rest: Tensor) -> None:
    options = spec.ignore_index, spec.range_weight, spec.variance_weight
    extension.call(function, spec.x, spec.target, *options, *rest, torch.get_num_threads())


def forward(spec: LossTerms) -> tuple[Tensor, ...]:
    results = empty(spec.x), empty(spec.x)
    _call(extension.native.loss_terms, spec, spec.theta, spec.variance, *results)
    return results


def backward(spec: LossTerms, back: Backward) -> Gradients:
    x = spec.x
    grads = {"x": empty(x, *x.shape), "theta": empty(x), "variance": empty(x)}
    _call(extension.native.loss_terms_backward, spec, *back.grads, *grads.values())
    return grads


OP.add(extension.route("kernel", kernel(LossTerms, "native", forward, backward)))
