"""The features from which a model's last layer takes its answer."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from sanain_fast.nn import SANAIN, InvariantPool
from sanain_fast.nn.backbone import Backbone
from sanain_fast.nn.pose_head import PoseHead


class EmbeddingReader:
    """They are averaged over space, the copies and any mirror image. Of a field, each pixel gives
    its largest value over the orientations, so they are invariant even if the pose is learned."""

    def __init__(self, model: nn.Module) -> None:
        model = model.backbone if isinstance(model, SANAIN) else model  # without a frame's head
        self._seen: list[Tensor] = []
        self._pool: nn.Module = nn.Identity()
        backbones = [each for each in model.modules() if isinstance(each, Backbone)]
        self._before_head = len(backbones) == 1
        if self._before_head:
            self._layer: nn.Module = backbones[0].body
            if isinstance(head := backbones[0].classifier, PoseHead):
                self._pool = InvariantPool(head.evidence.in_type)
        elif linear := [each for each in model.modules() if isinstance(each, nn.Linear)]:
            self._layer = linear[-1]
        else:
            raise ValueError(
                "--embeddings needs a model that ends in a linear layer or a pose head"
            )

    def _take(self, _: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        features = self._pool(output) if self._before_head else inputs[0]
        self._seen.append(features.reshape(*features.shape[:2], -1).float().mean(2))

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Watch one call of the model."""
        self._seen.clear()
        with self._layer.register_forward_hook(self._take):
            yield

    def embeddings(self, batch: int) -> Tensor:
        """Return that call's, as [batch, features]."""
        return torch.cat(self._seen).unflatten(0, (-1, batch)).mean(0)
