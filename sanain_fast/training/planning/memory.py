"""How much memory a training step takes, and how many samples it may take at once."""

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from sanain_fast.ops.core.backends import use_backend
from sanain_fast.runs.run_folder import Config
from sanain_fast.training.world import World

GIB = 2**30
LIMIT = 4 * GIB  # for the activations of a batch or its part, forward and backward
_FEWEST = 4  # samples for batch norm. Given one, it removes what tells the samples apart.
_IN_FLIGHT = 2  # the gradients of a layer's input and output


def _kept_bytes(model: nn.Module, x: Tensor) -> int:
    """Count what autograd would keep, without keeping it."""
    kept: dict[StorageWeakRef, int] = {}

    def count(tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        kept[StorageWeakRef(storage)] = storage.nbytes()

    with torch.autograd.graph.saved_tensors_hooks(count, torch.as_tensor):
        model(x)
    return sum(kept.values()) + _IN_FLIGHT * max(kept.values())


def sample_bytes(model: nn.Module, shape: tuple[int, ...]) -> int:
    """Return what each sample adds to a step of `model`, which is put in eval mode.

    The count is made on the CPU, so that a run's settings do not depend on its device.
    """
    with use_backend("auto"):
        one, two = (_kept_bytes(model.eval(), torch.zeros(count, *shape)) for count in (1, 2))
    return max(two - one, 1)


class Memory:
    """How many samples of a run's batch are `fitting` within the limit, in one process."""

    def __init__(self, config: Config, world: World) -> None:
        self.config, self.world, model = config, world, config.method().model
        self.each = sample_bytes(model, config.preprocessing.shape)
        normed = any(hasattr(layer, "running_var") for layer in model.modules())
        self.fewest = _FEWEST if normed and not config.task.dense else 1  # a patch has many targets
        self.fitting = max(self.fewest, LIMIT // self.each)
        inputs = config.samples["train"] * config.task.draws
        self.batch = min(config.settings.batch_size, inputs) // world.size

    def warn(self, micro_batch: int) -> None:
        """Warn if too many samples are taken at once, or too few."""
        settings, world = self.config.settings, self.world
        at_once = min(self.batch, micro_batch or self.batch)
        # On the CPU, the system may end the process without a word.
        if at_once * self.each > LIMIT and world.device.type == "cpu":
            cure = "a lower --patch" if self.config.task.dense else "a lower --size"
            if at_once > self.fitting:
                cure = f"--micro-batch {self.fitting} or {cure}"
            world.warn(
                f"{at_once} samples at once take up to {at_once * self.each / GIB:.1f} GiB; "
                f"if that is too much, give {cure}"
            )
        allowed = min(settings.batch_size // world.size, micro_batch or _FEWEST)
        if 0 < allowed * (world.size if settings.sync_norm else 1) < self.fewest:
            world.warn(
                f"batch norm learns badly from {at_once} at once; "
                f"give a --batch-size and any --micro-batch that allow at least {self.fewest}"
            )
