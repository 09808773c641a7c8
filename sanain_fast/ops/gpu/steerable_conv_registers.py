"""The route "registers" of `steerable_conv`: its spectra, tile sizes and launches."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.gpu import support
from sanain_fast.ops.gpu.bias import bias_gradient
from sanain_fast.ops.gpu.steerable_conv_filter import contract
from sanain_fast.ops.gpu.steerable_conv_recipe import HEADROOM, recipe_for
from sanain_fast.ops.gpu.window import Window, windows
from sanain_fast.ops.steerable_conv import OP, SteerableConv, irregular
from sanain_fast.reference._scale_shift import numbered
from sanain_fast.reference._tensors import constant
from sanain_fast.reference.steerable_conv import expand_bias
from sanain_fast.steerable.basis import Basis
from sanain_fast.steerable.group import Array

_CHUNK, _BAND = 16, 8  # as in the kernels
_BUNDLE = 2  # the matrices that are loaded at once
_MAX_FIELD_SIZE, _MAX_MATRICES, _MAX_STEP_MATRICES = 8, 48, 12  # those of C8 fill a program
_PLACES = 32  # of a spectrum, that one program writes
_PAIRS, _OUTPUTS = 32, 32  # the pairs of pixels, and the fields, that one program computes
_VALUE_COST = 160  # the multiply-adds that cuDNN does on an RTX 4090 while memory moves a value
_PROGRAMS = 528  # how many share a weight gradient: fixed, so that its sums keep their order


class Prologue(NamedTuple):
    """Has a convolution take activation(scale · x + shift) for x. Its padding stays zero."""

    scale: Tensor  # [channel], contiguous, in float32
    shift: Tensor
    activation: str  # as `field_norm_act` takes it


class _Canvas(NamedTuple):
    """Where a spectrum's pixels lie. Neighbouring lines and images share their zeros."""

    places: int
    lines: int  # from one image to the next
    pitch: int  # places from one line to the next


class Spectrum(NamedTuple):
    """An input made ready for the kernels that filter it with `basis`."""

    values: Tensor
    corners: Tensor
    canvas: _Canvas
    basis: Basis
    window: Window
    extent: tuple[int, ...]  # the result's batch, height and width
    fields: int


def _canvas(x: Tensor, window: Window, span: int) -> _Canvas:
    padded = window.padded(span)
    axes = zip(x.shape[2:], padded, window.shift, window.spread, strict=True)
    lines, pitch = (
        room - max(0, min(before, room - before - (size - 1) * spread - 1))
        for size, room, before, spread in axes
    )
    spare = window.output[0] % 2 * window.stride[0]  # lines that complete the last pair of pixels
    places = ((len(x) - 1) * lines + padded[0] - 1 + spare) * pitch + padded[1]
    return _Canvas(max(0, -(-places // _PLACES)) * _PLACES, lines, pitch)


def analyse(x: Tensor, basis: Basis, window: Window, prologue: Prologue | None = None) -> Spectrum:
    canvas, fields = _canvas(x, window, basis.span), x.shape[1] // basis.source.size
    batch, height, width = extent = len(x), *window.output
    values = x.new_empty(-(-fields // _CHUNK), basis.source.size, canvas.places, _CHUNK)
    corners = x.new_empty(batch * -(-height // 2) * width, dtype=torch.int32)
    scale, shift, activation = prologue or (None, None, "none")
    programs = len(values) * canvas.places // _PLACES
    support.kernels("steerable_conv_registers").write_spectrum[(programs,)](
        *(support.channels_last(x), scale, shift, values, corners, *canvas, *extent),
        *(*x.shape[2:], fields, *window.shift),
        *(recipe_for(basis), window.stride[0], window.spread[0], numbered(activation), _PLACES),
        num_warps=2,
        **support.LAUNCH,
    )
    return Spectrum(values, corners, canvas, basis, window, extent, fields)


def _expansion(basis: Basis) -> Array:
    """Zeros fill up the last bundle of matrices."""
    table = recipe_for(basis).expansion
    return np.pad(table, [(0, 0), (0, -table.shape[1] % _BUNDLE)])


def _contraction(basis: Basis) -> Array:
    """The spectrum of the result's gradient has been divided too."""
    return recipe_for(basis).expansion * HEADROOM


def _matrices(source: Spectrum, weight: Tensor) -> Tensor:
    table = constant(weight.new_empty(0, dtype=torch.float32), _expansion, source.basis)
    chunks, bands = len(source.values), -(-len(weight) // _CHUNK) * _CHUNK // _BAND
    matrices = source.values.new_empty(chunks, bands, table.shape[1], _BAND, _CHUNK)
    if weight.stride(2) != 1:
        weight = weight.contiguous()
    programs = chunks * bands, -(-table.shape[1] // 16)
    support.kernels("steerable_conv_registers").write_matrices[programs](
        *(weight, table, matrices, *weight.shape[:2], bands, *weight.stride()[:2], *table.shape),
        num_stages=1,
        **support.LAUNCH,
    )
    return matrices


def convolve(source: Spectrum, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Whole tiles take most of the output fields, and a half tile takes up to 16 that remain."""
    basis, (batch, *sides), matrices = source.basis, source.extent, _matrices(source, weight)
    offset = None if bias is None else expand_bias(bias, basis.target)
    y = support.empty_channels_last(matrices, (batch, len(weight) * basis.target.size, *sides))
    chunks, bands, count = matrices.shape[:3]
    first_band = 0
    for outputs in (_OUTPUTS, _OUTPUTS // 2):
        if tiles := (bands - first_band) * _BAND // outputs:
            programs = -(-len(source.corners) // _PAIRS) * tiles
            support.kernels("steerable_conv_registers").filter_and_multiply[(programs,)](
                *(source.values, source.corners, matrices, offset, y),
                *(source.canvas.places, source.canvas.pitch, *source.extent),
                *(chunks, bands, len(weight), first_band, tiles),
                *(recipe_for(basis), source.window.stride[0], count, _BUNDLE, _PAIRS, outputs),
                num_warps=_PAIRS // 8,
                num_stages=3 if basis.kernel_size == 1 else 2,
                **support.LAUNCH,
            )
            first_band += tiles * outputs // _BAND
    return y


def _gradient_tile(source: Spectrum, grad: Spectrum) -> tuple[int, int]:
    """Return a program's chunks, of which each warp takes one, and its output fields.

    The larger tiles are the faster on an H100 where the layer fills them.
    """
    if max(step.matrices for step in recipe_for(source.basis).steps) <= 2:  # as with a 1×1 filter
        fits = support.is_hopper(grad.values.device)  # on sm_120, 128 fields would spill
        return 4, 128 if fits and grad.fields > 64 else 64
    return 2 if len(source.values) % 4 else 4, 16  # 32 fields would spill registers


def weight_gradient(source: Spectrum, grad: Spectrum) -> Tensor:
    """`grad` is the gradient to the result, analysed for the transposed convolution."""
    recipe, chunks, pairs = recipe_for(source.basis), len(source.values), len(source.corners)
    warps, outputs = _gradient_tile(source, grad)
    tiles = -(-chunks // warps) * -(-grad.fields // outputs) * len(recipe.steps)
    span = 64 * max(1, -(-pairs // (64 * max(1, _PROGRAMS // tiles))))
    parts, count = -(-pairs // span), recipe.expansion.shape[1]
    shape = parts, chunks, grad.fields, count, _CHUNK, 1
    shares = source.values.new_empty(shape, dtype=torch.float32)
    top, left = grad.window.shift
    support.kernels("steerable_conv_registers").matrix_gradient[(parts * tiles,)](
        *(source.values, source.corners, grad.values, shares),
        *(source.canvas.places, source.canvas.pitch, *grad.canvas, top * grad.canvas.pitch + left),
        *(*source.extent, chunks, grad.fields, span),
        *(recipe, source.window.stride[0], count, warps, outputs),
        num_warps=warps,
        num_stages=3,
        **support.LAUNCH,
    )
    total = shares[0] if parts == 1 else shares.sum(0)
    return contract(total, constant(total, _contraction, source.basis), source.fields)


def _too_large(basis: Basis) -> bool:
    if max(basis.source.size, basis.target.size) > _MAX_FIELD_SIZE:
        return True
    counts = [[step.matrices for step in recipe_for(b).steps] for b in (basis, basis.adjoint)]
    return any(sum(each) > _MAX_MATRICES or max(each) > _MAX_STEP_MATRICES for each in counts)


def limits(spec: SteerableConv) -> str | None:
    basis = spec.basis
    if spec.x.dtype not in (torch.float16, torch.bfloat16):
        return "it takes only float16 and bfloat16"
    if basis.shape not in ((1, 1), (3, 3)) or spec.stride[0] != spec.stride[1]:
        return "it takes only 3×3 and 1×1 filters, with one stride"
    if max(spec.padding) >= basis.span:
        return "it takes no padding as wide as the filter"
    if _too_large(basis):
        return "its registers hold no more than a layer between regular fields of C8"
    places = max(_canvas(spec.x, window, basis.span).places for window in windows(spec))
    return irregular(spec) or support.too_many(places)


def drawback(spec: SteerableConv) -> str | None:
    """A trial takes a long compilation, so a layer gets one only if it could win."""
    basis, pixels = spec.basis, len(spec.x) * spec.x.shape[2] * spec.x.shape[3]
    fields_in, fields_out = (n + -n % _CHUNK for n in (spec.fields_in, spec.fields_out))
    # Each of the three passes moves the input and the output, and the padded irreps of both.
    values = (spec.fields_in + fields_in) * basis.source.size
    values += (spec.fields_out + fields_out) * basis.target.size
    products = fields_in * fields_out * sum(len(step.uses) for step in recipe_for(basis).steps)
    if pixels * max(values * _VALUE_COST, products) < spec.dense_multiplies():
        return None
    return "the layer is too narrow to pay for writing its irreps"


def forward(spec: SteerableConv, prologue: Prologue | None = None) -> Tensor:
    source = analyse(spec.x, spec.basis, windows(spec)[0], prologue)
    return convolve(source, spec.weight, spec.bias)


def backward(spec: SteerableConv, back: Backward, prologue: Prologue | None = None) -> Gradients:
    """The gradient to "x" is that to the prologue's result."""
    basis, (window, reverse) = spec.basis, windows(spec)
    grad = analyse(back.grads[0], basis.adjoint, reverse)
    found = {}
    if "weight" in back.needs:
        found["weight"] = weight_gradient(analyse(spec.x, basis, window, prologue), grad)
    if "x" in back.needs:
        found["x"] = convolve(grad, spec.weight.transpose(0, 1), None)
    if "bias" in back.needs:
        found["bias"] = bias_gradient(back.grads[0], basis.target)
    return found


ROUTE = support.route(
    SteerableConv,
    "registers",
    forward,
    backward,
    support.channels_last_like,
    limits=limits,
    drawback=drawback,
    rank=25,
    speculative=True,
    tensor_cores=True,
    multiplies=SteerableConv.harmonic_multiplies,
)
OP.add(ROUTE)
