"""Runs the kernels of `csrc/cuda/`, as the installed module launches them.

The module has CUDA's runtime linked in. Those of its functions that would need a driver are
redirected here, in this process's memory. A kernel's PTX is nvcc's, for the pretend GPU.
"""

import ctypes
import mmap
import re
import shutil
import struct
import subprocess
from ctypes import POINTER, c_int, c_size_t, c_uint, c_void_p
from functools import cache, partial
from pathlib import Path

from sanain_fast.ops.core import extension
from tests.rehearsal import ptx
from tests.rehearsal.pretend import build, gpu
from tests.rehearsal.pretend.library import native

CSRC = Path(__file__).parents[3] / "csrc"
_SUCCESS, _LAUNCH_FAILURE = 0, 719
_MOST_DYNAMIC_SHARED, _SHARED_WITHOUT_ASKING = 8, 48 << 10  # an attribute, and its default

_configurations, _shared_limits, _callbacks = [], {}, []
failures = []  # what launches have raised. The module itself sees only a status.


class _Dim3(ctypes.Structure):
    _fields_ = (("x", c_uint), ("y", c_uint), ("z", c_uint))


def obstacle():
    if not (extension.native and extension.native.cuda_architectures and shutil.which("nvcc")):
        return "the CUDA C++ kernels need nvcc, and a module that was built with it"
    return None


@cache
def _functions():
    """Return the addresses of the module's functions, by their demangled names."""
    path = extension.native.__file__
    listing = subprocess.check_output(["nm", "--demangle", "--defined-only", path], text=True)
    rows = (line.split(" ", 2) for line in listing.splitlines())
    offsets = {name: int(offset, 16) for offset, kind, name in rows if kind in "tTW"}
    entry = ctypes.cast(ctypes.CDLL(path).PyInit__native, c_void_p).value
    return {name: entry - offsets["PyInit__native"] + offset for name, offset in offsets.items()}


@cache
def _compiled(source):
    """Return a file's PTX, its machine code's path, and its kernels' names by demangled name."""
    inputs = [source, *CSRC.glob("*.h"), *CSRC.glob("cuda/*h"), *CSRC.glob("api/*.h")]
    arch = f"-arch=sm_{gpu.state.arch}"
    assembly = build.compiled(["nvcc", "-std=c++17", "-O3", "-ptx", arch, source], inputs, ".ptx")
    text = assembly.read_text()
    names = list(ptx.parse(text))
    plain = subprocess.check_output(["c++filt", *names], text=True, input="").splitlines()
    cubin = build.compiled(["nvcc", "-cubin", arch, assembly], [assembly], ".cubin")
    return text, cubin, dict(zip(plain, names, strict=True))


@cache
def _source_of(address):
    plain = next(name for name, at in _functions().items() if at == address)
    word = re.findall(r"\w+(?=[<(])", plain)[0]
    for source in sorted(CSRC.glob("cuda/*.cu"), key=lambda each: word not in each.read_text()):
        text, cubin, names = _compiled(source)
        if plain in names:
            return text, cubin, names[plain]
    raise RuntimeError(f"csrc/cuda has no {plain}: build the module again")


def _launch(function, grid, block, arguments, shared, stream):
    text, cubin, name = _source_of(function)
    kernel = gpu.kernels_in(text)[name]
    if shared > _shared_limits.get(function, _SHARED_WITHOUT_ASKING - kernel.sizes["shared"]):
        raise ptx.Fault(f"{name} takes more shared memory than it has asked for")
    parameters = bytearray(kernel.sizes["param"] + 8 & ~7)
    for index, place in enumerate(kernel.parameters):
        parameters[place.start : place.stop] = ctypes.string_at(arguments[index], len(place))
    # It may touch each allocation into which a parameter points.
    starts = {native.block_start(word) for (word,) in struct.iter_unpack("q", parameters)} - {0}
    ranges = [range(start, start + native.block_bytes(start)) for start in starts]
    shapes = ((each.x, each.y, each.z) for each in (grid, block))
    launch = ptx.Launch(kernel, *shapes, shared, bytes(parameters), ranges)
    gpu.submit(name, stream or 0, ranges, partial(gpu.run_kernel, launch, cubin))


def _push(grid, block, shared, stream):
    _configurations.append(
        (_Dim3.from_buffer_copy(grid), _Dim3.from_buffer_copy(block), shared, stream)
    )


def _pop(*places):
    for place, value in zip(places, _configurations.pop(), strict=True):
        place[0] = value


def _get_kernel(handle, function):
    handle[0] = function


def _set_attribute(function, attribute, value):
    if attribute == _MOST_DYNAMIC_SHARED:
        if value > gpu.MODELS[gpu.state.arch].shared_kib << 10:
            raise ptx.Fault("this GPU has less shared memory")
        _shared_limits[function] = value


def _get_device(place):
    place[0] = native.device()


def _redirect(name, function, *types):
    """Overwrite the start of a function of the module with a jump to `function`."""

    def call(*arguments):
        try:
            with gpu.device_time():
                function(*arguments)
            return _SUCCESS
        except Exception as error:
            failures.append(error)
            return _LAUNCH_FAILURE

    if address := _functions().get(name):
        _callbacks.append(ctypes.CFUNCTYPE(c_int, *types)(call))
        jump = b"\xff\x25\0\0\0\0" + struct.pack("Q", ctypes.cast(_callbacks[-1], c_void_p).value)
        page, access = address & -mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        if ctypes.CDLL(None).mprotect(c_void_p(page), address + len(jump) - page, access):
            raise OSError(f"could not redirect {name}")
        ctypes.memmove(address, jump, len(jump))


def _raising(function):
    """Let a function of the module raise what its launch raised."""

    def call(*arguments, **options):
        try:
            return function(*arguments, **options)
        finally:
            if failures:
                raise failures.pop()

    return call


def install():
    launch = c_void_p, _Dim3, _Dim3, POINTER(c_void_p), c_size_t, c_void_p
    configuration = _Dim3, _Dim3, c_size_t, c_void_p
    _redirect("cudaLaunchKernel", _launch, *launch)
    _redirect("__cudaLaunchKernel", _launch, *launch)
    _redirect("__cudaGetKernel", _get_kernel, POINTER(c_void_p), c_void_p)
    _redirect("__cudaPushCallConfiguration", _push, *configuration)
    _redirect("__cudaPopCallConfiguration", _pop, *map(POINTER, configuration))
    _redirect("cudaFuncSetAttribute", _set_attribute, c_void_p, c_int, c_int)
    _redirect("cudaGetDevice", _get_device, POINTER(c_int))
    _redirect("cudaSetDevice", native.set_device, c_int)
    _redirect("cudaGetLastError", lambda: None)
    module = extension.native
    module.cuda_architectures = f"sm_{gpu.state.arch}"
    for name, function in list(vars(module).items()):
        if name.startswith("cuda_") and callable(function):
            setattr(module, name, _raising(function))
