"""The named backbones. A name stands for one architecture for good: checkpoints rely on it."""

from collections.abc import Callable

from torch import nn

from sanain_fast._checks import one_of, whole_number
from sanain_fast.models import residual, stacks

BACKBONES: dict[str, Callable[[int, int], nn.Module]] = {
    "small": stacks.small,
    "affnist": stacks.affnist,
    "sim2mnist": stacks.sim2mnist,
    "cifar10": residual.wide_resnet16,
    "imagenet": residual.resnet50,
    "shrec17": stacks.shrec17,
}
_CHANNELS = {"cifar10": 3, "imagenet": 3}
_CLASSES = {"imagenet": 1000, "shrec17": 55}


def create(name: str, num_classes: int | None = None, in_channels: int | None = None) -> nn.Module:
    """Return a new backbone that maps images or volumes of any size to [batch, num_classes].

    Args:
        name: "small", "affnist", "sim2mnist", "cifar10", "imagenet", or "shrec17" for volumes.
        num_classes: by default, that of the data set of this name.
        in_channels: likewise.
    """
    one_of("name", name, BACKBONES)
    classes = _CLASSES.get(name, 10) if num_classes is None else num_classes
    channels = _CHANNELS.get(name, 1) if in_channels is None else in_channels
    return BACKBONES[name](
        whole_number("num_classes", classes, 1), whole_number("in_channels", channels, 1)
    )
