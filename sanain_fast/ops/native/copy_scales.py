"""`_copy_scales` in C++."""

import torch
from torch import Tensor

from sanain_fast.ops.copy_scales import OP, CopyScales
from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty


def _operands(spec: CopyScales) -> tuple[Tensor, Tensor, list[int]]:
    """The last has, for each copy, a bit for each axis that it stretches."""
    axes = spec.x.ndim - 2
    if spec.scaling == "crossed":
        stretched = [1 << (axes - 1 - copy % axes) for copy in range(spec.copies)]
    else:
        stretched = [2**axes - 1 if spec.scaling == "isotropic" else 2 ** (axes - 1)] * spec.copies
    return spec.eps, spec.raw_theta, stretched


def forward(spec: CopyScales) -> tuple[Tensor, ...]:
    x = spec.x
    results = empty(x, spec.copies, len(x), x.ndim - 2), empty(x), empty(x, len(x))
    watched, threads = x if spec.spoils else None, torch.get_num_threads()
    extension.call(extension.native.copy_scales, watched, *_operands(spec), *results, threads)
    return results


def backward(spec: CopyScales, back: Backward) -> Gradients:
    grads = empty(spec.x, *spec.eps.shape) if "eps" in back.needs else None, empty(spec.x)
    given = *_operands(spec), *back.constants, *back.grads
    extension.call(extension.native.copy_scales_backward, *given, *grads)
    return {"eps": grads[0], "raw_theta": grads[1]}


OP.add(extension.route("kernel", kernel(CopyScales, "native", forward, backward)))
