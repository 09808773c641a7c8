"""A first layer that averages over stretched copies, so that the rest of a network runs once."""

from collections.abc import Sequence

from torch import Tensor

from sanain_fast import ops
from sanain_fast._checks import one_of, whole_number
from sanain_fast.nn import stretches
from sanain_fast.nn.conv import SteerableConv
from sanain_fast.reference.copy_scales import SCALINGS
from sanain_fast.reference.warp_copies import FILLS
from sanain_fast.steerable.fields import FieldType


class StretchedConv(SteerableConv):
    """The mean of a `SteerableConv` over copies of its input, stretched by σ = exp(ε·θ).

    While a `SANAIN` around it computes a loss, the layer's θ and its mean variance over the copies
    are added to that one's. Give it `copies=1, init_range=1, learn_range=False`, so that the rest
    of the network runs once. To compile or graph the model, wrap the `SANAIN` and not a part of it.

    The copies agree only at the centre, so their mean blurs the input more towards its edges.

    Args:
        copies: how many are averaged. By default, one for each spatial axis.
        scaling: as for `SANAIN`. In `eval()`, "crossed" keeps quarter turns exact.
        init_range: exp(θ) at the start.
        learn_range: whether θ is a parameter.
        fill: what a squeezed copy shows around the input: "zeros", or "reflect" for mirror images.
    """

    def __init__(
        self,
        in_type: FieldType,
        out_type: FieldType,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: int | Sequence[int] | str = 0,
        dilation: int = 1,
        bias: bool = True,
        *,
        copies: int | None = None,
        scaling: str = "crossed",
        init_range: float = 1.25,
        learn_range: bool = True,
        fill: str = "zeros",
    ) -> None:
        super().__init__(in_type, out_type, kernel_size, stride, padding, dilation, bias)
        one_of("scaling", scaling, SCALINGS)
        one_of("fill", fill, FILLS)
        self.copies = self._ndim if copies is None else whole_number("copies", copies, 1)
        if scaling == "crossed" and self.copies % self._ndim:
            raise ValueError(
                f"copies must be a multiple of {self._ndim} for scaling='crossed', got {copies}"
            )
        self.scaling, self.fill = scaling, fill
        self.raw_theta = stretches.raw_theta(init_range, learn_range)

    @property
    def scale_range(self) -> tuple[float, float]:
        """The smallest and largest stretch, exp(-θ) and exp(θ)."""
        return stretches.scale_range(self.raw_theta)

    def _steps(self, second_input: bool) -> None:
        return None

    def _scale(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return σ as [copies, batch, spatial axes], drawn as `SANAIN` draws it, and θ."""
        eps = stretches.draw(x, self.copies, self.scaling, self.training)
        return ops.copy_scales(x, eps, self.raw_theta, self.copies, self.scaling, False)

    def moments(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the result, and each of its elements' variance over the copies."""
        self._check(x)
        mean, variance = self._on_copies(x, self._scale(x)[0], self.fill, moments=True).unbind()
        return mean, variance

    def forward(self, x: Tensor, _scale: Tensor | None = None, _fill: str = "zeros") -> Tensor:
        self._check(x)
        if _scale is not None:  # those of a SANAIN around it
            x = ops.warp_copies(x, _scale, _fill).flatten(0, 1)
        scale, theta = self._scale(x)
        if (terms := stretches.LOSS.terms) is None:  # the mean commutes with the convolution
            return self._convolve(ops.warp_copies(x, scale, self.fill).mean(0))
        mean, variance = self._on_copies(x, scale, self.fill, moments=True).unbind()
        terms.append(stretches.Terms(theta, variance.mean(dtype=theta.dtype)))
        return mean

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, copies={self.copies}, scaling={self.scaling}"
