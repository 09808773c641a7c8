"""Training steps on a GPU, in which the host does next to nothing.

One graph gathers the batch, augments it, runs the model forward and backward, and updates the
weights. With several processes there are two, and the gradients are averaged between them.
"""

import gc
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn

from sanain_fast._torch_private import foreach_copy_
from sanain_fast.data.dataset import Indices, Split
from sanain_fast.training.replay import Replay
from sanain_fast.training.resident import Resident
from sanain_fast.training.world import World


class GpuSteps:
    """
    Args:
        differentiate: leaves a batch's gradients in the parameters of `objective`.
        update: steps the optimiser, at a share of its highest rate.
        capturable: whether to try a graph.
    """

    def __init__(
        self,
        objective: nn.Module,
        differentiate: Callable[[Tensor, Tensor], None],
        update: Callable[[Tensor], None],
        world: World,
        workers: int | None,
        capturable: bool,
    ) -> None:
        gc.collect()  # an earlier fold's or trial's graphs and data still take up the device
        self.objective, self.differentiate, self.update = objective, differentiate, update
        self.world, self.workers, self.capturable = world, workers, capturable
        self.split: Split | None = None  # the one that the graph reads
        self.bucket = torch.empty(0)  # all the gradients, with several processes
        self.gradients: dict[Tensor, Tensor] = {}  # each parameter's part of it
        self.forget()

    def forget(self) -> None:
        """Capture anew, since the model now runs other ops."""
        alone = self.world.size == 1
        works: list[Callable[..., None]]
        works = [self._whole_step] if alone else [self._into_bucket, self._from_bucket]
        self.parts = [Replay(work, self.world.device, self._notify) for work in works]
        for part in self.parts:
            part.capturable = self.capturable

    def _notify(self, reason: str) -> None:
        if self.capturable:
            self.world.warn(f"the training step is slower without a CUDA graph, but {reason}")
        self.capturable = False

    def supply(
        self, split: Split, order: Sequence[Indices], key: tuple[int, ...]
    ) -> Iterator[Sequence[Tensor]]:
        """Yield what each step must be given: where its batch lies, or else the batch."""
        if split is not self.split:
            self.split = split
            self.forget()
        if isinstance(self.split, Resident):
            store = self.split.store
            return ([store.places(indices, key)] for indices in order)
        return split.batches(order, self.world.device, key, self.workers)

    def __call__(self, given: Sequence[Tensor], factor: float) -> None:
        share = torch.tensor(factor, dtype=torch.float32)
        if self.world.size == 1:
            self.parts[0](share, *given)
        else:
            self.parts[0](*given)
            self.world.add_up(self.bucket)
            self.parts[1](share)

    def _gradients(self, *given: Tensor) -> None:
        batch = self.split.store.gather(*given) if isinstance(self.split, Resident) else given
        self.differentiate(*batch)

    def _whole_step(self, factor: Tensor, *given: Tensor) -> None:
        self._gradients(*given)
        self.update(factor)

    def _into_bucket(self, *given: Tensor) -> None:
        self._gradients(*given)
        if not self.gradients:
            trained = [each for each in self.objective.parameters() if each.grad is not None]
            sizes = [each.numel() for each in trained]
            self.bucket = trained[0].new_empty(sum(sizes))
            for parameter, part in zip(trained, self.bucket.split(sizes), strict=True):
                self.gradients[parameter] = part.as_strided(parameter.shape, parameter.stride())
        found = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.gradients]
        foreach_copy_(list(self.gradients.values()), found)
        self.bucket /= self.world.size

    def _from_bucket(self, factor: Tensor) -> None:
        for parameter, gradient in self.gradients.items():
            parameter.grad = gradient
        self.update(factor)
