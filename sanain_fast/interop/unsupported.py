"""When a peer's layer cannot be ours."""

TOLERANCE = 1e-5  # of each basis filter's norm. The peers sample their filters in float32.


class Unsupported(Exception):
    """Says why our kernels cannot compute a layer."""
