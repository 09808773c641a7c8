"""Launches of the kernels that expand a layer's weights and contract their gradient."""

import torch
from torch import Tensor

from sanain_fast.ops.gpu import support


def _exact(table: Tensor) -> str:
    return "tf32x3" if table.dtype == torch.float32 else "ieee"


def expand(weight: Tensor, table: Tensor, expanded: Tensor, precision: str = "ieee") -> Tensor:
    """Fill `expanded`, [chunks, output field, outer, input fields a chunk, inner], and return it.

    `table` is [filter, outer · inner], in float32 or wider. `precision` is that of the product
    which will read the result.
    """
    fields_out, fields_in, filters = weight.shape
    chunks, _, outer, chunk, inner = expanded.shape
    if weight.stride(2) != 1:
        weight = weight.contiguous()
    pairs, slots = 32, 64
    programs = -(-fields_out * chunks * chunk // pairs) * -(-outer * inner // slots)
    support.kernels("expand_filter").expand_filter[(programs,)](
        *(weight, table, expanded, fields_out, fields_in, chunk, *weight.stride()[:2]),
        *(filters, outer, inner, pairs, slots, 16, _exact(table), precision),
        num_stages=2,
        **support.LAUNCH,
    )
    return expanded


def contract(expanded: Tensor, table: Tensor, fields_in: int) -> Tensor:
    """Return the weights' gradient, in the table's type, given that of `expand`'s result."""
    _, fields_out, outer, chunk, inner = expanded.shape
    filters = table.shape[0]
    weight = table.new_empty(fields_out, fields_in, filters)
    small = outer * inner <= 64  # then a program takes more pairs of fields, and pads less
    pairs, slots, columns = (64, 16, 16) if small else (16, 64, 32)
    programs = -(-fields_out * fields_in // pairs) * -(-filters // columns)
    support.kernels("expand_filter").contract_filter[(programs,)](
        *(expanded, table, weight, fields_out, fields_in, chunk),
        *(filters, outer, inner, pairs, slots, columns, _exact(table)),
        num_stages=3,
        **support.LAUNCH,
    )
    return weight
