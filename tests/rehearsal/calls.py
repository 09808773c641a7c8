"""The calls on which each route's compiled code is rehearsed, and how it is judged.

`doctor` has one call of each op. Add to `MORE` those that reach other code of a kernel.
"""

from dataclasses import replace

import torch

from sanain_fast.cli import _diagnosis
from sanain_fast.ops.affine_warp import AffineWarp
from sanain_fast.ops.block_act import Block, BlockAct, plan
from sanain_fast.ops.channel_moments import ChannelMoments
from sanain_fast.ops.core.registry import OPS
from sanain_fast.ops.core.spec import listed
from sanain_fast.ops.field_norm_act import FieldNormAct
from sanain_fast.ops.fourier_act import FourierAct
from sanain_fast.ops.layer_norm import LayerNorm
from sanain_fast.ops.pool import Pool
from sanain_fast.ops.spatial_moments import SpatialMoments
from sanain_fast.ops.steerable_conv import SteerableConv
from sanain_fast.ops.warp_copies import WarpCopies
from sanain_fast.steerable.basis import filter_basis
from sanain_fast.steerable.representation import representation
from tests.harness import TOLERANCE, relative_error

GPU = torch.device("cuda", 0)


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape).to(GPU, dtype).requires_grad_()


def conv(fields, count_in, count_out, size, shape, stride=1):
    """Return a function of the type that makes a convolution of [batch, *sides] samples."""

    def make(dtype):
        basis, axes = filter_basis(fields, fields, size, 1), len(shape) - 1
        x = leaf(shape[0], count_in * basis.source.size, *shape[1:], dtype=dtype)
        weight = (leaf(count_out, count_in, len(basis)) / count_in).detach().requires_grad_()
        return SteerableConv(x, weight, None, basis, [stride] * axes, [size // 2] * axes)

    return make


def first_layer(group, channels, size, shape, stride):
    def make(dtype):
        basis, axes = filter_basis(f"{group}.trivial", f"{group}.regular", size, 1), len(shape) - 1
        x, weight = leaf(shape[0], channels, *shape[1:], dtype=dtype), leaf(2, channels, len(basis))
        return SteerableConv(x, weight, leaf(2), basis, [stride] * axes, [size // 2] * axes)

    return make


def fourier_norm(frequency, count, sides, pool):
    def make(dtype):
        fields = representation(f"SO2.regular{frequency}")
        x, options = leaf(2, count * fields.size, *sides, dtype=dtype), (1e-5, "elu", 16, pool)
        return FieldNormAct(x, leaf(count), leaf(count), None, None, None, fields, True, *options)

    return make


def max_pooled_norm(dtype):
    x, fields = leaf(2, 72, 7, 6, dtype=dtype), representation("C8.regular")
    return FieldNormAct(x, leaf(9), leaf(9), None, None, None, fields, True, 1e-5, "elu", 0, "max")


def norm_with(activation):
    def make(dtype):
        x, fields = leaf(2, 24, 5, 6, dtype=dtype), representation("C4.regular")
        options = fields, True, 1e-5, activation, 0, "none"
        return FieldNormAct(x, leaf(6), leaf(6), None, None, None, *options)

    return make


def reflected_volumes(dtype):
    scale = (0.3 * leaf(2, 2, 3)).exp().detach().requires_grad_()
    return WarpCopies(leaf(2, 2, 3, 6, 5, dtype=dtype), scale, "reflect")


def warp(sides, size, antialias, padding):
    def make(dtype):
        matrices = leaf(2, 1, len(size), len(size) + 1)
        return AffineWarp(leaf(1, 2, *sides, dtype=dtype), matrices, size, antialias, padding)

    return make


def shared_gates(dtype):
    """Gates of their own, a channel that is read twice, and a block that is wider than a warp."""
    blocks = [Block("gate", 3 * n, 3, "silu", n // 2) for n in range(5)]
    blocks += [Block("each", 14, 3, "tanh"), Block("length", 17, 40), Block("max", 17, 40)]
    x, gates = leaf(2, 58, 5, 7, dtype=dtype), leaf(2, 4, 5, 7, dtype=dtype)
    return BlockAct.parse(x, leaf(58), leaf(58), None, leaf(len(blocks)), gates, plan(blocks))


def fourier(fields, size, samples, function):
    def make(dtype):
        there, back = (leaf(samples, size).detach() / size**0.5 for _ in range(2))
        x = leaf(2, fields * size, 5, 7, dtype=dtype)
        return FourierAct(x, leaf(fields * size), None, None, there, back.T, function)

    return make


def layer_norm(channels, pixels):
    def make(dtype):
        direction, weight, bias = (leaf(channels) for _ in range(3))
        x = leaf(2, channels, pixels, dtype=dtype)
        return LayerNorm(x, direction.detach(), weight, bias, 1e-5)

    return make


def pooled_volumes(dtype):
    largest = [2, 1, 3], [1, 1, 2], [1, 0, 1], [1, 1, 2], True
    x = leaf(2, 5, 4, 5, 9, dtype=dtype)
    return Pool(x, *largest, [0.2, 0.5, 0.3], [2, 1, 3], [1, 2, 0])


MORE = {
    "wide convolution": conv("C8.regular", 33, 70, 3, (1, 5, 4)),
    "convolution in large tiles": conv("C8.regular", 64, 64, 3, (1, 3, 4)),
    "pointwise convolution in large tiles": conv("C8.regular", 5, 70, 1, (1, 3, 4)),
    "pointwise convolution": conv("C8.regular", 9, 40, 1, (2, 5, 4)),
    "strided convolution": conv("D4.regular", 5, 18, 3, (2, 7, 6), stride=2),
    "convolution of half-sized fields": conv("C4.regular", 40, 17, 3, (3, 3, 11)),
    "convolution of volumes": conv("O.regular", 2, 3, 3, (1, 3, 3, 4)),
    "first layer": first_layer("C8", 3, 5, (2, 9, 7), 2),
    "first layer of volumes": first_layer("O", 1, 3, (2, 3, 5, 4), 1),
    "Fourier norm": fourier_norm(3, 11, (5, 7), "none"),
    "pooled Fourier norm": fourier_norm(2, 3, (4, 7), "avg"),
    "max-pooled norm": max_pooled_norm,
    "norm with GELU": norm_with("gelu"),
    "norm with a leak": norm_with("leaky_relu(0.2)"),
    "reflected volumes": reflected_volumes,
    "warp with a border": warp((9, 11), (13, 10), False, "border"),
    "warp of reflected volumes": warp((3, 5, 4), (2, 3, 5), False, "reflect"),
    "moments of volumes": lambda dtype: SpatialMoments(leaf(1, 20, 30, 31, dtype=dtype)),
    "shared gates": shared_gates,
    "small Fourier fields": fourier(7, 3, 8, "relu"),
    "large Fourier fields": fourier(2, 84, 100, "sigmoid"),
    "moments of odd channels": lambda dtype: ChannelMoments(leaf(3, 67, 50, dtype=dtype)),
    "layer norm of odd channels": layer_norm(35, 41),
    "layer norm on several warps": layer_norm(1032, 9),
    "pooled volumes": pooled_volumes,
}


def of_doctor(dtype):
    return {spec.op: spec for spec in _diagnosis._calls(GPU, dtype)}


def compiled_routes(op):
    """Return the routes that may launch kernels of ours."""
    return [route for route in OPS[op].routes if route.backend in ("triton", "native")]


def _results_and_gradients(run, spec, seeds):
    results = listed(run(spec))
    live = [result for result in results if result.requires_grad]
    seeds += [torch.randn(y.shape).to(y.dtype) for y in live[len(seeds) :]]
    leaves = {name: tensor for name, tensor in spec.tensors().items() if tensor.requires_grad}
    given = [seed.to(y) for seed, y in zip(seeds, live, strict=True)]
    gradients = torch.autograd.grad(live, list(leaves.values()), given, materialize_grads=True)
    return dict(enumerate(results)), dict(zip(leaves, gradients, strict=True))


def assert_matches_reference(route, spec, rounded_as=None):
    """Compare with the reference in float64 on the CPU. New device memory holds NaN."""

    def exact(tensor):
        moved = tensor.detach().to("cpu", torch.float64 if tensor.is_floating_point() else None)
        return moved.requires_grad_(tensor.requires_grad)

    seeds, on_cpu = [], replace(spec, **{name: exact(t) for name, t in spec.tensors().items()})
    found = _results_and_gradients(route.run, spec, seeds)
    true = _results_and_gradients(type(spec).reference, on_cpu, seeds)
    tolerances = TOLERANCE[rounded_as or spec.x.dtype]
    for kind, ours, theirs, most in zip(
        ("result", "gradient"), found, true, tolerances, strict=True
    ):
        for name, expected in theirs.items():
            error = relative_error(ours[name], expected)
            assert error <= most, f"{route.title}: {kind} {name} is off by {error:.1e}"
