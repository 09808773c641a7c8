"""Stands in for NCCL, with gloo on the same memory. A collective cannot be captured."""

from functools import partial

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import _create_work_from_future

from tests.rehearsal.pretend import gpu
from tests.rehearsal.pretend.library import native


def _on_host(tensors):
    if isinstance(tensors, list):
        return [_on_host(each) for each in tensors]
    return gpu.ops.on_host(tensors.detach()) if tensors.is_cuda else tensors


class _Group(dist.ProcessGroup):
    def __init__(self, store, rank, size, timeout):
        super().__init__(rank, size)
        self.gloo = dist.ProcessGroupGloo(store, rank, size, timeout)

    def getBackendName(self):
        return "pretend"

    def _run(self, name, *arguments, opts=None):
        if gpu.state.graph is not None:
            raise RuntimeError("this rehearsal cannot capture a collective")
        given = [_on_host(each) if isinstance(each, list) else each for each in arguments]
        with gpu.device_time():
            getattr(self.gloo, name)(*given, *[opts] * (opts is not None)).wait()
        gpu.ops.count_launch(name, native.device(), 0)
        done = torch.futures.Future()
        done.set_result(arguments[0] if arguments else [])
        return _create_work_from_future(done)

    def allreduce(self, *arguments, **options):
        return self._run("allreduce", *arguments, **options)

    def allgather(self, *arguments, **options):
        return self._run("allgather", *arguments, **options)

    def broadcast(self, *arguments, **options):
        return self._run("broadcast", *arguments, **options)


def _init_process_group(usual, backend, **options):
    usual("pretend" if backend == "nccl" else backend, **options)


def install():
    dist.Logger.set_runtime_stats_and_log = lambda logger: None  # it needs CUDA's timer
    dist.Backend.register_backend("pretend", _Group, devices=["cpu", "cuda"])
    dist.init_process_group = partial(_init_process_group, dist.init_process_group)
