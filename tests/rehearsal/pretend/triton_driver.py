"""A driver for Triton that hands the PTX of its real compiler to the executor."""

import struct
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.cache import get_cache_manager

from tests.rehearsal import ptx
from tests.rehearsal.pretend import gpu
from tests.rehearsal.pretend.library import native

_FORMATS = {"i32": "i", "u32": "I", "i64": "q", "u64": "Q", "fp32": "f", "fp64": "d"}
_FORMATS |= dict.fromkeys(("i1", "u1"), "?")


def _given(kinds, arguments):
    """Yield the type and value of each argument that was not compiled in."""
    for kind, argument in zip(kinds, arguments, strict=True):
        if isinstance(kind, tuple):
            yield from _given(kind, argument)
        elif kind != "constexpr":
            yield kind, argument


def _addresses(tensor):
    if tensor.device != torch.device("cuda", native.device()):
        raise ValueError(f"a tensor on {tensor.device}, in a launch on cuda:{native.device()}")
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    length = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return range(tensor.data_ptr(), tensor.data_ptr() + length)


class _Launcher:
    def __init__(self, source, metadata):
        self.kinds, self.metadata = tuple(source.signature.values()), metadata
        files = get_cache_manager(metadata.hash)
        self.text = Path(files.get_file(f"{source.name}.ptx")).read_text()
        self.cubin = Path(files.get_file(f"{source.name}.cubin"))

    def __call__(self, x, y, z, stream, function, packed, described, before, after, *arguments):
        with gpu.device_time():
            kernel = gpu.kernels_in(self.text)[self.metadata.name]
            parameters, ranges = bytearray(kernel.sizes["param"] + 8 & ~7), []
            # Triton adds parameters for scratch memory, which stay null.
            given = zip(_given(self.kinds, arguments), kernel.parameters, strict=False)
            for (kind, value), place in given:
                if kind.startswith("*"):
                    ranges.append(_addresses(value))
                    kind, value = "u64", value.data_ptr()
                struct.pack_into(_FORMATS[kind], parameters, place.start, value)
            block, shared = (32 * self.metadata.num_warps, 1, 1), self.metadata.shared
            launch = ptx.Launch(kernel, (x, y, z), block, shared, bytes(parameters), ranges)
            if x * y * z:
                gpu.submit(kernel.name, stream, ranges, partial(gpu.run_kernel, launch, self.cubin))


class _Uncompiled:
    """Stands for a compiled kernel. Its launches are counted, and compute nothing."""

    function = packed_metadata = None

    def __init__(self, source, **options):
        self.name = source.name

    def launch_metadata(self, *arguments):
        return None

    def run(self, x, y, z, stream, *arguments):
        with gpu.device_time():
            ranges = [_addresses(each) for each in arguments if isinstance(each, torch.Tensor)]
            gpu.submit(self.name, stream, ranges, lambda: None)


def install(dry):
    shared = gpu.MODELS[gpu.state.arch].shared_kib << 10
    utilities = SimpleNamespace(
        get_device_properties=lambda device: {"max_shared_mem": shared},
        load_binary=lambda *arguments: ("module", "function", 0, 0, 1024),
        unload_module=lambda module: None,
    )
    driver = SimpleNamespace(
        get_current_device=native.device,
        get_current_stream=native.stream,
        get_current_target=lambda: GPUTarget("cuda", gpu.state.arch, 32),
        launcher_cls=_Launcher,
        utils=utilities,
    )
    triton.runtime.driver.set_active(driver)
    if dry:
        triton.compiler.compile = _Uncompiled
