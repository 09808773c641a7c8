"""The residual block."""

from torch import nn

from sanain_fast.fusion.graph import Graph, flattened
from sanain_fast.fusion.plan import Block
from sanain_fast.fusion.steps import Add
from sanain_fast.nn.layer import SteerableLayer
from sanain_fast.nn.summands import same_channels
from sanain_fast.steerable.fields import FieldType


class Residual(Block):
    """`branch(x) + shortcut(x)`, fused with its neighbours as the layers of a `Sequential` are.

    Args:
        branch: any module.
        shortcut: any module. Without one, x itself is added.
        entry: runs first, as the norm and activation of a pre-activation block do. The branch and
            the `shortcut` read its result, but without a `shortcut` it is still x that is added.
        exit: takes the place of the sum, as `exit(branch(x), shortcut(x))`. A `FieldBatchNorm`
            adds its second argument before its activation, and an `Upsample` after enlarging its
            first. The shortcut then runs before the branch.
    """

    def __init__(
        self,
        branch: nn.Module,
        shortcut: nn.Module | None = None,
        *,
        entry: nn.Module | None = None,
        exit: nn.Module | None = None,
    ) -> None:
        super().__init__()
        parts = {"entry": entry, "branch": branch, "shortcut": shortcut, "exit": exit}
        for name, part in parts.items():
            if not isinstance(part, nn.Module) and (part is not None or name == "branch"):
                raise TypeError(f"{name} must be a torch.nn.Module, got {type(part).__name__}")
        self.entry, self.branch, self.shortcut, self.exit = entry, branch, shortcut, exit
        taken, given = _ends([branch] if entry is None else [entry, branch])
        added = taken if shortcut is None else _ends([shortcut])[1]
        if exit is None and given and added and not same_channels(given, added):
            raise ValueError(f"the branch gives {given}, to which {added} cannot be added")

    def _wire(self, graph: Graph, x: int) -> int:
        entered = x if self.entry is None else graph.call(self.entry, x)

        def shortcut() -> int:
            return x if self.shortcut is None else graph.call(self.shortcut, entered)

        if self.exit is None:
            return graph.append(Add(), graph.call(self.branch, entered), shortcut())
        second = shortcut()  # so that the exit follows the branch's last layer, and can join it
        return graph.call(self.exit, graph.call(self.branch, entered), second)


def _ends(modules: list[nn.Module]) -> tuple[FieldType | None, FieldType | None]:
    """Return the types that these take and give when run in turn, where they are known."""
    layers = flattened(modules) or [nn.Identity()]
    first, last = layers[0], layers[-1]
    return (
        first.in_type if isinstance(first, SteerableLayer) else None,
        last.out_type if isinstance(last, SteerableLayer) else None,
    )
