"""Where there is a CUDA toolkit, the installed module holds code for the GPUs that it names."""

import os
import re
import shutil
import subprocess

import pytest
import triton

from sanain_fast.ops.core.extension import native

KERNELS = ("forward", "input_grad", "scale_grad")  # in csrc/cuda/warp_copies.cu


def has_nvcc():
    homes = (os.environ.get("CUDA_HOME"), "/usr/local/cuda")
    return shutil.which("nvcc") or any(shutil.which(f"{home}/bin/nvcc") for home in homes if home)


@pytest.mark.skipif(os.environ.get("SANAIN_CUDA") == "0", reason="SANAIN_CUDA=0 leaves it out")
@pytest.mark.skipif(not has_nvcc(), reason="needs nvcc")
def test_the_module_holds_each_cuda_kernel_for_each_architecture():
    named = set(re.findall(r"sm_\w+", native.cuda_architectures))
    if native.cuda_architectures != "sm_75 compute_75":  # which scripts/test asks for
        assert named >= {"sm_75", "sm_80", "sm_90"} or (
            named and os.environ.get("TORCH_CUDA_ARCH_LIST")
        )

    command = [triton.knobs.nvidia.cuobjdump.path, "--list-text", native.__file__]
    sections = subprocess.check_output(command, text=True)
    for architecture in named:
        for kernel in KERNELS:
            assert re.search(rf"{kernel}\S*\.{architecture}\.", sections), (kernel, architecture)
