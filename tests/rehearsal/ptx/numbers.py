"""PTX's types, and how their bits become NumPy's numbers and back."""

import numpy as np

UNSIGNED = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}
NUMPY = {
    **{f"{letter}{8 * size}": UNSIGNED[size] for letter in "bu" for size in UNSIGNED},
    **{f"s{8 * size}": np.dtype(f"i{size}") for size in UNSIGNED},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
}
BYTES = {kind: dtype.itemsize for kind, dtype in NUMPY.items()}
BYTES |= {"bf16": 2, "tf32": 4, "f16x2": 4, "bf16x2": 4, "s16x2": 4, "u16x2": 4, "pred": 1}


def decode(bits, kind):
    """Return the numbers in unsigned `bits`. A pair has a last axis of two, the low half first."""
    if kind in NUMPY:
        return bits.view(NUMPY[kind])
    if kind == "bf16":
        return (bits.astype(np.uint32) << 16).view(np.float32)
    if kind == "tf32":  # tensor cores ignore the last 13 bits
        return (bits & np.uint32(0xFFFFE000)).view(np.float32)
    return decode(np.ascontiguousarray(bits)[..., None].view(np.uint16), kind.removesuffix("x2"))


def encode(values, kind):
    """The inverse of `decode`. It rounds ties to even, but TF32's away from zero."""
    if kind in NUMPY:
        return values.astype(NUMPY[kind], copy=False).view(UNSIGNED[BYTES[kind]])
    if kind.endswith("x2"):
        halves = encode(values, kind.removesuffix("x2"))
        return np.ascontiguousarray(halves).view(np.uint32)[..., 0]
    bits = values.astype(np.float32).view(np.uint32)
    if kind == "tf32":
        return np.where(np.isfinite(values), bits + 0x1000, bits) & np.uint32(0xFFFFE000)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(values), 0x7FFF, rounded).astype(np.uint16)
