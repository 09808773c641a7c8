"""The ordinary CNN with a steerable backbone's layers and channel counts."""

import copy
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from sanain_fast.models.unet import PoseBias, UNet
from sanain_fast.nn import Downsample, FieldBatchNorm, InvariantPool, SteerableConv
from sanain_fast.nn.backbone import Backbone
from sanain_fast.nn.sample_norms import FieldGroupNorm
from sanain_fast.nn.upsample import Upsample
from sanain_fast.reference._scale_shift import name_and_leak


def _activation(function: str, inplace: bool) -> nn.Module:
    name, leak = name_and_leak(function)
    if name == "leaky_relu":
        return nn.LeakyReLU(leak, inplace)
    if name in ("relu", "elu"):
        return nn.ReLU(inplace) if name == "relu" else nn.ELU(inplace=inplace)
    return {"gelu": nn.GELU, "silu": nn.SiLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}[name]()


def _torch_layer(kind: str, ndim: int) -> Any:
    return getattr(nn, f"{kind}{ndim}d")


class _NormAct(nn.Module):
    """Batch norm, a residual sum, an activation and pooling, each of them optional."""

    def __init__(
        self, like: FieldBatchNorm | FieldGroupNorm | Downsample, batch_norm: bool
    ) -> None:
        super().__init__()
        self.norm: nn.Module = nn.Identity()
        if batch_norm and isinstance(like, FieldBatchNorm):
            self.norm = _torch_layer("BatchNorm", like._ndim)(like.in_type.channels)
        elif batch_norm and isinstance(like, FieldGroupNorm):
            self.norm = nn.GroupNorm(like.groups, like.in_type.channels)
        self.after = nn.Sequential()
        if like._activation != "none":
            self.after.append(_activation(like._activation, inplace=batch_norm))
        if like._pool != "none":
            pool = _torch_layer(f"{like._pool.title()}Pool", like._ndim)
            self.after.append(pool(2, ceil_mode=True))

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x = self.norm(x)
        return self.after(x if residual is None else x + residual)


class _UpsampleAdd(nn.Module):
    def forward(self, x: Tensor, skip: Tensor) -> Tensor:
        mode = "bilinear" if x.ndim == 4 else "trilinear"
        return F.interpolate(x, skip.shape[2:], mode=mode) + skip


def _conv(like: SteerableConv, batch_norm: bool) -> nn.Module:
    conv = _torch_layer("Conv", like._ndim)(
        like.in_type.channels,
        like.out_type.channels,
        like.kernel_size,
        like.stride,
        like.padding,
        like.dilation,
        bias=not batch_norm or like.bias is not None,
        padding_mode=like.padding_mode,
    )
    nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
    return conv


def _convert(module: nn.Module, batch_norm: bool) -> nn.Module:
    if isinstance(module, SteerableConv):
        return _conv(module, batch_norm)
    if isinstance(module, FieldBatchNorm | FieldGroupNorm | Downsample):
        return _NormAct(module, batch_norm)
    if isinstance(module, Upsample):
        return _UpsampleAdd()
    if isinstance(module, InvariantPool | PoseBias):
        return nn.Identity()
    converted = copy.copy(module)
    converted._modules = {
        name: _convert(child, batch_norm) for name, child in module.named_children()
    }
    if not batch_norm and hasattr(converted, "branch"):
        # Without norms, residual sums would double the variance in every block.
        nn.init.zeros_(converted.branch[-1].weight)  # type: ignore[index, union-attr]
    return converted


def plain(backbone: nn.Module, batch_norm: bool = True) -> nn.Module:
    """Return a new CNN of torch's own layers, as deep and as wide as a backbone from `create`.

    Every channel of a field becomes a free channel, and the classifier sees them all. Without
    `batch_norm`, as `Lila` needs it, the convolutions have biases instead.
    """
    if isinstance(backbone, UNet):
        return nn.Sequential(*(_convert(layer, batch_norm) for layer in backbone))
    if not isinstance(backbone, Backbone):
        raise TypeError(f"backbone must come from models.create, got {type(backbone).__name__}")
    layers = [backbone.halve, backbone.stem, *backbone.body]
    last = [m for m in backbone.body.modules() if isinstance(m, SteerableConv)][-1]
    return nn.Sequential(
        *(_convert(layer, batch_norm) for layer in layers if layer is not None),
        _torch_layer("AdaptiveAvgPool", last._ndim)(1),
        nn.Flatten(),
        nn.Linear(last.out_type.channels, backbone.classifier.out_features),
    )
