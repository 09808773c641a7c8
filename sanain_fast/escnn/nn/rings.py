"""The arguments by which escnn shapes a convolution's rings, as our `Filters`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from sanain_fast._checks import number, one_of, whole_number
from sanain_fast.escnn._lacking import lacks
from sanain_fast.escnn.nn.basis_expansion import Filters
from sanain_fast.escnn.nn.field_type import FieldType
from sanain_fast.escnn.nn.module import checked_type
from sanain_fast.steerable.basis import Ring, default_rings

Cutoff = float | str | Callable[[float], float] | None
Widths = float | Sequence[float] | None

_ORBITS = {"ico": 20, "dodeca": 12, "icosidodeca": 30}


def ring_filters(
    fields: FieldType,
    kernel_size: int,
    dilation: int,
    sigma: Widths,
    cutoff: Cutoff,
    radii: Sequence[float] | None,
) -> Filters:
    whole_number("kernel_size", kernel_size, 1), whole_number("dilation", dilation, 1)
    group = checked_type("in_type", fields).gspace._group
    usual = default_rings(group, kernel_size, dilation)
    radii = [ring.radius for ring in usual] if radii is None else radii
    if sigma is None:
        sigma = [0.6 if radius else 0.005 for radius in radii[:-1]] + [0.4 if radii[-1] else 0.005]
    widths = sigma if isinstance(sigma, Sequence) else [sigma] * len(radii)
    if len(widths) != len(radii) or min(widths) <= 0:
        raise ValueError(f"sigma must be above 0 for each of the {len(radii)} rings, got {sigma}")

    def highest(radius: Any) -> float:
        if callable(cutoff):
            return cutoff(radius)
        if cutoff in (None, -1, "default1"):
            return group.highest_frequency(radius, kernel_size)
        if isinstance(cutoff, str) or cutoff is None or cutoff < 0:
            raise lacks(f"frequencies_cutoff={cutoff!r}. A function of the radius can replace it")
        return cutoff * radius

    rings = tuple(
        Ring(number("a ring's radius", radius, 0), float(width), math.floor(highest(radius)))
        for radius, width in zip(radii, widths, strict=True)
    )
    return Filters(kernel_size, dilation, () if rings == usual else rings)


def on_orbits(fields: FieldType, filters: Filters, samples: str) -> Filters:
    one_of("samples", samples, _ORBITS)
    if (group := fields.gspace._group).name != "I":
        raise ValueError(f"this layer needs the space icoOnR3(), got {fields.gspace}")
    rings = filters.rings or default_rings(group, filters.kernel_size, filters.dilation)
    return filters._replace(rings=rings, orbit=_ORBITS[samples])
