"""Launches of the kernels that expand a layer's weights and contract their gradient."""

import torch
from torch import Tensor

from sanain_fast.ops.gpu import support

_MANY_PAIRS = 4096  # of fields: enough to fill an H100 with the larger tiles


def _exact(table: Tensor, expanded: Tensor) -> str:
    """One TF32 product is more exact than bfloat16 can hold."""
    if table.dtype != torch.float32:
        return "ieee"
    return "tf32" if expanded.dtype == torch.bfloat16 else "tf32x3"


def expand(weight: Tensor, table: Tensor, expanded: Tensor, precision: str = "ieee") -> Tensor:
    """Fill `expanded`, [chunks, output field, outer, input fields a chunk, inner], and return it.

    `table` is [filter, outer · inner], in float32 or wider. `precision` is that of the product
    which will read the result.
    """
    fields_out, fields_in, filters = weight.shape
    chunks, _, outer, chunk, inner = expanded.shape
    if weight.stride(2) != 1:
        weight = weight.contiguous()
    pairs, slots = 64 if fields_out * fields_in >= _MANY_PAIRS else 32, 64
    programs = -(-fields_out * chunks * chunk // pairs) * -(-outer * inner // slots)
    support.kernels("expand_filter").expand_filter[(programs,)](
        *(weight, table, expanded, fields_out, fields_in, chunk, *weight.stride()[:2]),
        *(filters, outer, inner, pairs, slots, 16, _exact(table, expanded), precision),
        num_stages=2,
        **support.LAUNCH,
    )
    return expanded


def contract(expanded: Tensor, table: Tensor, fields_in: int) -> Tensor:
    """Return the weights' gradient, in the table's type, given that of `expand`'s result."""
    _, fields_out, outer, chunk, inner = expanded.shape
    filters = table.shape[0]
    weight = table.new_empty(fields_out, fields_in, filters)
    if outer * inner <= 64:  # a program takes more pairs of fields, and pads less
        pairs, slots, columns = 64, 16, 16
    elif fields_out * fields_in >= _MANY_PAIRS:
        pairs, slots, columns = 64, 32, 64
    else:
        pairs, slots, columns = 16, 64, 32
    programs = -(-fields_out * fields_in // pairs) * -(-filters // columns)
    support.kernels("expand_filter").contract_filter[(programs,)](
        *(expanded, table, weight, fields_out, fields_in, chunk),
        *(filters, outer, inner, pairs, slots, columns, _exact(table, expanded)),
        num_stages=3,
        **support.LAUNCH,
    )
    return weight
