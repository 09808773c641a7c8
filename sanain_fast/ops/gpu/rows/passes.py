"""The forward and backward pass of "rows+matmul", given a way to filter.

One product takes the padded input to irreps. Then, for a slab of pixels at a time, the filtered
rows are written where the cache keeps them, one product for each block multiplies them by the
weights, and a last one goes back to channels. Only that filtering differs between devices.
"""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.gpu.rows.tables import Filter, Indices, tables
from sanain_fast.ops.gpu.window import Window, windows
from sanain_fast.ops.steerable_conv import SteerableConv
from sanain_fast.reference._tensors import constant, wide
from sanain_fast.reference.steerable_conv import bias_gradient, expand_bias
from sanain_fast.steerable.basis import Basis
from sanain_fast.steerable.group import Array
from sanain_fast.steerable.harmonic import harmonic_form

PACK = 8  # input fields are filled up to a multiple, which aligns every row for tensor cores
SLAB_BYTES = 2**23  # of rows, unless half of a GPU's L2 cache is more


class Spectrum(NamedTuple):
    values: Tensor  # [(component, batch, *padded), field]
    basis: Basis
    shape: tuple[int, ...]  # (batch, *padded)


# Given where each pixel's window starts in the spectrum, fills [pixel, row, field].
FillRows = Callable[[Spectrum, Tensor, Tensor], None]


def offsets(one: Filter, basis: Basis, shape: tuple[int, ...]) -> Indices:
    """Return how far each term lies from the start of its window, in lines of the spectrum."""
    tap = np.array(np.unravel_index(one.taps, basis.stencils.shape[1:])) * basis.dilation
    return one.components * prod(shape) + np.ravel_multi_index(tuple(tap), shape[1:])


def product(left: Tensor, right: Tensor) -> Tensor:
    """Autocast spares a call with `out`. It may be on when `backward()` is called."""
    return torch.mm(left, right, out=left.new_empty(len(left), right.shape[1]))


def _form_table(basis: Basis, name: str) -> Array:
    return getattr(harmonic_form(basis), name)


def _gather_table(basis: Basis, name: str, part: int) -> Array:
    return getattr(tables(basis), name)[part]


def _gathered(values: Tensor, basis: Basis, name: str) -> Tensor:
    """Apply a `Gather` of the tables along the first of three axes."""
    sources, factors = (constant(values, _gather_table, basis, name, part) for part in (0, 1))
    terms = values[sources].mul_(factors[..., None, None])
    return terms[0] if len(terms) == 1 else terms.sum(0)


def _padded(x: Tensor, window: Window, sizes: list[int], channels: int) -> Tensor:
    """Return x as [batch, *sizes, channels], among zeros."""
    x = x.movedim(1, -1)
    if x.shape[1:] == (*sizes, channels) and not any(window.shift) and max(window.spread) == 1:
        return x.contiguous()
    canvas, source, target = x.new_zeros(len(x), *sizes, channels), [], []
    for have, room, shift, step in zip(
        x.shape[1:], sizes, window.shift, window.spread, strict=False
    ):
        first = max(0, -(shift // step))
        count = max(0, min(have, -((shift - room) // step)) - first)
        source.append(slice(first, first + count))
        target.append(slice(shift + first * step, shift + (first + count) * step, step))
    canvas[:, *target, : x.shape[-1]] = x[:, *source]
    return canvas


def _analysed(x: Tensor, basis: Basis, window: Window) -> tuple[Spectrum, Tensor]:
    """Return the spectrum, and where each output pixel's window starts in it."""
    size, sizes = basis.source.size, window.padded(basis.span)
    fields = -(-x.shape[1] // size // PACK) * PACK
    padded = _padded(x, window, sizes, fields * size)
    values = product(constant(x, _form_table, basis, "analyse"), padded.view(-1, size).T)
    shape = tuple(padded.shape[:-1])
    starts = (slice(0, n * s, s) for n, s in zip(window.output, window.stride, strict=True))
    corners = torch.arange(prod(shape), device=x.device).view(shape)[:, *starts]
    return Spectrum(values.view(-1, fields), basis, shape), corners.flatten().contiguous()


def _slab(x: Tensor, values_a_pixel: int) -> int:
    cache = torch.cuda.get_device_properties(x.device).L2_cache_size if x.is_cuda else 0
    return max(1, max(SLAB_BYTES, cache // 2) // (values_a_pixel * x.element_size() * 64)) * 64


def _convolve(
    fill: FillRows,
    x: Tensor,
    basis: Basis,
    window: Window,
    weight: Tensor | None,
    partner: Tensor | None,
) -> tuple[Tensor | None, Tensor | None]:
    """Return the convolution with `weight`, and the weights' gradient of Σ result · `partner`.

    Each is None if its tensor is. The result is channels-last.
    """
    table, size = tables(basis), basis.target.size
    spectrum, corners = _analysed(x, basis, window)
    fields_in, packed, pixels = (
        x.shape[1] // basis.source.size,
        spectrum.values.shape[1],
        len(corners),
    )
    synthesis = constant(x, _form_table, basis, "synthesise")  # [channel, product]
    slots, y, total = harmonic_form(basis).multiplies, None, None
    if weight is not None:
        matrices = x.new_zeros(slots, packed, len(weight))
        matrices[:, :fields_in] = _gathered(weight.permute(2, 1, 0), basis, "expand")
        y = x.new_empty(pixels, len(weight), size)
    if partner is not None:
        partner = partner.movedim(1, -1).reshape(pixels, partner.shape[1] // size, size)
        share = x.new_empty(slots, packed, partner.shape[1])
        total = torch.zeros_like(share, dtype=wide(x.dtype))

    slab = _slab(x, table.rows * packed)
    room = x.new_empty(min(slab, pixels), table.rows, packed)
    for start in range(0, pixels, slab):
        part, rows = slice(start, start + slab), room[: pixels - start]
        fill(spectrum, corners[part], rows)
        if y is not None:
            products = x.new_empty(synthesis.shape[1], len(rows), y.shape[1])
            for block in table.blocks:
                left = rows[:, block.rows].flatten(1)
                right = matrices[block.slots].view(-1, left.shape[1], y.shape[1])
                torch.bmm(left.expand(len(right), -1, -1), right, out=products[block.products])
            torch.mm(products.flatten(1).T, synthesis.T, out=y[part].view(-1, size))
        if partner is not None and total is not None:
            seeds = product(synthesis.T, partner[part].flatten(0, 1).T)
            seeds = seeds.unflatten(1, (len(rows), -1))
            for block in table.blocks:
                left, right = rows[:, block.rows].flatten(1).T, seeds[block.products]
                out = share[block.slots].view(len(right), len(left), -1)
                torch.bmm(left.expand(len(right), -1, -1), right, out=out)
            total += share
    if y is not None:
        y = y.view(len(x), *window.output, y.shape[1] * size).movedim(-1, 1)
    if total is not None:
        total = _gathered(total[:, :fields_in], basis, "contract").permute(2, 1, 0)
    return y, total


def forward(fill: FillRows, spec: SteerableConv) -> Tensor:
    y, _ = _convolve(fill, spec.x, spec.basis, windows(spec)[0], spec.weight, None)
    assert y is not None
    if spec.bias is not None:
        y.movedim(1, -1).add_(expand_bias(spec.bias, spec.basis.target))
    return y


def backward(fill: FillRows, spec: SteerableConv, back: Backward) -> Gradients:
    basis, (grad,), (window, reverse) = spec.basis, back.grads, windows(spec)
    found: dict[str, Tensor | None] = {}
    # One transposed convolution gives both gradients. With a stride it mostly multiplies zeros.
    together = "x" in back.needs and "weight" in back.needs and max(spec.stride) == 1
    if "x" in back.needs:
        operands = spec.weight.transpose(0, 1), spec.x if together else None
        found["x"], transposed = _convolve(fill, grad, basis.adjoint, reverse, *operands)
        if transposed is not None:
            found["weight"] = transposed.transpose(0, 1).contiguous()
    if "weight" in back.needs and not together:
        _, to_weight = _convolve(fill, spec.x, basis, window, None, grad)
        found["weight"] = None if to_weight is None else to_weight.contiguous()
    if "bias" in back.needs:
        found["bias"] = bias_gradient(grad, basis.target)
    return found


def relative_cost(spec: SteerableConv, row_cost: float) -> float:
    """Estimate the work of the layer and its transpose, over that of a dense convolution.

    `row_cost` is what making and reading one value of a row takes, in multiply-adds.
    """
    basis, pairs = spec.basis, spec.fields_in * spec.fields_out

    def cost(basis: Basis, fields: int) -> float:
        form = harmonic_form(basis)
        return max(fields, PACK) * len(form.rows) * row_cost + pairs * form.multiplies

    ours = cost(basis, spec.fields_in) + prod(spec.stride) * cost(basis.adjoint, spec.fields_out)
    return ours / (2 * pairs * basis.source.size * basis.target.size * basis.stencils[0].size)
