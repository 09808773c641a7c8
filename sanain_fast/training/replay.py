"""A part of the training step, replayed as a CUDA graph."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor

from sanain_fast.ops.core import capture

# The first calls try the kernels, fill caches and make the optimiser's state. A capture cannot.
_EAGER_CALLS = 3


class Replay:
    """Calls `work` on copies of its arguments, which must have the same shapes each time.

    `work` has no result: it changes tensors in place. If a graph cannot stand for it, `notify`
    gets the reason, and it stays eager.
    """

    def __init__(
        self, work: Callable[..., None], device: torch.device, notify: Callable[[str], None]
    ) -> None:
        self.work, self.device, self.notify = work, device, notify
        self.arguments: list[Tensor] = []
        self.graph: torch.cuda.CUDAGraph | None = None
        self.calls, self.capturable = 0, True

    def __call__(self, *given: Tensor) -> None:
        self.arguments = self.arguments or [torch.empty_like(x, device=self.device) for x in given]
        for own, x in zip(self.arguments, given, strict=True):
            own.copy_(x.pin_memory() if x.is_cpu else x, non_blocking=True)
        self.calls += 1
        if self.capturable and self.calls == _EAGER_CALLS + 1:
            try:
                self.graph, _ = capture.captured(self._work, self.device)
            except capture.NotCapturable as error:
                self._give_up(str(error))
        if self.graph is not None:
            self.graph.replay()
        elif not self.capturable:
            self._work()
        else:
            with capture.on_side_stream(self.device):
                _, obstacle = capture.observed(self._work)
            if obstacle and self.calls == _EAGER_CALLS:
                self._give_up(obstacle)

    def warmed_up(self) -> Self:
        """Call work that takes no arguments until the next call will be captured."""
        for _ in range(_EAGER_CALLS):
            self()
        return self

    def _work(self) -> None:
        self.work(*self.arguments)

    def _give_up(self, reason: str) -> None:
        self.capturable = False
        self.notify(reason)
