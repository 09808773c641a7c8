"""How a setting reaches a checkpoint's recomputation.

`torch.utils.checkpoint` restores autocast and the random state, and offers no way to add to them
from outside. So the checkpoints that are running are found on the call stack.
"""

import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch.utils.checkpoint import CheckpointFunction, checkpoint

_REENTRANT = CheckpointFunction.forward.__code__
_PLAIN = inspect.unwrap(checkpoint).__code__


class Checkpoint(NamedTuple):
    record: Any  # torch's own
    attribute: str  # where that keeps the function to run again

    def wrap_once(self, decorator: Callable[[Any], Any]) -> None:
        if not hasattr(self.record, "_sanain_wrapped"):
            self.record._sanain_wrapped = True
            setattr(self.record, self.attribute, decorator(getattr(self.record, self.attribute)))


def running_checkpoints() -> Iterator[Checkpoint]:
    """Yield those whose forward pass the caller is part of."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code is _REENTRANT:
            yield Checkpoint(frame.f_locals["ctx"], "run_function")
        elif frame.f_code is _PLAIN and (generator := frame.f_locals.get("gen")):
            yield Checkpoint(generator.gi_frame.f_locals["new_frame"], "recompute_fn")
