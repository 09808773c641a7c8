import math

import pytest
import torch
from torch import nn

from sanain_fast import models
from sanain_fast.evaluation import invariance_errors
from sanain_fast.evaluation.invariance import random_maps


class Centroid(nn.Module):
    def forward(self, x):
        offsets = torch.arange(x.shape[-1]) - (x.shape[-1] - 1) / 2
        planes = x.flatten(1, -3).sum(1)
        moments = torch.stack([planes.sum(1) @ offsets, planes.sum(2) @ offsets], 1)
        return moments / planes.sum((1, 2))[:, None]


@pytest.mark.parametrize("ndim", [2, 3])
def test_the_error_of_a_centroid_is_the_chord_of_the_angle(ndim):
    x = torch.zeros(3, 1, *[21] * ndim)
    x[:, 0, *[slice(8, 13)] * (ndim - 1), 12:17] = 1
    errors = invariance_errors(Centroid(), [x[:1], x[1:]], angles=6)
    chords = {angle: 2 * math.sin(math.radians(angle) / 2) for angle in range(0, 360, 60)}
    assert errors.by_angle == pytest.approx(chords, abs=0.01)
    assert errors.by_kind["shear"] < 0.01 < errors.by_kind["uniaxial scale"] < 0.26
    assert errors.by_kind["rotation"] > 0.3


@pytest.mark.parametrize("ndim", [2, 3])
def test_random_maps_are_of_their_kind(ndim):
    maps = random_maps(2000, ndim, torch.Generator().manual_seed(0))
    linear = {kind: matrices[:, :ndim, :ndim] for kind, matrices in maps.items()}
    stretches = {kind: torch.linalg.svdvals(matrices).log() for kind, matrices in linear.items()}
    assert stretches["rotation"].abs().max() < 1e-5 and (linear["rotation"].det() > 0).all()
    assert linear["rotation"].mean(0).abs().max() < 0.06  # no direction is favoured
    assert (stretches["uniaxial scale"].abs() > 1e-6).sum(1).max() == 1
    assert stretches["isotropic scale"].std(1).max() < 1e-6
    for kind in ("uniaxial scale", "isotropic scale", "affine"):
        assert stretches[kind].abs().max().item() == pytest.approx(math.log(1.25), abs=0.01)
    assert [kind for kind in maps if maps[kind][:, :ndim, ndim].any()] == ["translation", "affine"]


def test_only_the_steerable_backbone_is_exact_at_quarter_turns():
    backbone, x = models.create("small"), torch.rand(2, 1, 8, 8)
    backbone.body[0].eval()
    ours, plain = (invariance_errors(net, x, 4) for net in (backbone, models.plain(backbone)))
    assert max(ours.by_angle.values()) < 1e-5 < 1e-3 < plain.by_angle[90]
    assert backbone.training and not backbone.body[0].training
    assert ours == invariance_errors(backbone, x, 4) != invariance_errors(backbone, x, 4, seed=1)
