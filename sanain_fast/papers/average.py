"""What Augerino and Lila share: a backbone run on affine copies of its input."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sanain_fast._checks import one_of, whole_number
from sanain_fast.models.affine import warped_copies
from sanain_fast.ops.core import checks

_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)


class BaselineOutput(NamedTuple):
    """`loss` is `cross_entropy` plus the method's own term."""

    loss: Tensor
    logits: Tensor
    cross_entropy: Tensor


class AffineAverage(nn.Module):
    """A backbone run on copies warped by exp(Σ ε·bound·generator), with each ε in [-1, 1]."""

    def __init__(
        self, backbone: nn.Module, basis: dict[str, Tensor], copies: int, eval_sampling: str
    ) -> None:
        super().__init__()
        if not isinstance(backbone, nn.Module):
            raise TypeError(f"backbone must be a torch.nn.Module, got {type(backbone).__name__}")
        one_of("eval_sampling", eval_sampling, ("midpoints", "random"))
        self.backbone = backbone
        self.copies = whole_number("copies", copies, 1)
        self.eval_sampling = eval_sampling
        self._names = list(basis)
        self._basis: Tensor = nn.Buffer(torch.stack(list(basis.values())), persistent=False)

    def _bounds(self) -> Tensor:
        raise NotImplementedError

    @property
    def ranges(self) -> dict[str, float]:
        """The largest coefficient of each generator. A rotation's is in radians."""
        return dict(zip(self._names, self._bounds().abs().tolist(), strict=True))

    def _draw(self, copies: int, batch: int) -> Tensor:
        """Return ε as [copies, batch, generator]."""
        count = len(self._names)
        if self.training or self.eval_sampling == "random":
            return self._basis.new_empty(copies, batch, count).uniform_(-1, 1)
        # A Latin hypercube: every generator takes every midpoint, each in its own fixed order.
        order = (np.outer(range(1, copies + 1), np.sqrt(_PRIMES[:count])) % 1).argsort(0)
        eps = torch.from_numpy((2 * order + 1) / copies - 1).to(self._basis, non_blocking=True)
        return eps[:, None].expand(-1, batch, -1)

    def _outputs(self, x: Tensor, bounds: Tensor, copies: int) -> Tensor:
        """Return the backbone's outputs as [copies, batch, outputs]."""
        checks.feature_map("x", x, self._basis.shape[1] - 1)
        checks.same_device("x", x, self._basis, "the model")
        warped = warped_copies(x, self._draw(copies, x.shape[0]) * bounds, self._basis)
        return self.backbone(warped).unflatten(0, (copies, -1))

    def extra_repr(self) -> str:
        return f"copies={self.copies}, eval_sampling={self.eval_sampling}"
