"""The parts of `torch.cuda` that a CPU-only build leaves out."""

from contextlib import contextmanager
from itertools import count
from types import SimpleNamespace

import torch
from torch import Tensor

from tests.rehearsal.pretend import gpu, graphs
from tests.rehearsal.pretend.library import native

_STREAMS = count(1)


def _index(device=None):
    if isinstance(device, str | torch.device):
        device = torch.device(device).index
    return native.device() if device is None else device


class Stream:
    def __init__(self, device=None, priority=0, stream_id=None):
        self.device = torch.device("cuda", _index(device))
        self.cuda_stream = next(_STREAMS) if stream_id is None else stream_id

    def wait_stream(self, other):
        """All work is done at once."""

    def is_capturing(self):
        return gpu.state.graph is not None and gpu.state.graph.stream == self.cuda_stream

    def synchronize(self):
        gpu.ops.host_waits("Stream.synchronize")


def current_stream(device=None):
    return Stream(device, stream_id=native.stream(_index(device)))


@contextmanager
def stream(chosen):
    before = current_stream(chosen.device)
    with torch.cuda.device(chosen.device):
        native.set_stream(chosen.device.index, chosen.cuda_stream)
        try:
            yield
        finally:
            native.set_stream(chosen.device.index, before.cuda_stream)


class Event:
    def __init__(self, enable_timing=False):
        self.time = None

    def record(self, stream=None):
        self.time = gpu.device_clock()

    def synchronize(self):
        gpu.ops.host_waits("Event.synchronize")

    def elapsed_time(self, end):
        return 1e3 * (end.time - self.time)


def get_device_properties(device=None):
    model, (major, minor) = gpu.MODELS[gpu.state.arch], divmod(gpu.state.arch, 10)
    return SimpleNamespace(
        name=f"pretend {model.name}",
        major=major,
        minor=minor,
        multi_processor_count=model.multiprocessors,
        shared_memory_per_block_optin=model.shared_kib << 10,
        L2_cache_size=model.cache_mib << 20,
        total_memory=native.memory_limit(),
    )


def _exchange_device(index):
    if index < 0:
        return -1
    before = native.device()
    native.set_device(index)
    return before


def _seed(seed):
    gpu.ops.set_random_state(torch.Generator().manual_seed(seed + 1 & 2**63 - 1).get_state())


def _set_sync_debug_mode(mode):
    native.set_sync_debug_mode({"default": 0, "warn": 1, "error": 2}.get(mode, mode))


def _nothing(*arguments):
    return None


def _deep_copy(tensor, memo, usual=Tensor.__deepcopy__):
    """This build cannot make a bare storage on the device."""
    if not tensor.is_cuda or not tensor.is_leaf:
        return usual(tensor, memo)
    return memo.setdefault(id(tensor), tensor.detach().clone().requires_grad_(tensor.requires_grad))


def install():
    gpu.ops.register_kernels()
    vars(torch.cuda).update(
        _exchange_device=_exchange_device,
        _lazy_init=_nothing,
        _maybe_exchange_device=_exchange_device,
        _sleep=_nothing,
        CUDAGraph=graphs.CUDAGraph,
        current_device=_index,
        current_stream=current_stream,
        device_count=lambda: 2,
        empty_cache=_nothing,
        Event=Event,
        get_device_capability=lambda device=None: divmod(gpu.state.arch, 10),
        get_device_name=lambda device=None: get_device_properties().name,
        get_device_properties=get_device_properties,
        get_rng_state=lambda device=None: gpu.ops.random_state(),
        get_sync_debug_mode=lambda: native.sync_debug_mode(),
        graph=graphs.graph,
        graph_pool_handle=graphs.graph_pool_handle,
        is_initialized=lambda: True,
        is_available=lambda: True,
        is_bf16_supported=lambda including_emulation=True: (
            including_emulation or gpu.state.arch >= 80
        ),
        is_current_stream_capturing=lambda: bool(native.is_capturing()),
        manual_seed=_seed,
        manual_seed_all=_seed,
        max_memory_allocated=lambda device=None: native.peak_bytes(),
        mem_get_info=lambda device=None: (
            native.memory_limit() - native.bytes_used(),
            native.memory_limit(),
        ),
        memory_allocated=lambda device=None: native.bytes_used(),
        reset_peak_memory_stats=lambda device=None: native.reset_peak(),
        set_device=lambda device: native.set_device(_index(device)),
        set_rng_state=lambda values, device=None: gpu.ops.set_random_state(values),
        set_sync_debug_mode=_set_sync_debug_mode,
        Stream=Stream,
        stream=stream,
        synchronize=lambda device=None: gpu.ops.host_waits("synchronize"),
    )
    torch.accelerator.current_stream = current_stream
    torch.accelerator.current_accelerator = lambda check_available=False: torch.device("cuda")
    Tensor.__deepcopy__ = _deep_copy
