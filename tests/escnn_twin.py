"""Our network in real escnn, with the same weights: the benchmark's peer, the tests' oracle."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from escnn import gspaces
from escnn import nn as enn
from torch import Tensor, nn

from sanain_fast import nn as snn
from sanain_fast.nn.layer import SteerableLayer
from sanain_fast.nn.upsample import Upsample
from sanain_fast.steerable.basis import filter_basis
from sanain_fast.steerable.groups.octahedral import ROTATIONS


@cache
def gspace(group: str) -> Any:
    if group == "O":
        return gspaces.octaOnR3()
    if group == "SO2":
        return gspaces.rot2dOnR2(-1, maximum_frequency=8)
    return (gspaces.rot2dOnR2 if group[0] == "C" else gspaces.flipRot2dOnR2)(int(group[1:]))


def field_type(fields: snn.FieldType, count: int | None = None) -> Any:
    space = gspace(fields.group)
    if fields.kind == "trivial":
        field = space.trivial_repr
    elif fields.max_frequency is None:
        field = space.regular_repr
    else:
        field = space.fibergroup.bl_regular_representation(fields.max_frequency)
    return enn.FieldType(space, [field] * (count or fields.count))


def channel_order(fields: snn.FieldType) -> list[int]:
    """For each of a field's channels in escnn, which of ours it is. Only the cube's differ."""
    if fields.field != "O.regular":
        return list(range(fields.channels // fields.count))
    space = gspace("O")
    matrices = [space.basespace_action(element) for element in space.fibergroup.elements]
    return [int(np.abs(ROTATIONS - matrix).sum((1, 2)).argmin()) for matrix in matrices]


def _conv(layer: snn.SteerableConv, *counts: int | None, **options: Any) -> Any:
    kind = enn.R3Conv if layer.in_type.group == "O" else enn.R2Conv
    types = field_type(layer.in_type, counts[0]), field_type(layer.out_type, counts[1])
    return kind(*types, layer.kernel_size, dilation=layer.dilation, **options)


def bases(layer: snn.SteerableConv) -> tuple[np.ndarray, np.ndarray]:
    """Return our basis filters and escnn's, each flattened to a row, in escnn's channel order."""
    ours = filter_basis(
        layer.in_type.field, layer.out_type.field, layer.kernel_size, layer.dilation
    )
    filters = ours.filters()[:, channel_order(layer.out_type)][:, :, channel_order(layer.in_type)]
    pair = _conv(layer, 1, 1, initialize=False)
    theirs = torch.stack([pair.basisexpansion(unit) for unit in torch.eye(len(pair.weights))])
    return filters.reshape(len(ours), -1), theirs.flatten(1).double().numpy()


def _convert_conv(layer: snn.SteerableConv) -> list[Any]:
    options = {"stride": layer.stride, "padding": layer.padding, "bias": layer.bias is not None}
    conv = _conv(layer, None, None, initialize=False, **options)
    ours, theirs = bases(layer)
    change = torch.from_numpy(ours @ np.linalg.pinv(theirs)).float()
    conv.weights.data = (layer.weight.data @ change).flatten()
    if layer.bias is not None:  # escnn's bias is the trivial irrep's coefficient
        conv.bias.data = layer.bias.data / conv.bias_expansion[0, 0]
    return [conv]


def _convert_norm(layer: snn.FieldBatchNorm) -> Any:
    fields, ours = field_type(layer.in_type), layer.norm
    if not layer.in_type.max_frequency:
        norm = enn.InnerBatchNorm(fields, ours.eps, ours.momentum)
        next(norm.children()).load_state_dict(ours.state_dict())
        return norm
    norm = enn.IIDBatchNorm2d(fields, ours.eps, ours.momentum)
    for name, tensor in norm.state_dict().items():
        for key in ("weight", "bias", "running_mean", "running_var"):
            if name.endswith(key):
                tensor[:, 0] = getattr(ours, key).data
    return norm


def _convert_fieldwise(layer: Any) -> list[Any]:
    fields, steps = field_type(layer.in_type), []
    if isinstance(layer, snn.FieldBatchNorm):
        steps.append(_convert_norm(layer))
    if layer._activation != "none" and layer.in_type.max_frequency:
        irreps = fields.fibergroup.bl_irreps(layer.in_type.max_frequency)
        options = {"function": f"p_{layer._activation}", "type": "regular", "N": layer._samples}
        steps.append(enn.FourierPointwise(fields.gspace, len(fields), irreps, **options))
    elif layer._activation != "none":
        steps.append({"relu": enn.ReLU, "elu": enn.ELU}[layer._activation](fields, inplace=True))
    if layer._pool != "none":  # a window of 2, so the twin is right on even sizes only
        name = f"Pointwise{layer._pool.title()}Pool{fields.gspace.dimensionality}D"
        steps.append(getattr(enn, name)(fields, 2))
    return steps


class Steps(nn.Module):
    """escnn modules, or what they export to, on plain tensors. A residual joins after the first."""

    def __init__(self, steps: list[Any]) -> None:
        super().__init__()
        self.steps = nn.ModuleList(steps)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        for index, step in enumerate(self.steps):
            if isinstance(step, enn.EquivariantModule):
                x = step(enn.GeometricTensor(x, step.in_type)).tensor
            else:
                x = step(x)
            if index == 0 and residual is not None:
                x = x + residual
        return x


def _replaced(module: nn.Module, kind: type, replace: Callable[[Any], nn.Module]) -> nn.Module:
    if isinstance(module, kind):
        return replace(module)
    for name, child in module.named_children():
        setattr(module, name, _replaced(child, kind, replace))
    return module


def twin(model: nn.Module) -> nn.Module:
    """Rebuild our layers in escnn."""

    def convert(layer: SteerableLayer) -> Steps:
        if isinstance(layer, snn.SteerableConv):
            return Steps(_convert_conv(layer))
        if isinstance(layer, snn.InvariantPool):
            return Steps([enn.GroupPooling(field_type(layer.in_type))])
        if isinstance(layer, Upsample):  # right on even sizes only, like the pooling
            kind = enn.R3Upsampling if layer.in_type.group == "O" else enn.R2Upsampling
            mode = "trilinear" if layer.in_type.group == "O" else "bilinear"
            return Steps([kind(field_type(layer.in_type), 2, mode=mode, align_corners=False)])
        return Steps(_convert_fieldwise(layer))

    converted = _replaced(copy.deepcopy(model), SteerableLayer, convert)
    return nn.Sequential(converted).train(model.training)  # to SANAIN, a backbone like any other


def exported(network: nn.Module) -> nn.Module:
    """Return a copy of a twin in eval mode, with each layer that escnn can export in PyTorch."""

    def export(step: Any) -> nn.Module:
        try:
            return step.export()
        except NotImplementedError:
            return step

    steps = [
        step for each in network.eval().modules() if type(each) is Steps for step in each.steps
    ]
    return copy.deepcopy(network, {id(step): export(step) for step in steps}).eval()
