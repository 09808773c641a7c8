"""The pointwise functions of `field_norm_act`, `block_act` and `fourier_act`, with slopes."""

import triton.language as tl

from ._common import inline

# The kernels know a function by the number that `numbered` gives it, since Triton 3.6 cannot pass
# on a tuple of names.
_NONE, RELU, _ELU, _SIGMOID, _TANH, _SILU, _SOFTPLUS, _SQUASH = map(tl.constexpr, range(8))
_GELU, _LEAKY_RELU = map(tl.constexpr, range(8, 10))


@inline
def _exp_minus_one(z: tl.tensor) -> tl.tensor:
    """For z of at most 0. Near 0 the difference loses its digits, so float32 uses the series."""
    result = tl.exp(z) - 1
    if z.dtype == tl.float32:
        result = tl.where(z > -0.05, z + z * z * (1 / 2 + z * (1 / 6 + z * (1 / 24))), result)
    return result


@inline
def _log_one_plus(e: tl.tensor) -> tl.tensor:
    """For e from 0 to 1, with a series where the sum would lose the digits of e."""
    small: tl.constexpr = 0.01 if e.dtype == tl.float32 else 1e-6
    return tl.where(e < small, e + e * e * (e / 3 - 1 / 2), tl.log(1 + e))


@inline
def value_and_slope(z: tl.tensor, FUNCTION: tl.constexpr, LEAK: tl.constexpr) -> tl.tuple:
    """Return f(z) and its derivative. No exponential can overflow, and NaN stays NaN."""
    if FUNCTION == _NONE:
        value, slope = z, tl.full(z.shape, 1, z.dtype)
    elif FUNCTION == RELU:
        value, slope = tl.where(z < 0, 0, z), tl.where(z <= 0, 0, 1).to(z.dtype)
    elif FUNCTION == _ELU:
        below = tl.minimum(z, 0)
        value, slope = tl.where(z < 0, _exp_minus_one(below), z), tl.exp(below)
    elif FUNCTION == _LEAKY_RELU:
        slope = tl.where(z > 0, 1, tl.full(z.shape, LEAK, z.dtype))
        value = z * slope
    elif FUNCTION == _GELU:
        share = (1 + tl.erf(z * 0.7071067811865476)) / 2
        value, slope = z * share, share + z * tl.exp(z * z * -0.5) * 0.3989422804014327
    elif FUNCTION == _SQUASH:
        inverse = 1 / (1 + z)
        value, slope = z * inverse, inverse * inverse
    elif FUNCTION == _TANH:
        less_one = _exp_minus_one(-2 * tl.abs(z))
        inverse = 1 / (2 + less_one)
        value = tl.where(z < 0, less_one, -less_one) * inverse
        slope = 4 * tl.exp(-2 * tl.abs(z)) * inverse * inverse
    else:
        e = tl.exp(-tl.abs(z))
        inverse = 1 / (1 + e)
        sigmoid, its_slope = tl.where(z < 0, e, 1) * inverse, e * inverse * inverse
        if FUNCTION == _SIGMOID:
            value, slope = sigmoid, its_slope
        elif FUNCTION == _SILU:
            value, slope = z * sigmoid, sigmoid + z * its_slope
        else:
            tl.static_assert(FUNCTION == _SOFTPLUS)
            value, slope = tl.maximum(z, 0) + _log_one_plus(e), sigmoid
    return value, slope
