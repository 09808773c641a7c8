"""Compile, with no GPU, every Triton kernel that the workloads launch, and report what it needs.

    python tests/kernels/compile_kernels.py --arch 90 --dtype float16 --only warp_conv

It runs a training step of each workload on meta tensors, once for each Triton backend of an op,
with launches turned into compilations. So a new kernel is covered as soon as an op launches it.
It prints one line of JSON for each specialisation. `--only` takes a part of a kernel's name, and
`--workload` parts of workloads' names. `--once` stops at each kernel's first specialisation.
TRITON_INTERPRET must not be set.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from functools import partial
from types import SimpleNamespace
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

# Without the fakes, which also serve meta tensors, the real functions run on them.
with mock.patch("torch.library.register_fake"):
    import sanain_fast as sf
    from sanain_fast import ops
    from sanain_fast.ops.block_act import Block, plan
    from sanain_fast.ops.core import registry
    from sanain_fast.ops.gpu import norm_conv, support
    from sanain_fast.ops.gpu.rows import passes
    from sanain_fast.ops.norm_conv import NormConv
    from sanain_fast.ops.unwarp_moments import unwarp_moments
    from sanain_fast.ops.upsample import upsample

INPUTS = {
    "affnist": (64, 1, 40, 40),
    "sim2mnist": (64, 1, 96, 96),
    "cifar10": (128, 3, 32, 32),
    "imagenet": (16, 3, 224, 224),
    "shrec17": (32, 1, 64, 64, 64),
}


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta", requires_grad=dtype.is_floating_point)


def training_step(name, dtype):
    """As under autocast: the features have `dtype`, and the parameters stay float32 or wider."""
    model = sf.SANAIN(sf.models.create(name))
    model.to("meta", torch.promote_types(dtype, torch.float32)).backbone.classifier.to(dtype)
    x = meta(*INPUTS[name], dtype=dtype).detach()
    model(x, meta(len(x), dtype=torch.int64)).loss.backward()


def warps(dtype):
    """What no training step launches: the moments, reflection, and the gradients to the input."""
    precise = torch.promote_types(dtype, torch.float32)
    for name, group in (("sim2mnist", "C8"), ("shrec17", "O")):
        x = meta(*INPUTS[name], dtype=dtype)
        ndim = x.ndim - 2
        scale = meta(2, len(x), ndim, dtype=precise)
        stem = sf.models.create(name).stem.to("meta", precise)
        stem(x).sum().backward()
        options = (f"{group}.trivial", f"{group}.regular", 3, [1] * ndim, [1] * ndim, 1)
        for moments, fill in ((True, "zeros"), (False, "reflect")):
            ops.warp_conv(x, scale, stem.weight, None, *options, moments, fill).sum().backward()
            ops.warp_copies(x, scale, fill).sum().backward()
        matrices = meta(2, len(x), ndim, ndim + 1, dtype=precise)
        for antialias, padding in ((True, "zeros"), (False, "reflect"), (True, "border")):
            y = ops.affine_warp(x, matrices, [24] * ndim, antialias=antialias, padding=padding)
            y.sum().backward()
        sum(moment.sum() for moment in ops.spatial_moments(x[:, 0])).backward()


def dense(dtype):
    """The ops of segmentation, on images and volumes."""
    precise = torch.promote_types(dtype, torch.float32)
    for shape in ((8, 64, 64, 64), (2, 16, 32, 32, 32)):
        x, size = meta(*shape, dtype=dtype), [2 * side for side in shape[2:]]
        upsample(x, size, "centred", meta(*shape[:2], *size, dtype=dtype)).sum().backward()
        upsample(x, size, "nearest").sum().backward()
        scale = meta(2, len(x), len(size), dtype=precise)
        sum(unwarp_moments(meta(2, *shape, dtype=dtype), scale)).sum().backward()


def mixed(dtype):
    """The ops of the layers on mixed fields, at sizes that give small and large tiles."""
    precise = torch.promote_types(dtype, torch.float32)

    def inputs(channels):
        x = meta(8, channels, 32, 32, dtype=dtype)
        scale, shift = (meta(channels, dtype=precise) for _ in range(2))
        return x, {"scale": scale, "shift": shift, "residual": torch.empty_like(x).requires_grad_()}

    gated = [Block("gate", 16 + 2 * n, 2, "sigmoid", n) for n in range(16)]
    for blocks in (
        [Block("each", 0, 16, "elu"), *gated],
        [Block("norm", n * n, 2 * n + 1, "softplus") for n in range(4)],
        [Block("max", 24 * n, 24) for n in range(8)] + [Block("length", 0, 24)],
    ):
        x, before = inputs(max(block.source + block.size for block in blocks))
        y = ops.block_act(x, plan(blocks), offset=meta(len(blocks), dtype=precise), **before)
        y.sum().backward()
    for size, samples, function in ((35, 60, "elu"), (7, 16, "relu"), (84, 160, "relu")):
        (x, before), there = inputs(4 * size), meta(samples, size, dtype=precise).detach()
        ops.fourier_act(x, there, there.T.contiguous(), function, **before).sum().backward()
    for channels in (96, 35, 6144):
        x, before = inputs(channels)
        weight, bias = before["scale"], before["shift"]
        ops.layer_norm(x, weight.detach(), weight, bias, 1e-5).sum().backward()
        sum(ops.channel_moments(x)).sum().backward()
    for shape in ((8, 64, 32, 32), (2, 35, 16, 16, 16)):
        twos = [2] * (len(shape) - 2)
        blur = {"taps": [0.1, 0.2, 0.4, 0.2, 0.1], "stride": twos, "margin": twos}
        ops.pool(meta(*shape, dtype=dtype), window=twos, **blur).sum().backward()


def fused(dtype):
    """The norm inside a convolution, which only a trial would choose."""
    conv = sf.nn.SteerableConv(*[sf.nn.FieldType("C8", 36)] * 2, 3).to("meta")
    tensors = meta(8, 288, 16, 16, dtype=dtype), meta(36), meta(36), None, None, conv.weight, None
    spec = NormConv.parse(*tensors, 1e-5, "elu", "C8.regular", "C8.regular", 3, [1, 1], [1, 1], 1)
    if not norm_conv.ROUTE.obstacle(spec):
        norm_conv.ROUTE.run(spec)[0].sum().backward()


WORKLOADS = {name: partial(training_step, name) for name in INPUTS}
WORKLOADS |= {"warps": warps, "dense": dense, "mixed": mixed, "fused": fused}


def precision(product):
    named = re.search(r"inputPrecision = (\w+)", product)
    return named[1] if named else "ieee"


def describe(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        cubin.write(compiled.asm["cubin"])
        cubin.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", cubin.name]
        usage = dict(re.findall(r"(\w+):(\d+)", subprocess.check_output(command, text=True)))
    return {
        "kernel": compiled.name,
        "registers": int(usage["REG"]),
        "spilled": int(usage["STACK"]) + int(usage["LOCAL"]),
        "shared": compiled.metadata.shared,
        "products": sorted(set(map(precision, re.findall(r" tt\.dot .*", compiled.asm["ttir"])))),
        "tensor_cores": sorted(
            set(re.findall(r"\b(wgmma|tcgen05|mma)\.(?:mma|sync)", compiled.asm["ptx"]))
        ),
        "atomics": bool(re.search(r"\b(atom|red)\.", compiled.asm["ptx"])),
    }


def compile_launches(arch, wanted, report):
    """From now on, a launch compiles its kernel for `arch` if `wanted`, and reports it."""
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", arch, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    launch = triton.JITFunction.run

    def compile_only(function, *args, grid, warmup, **kwargs):
        if not callable(grid):
            assert grid[0] < 2**31 and all(size < 2**16 for size in grid[1:]), (function, grid)
        assert "enable_fp_fusion" in kwargs, f"{function} leaves fusion to Triton's default"
        if wanted(function.__name__):
            report(launch(function, *args, grid=grid, warmup=True, **kwargs))

    def every_configuration(tuner, *args, **kwargs):
        for config in tuner.configs:
            tuner.fn.run(*args, **kwargs, **config.all_kwargs())

    triton.JITFunction.run = compile_only
    triton.runtime.Autotuner.run = every_configuration
    support.why_not = lambda device, dtype: None
    support._before_ampere = lambda device: arch < 80
    support.is_hopper = lambda device: arch == 90
    passes.SLAB_BYTES = 2**30  # more slabs would launch nothing new


def on_each_route(workload):
    """Run `workload` on each op's first Triton route, then on its second, and so on."""
    rank, most = 0, 1

    def choose(routes, spec):
        nonlocal most
        able = [one for one in routes if one.backend == "triton" and not one.obstacle(spec)]
        able = able or routes[-1:]  # the reference, so that the step can go on
        most = max(most, len(able))
        return able[rank % len(able)]

    with mock.patch.object(registry, "choose", choose), sf.use_backend("triton"):
        while rank < most:
            workload()
            rank += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--arch", type=int, default=90)
    parser.add_argument("--dtype", nargs="+", default=["float32", "float16", "bfloat16"])
    parser.add_argument("--only", default="")
    parser.add_argument("--workload", nargs="+", default=[""])
    parser.add_argument("--no-tf32", action="store_true")
    parser.add_argument("--once", action="store_true")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = not options.no_tf32
    seen, context = {}, {"arch": options.arch}

    def wanted(name):
        return options.only in name and not (options.once and name in seen.values())

    def report(compiled):
        if compiled.hash not in seen:
            seen[compiled.hash] = compiled.name
            print(json.dumps(describe(compiled) | context), flush=True)

    compile_launches(options.arch, wanted, report)
    for dtype in options.dtype:
        for name, workload in WORKLOADS.items():
            if any(part in name for part in options.workload):
                context.update(dtype=dtype, workload=name)
                on_each_route(partial(workload, getattr(torch, dtype)))
    assert not any(name.startswith("DISABLE_MMA") for name in os.environ), "a switch was left on"


if __name__ == "__main__":
    main()
