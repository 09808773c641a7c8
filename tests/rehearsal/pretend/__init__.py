"""Two pretend GPUs for a CPU-only torch. `python -m tests.rehearsal` starts a process with them.

Their tensors are plain ones that say "cuda", so autocast, device guards and autograd's threads are
torch's own. Mixing devices raises, and so does a wait for the device during a capture.
"""

KERNELS = {
    "all": "Triton's and nvcc's PTX is executed",
    "triton": "Triton's PTX is executed, and the CUDA C++ kernels are left out",
    "dry": "Triton's launches are counted, but neither compiled nor executed. Results are zero, "
    "and each op takes its default route",
    "none": "plain PyTorch alone, as on a GPU that is not NVIDIA's",
}
active = False


def _first_unchecked(tuner, routes, spec):
    return [next(route for route in routes if not route.speculative)], True


def install(arch, kernels):
    """Call it before anything imports torch."""
    from tests.rehearsal.pretend.library import native  # isort: skip
    from tests.rehearsal.pretend import cuda, gpu, nccl

    global active
    active, gpu.state.arch = True, arch
    cuda.install()
    nccl.install()

    from sanain_fast.ops.core import extension
    from sanain_fast.ops.core.tuning import stopwatch, tuner
    from sanain_fast.ops.gpu import support

    stopwatch.perf_counter = gpu.device_clock  # so that a trial always ends alike

    if kernels == "none":
        support._broken_install = lambda: "this rehearsal leaves Triton out"
    else:
        from tests.rehearsal.pretend import triton_driver

        triton_driver.install(dry=kernels == "dry")
    if kernels == "dry":
        native.set_filling(0)
        tuner.Tuner._check = _first_unchecked

    from tests.rehearsal.pretend import cuda_runtime

    if kernels == "all" and not cuda_runtime.obstacle():
        cuda_runtime.install()
    elif extension.native:
        extension.native.cuda_architectures = ""
