"""`_block_act` on Triton."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from sanain_fast._cache import cached
from sanain_fast.ops.block_act import OP, BlockAct
from sanain_fast.ops.core.autograd import Backward, Gradients
from sanain_fast.ops.gpu import by_rows, support
from sanain_fast.reference._tensors import constant
from sanain_fast.reference.block_act import Plan

_MAX_BLOCK = 512  # channels, since a tile holds whole blocks


@cached
def _lanes(plan: Plan, channels: int, gate_channels: int, backward: bool) -> Any:
    return support.kernels("_block_lanes").lay_out(plan.blocks, channels, gate_channels, backward)


def _tables(plan: Plan, channels: int, gate_channels: int, backward: bool) -> NDArray[np.int32]:
    return _lanes(plan, channels, gate_channels, backward).tables


def _call(spec: BlockAct, backward: bool) -> Any:
    key = spec.plan, spec.x.shape[1], 0 if spec.gates is None else spec.gates.shape[1], backward
    tensors = by_rows.operands(spec), by_rows.dense(spec.offset), by_rows.dense(spec.gates)
    return support.kernels("block_act").Call(
        *tensors, _lanes(*key), constant(spec.x, _tables, *key)
    )


def _forward(spec: BlockAct) -> Tensor:
    y = by_rows.empty_map(spec.x, spec.plan.outputs)
    _call(spec, False).forward(y)
    return y


def _backward(spec: BlockAct, back: Backward) -> Gradients:
    maps = by_rows.room_for_gradients(spec, back, "x", "residual", "gates")
    learns = "scale" in back.needs or "shift" in back.needs, "offset" in back.needs
    sums = _call(spec, True).backward(by_rows.dense(back.grads[0]), *maps.values(), *learns)
    return maps | sums._asdict()


def _limits(spec: BlockAct) -> str | None:
    if any(block.size > _MAX_BLOCK and block.kind != "each" for block in spec.plan.blocks):
        return f"its kernel takes vectors of up to {_MAX_BLOCK} channels"
    return None


OP.add(by_rows.route(BlockAct, _forward, _backward, _limits))
