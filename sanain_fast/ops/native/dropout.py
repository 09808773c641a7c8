"""`_dropout` in C++.

The op is its own transpose, so the backward pass is one more call, and only the key is kept for it.
"""

from typing import Any

import torch
from torch import Tensor

from sanain_fast._torch_private import are_batched
from sanain_fast.ops.core import extension
from sanain_fast.ops.core.autograd import contiguous_like
from sanain_fast.ops.core.registry import LIBRARY
from sanain_fast.ops.dropout import OP, Dropout
from sanain_fast.reference.dropout import WORD, gain, threshold


def _masked(x: Tensor, key: Tensor, p: float) -> Tensor:
    y = extension.empty_map(x, *x.shape)
    maps = (extension.as_stored(each.reshape(1, 1, x.numel())) for each in (x, y))
    words = [word % WORD for word in key.tolist()]
    extension.native.dropout(*maps, words, threshold(p), gain(p), torch.get_num_threads())
    return y.to(x.dtype)


LIBRARY.define(f"_dropout_native({Dropout.parameters}) -> Tensor")
LIBRARY.impl("_dropout_native", _masked, "CompositeExplicitAutograd")
_opaque = torch.ops.sanain_fast._dropout_native.default
torch.library.register_fake(_opaque, lambda x, key, p: contiguous_like(x), lib=LIBRARY)


class _Masked(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, key: Tensor, p: float) -> Tensor:
        ctx.save_for_backward(key)
        ctx.p = p
        return _opaque(x, key, p)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        spec = Dropout(grad, ctx.saved_tensors[0], ctx.p)
        return spec.reference() if are_batched([grad]) else run(spec), None, None


def run(spec: Dropout) -> Tensor:
    return _Masked.apply(*spec.flat())


OP.add(extension.route("kernel", run))
