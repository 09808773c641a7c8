"""The statistics that a trained model's batch norms keep."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from sanain_fast._torch_private import BatchNorm

_REACH = 5  # median absolute deviations, or about 3.4 standard deviations


def _steady_mean(values: list[Tensor]) -> Tensor:
    """Average over the batches, after pulling in those that lie far from the rest."""
    stacked = torch.stack(values)
    middle = stacked.quantile(0.5, 0)
    reach = _REACH * (stacked - middle).abs().quantile(0.5, 0)
    return stacked.clamp(middle - reach, middle + reach).mean(0)


def _norms(model: nn.Module) -> list[BatchNorm]:
    return [m for m in model.modules() if isinstance(m, BatchNorm) and m.track_running_stats]


def fix(model: nn.Module) -> None:
    """Make the norms use the statistics that they keep, until the next `train()`."""
    for norm in _norms(model):
        norm.eval()


@torch.no_grad()
def measure(model: nn.Module, batches: Iterable[Tensor]) -> None:
    """Give each norm the statistics that a usual batch has under the present weights.

    A running average lags behind the weights, and takes hundreds of steps to forget its start at 1
    if the true variance is tiny, as that of dim images is. A plain mean over the batches would be
    ruled by one very bright sample, which most training steps never saw.
    """
    norms = _norms(model)
    if not norms:
        return
    buffers = [each for norm in norms for each in (norm.running_mean, norm.running_var)]
    kept = [buffer for buffer in buffers if buffer is not None]
    seen: list[list[Tensor]] = [[] for _ in kept]
    momenta, was_training = [norm.momentum for norm in norms], model.training
    model.train()
    for norm in norms:
        norm.momentum = None
    for x in batches:
        for norm in norms:
            norm.reset_running_stats()
        model(x)
        for buffer, values in zip(kept, seen, strict=True):
            values.append(buffer.clone())
    for buffer, values in zip(kept, seen, strict=True):
        buffer.copy_(_steady_mean(values))
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
    model.train(was_training)
