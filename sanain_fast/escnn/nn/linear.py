"""The linear layer."""

from typing import Any

from torch import Tensor, nn

from sanain_fast import ops
from sanain_fast._checks import one_of
from sanain_fast.escnn.nn.basis_expansion import Filters
from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.escnn.nn.weighted import Weighted
from sanain_fast.fusion import steps


class Linear(Weighted):
    """A linear map of [batch, channels], on a space from `no_base_space`."""

    _dimensions = (0,)

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        bias: bool = True,
        basisexpansion: str = "blocks",
        recompute: bool = False,
        initialize: bool = True,
    ) -> None:
        one_of("basisexpansion", basisexpansion, ["blocks"])
        super().__init__(in_type, out_type, Filters(), 1, bias, initialize)

    def expand_parameters(self) -> tuple[Tensor, Tensor | None]:
        weight, bias = super().expand_parameters()
        return weight.flatten(1), bias

    def _run(self, x: Tensor) -> Tensor:
        form = self.basisexpansion
        options: Any = *form.names, 1, (1, 1, 1), (0, 0, 0), 1
        row = form.sources.pack(x.T[None, :, None, None])  # the kernels vectorise along pixels
        weight, bias, offset = self._operands()
        y = form.targets.unpack(ops.steerable_conv(row, weight, bias, *options))
        return steps.with_offset(y.flatten(2)[0].T.contiguous(), offset)

    def _plain(self) -> nn.Module:
        sizes = self.in_type.size, self.out_type.size
        return self._filled(nn.Linear(*sizes, self.bias is not None, device="meta"))
