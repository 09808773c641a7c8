"""The private op `_dropout`."""

from dataclasses import dataclass

import torch
from torch import Tensor

from sanain_fast.ops.core import backends, checks, extension
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference import dropout as reference
from sanain_fast.reference._tracing import is_tracing


def dropout(x: Tensor, p: float) -> Tensor:
    """Zero each number with probability `p`, and divide the others by 1 - p.

    On a CPU the mask is hashed from a key, which is many times faster than torch's draws. The key
    comes from torch's generator, so `torch.manual_seed` and checkpointing repeat the mask.
    """
    if not x.is_cpu or extension.native is None or _needs_torchs():
        return torch.dropout(x, p, True)
    return _call(x, torch.randint(reference.WORD, (2,), device=x.device), p)


def _needs_torchs() -> bool:
    """An exported file should hold torch's op, and Triton has no kernel for ours."""
    if is_tracing() or torch.compiler.is_exporting():
        return True
    return not torch.compiler.is_compiling() and backends.forced() == "triton"


@dataclass(frozen=True, eq=False)
class Dropout(Spec):
    op = "_dropout"
    parameters = "Tensor x, Tensor key, float p"

    key: Tensor
    p: float

    def check(self) -> None:
        checks.floating("x", self.x)
        if self.key.shape != (2,) or self.key.dtype != torch.int64:
            raise ValueError("key must hold two numbers of the type int64")
        if not 0 <= self.p <= 1:
            raise ValueError(f"p must be from 0 to 1, got {self.p}")

    def reference(self) -> Tensor:
        return reference.dropout(**vars(self))


OP = Op(Dropout)
_call = OP.call
