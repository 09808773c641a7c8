"""The private op `_copy_scales`."""

from dataclasses import dataclass

from torch import Tensor

from sanain_fast._checks import one_of
from sanain_fast.ops.core import checks, extension
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.spec import Spec
from sanain_fast.reference import copy_scales as reference
from sanain_fast.reference._tensors import wide


def copy_scales(
    x: Tensor, eps: Tensor, raw_theta: Tensor, copies: int, scaling: str, spoils: bool
) -> tuple[Tensor, Tensor]:
    """Return σ = exp(ε·θ) as [copies, batch, spatial axes], and θ, the softplus of `raw_theta`.

    Args:
        x: the input that will be stretched. It gets no gradient.
        eps: [rows, batch or 1]. So many copies in a row share each of its rows.
        spoils: whether a sample that is not finite gets a σ of NaN, which spoils its whole copies.
            A crop, a stride or a ReLU could otherwise lose a bad pixel.
    """
    call = _call if extension.saves_torch_calls(x) else reference.copy_scales
    precise = wide(x.dtype)
    return call(x.detach(), eps.to(precise), raw_theta.to(precise), copies, scaling, spoils)[:2]


@dataclass(frozen=True, eq=False)
class CopyScales(Spec):
    op = "_copy_scales"
    parameters = "Tensor x, Tensor eps, Tensor raw_theta, int copies, str scaling, bool spoils"
    returns = "(Tensor, Tensor, Tensor)"
    constant_outputs = 1
    batch_axes = {"x": 0, "eps": 1}

    eps: Tensor
    raw_theta: Tensor
    copies: int
    scaling: str
    spoils: bool

    def check(self) -> None:
        x, eps = self.x, self.eps
        one_of("scaling", self.scaling, reference.SCALINGS)
        checks.feature_map("x", x, 2, 3)
        if eps.ndim != 2 or not 0 < len(eps) <= self.copies or self.copies % len(eps):
            raise ValueError(f"eps must have rows that divide the copies, got {list(eps.shape)}")
        checks.companion("eps", eps, x, (len(eps), 1 if eps.shape[1] == 1 else x.shape[0]))
        checks.companion("raw_theta", self.raw_theta, x, ())

    def reference(self) -> tuple[Tensor, Tensor, Tensor]:
        return reference.copy_scales(**vars(self))


OP = Op(CopyScales)
_call = OP.call
