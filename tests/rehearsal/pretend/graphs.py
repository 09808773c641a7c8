"""CUDA graphs. A replay raises if memory that the graph needs has been freed."""

from contextlib import contextmanager
from itertools import count

import torch

from tests.rehearsal.pretend import gpu
from tests.rehearsal.pretend.library import native

_IDS = count(1)


def graph_pool_handle():
    return 0, next(_IDS)


class CUDAGraph:
    """torch's operators are recorded in C++. Other work is kept here, with its place among them."""

    def __init__(self):
        self.id, self.work = None, []

    def capture_begin(self, pool=None, capture_error_mode="global"):
        self.handle, self.stream = pool or graph_pool_handle(), native.stream(native.device())
        gpu.ops.begin_capture(number := next(_IDS), self.handle[1])
        self.id, gpu.state.graph = number, self

    def add(self, work, ranges):
        for addresses in ranges:
            native.need(addresses.start)
        self.work.append((native.recorded_calls(), work))

    def capture_end(self):
        self.add(lambda: None, [])
        gpu.state.graph = None
        gpu.ops.end_capture(self.id)

    def replay(self):
        with gpu.device_time():
            if gpu.state.graph is not None:
                raise RuntimeError("a graph cannot be replayed during a capture")
            gpu.ops.check_memory(self.id)
            gpu.ops.count_launch("graph", native.device(), 0)
            done = 0
            for place, work in self.work:
                gpu.ops.replay(self.id, done, place)
                work()
                done = place

    def pool(self):
        return self.handle

    def __del__(self, forget=gpu.ops.forget):
        if self.id is not None:
            forget(self.id)


@contextmanager
def graph(cuda_graph, pool=None, stream=None, capture_error_mode="global"):
    torch.cuda.synchronize()
    with torch.cuda.stream(stream or torch.cuda.Stream()):
        cuda_graph.capture_begin(pool)
        try:
            yield
        finally:
            cuda_graph.capture_end()
