"""The private op `_fourier_act`."""

from dataclasses import dataclass

from torch import Tensor

from sanain_fast.ops.core import checks
from sanain_fast.ops.core.registry import Op
from sanain_fast.ops.core.scale_shift import PARAMETERS, ScaleShift
from sanain_fast.reference import fourier_act as reference
from sanain_fast.reference._scale_shift import FUNCTIONS, check_function, has_kink


def fourier_act(
    x: Tensor,
    to_samples: Tensor,
    from_samples: Tensor,
    function: str,
    *,
    scale: Tensor | None = None,
    shift: Tensor | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """Activate each field of x · scale + shift + residual at its samples, and transform it back.

    Args:
        x: [batch, fields · field size, *spatial], with any number of spatial axes.
        to_samples: [samples, field size]. It gets no gradient.
        from_samples: [the result's field size, samples]. It gets no gradient.
        function: such as "relu" or "elu".
        scale: [channels].
        shift: [channels].
        residual: shaped like `x`.
    """
    return _call(x, scale, shift, residual, to_samples, from_samples, function)


@dataclass(frozen=True, eq=False)
class FourierAct(ScaleShift):
    op = "_fourier_act"
    parameters = f"{PARAMETERS}, Tensor to_samples, Tensor from_samples, str function"

    to_samples: Tensor
    from_samples: Tensor
    function: str

    @property
    def has_kinks(self) -> bool:
        return has_kink(self.function)

    def check(self) -> None:
        super().check()
        check_function("function", self.function, FUNCTIONS)
        x, to_samples, back = self.x, self.to_samples, self.from_samples
        for name, matrix in (("to_samples", to_samples), ("from_samples", back)):
            if matrix.ndim != 2 or matrix.numel() == 0:
                raise ValueError(f"{name} must be a matrix, got shape {list(matrix.shape)}")
        checks.companion("to_samples", to_samples, x, to_samples.shape)
        checks.companion("from_samples", back, x, (back.shape[0], to_samples.shape[0]))
        if x.shape[1] % (size := to_samples.shape[1]):
            raise ValueError(f"x must have a multiple of {size} channels, got {x.shape[1]}")

    def reference(self) -> Tensor:
        return reference.fourier_act(**vars(self))


OP = Op(FourierAct)
_call = OP.call
