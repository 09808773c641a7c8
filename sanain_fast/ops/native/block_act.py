"""`_block_act` in C++."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast.ops.block_act import OP, BlockAct
from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import Backward, Gradients, kernel
from sanain_fast.ops.core.extension import empty
from sanain_fast.ops.native import scale_shift
from sanain_fast.reference._scale_shift import numbered
from sanain_fast.reference._tensors import constant
from sanain_fast.reference.block_act import KINDS, Plan


def _table(plan: Plan) -> NDArray[Any]:
    rows = [
        (KINDS.index(kind), source, size, numbered(function)[0], gate)
        for kind, source, size, function, gate in plan.blocks
    ]
    return np.array(rows, dtype=np.int32)


def _call(spec: BlockAct, y: Tensor, grads: Iterable[Tensor | None]) -> None:
    own = constant(y, _table, spec.plan), spec.plan.leaks, spec.offset, spec.gates
    threads = torch.get_num_threads()
    extension.call(extension.native.block_act, *scale_shift.inputs(spec), *own, y, *grads, threads)


def forward(spec: BlockAct) -> Tensor:
    x = spec.x
    y = empty(x, x.shape[0], spec.plan.outputs, *x.shape[2:])
    _call(spec, y, [None] * 6)
    return y.to(x.dtype)


def backward(spec: BlockAct, back: Backward) -> Gradients:
    x, gates = spec.x, spec.gates if "gates" in back.needs else None
    grads = scale_shift.room_for_gradients(spec, back)
    grads["offset"] = empty(x, len(spec.plan.blocks))
    grads["gates"] = None if gates is None else empty(x, *gates.shape)
    _call(spec, back.grads[0], grads.values())
    return grads


run = kernel(BlockAct, "native", forward, backward)
OP.add(extension.route("kernel", run, drawback=scale_shift.few_pixels))
