"""Zoomed copies: the evidence for them, and the defaults of a run that has them.

A trial cannot decide this, since a network takes far more steps than a trial has to profit from
zooms. So each validation sample is matched with the training samples by its fine texture, at
several scales. Copies pay if the other scales make that match find the class more surely.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sanain_fast.data.dataset import Split
from sanain_fast.training.planning.decisions import Choices
from sanain_fast.training.planning.facts import Facts, some_of

RANGES = (1.0, 1.4, 2.0, 2.8, 4.0)  # as many half octaves each way as their index
_LEVELS = 3  # of a pyramid in half octaves, which together describe a sample at one scale
_SMALLEST_LEVEL = 8  # pixels a side
_SAMPLES, _VALUES = 512, 2**25  # the most that are described of a split
_LEAST_EPOCH = 1000  # samples
_SHRINKAGE, _TINY = 0.1, 1e-6
_SHARPNESS = (1, 1.4, 2, 2.8, 4, 5.6, 8, 11, 16)


def _texture(x: Tensor) -> Tensor:
    """Describe the finest detail of grey images by five numbers that quarter turns leave alone.

    They are its strength, smoothness, sparseness and skew, and how far it runs one way.
    """
    detail = (x[..., 1:-1, 1:-1] - F.avg_pool2d(x, 3, 1)).flatten(1)
    down = (x[..., 2:, 1:-1] - x[..., :-2, 1:-1]).flatten(1)
    across = (x[..., 1:-1, 2:] - x[..., 1:-1, :-2]).flatten(1)
    strength = detail.square().mean(1).sqrt() + _TINY
    slope = (down.square() + across.square()).mean(1) + _TINY**2
    one_way = (down.square() - across.square()).mean(1).hypot(2 * (down * across).mean(1))
    relative = detail / strength[:, None]
    numbers = (
        strength.log(),
        (slope.sqrt() / strength).log(),
        (relative.abs().mean(1) + _TINY).log(),
        relative.pow(3).mean(1).asinh(),
        one_way / slope,
    )
    return torch.stack(numbers, 1)


def _described(split: Split, shape: tuple[int, ...], steps: int) -> tuple[Tensor, Tensor]:
    """Return some samples' descriptions and labels. The first is [shrinking, samples, numbers],
    for each sample as it is, and shrunk by up to so many half octaves."""
    chosen = some_of(split, min(max(_VALUES // math.prod(shape), 64), _SAMPLES))
    sizes = [[round(side / 2 ** (k / 2)) for side in shape[1:]] for k in range(steps + _LEVELS)]
    pyramids = []
    for part in np.array_split(chosen, len(chosen) // 16 + 1):
        grey = split.batch(part)[0].mean(1, keepdim=True)
        levels = (F.interpolate(grey, size, mode="bilinear", antialias=True) for size in sizes)
        pyramids.append(torch.stack([_texture(level) for level in levels]))
    descriptions = torch.cat(pyramids, 1).unfold(0, _LEVELS, 1).flatten(2).double()
    return descriptions, torch.as_tensor(split.labels[chosen])


def _whitening(descriptions: Tensor, labels: Tensor) -> Tensor:
    """Return the matrix that makes a class's descriptions vary alike in all directions."""
    fellows = (labels[:, None] == labels).double()
    residues = descriptions - fellows @ descriptions / fellows.sum(1, keepdim=True)
    within = residues.T @ residues / len(residues)
    steadied = within + (_SHRINKAGE * within.diag() + _TINY).diag()
    return torch.linalg.cholesky(steadied.inverse())


def _losses(distances: Tensor, own: Tensor) -> Tensor:
    """Return each sample's cross-entropy from its distance to each class, at the best sharpness."""
    logits = -(distances + _TINY).log()
    found = (F.cross_entropy(each * logits, own, reduction="none") for each in _SHARPNESS)
    return min(found, key=lambda losses: float(losses.mean()))


def match_losses(facts: Facts) -> dict[float, Tensor]:
    """Return the validation samples' losses for each of `RANGES` that the input has room for.

    A sample's distance to a class is that to its nearest training sample, at any scale in the
    range. Of two samples, the one with the larger pattern is shrunk, since enlarging would blur.
    """
    room = math.floor(2 * math.log2(min(facts.shape[1:]) / _SMALLEST_LEVEL)) + 1 - _LEVELS
    steps, splits = min(room, len(RANGES) - 1), facts.excerpt.splits
    train, labels = _described(splits["train"], facts.shape, steps)
    val, val_labels = _described(splits["val"], facts.shape, steps)
    whitening, classes = _whitening(train[0], labels), labels.unique()
    known = torch.isin(val_labels, classes)
    train, val = train @ whitening, val[:, known] @ whitening
    own = torch.searchsorted(classes, val_labels[known])
    nearest, found = train.new_full((len(own), len(labels)), math.inf), {}
    for step, zoom in enumerate(RANGES[: steps + 1]):
        nearest = nearest.minimum(torch.cdist(val[step], train[0]))
        nearest = nearest.minimum(torch.cdist(val[0], train[step]))
        by_class = torch.stack([nearest[:, labels == each].amin(1) for each in classes], 1)
        found[zoom] = _losses(by_class, own)
    return found


def as_earlier(facts: Facts, freeze: bool) -> Choices:
    takes_zoom = facts.task.rescales and not facts.task.dense and not freeze
    if facts.earlier and facts.earlier.zoom > 1 and takes_zoom:
        yield "zoom", facts.earlier.zoom, "as in --init"


def to_match(facts: Facts, zoom: float, framed: bool) -> Choices:
    """The defaults of a run with zoomed copies."""
    if zoom == 1 or framed:
        return
    if facts.scenes:
        yield "crop", 0.5, "an enlarged copy shows only a part of a scene too"
    yield "prefer_later", True, "zoomed samples are not soon learned by heart"


def longer_epochs(
    facts: Facts, zoom: float, framed: bool, balance: float, unlabelled: str | None
) -> Choices:
    """Zooms take many steps to learn, and validating five copies after every few would be slow."""
    if zoom == 1 or framed or balance or unlabelled or not facts.classifies or facts.imbalanced:
        return
    if facts.samples < _LEAST_EPOCH:
        each = math.ceil(_LEAST_EPOCH / len(facts.task.names))
        yield "per_class", each, "an epoch shows each of the few samples at many scales"
