"""The methods that the paper compares SANAIN with."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sanain_fast import models
from sanain_fast.models.affine import generators, warped_copies
from sanain_fast.papers import lila
from sanain_fast.papers.augerino import Augerino
from sanain_fast.papers.average import AffineAverage
from sanain_fast.runs.methods import Batches, Method


class _OnPlainCNN(Method):
    capturable = False  # their steps have not been checked as graphs

    def cnn(self, batch_norm: bool = True) -> nn.Module:
        if self.settings.fusion or self.settings.backbone == "net-k" or self.settings.pretrained:
            raise ValueError(
                "--fusion and --backbone net-k or timm need --method sanain or backbone"
            )
        return models.plain(self.backbone(), batch_norm)


class AugmentedCNN(_OnPlainCNN):
    """Each training sample gets one affine map from a fixed range."""

    uses = ("init_range", "max_rotation", "mirrors", "label_smoothing")

    def build(self) -> nn.Module:
        limits = {
            "translation": 0.2,  # a tenth of the longest side
            "rotation": math.radians(self.settings.max_rotation),
            "scale": math.log(self.settings.init_range),
            "shear": 0.1,
        }
        basis = generators(len(self.shape) - 1, traceless=False)
        scaled = [limits[name.split("_")[0]] * generator for name, generator in basis.items()]
        self.basis: Tensor = nn.Buffer(torch.stack(scaled), persistent=False)
        return self.finished(self.cnn())

    def augmented(self, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        eps = self.basis.new_empty(1, len(x), len(self.basis)).uniform_(-1, 1)
        move = partial(warped_copies, coefficients=eps, basis=self.basis)
        return move(x), self.task.moved(target, move)


class _Averaged(_OnPlainCNN):
    model: AffineAverage

    def cnn(self, batch_norm: bool = True) -> nn.Module:
        if not self.task.loss_is_cross_entropy:
            settings = self.settings
            raise ValueError(f"--method {settings.method} cannot learn --task {settings.task}")
        return super().cnn(batch_norm)

    def forward(self, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(x, target)
        return output.loss, output.logits

    def learned(self) -> dict[str, float]:
        return self.model.ranges


class ReleasedAugerino(_Averaged):
    defaults: ClassVar[Mapping[str, Any]] = {"copies": 4, "range_weight": 0.01}
    uses = ("copies", "fixed_range", "range_weight")
    undecayed = ("raw_width",)
    form = "released"

    def build(self) -> nn.Module:
        settings, axes = self.settings, len(self.shape) - 1
        model = Augerino(self.cnn(), settings.copies, self.form, axes, settings.range_weight)
        model.raw_width.requires_grad_(not settings.fixed_range)
        return model


class AveragedAugerino(ReleasedAugerino):
    defaults: ClassVar[Mapping[str, Any]] = {"copies": 31, "range_weight": 0.01}
    form = "averaged"


@dataclass(frozen=True)
class _Repeatable:
    batches: Batches

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return iter(self.batches())


class Lila(_Averaged):
    model: lila.Lila
    defaults: ClassVar[Mapping[str, Any]] = {"copies": 31, "weight_decay": 0.0}  # it has a prior
    uses = ("copies", "burn_in", "tune_samples")

    def build(self) -> nn.Module:
        if self.settings.backbone == "imagenet":
            raise ValueError("--method lila is intractable on the backbone imagenet; take another")
        cnn = self.cnn(batch_norm=False)
        return lila.Lila(cnn, self.samples, self.settings.copies, len(self.shape) - 1)

    def after_epoch(self, epoch: int, batches: Batches) -> None:
        if epoch > self.settings.burn_in:
            self.model.tune(_Repeatable(batches))
