"""The backbone of a run: which one fits the data, and how the settings build it."""

from functools import partial
from math import log2

from torch import nn

from sanain_fast import models
from sanain_fast._checks import one_of
from sanain_fast.models import pretrained
from sanain_fast.models.catalogue import BACKBONES
from sanain_fast.nn import FourierMellin, LogSpectrum
from sanain_fast.runs.settings import Settings

_STREAM_FEATURES = 64  # or one an output, if that is more
_PRETRAINED_SIDE = 128  # a smaller image is enlarged, or five halvings would leave nothing of it


def create(
    settings: Settings,
    shape: tuple[int, ...],
    outputs: int,
    dense: bool = False,
    architecture: pretrained.Architecture | None = None,
) -> nn.Module:
    """Return a new module from inputs of `shape`, [channels, *spatial], to `outputs`."""
    name, fusion, volumes = settings.backbone, settings.fusion, len(shape) == 4
    if not settings.pretrained:
        one_of("--backbone", name, [*BACKBONES, "net-k", "timm:NAME"])
    assert name is not None
    fitting = compact_backbone(shape, dense)
    if (name in BACKBONES and BACKBONES[name].dense) != dense:
        raise ValueError(f"--backbone {name} cannot learn --task {settings.task}; {fitting} can")
    if dense and (fusion or settings.margin):
        raise ValueError(f"--task {settings.task} takes neither --fusion nor --margin")
    if (name in BACKBONES and BACKBONES[name].ndim == 3) != volumes:
        kind = "volumes" if volumes else "images"
        raise ValueError(f"--backbone {name} does not take {kind}; {fitting} fits these")
    if settings.freeze and (not settings.pretrained or fusion or settings.method != "backbone"):
        raise ValueError("--freeze needs --backbone timm:NAME, --method backbone and no --fusion")
    mellin = settings.spectrum == "mellin"
    if mellin and (volumes or not fusion):
        raise ValueError("--spectrum mellin needs images, and a --fusion")
    transform = FourierMellin() if mellin else LogSpectrum(symmetric=settings.spectrum == "log")

    if name == "net-k":
        return models.net_k(
            settings.depth,
            settings.kernel_size,
            input_shape=shape,
            num_classes=outputs,
            filters=settings.filters,
            max_pool=settings.max_pool,
            fusion=fusion,
            transform=transform,
        )
    pose = settings.pose or "any"
    named = partial(models.create, name, group=settings.group, width=settings.width, pose=pose)
    if settings.pretrained:
        zoom = max(_PRETRAINED_SIDE // max(shape[1:]), 1)
        named = partial(pretrained.build, name, pose=pose, zoom=zoom, architecture=architecture)
    if fusion is None:
        return named(outputs, shape[0])
    if fusion == "early":
        return models.EarlyFusion(named(outputs, 2 * shape[0]), transform=transform)
    features = max(_STREAM_FEATURES, outputs)
    spatial, spectral = (named(features, shape[0]) for _ in range(2))
    head = nn.Sequential(nn.ReLU(), nn.Linear(features * (2 if fusion == "concat" else 1), outputs))
    return models.LateFusion(spatial, spectral, head, fusion, transform=transform)


def compact_backbone(shape: tuple[int, ...], dense: bool = False) -> str:
    """Choose the compact backbone whose side is nearest to the input's, or a U-Net."""
    if dense:
        return "unet3d" if len(shape) == 4 else "unet"
    name, least, most = ("compact3d", 32, 64) if len(shape) == 4 else ("compact", 64, 512)
    return f"{name}{min(max(2 ** round(log2(max(shape[1:]))), least), most)}"


def fitting_backbone(shape: tuple[int, ...], samples: int, dense: bool = False) -> str:
    """Choose among the paper's backbones, by the size of the data and its amount."""
    if dense:
        return compact_backbone(shape, dense)
    if len(shape) == 4:
        return "shrec17"
    if max(shape[1:]) > 64:
        return "imagenet" if samples >= 100_000 else "sim2mnist"
    return "cifar10" if samples >= 20_000 and shape[0] > 1 else "small"
