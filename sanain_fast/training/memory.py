"""How much memory a training step takes, and how many samples may pass at once."""

import torch
from torch import Tensor, nn
from torch.multiprocessing.reductions import StorageWeakRef

from sanain_fast.ops.core.backends import use_backend
from sanain_fast.runs.run_folder import Config
from sanain_fast.training.world import World

GIB = 2**30
LIMIT = 4 * GIB  # for the activations of one pass, forward and backward
_FEWEST = 4  # samples for batch norm. Given one, it removes what tells the samples apart.
_IN_FLIGHT = 2  # the gradients of a layer's input and output


def _pass_bytes(model: nn.Module, x: Tensor) -> int:
    """Count what autograd would keep, without keeping it."""
    kept: dict[StorageWeakRef, int] = {}

    def count(tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        kept[StorageWeakRef(storage)] = storage.nbytes()

    with torch.autograd.graph.saved_tensors_hooks(count, torch.as_tensor):
        model(x)
    return sum(kept.values()) + _IN_FLIGHT * max(kept.values())


def sample_bytes(model: nn.Module, shape: tuple[int, ...]) -> int:
    """Return what each sample adds to a pass through `model`, which is put in eval mode.

    The count is made on the CPU, so that a run's settings do not depend on its device.
    """
    with use_backend("auto"):
        one, two = (_pass_bytes(model.eval(), torch.zeros(count, *shape)) for count in (1, 2))
    return max(two - one, 1)


def micro_batch(config: Config, world: World, sizes_chosen: bool) -> int:
    """Return a new run's `micro_batch`, and warn if a pass is too large or too small.

    Unless the user or a recipe chose the sizes, a batch is cut into parts that fit the limit.
    """
    settings, model = config.settings, config.method().model
    each, most = sample_bytes(model, config.preprocessing.shape), settings.micro_batch
    normed = any(hasattr(layer, "running_var") for layer in model.modules())
    fewest = _FEWEST if normed and not config.task.dense else 1  # a patch has many targets
    fitting = max(fewest, LIMIT // each)
    batch = min(settings.batch_size, config.samples["train"] * config.task.draws) // world.size
    if batch > fitting and not sizes_chosen:
        most = fitting
    at_once = min(batch, most or batch)
    # On the CPU, the system may end the process without a word.
    if at_once * each > LIMIT and world.device.type == "cpu":
        size = "--patch" if config.task.dense else "--size"
        cure = f"--micro-batch {fitting} or " * (at_once > fitting) + f"a lower {size}"
        world.warn(
            f"{at_once} samples at once take up to {at_once * each / GIB:.1f} GiB; "
            f"if that is too much, give {cure}"
        )
    if sizes_chosen and 0 < at_once * (world.size if settings.sync_norm else 1) < fewest:
        world.warn(
            f"batch norm learns badly from {at_once} at once; "
            f"give a --batch-size and any --micro-batch that pass at least {fewest}"
        )
    return most
