"""What torch's `FlopCounterMode` counts for the kernels, which it cannot see into.

As for torch's own ops, only convolutions and matrix products count, a multiply and its addition
are two operations, and each gradient costs what the forward pass does.
"""

import sys
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

from sanain_fast._torch_private import count_dispatch_modes, dispatch_modes
from sanain_fast.ops.core.route import AnySpec

_FORMULAS: dict[Any, Callable[..., int]] = {}  # by private op


def register(
    spec: type[AnySpec], forward: Any, backward: Any, multiplies: Callable[[AnySpec], int]
) -> None:
    """Give a kernel's two private ops a count, from that of a forward pass."""

    def of_forward(*args: Any, out_val: object = None) -> int:
        return 2 * multiplies(spec.parse(*args))

    def of_backward(
        grads: object, constants: object, needs: Sequence[bool], *args: Any, out_val: object = None
    ) -> int:
        needed = set(compress(spec.tensor_names(), needs))
        through_input = bool(needed - {"weight", "bias"})  # a fused norm needs the input's too
        return (through_input + ("weight" in needed)) * of_forward(*args)

    _FORMULAS.update({forward.overloadpacket: of_forward, backward.overloadpacket: of_backward})


def tell_counters() -> None:
    """Hand the formulas to the counters that are running.

    Registering them with torch would import its counter, and Triton with it, into every program.
    """
    if count_dispatch_modes() and "torch.utils.flop_counter" in sys.modules:
        for mode in dispatch_modes():
            known = getattr(getattr(mode, "counter", None), "flop_registry", {})
            for op, formula in _FORMULAS.items():
                known.setdefault(op, formula)
