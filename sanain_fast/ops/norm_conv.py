"""The private op `_norm_conv`: `field_norm_act` and then `steerable_conv`.

Where both would run natively, one kernel applies the norm and activation as it reads its input,
forward and backward. The activations between the two are then never stored, which halves what a
training step keeps. Anywhere else this calls the two ops.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from sanain_fast.ops import backends
from sanain_fast.ops.field_norm_act import OP as NORM
from sanain_fast.ops.registry import Op
from sanain_fast.ops.steerable_conv import OP as CONV
from sanain_fast.ops.steerable_conv import OPTIONS
from sanain_fast.reference import norm_conv as reference


def norm_conv(*args: Any) -> tuple[Tensor, Tensor]:
    """Return the convolution's result and the norm's statistics.

    The arguments are x, the norm's weight, bias, mean and variance, the convolution's weight and
    bias, eps, the activation, and the convolution's options. The input's fields must be ones that
    the group only permutes.
    """
    y, statistics = _call(*args)
    return y, statistics


def check(*args: Any) -> None:
    norm_args, conv_args = reference.split(args)
    NORM.check(*norm_args)
    CONV.check(args[0], *conv_args)


class _NormConv(Op):
    fused: Callable[..., Any]

    def _call(self, x: Tensor, *rest: Any) -> Any:
        args = (x, *rest)
        if not x.is_cpu or x.element_size() < 4 or torch.is_autocast_enabled("cpu"):
            return reference.norm_conv(*args, norm=NORM.overload, conv=CONV.overload)
        check(*args)
        norm_args, conv_args = reference.split(args)
        norm = backends.choose(NORM.name, NORM.backends, norm_args)
        conv = backends.choose(CONV.name, CONV.backends, (x, *conv_args))
        if norm.name == conv.name == "native":
            return self.fused(*args)
        return reference.norm_conv(*args, norm=norm.run, conv=conv.run)


OP = _NormConv(
    "_norm_conv",
    "Tensor x, Tensor? gain, Tensor? shift, Tensor? mean, Tensor? variance, Tensor weight, "
    f"Tensor? bias, float eps, str activation, {OPTIONS}",
    "(Tensor, Tensor)",
    check,
    reference.norm_conv,
    constant_outputs=1,
)
_call = OP.overload
