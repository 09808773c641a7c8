"""One epoch of training, and the scoring of a split.

Every random number is a function of the seed, the epoch and the sample or the process. That is
all the random state there is, so a resumed run repeats an unbroken one.

A sweep goes once through the data. A pass takes a batch, or a part of one, through the model.
"""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from sanain_fast._torch_private import foreach_lerp_
from sanain_fast.data.dataset import Indices, Split, cut
from sanain_fast.evaluation.embeddings import EmbeddingReader
from sanain_fast.models.zoomed import zoomed_at_random
from sanain_fast.nn import SANAIN
from sanain_fast.ops.core import backends
from sanain_fast.runs.methods import Method
from sanain_fast.tasks.task import Labels
from sanain_fast.training import norms, optimizers, pace
from sanain_fast.training.augment import Augmentation
from sanain_fast.training.gpu_steps import GpuSteps
from sanain_fast.training.guessing import Guesses
from sanain_fast.training.known_frames import KnownFrames
from sanain_fast.training.resident import Resident, in_memory, kept_on
from sanain_fast.training.step import Step, parts
from sanain_fast.training.world import World

_GPU_STEPS_BETWEEN_READS = 50  # reading the loss makes the host wait
# Without a GPU, so many batches are built and augmented together, if they hold at most so many
# values. Each call then has work for every core, and its cost in Python is shared.
_BATCHES_TOGETHER, _VALUES_TOGETHER = 16, 2**20
_NORM_SHARE, _NORM_SAMPLES = 0.25, (128, 512)  # of an epoch, within these bounds
_FIXED_NORMS_AFTER = 0.6  # of the epochs


def seed_torch(*key: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(key).generate_state(1)[0]))


class Trainer:
    """Trains `method` or, given a `part` that shares some of its weights, those alone.

    With `guesses`, an epoch must be given their split.
    """

    def __init__(
        self,
        method: Method,
        world: World,
        workers: int | None,
        guesses: Guesses | None = None,
        part: Method | None = None,
    ) -> None:
        self.guesses = guesses
        self.method, self.world, self.workers = method, world, workers
        self.settings, self.task = method.settings, method.task
        balanced = self.settings.per_class * len(self.task.names)
        self.labelled_draws = balanced or method.samples * self.task.draws
        self.epoch_size = self.labelled_draws + (guesses.per_epoch if guesses else 0)
        self.batch_size = min(self.settings.batch_size, self.epoch_size) // world.size
        if self.batch_size == 0 or self.settings.batch_size % world.size:
            raise ValueError(
                f"{world.size} processes cannot share batches of {self.settings.batch_size} evenly "
                f"from {method.samples} samples; change --batch-size"
            )
        self.steps_per_epoch = self.epoch_size // (self.batch_size * world.size)
        on_gpu = world.device.type == "cuda"
        self.optimizer = optimizers.create(method, world.device)
        objective: torch.nn.Module = part or method
        self.gpu: GpuSteps | None = None
        if on_gpu:
            world.agree(method)
            # Norms that span the processes talk to each other in the middle of a pass.
            capturable = method.capturable and not (self.settings.sync_norm and world.size > 1)
            self.gpu = GpuSteps(
                objective,
                lambda *batch: self._differentiate(*self._augmented(*batch)),
                self._update,
                world,
                workers,
                capturable,
            )
        else:
            objective = world.wrap(objective)
        options = self.settings.micro_batch, self.settings.precision
        self.step = Step(objective, self.task.batch_score, world.device, *options)
        self.totals = torch.zeros(3, device=world.device)  # of the epoch's steps so far
        self.scored: list[Split] = []
        self.kept: list[tuple[Split, Split]] = []
        self.known: KnownFrames | None = None
        self.pass_size = min(self.batch_size, self.settings.micro_batch or self.batch_size)
        if self.settings.sync_norm and world.size > 1:
            # After wrapping, since DistributedDataParallel refuses these layers on a CPU. The
            # parameters and buffers stay the same objects.
            torch.nn.SyncBatchNorm.convert_sync_batchnorm(method)
        values = self.batch_size * math.prod(method.shape)
        self.together = min(max(_VALUES_TOGETHER // values, 1), _BATCHES_TOGETHER)
        self.read_every = _GPU_STEPS_BETWEEN_READS if on_gpu else self.together
        self.augmentation = Augmentation(self.settings, method.shape, world.device)
        self.means: list[Tensor] = []  # of the parameters over the last epoch, with `average`
        self.calls: Collection[tuple[str, str]] = ()  # (op, backend) of a training step
        self.stepping = 0.0  # the seconds that its steps took

    def _order(self, key: tuple[int, ...], labels: Labels) -> list[Indices]:
        """Return this process's part of each batch. Samples short of a full batch sit out."""
        rng = np.random.default_rng(key)
        samples = self.method.samples
        shuffled = rng.permutation(samples * self.task.draws)
        if power := 1 if self.settings.per_class else self.settings.balance:
            strata = self.task.strata(labels[:samples])
            weights = 1 / np.bincount(strata)[strata] ** power
            shuffled = rng.choice(len(strata), self.labelled_draws, p=weights / weights.sum())
            if self.task.dense:  # an index that has counted round gives another patch
                shuffled += samples * np.arange(len(shuffled))
        if self.guesses:
            shuffled = self.guesses.mixed(shuffled, rng)
        shape = (self.steps_per_epoch, self.world.size, self.batch_size)
        return list(shuffled[: math.prod(shape)].reshape(shape)[:, self.world.rank])

    def _tuning_order(self, epoch: int) -> list[Indices]:
        chosen = np.arange(self.method.samples)
        if count := self.settings.tune_samples:
            chosen = np.random.default_rng([self.settings.seed, epoch, 1]).permutation(chosen)
            chosen = chosen[:count]
        return cut(chosen, self.pass_size)

    def _sweeps(
        self, epoch: int, split: Split, steps: int
    ) -> Iterator[tuple[list[Indices], tuple[int, ...]]]:
        """Yield the order and the key of each sweep that so many steps take."""
        for first in range(0, steps, self.steps_per_epoch):
            key = (self.settings.seed, epoch, *[2, first] * bool(first))
            yield self._order(key, split.labels)[: steps - first], key

    def _inputs(self, split: Split) -> Split:
        """Return what the trained part of the model is given of a split."""
        return split

    def _resident(self, split: Split) -> Split:
        """Return the split as it is kept on the GPU or in memory, if it can be."""
        for given, kept in self.kept:
            if given is split:
                return kept
        if self.gpu:
            kept = kept_on(self.world.device, split, self.workers)
        else:
            kept = split if self.workers else in_memory(split)
        self.kept.append((split, kept))
        return kept

    def _batches(self, epoch: int, split: Split, steps: int) -> Iterator[tuple[Tensor, Tensor]]:
        split = self._resident(split)
        for order, key in self._sweeps(epoch, split, steps):
            yield from split.batches(order, self.world.device, key, self.workers)

    def _supply(self, epoch: int, split: Split, steps: int) -> Iterator[Sequence[Tensor]]:
        """Yield what each step is given. Without a GPU, that is an augmented batch."""
        split = self._resident(split)
        for order, key in self._sweeps(epoch, split, steps):
            if self.gpu:
                yield from self.gpu.supply(split, order, key)
            elif known := self._known_frames(split, steps):
                yield from known.along_with(order, self._augmented_batches(split, order, key))
            else:
                yield from self._augmented_batches(split, order, key)

    def _augmented_batches(
        self, split: Split, order: list[Indices], key: tuple[int, ...]
    ) -> Iterator[Sequence[Tensor]]:
        size = self.batch_size
        groups = cut(np.concatenate(order), self.together * size)
        for group in split.batches(groups, self.world.device, key, self.workers):
            x, target = self._augmented(*group)
            yield from zip(x.split(size), target.split(size), strict=True)

    def _known_frames(self, split: Split, steps: int) -> KnownFrames | None:
        """Return them if whole batches reach a frame, and the same samples do so more than once."""
        model, size = self.method.model, self.batch_size
        if not isinstance(model, SANAIN) or model.frame is None or self.pass_size < size:
            return None
        if split.transform or split.streams or self.world.device.type != "cpu":
            return None
        if self.known is None or self.known.split is not split:
            again = self.settings.epochs * steps * size > len(split)
            self.known = KnownFrames(model.frame, split, size) if again else None
        return self.known

    def _differentiate(self, x: Tensor, target: Tensor) -> None:
        with backends.record() as calls:
            self.totals += self.step(x, target)
        self.calls = calls

    def _update(self, factor: float | Tensor) -> None:
        for group in self.optimizer.param_groups:
            group["lr"] = factor * group["peak_lr"]
        if self.world.device.type == "cpu" and not self.step.scaler.is_enabled():
            optimizers.step_on_cpu(self.optimizer)
        else:
            self.step.scaler.step(self.optimizer)
            self.step.scaler.update()

    def _augmented(self, x: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        return self.augmentation(x, target, self.task)

    def _measure_norms(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Measure on whole samples that were at most zoomed, as those to be predicted are."""
        size = self.settings.micro_batch
        augmented = torch.autocast(self.world.device.type, enabled=False)(self.method.augmented)
        inputs = (augmented(*part)[0] for batch in batches for part in parts(*batch, size))
        zoom, fill = self.method.zoom, self.settings.fill
        norms.measure(self.method.model, (zoomed_at_random(x, zoom, fill) for x in inputs))

    def _has_fixed_norms(self, epoch: int) -> bool:
        """Say whether this epoch trains with the statistics that predictions use.

        Each batch's own statistics move its outputs a little. That blurs a number, such as an area,
        which the last epochs then learn exactly. It needs a rate that has fallen.
        """
        late = epoch > math.ceil(_FIXED_NORMS_AFTER * self.settings.epochs)
        return late and self.task.targets == "numbers" and self.settings.schedule == "cosine"

    def epoch(
        self, epoch: int, split: Split, bar: "tqdm[NoReturn]", steps: int | None = None
    ) -> dict[str, float]:
        """Train for the epoch of this number, counted from 1, and return its means."""
        world, key, start = self.world, (self.settings.seed, epoch), pace.clock()
        steps = steps or self.steps_per_epoch
        seed_torch(*key, world.rank + 1)
        self.method.train()
        fixed = self._has_fixed_norms(epoch)
        if fixed:
            norms.fix(self.method.model)
            if self.gpu and not self._has_fixed_norms(epoch - 1):
                self.gpu.forget()
        self.totals.zero_()
        inputs = self._inputs(split)
        if self.guesses and isinstance(kept := self._resident(inputs), Resident):
            kept.store.relabel(inputs.labels)  # where the graph reads them
        for done, given in enumerate(self._supply(epoch, inputs, steps), 1):
            factor = optimizers.rate_factor(self.settings, (epoch - 1) * steps + done - 1, steps)
            if self.gpu:
                self.gpu(given, factor)
            else:
                self._differentiate(*given)
                self._update(factor)
            if self.settings.average:
                self._add_to_means(done)
            if done % self.read_every == 0 or done == steps:
                loss, score, weight = (world.sum(self.totals) / (done * world.size)).tolist()
                if not math.isfinite(loss):
                    raise FloatingPointError(f"the loss became {loss} in epoch {epoch}")
                bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
            bar.update(self.steps_per_epoch / steps)
        self.stepping = pace.clock() - start
        tuning = partial(split.batches, device=world.device, key=key, workers=self.workers)
        self.method.after_epoch(epoch, lambda: tuning(self._tuning_order(epoch)))
        samples = np.clip(_NORM_SHARE * self.epoch_size, *np.divide(_NORM_SAMPLES, self.task.worth))
        count = min(
            math.ceil(samples / (self.batch_size * world.size)), self.steps_per_epoch, steps
        )
        if not fixed:
            with self.averaged(), self.step.precision():
                self._measure_norms(self._batches(0, inputs, count))  # the same after each epoch
        world.agree(self.method)
        rate = factor * self.settings.learning_rate
        means = {"learning_rate": rate, "train_loss": loss}
        if weight:
            means[f"train_{self.task.measure.key}"] = score / weight
        return means

    def _add_to_means(self, count: int) -> None:
        weights = [parameter.detach() for parameter in self.method.model.parameters()]
        if count == 1:
            self.means = [weight.clone() for weight in weights]
        foreach_lerp_(self.means, weights, 1 / count)

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """With `average`, give the model the means of the last epoch's weights for a while."""

        def swap() -> None:
            for parameter, mean in zip(self.method.model.parameters(), self.means, strict=False):
                held = parameter.detach().clone()
                parameter.detach().copy_(mean)
                mean.copy_(held)

        swap()
        try:
            yield
        finally:
            swap()

    def _share(self, split: Split, some: Indices | None = None) -> list[Indices]:
        """Return the batches in which this process goes through its part of a split."""
        shares = np.array_split(np.arange(len(split)) if some is None else some, self.world.size)
        return cut(shares[self.world.rank], self.pass_size)

    @torch.no_grad()
    def described(self, split: Split, some: Indices) -> tuple[Tensor, Tensor]:
        """Return the outputs and the invariant features of `some` training samples."""
        world, model = self.world, self.method.model.eval()
        reader, rows = EmbeddingReader(model), [torch.empty(0)]
        seed_torch(self.settings.seed)
        split = self._resident(split)
        for x, _ in split.batches(self._share(split, some), world.device, workers=self.workers):
            with reader.watching():
                outputs = model(x).float()
            rows.append(torch.cat([outputs, reader.embeddings(len(x))], 1).cpu())
        whole = torch.cat(world.gather(torch.cat(rows)))
        return whole[:, : self.task.outputs], whole[:, self.task.outputs :]

    def outputs(self, split: Split) -> Tensor:
        """Return what the task keeps of every sample's outputs, each computed by one process."""
        world, order = self.world, self._share(split)
        seed_torch(self.settings.seed)  # for methods that draw in eval mode too
        if not self.task.dense:
            if any(split is each for each in self.scored):  # so it is scored after each epoch
                split = self._resident(split)
            else:
                self.scored.append(split)
        assess = partial(self.task.assess, self.method.model, split, order, world.device)
        return torch.cat(world.gather(assess(self.workers) if order else torch.empty(0)))
