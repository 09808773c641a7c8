"""The Fourier nonlinearity: evaluate each field at samples, activate it there, and go back."""

from torch import Tensor

from sanain_fast.reference._scale_shift import apply_function, scale_shift, shaped_as
from sanain_fast.reference._tensors import split_axis


def fourier_act(
    x: Tensor,
    scale: Tensor | None,
    shift: Tensor | None,
    residual: Tensor | None,
    to_samples: Tensor,
    from_samples: Tensor,
    function: str,
) -> Tensor:
    z = split_axis(scale_shift(x, scale, shift, residual), 1, (-1, to_samples.shape[1]))
    values = apply_function(function, z.transpose(2, 3) @ to_samples.detach().to(z.dtype).T)
    y = values @ from_samples.detach().to(z.dtype).T
    return shaped_as(y.transpose(2, 3).flatten(1, 2), x)
