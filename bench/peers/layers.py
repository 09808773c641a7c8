"""Single layers of escnn's, drawn at random: from one field to many, on maps of any size."""

import math
import random
from collections.abc import Iterator
from typing import Any, NamedTuple

from escnn import gspaces

from tests.interop.peers import ESCNN as enn

MOST_MULTIPLIES = 1.5e9  # of a dense convolution's forward pass, which bounds the sweep's time

SPACES = {
    "C4": lambda: enn.plane(4),
    "C8": lambda: enn.plane(8),
    "D1": gspaces.flip2dOnR2,
    "D4": lambda: enn.plane(4, mirrors=True),
    "SO2": lambda: enn.plane(-1),
    "C8z": lambda: gspaces.rot2dOnR3(8),
    "O": gspaces.octaOnR3,
    "SO3": gspaces.rot3dOnR3,
}


class Drawn(NamedTuple):
    title: str
    layer: Any
    shape: tuple[int, ...]


def between(rng: random.Random, least: int, most: int) -> int:
    """Each doubling is as likely as another."""
    return round(math.exp(rng.uniform(math.log(least), math.log(most))))


def fields(space: Any, kind: str, count: int) -> Any:
    group = space.fibergroup
    irreps = sorted(group.irreps(), key=lambda irrep: not irrep.is_trivial())[:3]
    if kind == "regular" and group.order() < 0:
        return space.type(*[group.spectral_regular_representation(*group.bl_irreps(1))] * count)
    kinds = {"trivial": irreps[:1], "irreps": irreps}.get(kind) or [space.regular_repr]
    return space.type(*[each for each in kinds for _ in range(count)])


def batch(rng: random.Random, types: Any, least: int = 5) -> tuple[int, ...]:
    ndim = types.gspace.dimensionality
    size = between(rng, least, 64 if ndim == 2 else 20)
    return between(rng, 1, 16 if ndim == 2 else 4), types.size, *[size] * ndim


def convolution(rng: random.Random) -> Drawn | None:
    name = rng.choice(list(SPACES))
    space = SPACES[name]()
    ndim = space.dimensionality
    kinds = rng.choice(
        [("regular", "regular")] * 4
        + [("trivial", "regular"), ("regular", "trivial"), ("irreps", "irreps")]
    )
    size = rng.choice([1, 3, 3, 5] if ndim == 2 else [1, 3, 3])
    options = {"stride": rng.choice([1, 1, 2]), "padding": size // 2, "bias": rng.random() < 0.5}
    counts, style = [between(rng, 1, 48 if ndim == 2 else 16) for _ in kinds], rng.random()
    if style < 0.2 and kinds[0] == kinds[1] == "regular":
        options["groups"], each = between(rng, 2, 32), rng.choice([1, 1, 4])
        counts = [options["groups"] * each] * 2
    elif style > 0.9:
        options["kind"] = f"R{ndim}ConvTransposed"
    source, target = map(fields, [space] * 2, kinds, counts)
    shape = batch(rng, source)
    if math.prod(shape) * target.size * size**ndim / options.get("groups", 1) > MOST_MULTIPLIES:
        return None
    ends = " to ".join(f"{count} {kind}" for count, kind in zip(counts, kinds, strict=True))
    more = "".join(f", {key}={value}" for key, value in options.items() if key != "padding")
    layer = enn.conv(source, target, size, **options)
    return Drawn(f"{name} convolution {size}, {ends}{more}", layer, shape)


def other(rng: random.Random, which: int) -> Drawn:
    count = between(rng, 1, 48)
    regular = fields(SPACES[rng.choice(["C4", "C8"])](), "regular", count)
    plane, space = enn.plane(-1), gspaces.rot3dOnR3()
    irreps = fields(plane, "irreps", count)
    vectors = plane.type(*[plane.irrep(1)] * count)
    volumes = fields(space, "irreps", -(-count // 3))
    builders = [
        lambda: enn.InnerBatchNorm(regular),
        lambda: enn.IIDBatchNorm2d(irreps),
        lambda: enn.IIDBatchNorm3d(volumes),
        lambda: enn.GNormBatchNorm(irreps),
        lambda: enn.NormBatchNorm(vectors),
        lambda: enn.ReLU(regular),
        lambda: enn.FourierELU(plane, count, plane.fibergroup.bl_irreps(3), N=16),
        lambda: enn.FourierELU(space, -(-count // 6), [(0,), (1,)], type="cube"),
        lambda: enn.GatedNonLinearity1(enn.trivial(plane, count) + vectors),
        lambda: enn.NormNonLinearity(vectors),
        lambda: enn.NormPool(irreps),
        lambda: enn.GroupPooling(regular),
        lambda: enn.PointwiseMaxPool(regular, 2),
        lambda: enn.PointwiseMaxPool(regular, 3, 2, 1),
        lambda: enn.PointwiseAvgPool(regular, 2),
        lambda: enn.PointwiseAvgPoolAntialiased(regular, 0.66, 2),
        lambda: enn.PointwiseMaxPoolAntialiased(regular, 2),
        lambda: enn.PointwiseAvgPoolAntialiased3D(volumes, 0.66, 2),
        lambda: enn.NormMaxPool(vectors, 2),
        lambda: enn.R2Upsampling(regular, 2),
        lambda: enn.FieldDropout(irreps),
        lambda: enn.PointwiseDropout(regular),
    ]
    layer = builders[which % len(builders)]()
    return Drawn(f"{type(layer).__name__}, {count} fields", layer, batch(rng, layer.in_type))


def sweep(seed: int, convolutions: int = 66, others: int = 44) -> Iterator[Drawn]:
    rng = random.Random(seed)
    while convolutions:
        if drawn := convolution(rng):
            convolutions -= 1
            yield drawn
    for which in range(others):
        yield other(rng, which)
