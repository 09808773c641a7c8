"""escnn and e2cnn behind one spelling, so that a model is written once for both."""

import warnings
from functools import cache
from importlib import import_module


class Peer:
    """Its attributes are those of the library's `nn`, and its `group` and `gspaces`."""

    def __init__(self, name):
        self.name = name

    def __getattr__(self, name):
        if name in ("group", "gspaces"):
            return import_module(f"{self.name}.{name}")
        return getattr(import_module(f"{self.name}.nn"), name)

    def __repr__(self):
        return self.name

    def conv(self, source, target, kernel_size, kind=None, **options):
        """A convolution with He's variance, and without the library's slow initialisation."""
        kind = kind or f"R{source.gspace.dimensionality}Conv"
        with warnings.catch_warnings(action="ignore"):  # e2cnn indexes with bytes
            layer = getattr(self, kind)(source, target, kernel_size, initialize=False, **options)
        layer.weights.data.normal_(std=(target.size / len(layer.weights)) ** 0.5)
        return layer

    def plane(self, turns, mirrors=False):
        """The plane under so many turns, or under all of them for -1."""
        return _plane(self.name, turns, mirrors)

    def regular(self, space, count):
        return self.FieldType(space, [space.regular_repr] * count)

    def trivial(self, space, count):
        return self.FieldType(space, [space.trivial_repr] * count)


@cache
def _plane(library, turns, mirrors):
    name = "flipRot2dOnR2" if mirrors else "rot2dOnR2"
    name = name[0].upper() + name[1:] if library == "e2cnn" else name
    cutoff = {"maximum_frequency": 6} if turns < 0 else {}
    return getattr(import_module(f"{library}.gspaces"), name)(turns, **cutoff)


ESCNN, E2CNN = Peer("escnn"), Peer("e2cnn")
