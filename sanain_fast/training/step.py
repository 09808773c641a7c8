"""The forward and backward pass of one training step."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

Score = Callable[[Tensor, Tensor], Tensor]  # of a batch's outputs and target

# Loss scaling starts low and grows soon, since a run may have few steps to lose to overflows.
_FIRST_SCALE, _STEPS_TO_DOUBLE = 2.0**12, 200


def type_for(precision: str | None, device: torch.device) -> torch.dtype:
    """Return the type that `--precision` names, or the fastest one on this device."""
    lacks_bfloat16 = device.type == "cuda" and not torch.cuda.is_bf16_supported(False)
    if precision == "bfloat16" and lacks_bfloat16:
        raise ValueError("--precision bfloat16: this GPU lacks that type; give float16 or float32")
    if precision is None and device.type == "cuda":
        return torch.float16 if lacks_bfloat16 else torch.bfloat16
    return getattr(torch, precision or "float32")


def parts(x: Tensor, target: Tensor, most: int) -> list[tuple[Tensor, Tensor]]:
    """Divide a batch evenly into parts of at most `most` samples, unless that is 0."""
    count = math.ceil(len(x) / most) if most else 1
    return list(zip(x.tensor_split(count), target.tensor_split(count), strict=True))


class Step:
    """Leaves the gradients in the parameters and returns [loss, score, weight], without waiting.

    The weight is the share of the batch that has a score, and the score is multiplied by it. So
    the sums over many steps give a mean that leaves out, say, the batches without any object.

    In float16 the gradients are multiplied by the scale of `scaler`, which must step the optimiser.
    With `micro_batch`, the gradients of parts of at most that size add up, and each part has its
    own norm statistics.
    """

    def __init__(
        self,
        objective: nn.Module,
        score: Score,
        device: torch.device,
        micro_batch: int = 0,
        precision: str | None = None,
    ) -> None:
        self.objective, self.score, self.micro_batch = objective, score, micro_batch
        self.parameters = list(objective.parameters())
        self.device, self.dtype = device, type_for(precision, device)
        self.scaler = torch.amp.GradScaler(
            device.type,
            _FIRST_SCALE,
            growth_interval=_STEPS_TO_DOUBLE,
            enabled=self.dtype == torch.float16,
        )

    def precision(self) -> torch.autocast:
        lowered = self.dtype != torch.float32
        return torch.autocast(
            self.device.type, self.dtype if lowered else None, lowered, cache_enabled=False
        )

    def __call__(self, x: Tensor, target: Tensor) -> Tensor:
        for parameter in self.parameters:  # `zero_grad` would search every module for them
            parameter.grad = None
        if not 0 < self.micro_batch < len(x):
            return self._pass(x, target)
        each = parts(x, target, self.micro_batch)
        return torch.stack([self._pass(*part, len(part[0]) / len(x)) for part in each]).sum(0)

    def _pass(self, x: Tensor, target: Tensor, share: float = 1) -> Tensor:
        with self.precision():
            loss, outputs = self.objective(x, target)
        self.scaler.scale(loss if share == 1 else share * loss).backward()
        score = self.score(outputs.detach(), target).float()
        found = torch.stack([loss.detach().float(), score.nansum(), score == score])
        return found if share == 1 else share * found
