"""One or more small cases of every layer. Each is built by either library."""

from collections import OrderedDict

import torch


def fields(lib, space, *kinds):
    """A kind is "t" for trivial, "r" for regular, a field, or an irrep's id."""
    named = {"t": lambda: space.trivial_repr, "r": lambda: space.regular_repr}
    return lib.FieldType(
        space,
        [
            named[kind]()
            if isinstance(kind, str)
            else space.irrep(*kind)
            if isinstance(kind, tuple)
            else kind
            for kind in kinds
        ],
    )


def c4(lib, *kinds):
    return fields(lib, lib.plane(4), *kinds or "rrr")


def d4(lib, *kinds):
    return fields(lib, lib.plane(4, mirrors=True), *kinds or "rr")


def so2(lib, *kinds):
    return fields(lib, lib.plane(-1), *kinds or [(2,), "t", (1,), "t", (1,)])


def axial(lib, *kinds):
    return fields(lib, lib.gspaces.rot2dOnR3(4), *kinds or "rr")


def so3(lib, *kinds):
    return fields(lib, lib.gspaces.rot3dOnR3(), *kinds or ["t", (1,), (2,)])


def ico(lib, *kinds):
    return fields(lib, lib.gspaces.icoOnR3(), *kinds)


def flat(lib, *kinds):
    return fields(lib, lib.gspaces.no_base_space(lib.group.dihedral_group(3)), *kinds)


def induced(lib, gates=0):
    space, turns = lib.plane(4, mirrors=True), lib.group.cyclic_group(4)
    vectors = [space.induced_repr((None, 4), turns.irrep(m)) for m in (1, 1, 1)]
    return lib.FieldType(space, [space.quotient_repr((None, 4))] * gates + vectors)


def summed(lib, *frequencies):
    return lib.group.directsum([lib.plane(-1).irrep(m) for m in frequencies])


def fourier(lib, **options):
    space = lib.plane(-1)
    return lib.FourierPointwise(space, 2, space.fibergroup.bl_irreps(2), **options)


def normalised(lib, activation):
    norm = getattr(lib, f"IIDBatchNorm{activation.in_type.gspace.dimensionality}d")
    return lib.SequentialModule(norm(activation.in_type), activation)


def sphere(lib):
    group = (space := lib.gspaces.rot3dOnR3()).fibergroup
    grid = group.sphere_grid("cube")
    return lib.QuotientFourierELU(space, (False, -1), 2, group.bl_irreps(1), grid=grid)


def restricted(lib):
    restriction = lib.RestrictionModule(d4(lib, "r", (1, 1), "r"), (0, 2))
    cut = lib.DisentangleModule(restriction.out_type)
    conv = lib.R2Conv(cut.out_type, fields(lib, cut.out_type.gspace, "r"), 3)
    return lib.SequentialModule(OrderedDict(restriction=restriction, cut=cut, conv=conv))


def branches(lib, other=None, reshuffle=0):
    given = c4(lib, (1,), "r", "t", (2,), "t", "t")
    labels = ["gated", "plain", "gated", "gated", "plain", "gated"]
    types = given.group_by_labels(labels)
    gated, gates = types["gated"], ["gated", "gate", "gated", "gate"]
    if reshuffle == 2:
        types = {label: each.sorted() for label, each in types.items()}
        gated, gates = types["gated"], ["gate", "gated", "gate", "gated"]
    plain = (other or lib.ELU)(types["plain"])
    modules = [(plain, "plain"), (lib.GatedNonLinearity1(gated, gates), "gated")]
    return lib.MultipleModule(given, labels, modules, reshuffle)


CASES = {
    "conv": lambda n: n.R2Conv(c4(n), c4(n, "r", "r"), 3, padding=1),
    "conv from colours": lambda n: n.R2Conv(d4(n, "t", "t"), d4(n), 5, (2, 1), 2),
    "conv of mixed fields": lambda n: n.R2Conv(so2(n), so2(n, (1,), "t", "t", (3,), "t"), 5),
    "conv with spare slots": lambda n: n.R2Conv(
        c4(n, *"r" * 7, *"t" * 3), c4(n, *"t" * 5, *[(1,)] * 11), 3
    ),
    "conv to a long sum": lambda n: n.R2Conv(so2(n), so2(n, *[summed(n, 0, 1, 0)] * 2), 3),
    "conv in groups": lambda n: n.R2Conv(c4(n, *"rtrt"), c4(n, *"rrtrrt"), 3, groups=2),
    "conv, dilated": lambda n: n.R2Conv(c4(n), c4(n), 3, dilation=2, bias=False),
    "conv, even": lambda n: n.R2Conv(c4(n), c4(n), 4, padding=1, padding_mode="circular"),
    "conv on own rings": lambda n: n.R2Conv(
        c4(n), c4(n), 5, sigma=0.7, rings=[0.0, 1.5, 2.0], frequencies_cutoff=lambda r: 3 * r
    ),
    "conv with a cut-off": lambda n: n.R2Conv(so2(n), so2(n), 5, frequencies_cutoff=1.0),
    "conv under a flip": lambda n: n.R2Conv(*[fields(n, n.gspaces.flip2dOnR2(), "r", (1,))] * 2, 3),
    "conv in 3D": lambda n: n.R3Conv(axial(n, "t", (1,)), axial(n), 3, 1, padding_mode="reflect"),
    "conv on SO(3)": lambda n: n.R3Conv(so3(n), so3(n, (1,), "t"), 3),
    "transposed": lambda n: n.R2ConvTransposed(c4(n), c4(n, "r", "t"), 3, 1, 1, 2),
    "transposed in 3D": lambda n: n.R3ConvTransposed(axial(n), axial(n, "r"), 3, stride=2),
    "linear": lambda n: n.Linear(flat(n, *"rr"), flat(n, *"rrr")),
    "linear of mixed fields": lambda n: n.Linear(flat(n, "r", (1, 1)), flat(n, "t", (1, 1), "r")),
    "inner norm": lambda n: n.InnerBatchNorm(c4(n)),
    "inner norm, mixed": lambda n: n.InnerBatchNorm(c4(n, *"rtr"), 0.1, None),
    "inner norm, bare": lambda n: n.InnerBatchNorm(axial(n), affine=False),
    "iid norm": lambda n: n.IIDBatchNorm2d(so2(n, (1,), summed(n, 0, 1, 0), "t", (1,))),
    "iid norm, regular": lambda n: n.IIDBatchNorm3d(axial(n), momentum=None),
    "iid norm without axes": lambda n: n.IIDBatchNorm1d(flat(n, "r", (1, 1))),
    "iid norm, untracked": lambda n: n.IIDBatchNorm2d(so2(n), 0.1, 0.1, False, False),
    "norm of irreps": lambda n: n.GNormBatchNorm(so2(n, summed(n, 1, 0, 2), "t", (1,))),
    "norm of lengths": lambda n: n.NormBatchNorm(c4(n, (1,), (2,), (1,))),
    "induced norm": lambda n: n.InducedNormBatchNorm(induced(n)),
    "relu": lambda n: n.ReLU(c4(n), inplace=True),
    "elu": lambda n: n.ELU(c4(n)),
    "steeper elu": lambda n: n.ELU(c4(n), 2.0, True),
    "leaky relu": lambda n: n.LeakyReLU(c4(n), 0.2),
    "tanh": lambda n: n.PointwiseNonLinearity(c4(n), "p_tanh"),
    "fourier": lambda n: normalised(n, fourier(n, N=12)),
    "fourier to other irreps": lambda n: fourier(
        n, N=16, function="p_sigmoid", out_irreps=[(0,), (3,)], normalize=False
    ),
    "fourier on O(2)": lambda n: n.FourierELU(n.plane(-1, True), 2, [(0, 0), (1, 0), (1, 1)], N=8),
    "fourier on SO(3)": lambda n: normalised(
        n, n.FourierELU(n.gspaces.rot3dOnR3(), 2, [(0,), (1,)], "cube")
    ),
    "fourier on the sphere": sphere,
    "gates": lambda n: n.GatedNonLinearity1(c4(n, "t", "t", "t", "r", (2,), (1,))),
    "gates that stay": lambda n: n.GatedNonLinearity1(
        c4(n, (1,), "t", (2,), "t"), ["gated", "gate"] * 2, drop_gates=False
    ),
    "uniform gates": lambda n: n.GatedNonLinearityUniform(so2(n, *[summed(n, 0, 0, 2, 0)] * 2)),
    "induced gates": lambda n: n.InducedGatedNonLinearity1(induced(n, gates=3)),
    "lengths": lambda n: n.NormNonLinearity(so2(n), "n_softplus"),
    "squash": lambda n: n.NormNonLinearity(so2(n), "squash", bias=False),
    "induced lengths": lambda n: n.InducedNormNonLinearity(induced(n), "n_sigmoid"),
    "group pool": lambda n: n.GroupPooling(c4(n)),
    "group pool, mixed": lambda n: n.GroupPooling(c4(n, *"rtr")),
    "length pool": lambda n: n.NormPool(so2(n)),
    "induced length pool": lambda n: n.InducedNormPool(induced(n)),
    "max pool": lambda n: n.PointwiseMaxPool(c4(n), 2),
    "max pool, padded": lambda n: n.PointwiseMaxPool(c4(n), 3, 2, 1, ceil_mode=True),
    "max pool in 3D": lambda n: n.PointwiseMaxPool3D(axial(n), (1, 2, 2), dilation=2),
    "mean pool": lambda n: n.PointwiseAvgPool(so2(n), 2),
    "mean pool, padded": lambda n: n.PointwiseAvgPool(so2(n), 3, 2, 1),
    "mean pool in 3D": lambda n: n.PointwiseAvgPool3D(axial(n), (1, 3, 3), ceil_mode=True),
    "blur": lambda n: n.PointwiseAvgPoolAntialiased(so2(n), 0.66, 2),
    "blur in 3D": lambda n: n.PointwiseAvgPoolAntialiased3D(axial(n), 0.33, 2, 1),
    "blurred max": lambda n: n.PointwiseMaxPoolAntialiased(c4(n), 3, 2, 1),
    "blurred max in 3D": lambda n: n.PointwiseMaxPoolAntialiased3D(axial(n), 2, sigma=0.3),
    "longest": lambda n: n.NormMaxPool(so2(n), 2),
    "adaptive mean": lambda n: n.PointwiseAdaptiveAvgPool(c4(n), (1, 1)),
    "adaptive mean in 3D": lambda n: n.PointwiseAdaptiveAvgPool3D(axial(n), 1),
    "adaptive max": lambda n: n.PointwiseAdaptiveMaxPool(c4(n), 1),
    "adaptive max in 3D": lambda n: n.PointwiseAdaptiveMaxPool3D(axial(n), 1),
    "upsampling": lambda n: n.R2Upsampling(so2(n), 2),
    "upsampling by a fraction": lambda n: n.R2Upsampling(so2(n), 1.5, align_corners=True),
    "upsampling in 3D": lambda n: n.R3Upsampling(axial(n), size=18, mode="nearest"),
    "mask": lambda n: n.MaskModule(c4(n), 8, margin=10.0),
    "identity": lambda n: n.IdentityModule(c4(n)),
    "no dropout": lambda n: n.SequentialModule(
        n.PointwiseDropout(c4(n), 0.0), n.FieldDropout(c4(n), 0.0)
    ),
    "reshuffle": lambda n: n.ReshuffleModule(so2(n), [3, 0, 4, 1, 2]),
    "restriction": restricted,
    "branches": lambda n: normalised(n, branches(n)),
    "branches, sorted": lambda n: branches(n, reshuffle=2),
    "branches one by one": lambda n: branches(n, n.InnerBatchNorm),
}
SLOW = {
    f"icosahedral conv, {samples}": lambda n, samples=samples: n.R3IcoConv(
        ico(n, "t", (1,)), ico(n, (2,), "t"), 5, samples=samples
    )
    for samples in ("ico", "dodeca", "icosidodeca")
} | {
    "icosahedral transposed": lambda n: n.R3IcoConvTransposed(ico(n, (1,)), ico(n, "t", (1,)), 3),
    "conv on the cube": lambda n: n.R3Conv(*[fields(n, n.gspaces.octaOnR3(), "r", (1,))] * 2, 3),
    "conv on O(3)": lambda n: n.R3Conv(
        *[fields(n, n.gspaces.flipRot3dOnR3(), (1, 0), (1, 1), (0, 1))] * 2, 3
    ),
    "conv on a cylinder": lambda n: n.R3Conv(
        *[fields(n, n.gspaces.cylindricalOnR3(4), "r")] * 2, 3
    ),
}


def noise(layer):
    return torch.randn(3, layer.in_type.size, *[8] * layer.in_type.gspace.dimensionality) + 0.5
