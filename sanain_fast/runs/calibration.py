"""A classifier's calibration, scale · logits + offsets, as a part of its model.

It is a hook, so the model keeps its class, its attributes and its `state_dict`. A SANAIN's is on
its backbone: the mean over copies then has it too, and so do their moments and the loss.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from sanain_fast.nn import SANAIN

Calibration = Mapping[str, Any]  # "scale" and perhaps "offsets". An empty one changes nothing.


def applied(calibration: Calibration, logits: Tensor) -> Tensor:
    if not calibration:
        return logits
    return calibration["scale"] * logits + logits.new_tensor(calibration.get("offsets", 0.0))


def _calibrate(module: Any, _: object, logits: object) -> object:
    if not isinstance(logits, Tensor):  # a baseline's loss with its terms
        return logits
    offsets = module._offsets.to(logits.dtype).view(-1, *[1] * (logits.ndim - 2))
    return module._calibration["scale"] * logits + offsets


def _scale(module: Any, _: object, logits: Tensor) -> Tensor:
    return module._calibration["scale"] * logits


def _holder(model: nn.Module) -> nn.Module:
    return model.backbone if isinstance(model, SANAIN) else model


def attach(model: nn.Module, calibration: Calibration) -> None:
    """Make a model that has no calibration give calibrated logits from now on."""
    if not calibration:
        return
    holder, weight = _holder(model), next(model.parameters())
    vars(holder)["_calibration"] = dict(calibration)
    offsets = torch.tensor(calibration.get("offsets", [0.0]), device=weight.device)
    holder.register_buffer("_offsets", offsets, persistent=False)
    holder.register_forward_hook(_calibrate)
    if isinstance(model, SANAIN) and model.frame and model.frame.head:  # it adds to the logits
        vars(model.frame.head)["_calibration"] = dict(calibration)
        model.frame.head.register_forward_hook(_scale)


def of(model: nn.Module) -> Calibration:
    return vars(_holder(model)).get("_calibration", {})
