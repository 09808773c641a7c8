"""The forward and backward pass of one training step."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

Score = Callable[[Tensor, Tensor], Tensor]  # of a batch's outputs and target

_WARM_UP = 3


def parts(x: Tensor, target: Tensor, most: int) -> list[tuple[Tensor, Tensor]]:
    """Divide a batch evenly into parts of at most `most` samples, unless that is 0."""
    count = math.ceil(len(x) / most) if most else 1
    return list(zip(x.tensor_split(count), target.tensor_split(count), strict=True))


class Step:
    """Leaves the gradients in the parameters and returns [loss, score, weight], without waiting.

    The weight is the share of the batch that has a score, and the score is multiplied by it. So
    the sums over many steps give a mean that leaves out, say, the batches without any object.

    A GPU that has bfloat16 uses it, which needs no loss scaling. With `micro_batch`, the gradients
    of parts of at most that size add up, and each part has its own norm statistics.
    """

    def __init__(
        self, objective: nn.Module, score: Score, device: torch.device, micro_batch: int = 0
    ) -> None:
        self.objective, self.score, self.micro_batch = objective, score, micro_batch
        self.autocast = device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        self.device = device

    def precision(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.autocast, cache_enabled=False)

    def __call__(self, x: Tensor, target: Tensor) -> Tensor:
        self.objective.zero_grad()
        if not 0 < self.micro_batch < len(x):
            return self._pass(x, target, 1)
        each = parts(x, target, self.micro_batch)
        return torch.stack([self._pass(*part, len(part[0]) / len(x)) for part in each]).sum(0)

    def forget(self) -> None:
        """Drop whatever was kept of earlier steps, since the model now runs other ops."""

    def _pass(self, x: Tensor, target: Tensor, share: float) -> Tensor:
        with self.precision():
            loss, outputs = self.objective(x, target)
        (share * loss).backward()
        score = self.score(outputs.detach(), target).float()
        scored = ~score.isnan()
        return share * torch.stack([loss.detach().float(), score.where(scored, 0), scored.float()])


class GraphedStep(Step):
    """Replays the step as a CUDA graph. Every batch must have the same shape.

    The first steps run eagerly, on the stream that is then captured: the first call of each op
    times its kernels and fills caches, which a capture forbids. The optimiser stays outside the
    graph, so its rate can change.
    """

    def __init__(
        self, objective: nn.Module, score: Score, device: torch.device, micro_batch: int = 0
    ) -> None:
        super().__init__(objective, score, device, micro_batch)
        self.stream = torch.cuda.Stream(device)
        self.forget()

    def forget(self) -> None:
        self.eager_steps = 0
        self.graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, x: Tensor, target: Tensor) -> Tensor:
        if self.eager_steps < _WARM_UP:
            self.eager_steps += 1
            self.stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self.stream):
                result = super().__call__(x, target)
            torch.cuda.current_stream().wait_stream(self.stream)
            return result
        if self.graph is None:
            self.graph = torch.cuda.CUDAGraph()
            self.x, self.target = x.clone(), target.clone()
            # The loader's thread may pin memory meanwhile, hence "thread_local".
            with torch.cuda.graph(
                self.graph, stream=self.stream, capture_error_mode="thread_local"
            ):
                self.result = super().__call__(self.x, self.target)
            self.gradients = [(each, each.grad) for each in self.objective.parameters()]
        self.x.copy_(x)
        self.target.copy_(target)
        self.graph.replay()
        for parameter, gradient in self.gradients:  # a method may have cleared them between epochs
            parameter.grad = gradient
        return self.result
