"""The private op `_block_act`."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

from torch import Tensor

from sanain_fast._cache import cached
from sanain_fast._checks import one_of, whole_number
from sanain_fast.ops.core import checks
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.scale_shift import PARAMETERS, ScaleShift
from sanain_fast.reference import block_act as reference
from sanain_fast.reference._scale_shift import FUNCTIONS, check_function, has_kink
from sanain_fast.reference.block_act import Block as Block
from sanain_fast.reference.block_act import Plan


def block_act(
    x: Tensor,
    plan: str,
    *,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    residual: Tensor | None = None,
    offset: Tensor | None = None,
    gates: Tensor | None = None,
) -> Tensor:
    """Apply each `Block` of a plan to x · scale + shift + residual, and join the results.

    Args:
        x: [batch, channels, *spatial], with any number of spatial axes.
        plan: from the function `plan`.
        scale: [channels].
        shift: [channels].
        residual: shaped like `x`.
        offset: [blocks].
        gates: [batch, gates, *spatial]. Without it, the gates are among the channels.
    """
    return _call(x, scale, shift, residual, offset, gates, plan)


def plan(blocks: Iterable[Block]) -> str:
    """Write the blocks as text, since the arguments of an op cannot hold an object."""
    return _parsed(";".join(",".join(map(str, block)) for block in blocks)).name


@cached
def _parsed(name: str) -> Plan:
    if not name:
        raise ValueError("a plan must have at least one block")
    blocks = []
    for text in name.split(";"):
        kind, source, size, function, gate = text.split(",")
        one_of("kind", kind, reference.KINDS)
        check_function("function", function, FUNCTIONS)
        place = whole_number("source", int(source), 0), whole_number("size", int(size), 1)
        read = whole_number("gate", int(gate), 0) if kind == "gate" else -1
        blocks.append(Block(kind, *place, function, read))
    return Plan(name, tuple(blocks))


@dataclass(frozen=True, eq=False)
class BlockAct(ScaleShift):
    op = "_block_act"
    parameters = f"{PARAMETERS}, Tensor? offset, Tensor? gates, str plan"

    offset: Tensor | None
    gates: Tensor | None
    plan: Plan

    @classmethod
    def parse(cls, *args: Any) -> Self:
        x, scale, shift, residual, offset, gates, name = args
        return cls(x, scale, shift, residual, offset, gates, _parsed(name))

    def flat(self) -> tuple[Any, ...]:
        return tuple((vars(self) | {"plan": self.plan.name}).values())

    @property
    def has_kinks(self) -> bool:
        return any(has_kink(block.function) or block.kind == "max" for block in self.plan.blocks)

    def check(self) -> None:
        super().check()
        x, gates, plan = self.x, self.gates, self.plan
        checks.companion("offset", self.offset, x, (len(plan.blocks),))
        if x.shape[1] < (read := max(plan.inputs, plan.gates if gates is None else 0)):
            raise ValueError(f"x must have at least {read} channels, got shape {list(x.shape)}")
        if gates is not None:
            checks.features("gates", gates)
            count = max(gates.shape[1], plan.gates)
            checks.companion("gates", gates, x, (x.shape[0], count, *x.shape[2:]))

    def reference(self) -> Tensor:
        return reference.block_act(**vars(self))


OP = Op(BlockAct)
_call = OP.call
