"""`--freeze`: train a pretrained network's last layer on features that are computed once.

That layer is linear. So the mean of the features over the turns and mirror images gives the very
outputs that a prediction does, and the run's model is an ordinary one.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from tqdm import tqdm

from sanain_fast.data.dataset import Indices, Split
from sanain_fast.models import pretrained
from sanain_fast.runs.methods import Method
from sanain_fast.training.guessing import Guesses
from sanain_fast.training.loop import Trainer
from sanain_fast.training.world import World


class _LastLayer(Method):
    """The end of another method's model, which shares its weights and takes features."""

    def __init__(self, whole: Method) -> None:
        super().__init__(whole.settings, whole.shape, whole.task, whole.samples)
        self.layer = pretrained.last_layer(whole.model)
        self.model = self.task.finished(self.layer)

    def build(self) -> nn.Module:
        return nn.Identity()


class FrozenTrainer(Trainer):
    def __init__(
        self, method: Method, world: World, workers: int | None, guesses: Guesses | None = None
    ) -> None:
        self.last = _LastLayer(method).to(world.device)
        self.computed: list[tuple[Split, Split]] = []
        super().__init__(method, world, workers, guesses, self.last)

    @torch.no_grad()
    def _computed(self, split: Split) -> Tensor:
        model, world = self.method.model.eval(), self.world
        seen: list[Tensor] = []  # a batch's features, once for each of its turns and mirror images
        features, order = [torch.empty(0)], self._share(split)
        batches = split.batches(order, world.device, workers=self.workers)
        hidden = None if world.writes else True
        with (
            self.last.layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])),
            torch.autocast(world.device.type, enabled=False),
        ):
            for x, _ in tqdm(batches, "features", len(order), leave=False, disable=hidden):
                model(x)
                features.append(torch.stack(seen).mean(0).cpu())
                seen.clear()
        return torch.cat(world.gather(torch.cat(features)))

    def _inputs(self, split: Split) -> Split:
        for samples, features in self.computed:
            if samples is split:
                return features
        self.computed.append((split, Split(self._computed(split), split.labels, torch.as_tensor)))
        return self.computed[-1][1]

    def _augmented(self, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        return x, target

    def _measure_norms(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """They keep their published statistics."""

    def described(self, split: Split, some: Indices) -> tuple[Tensor, Tensor]:
        return self.outputs(split)[some], self._inputs(split).items[some]

    def outputs(self, split: Split) -> Tensor:
        features, device = self._inputs(split), self.world.device
        return self.task.assess(self.last.model, features, self.batch_size, device, 0)
