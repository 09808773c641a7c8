"""The processes that train together: one, or those that torchrun started."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class World:
    device: torch.device
    rank: int = 0
    size: int = 1
    wrappers: list[nn.Module] = field(default_factory=list)

    @property
    def writes(self) -> bool:
        return self.rank == 0

    def say(self, line: str) -> None:
        if self.writes:
            print(line, flush=True)

    def warn(self, line: str) -> None:
        if self.writes:
            print(f"sanain-fast: warning: {line}", file=sys.stderr, flush=True)

    def wrap(self, module: nn.Module) -> nn.Module:
        if self.size == 1:
            return module
        self.wrappers.append(DistributedDataParallel(module))
        return self.wrappers[-1]

    def sum(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            tensor = tensor.clone()
            self.add_up(tensor)
        return tensor

    def add_up(self, tensor: Tensor) -> None:
        """Replace it by its sum over several processes."""
        dist.all_reduce(tensor)

    def gather(self, value: Any) -> list[Any]:
        """Return every process's `value`, by rank."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def agree(self, module: nn.Module) -> None:
        """Give every process the writer's state, whose norm statistics are the ones saved."""
        if self.size > 1:
            for tensor in module.state_dict().values():
                dist.broadcast(tensor, 0)


@contextmanager
def joined(device: torch.device) -> Iterator[World]:
    size = int(os.environ.get("WORLD_SIZE", 1))
    if device.type == "cuda":
        index = int(os.environ["LOCAL_RANK"]) if size > 1 else device.index or 0
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True  # a run has few shapes
    if size == 1:
        yield World(device)
        return
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    world = World(device, dist.get_rank(), size)
    try:
        yield world
    finally:
        # A wrapper's reducer must not be the group's last owner: it would join gloo's threads
        # while it holds the GIL, which they may need. A traceback can keep the wrapper itself.
        for wrapper in world.wrappers:
            vars(wrapper).clear()
        dist.destroy_process_group()
