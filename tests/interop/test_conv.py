from dataclasses import replace

import e2cnn.gspaces
import numpy as np
import pytest
import torch
from escnn import gspaces
from escnn import nn as enn

import sanain_fast as sf
from sanain_fast.interop.basis.factoring import Filters, Side, factored
from sanain_fast.interop.basis.fields import translated
from sanain_fast.interop.basis.fitted import Fit
from sanain_fast.ops.core import backends
from sanain_fast.steerable.basis import filter_basis
from sanain_fast.steerable.harmonic import harmonic_form
from tests.interop.pairs import accelerated, assert_same, conv, field, fields, space
from tests.interop.peers import E2CNN, ESCNN


def assert_harmonic(layer, sizes=(7, 10), backend="native", op="steerable_conv"):
    """Whatever its fields, it is one call. Returns the form of its basis."""
    fast, ran = accelerated(layer, *sizes, backend=backend)
    assert fast._obstacle is None
    ran.pop("_block_act", None)  # which bundles the fields
    assert ran == {op: 1}
    return fast._form


@pytest.mark.parametrize(
    "options",
    [
        dict(kernel_size=2, rings=[0.7], frequencies_cutoff=lambda radius: 1),
        dict(kernel_size=4, padding=1),
        pytest.param(dict(kernel_size=11, padding=5), marks=pytest.mark.full),
        dict(kernel_size=5, rings=[0.0, 1.3, 2.4], sigma=[0.3, 0.5, 0.7], frequencies_cutoff=1.5),
        dict(kernel_size=5, basis_filter=lambda info: info["irrep:frequency"] != 1),
        dict(kernel_size=7, frequencies_cutoff=lambda radius: 3 * radius),
        dict(stride=(2, 3), padding=(4, 0)),
        dict(stride=2, padding=(1, 2), dilation=2, padding_mode="circular"),
    ],
)
def test_options_of_the_filter(options):
    assert_harmonic(conv(fields("C4", "rr"), fields("C4", "rrr"), **options))


@pytest.mark.parametrize(("kind", "title"), [("t", "dense"), ("r", "harmonic (native)")])
def test_the_report_names_the_route_that_runs(kind, title):
    wide = fields("C8", kind * 4)
    fast, _ = accelerated(conv(wide, wide, 1), 3, 4)
    with backends.record(routes=True) as calls:
        fast(wide(torch.randn(1, wide.size, 3, 4)))
    (row,) = fast.acceleration_report
    assert calls == ({} if title == "dense" else {("steerable_conv", title): 1})
    assert row.route == title.split()[0]
    assert ("faster as one dense product" in row.note) == (title == "dense")


@pytest.mark.parametrize(
    ("group", "source", "target"),
    [
        ("C3", "r", [(1,), (1,)]),
        ("C8", [(4,), "r", (4,)], ["t", (2,), "t"]),
        ("D3", [(1, 0), (1, 1)], "r"),
        ("D4", [(0, 2), (1, 2)], [(1, 1)]),
        ("O2", [(1, 1), (1, 0)], [(1, 2), "t"]),
        ("SO2", "t", ["t", (4,)]),
    ],
)
def test_irreps_and_mixed_fields(group, source, target):
    """Frequencies that differ by more than 2 have no 3×3 filter between them."""
    assert_harmonic(conv(fields(group, source), fields(group, target)))


def test_groups_of_interleaved_fields():
    assert_harmonic(conv(fields("C4", "rtr" * 3), fields("C4", "trt" * 3), groups=3))


@pytest.mark.parametrize(("groups", "source", "target"), [(4, "r", "r"), (2, "rr", "rrr")])
def test_groups_down_to_depthwise(groups, source, target):
    assert_harmonic(
        conv(fields("C4", source * groups), fields("C4", target * groups), groups=groups)
    )


@pytest.mark.parametrize("groups", [1, 2])
def test_slots_that_are_left_over_change_nothing(groups):
    source, target = ["t"] * 23 + [(1,)] * 11, [(1,)] * 12 + ["t"] * 35
    layer = conv(fields("C4", source * groups), fields("C4", target * groups), groups=groups)
    form = assert_harmonic(layer, (3, 4))
    for end in (form.sources, form.targets):
        assert end.count * len(end.slots) > end.fields.total()


def test_a_type_that_repeats_is_not_copied():
    _, ran = accelerated(conv(fields("C4", "rtr" * 3), fields("C4", "tr" * 2)), 4, 4)
    assert ran == {"steerable_conv": 1}


@pytest.mark.parametrize("peer", [ESCNN, E2CNN], ids=repr)
@pytest.mark.parametrize("mixed", [False, True])
def test_transposed(peer, mixed):
    space = peer.plane(4)
    source, target = peer.regular(space, 2), peer.regular(space, 3)
    if mixed:
        source, target = source + peer.trivial(space, 2), peer.trivial(space, 1) + target
    options = dict(kind="R2ConvTransposed", stride=2, padding=1, output_padding=1)
    assert_harmonic(conv(source, target, **options), (3, 4), op="_conv_transpose")


def test_transposed_groups():
    layer = conv(fields("C4", "rt" * 2), fields("C4", "rrt" * 2), kind="R2ConvTransposed", groups=2)
    assert_harmonic(layer, (3, 4), op="_conv_transpose")


@pytest.mark.parametrize(
    "space",
    [
        lambda: E2CNN.plane(8),
        lambda: E2CNN.plane(3, mirrors=True),
        lambda: e2cnn.gspaces.Flip2dOnR2(),
        lambda: e2cnn.gspaces.TrivialOnR2(),
    ],
)
def test_e2cnns_groups_take_our_basis(space):
    regular = E2CNN.regular(space(), 2)
    assert isinstance(assert_harmonic(conv(regular, regular, 5, padding=1)), Fit)


@pytest.mark.parametrize("mirrors", [False, True])
def test_e2cnns_irreps(mirrors):
    space = E2CNN.plane(-1, mirrors)
    vector, second = (space.irrep(*[1] * mirrors, m) for m in (1, 2))
    mixed = E2CNN.FieldType(space, [vector, space.trivial_repr, second, vector])
    assert_harmonic(conv(mixed, mixed, 5))
    assert_harmonic(conv(*(E2CNN.FieldType(space, [kind] * 2) for kind in (vector, second)), 5))


def test_e2cnns_differential_operators():
    regular = E2CNN.regular(E2CNN.plane(4), 2)
    assert_harmonic(conv(regular, regular, 3, kind="R2Diffop", maximum_order=2))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("rot2dOnR3", [4]),
        ("rot2dOnR3", [-1]),
        ("rot3dOnR3", []),
        slow("flipRot3dOnR3", []),
        slow("dihedralOnR3", [2]),
        slow("conicalOnR3", [2]),
        slow("cylindricalOnR3", [2]),
        slow("icoOnR3", []),
        slow("fullOctaOnR3", []),
    ],
)
def test_the_groups_of_space(name, arguments):
    space = getattr(gspaces, name)(*arguments)
    small = [irrep for irrep in space.fibergroup.irreps() if irrep.size <= 3][:3]
    source, target = enn.FieldType(space, small), enn.FieldType(space, small[::-1] * 2)
    assert_harmonic(conv(source, target, padding=1), (3, 4, 5))


@pytest.mark.full
def test_icosahedral_samples():
    space = gspaces.icoOnR3()
    types = space.type(space.trivial_repr, space.irrep(1))
    assert_harmonic(conv(types, types, kind="R3IcoConv", padding=1), (3, 4, 5))


def test_a_read_basis_is_as_sparse_as_ours():
    """Rounding must not split the rows that the kernel computes once, in either direction."""
    regular = field("C8", "r")
    sampled = next(conv(fields("C8", "r"), fields("C8", "r"), 5).basisexpansion.buffers())
    sides = Side.of(regular, True), Side.of(regular, False)
    stencils, (couplings,) = factored([Filters(*sides, sampled.unflatten(3, (5, 5)).numpy())])
    ours = filter_basis("C8.regular", "C8.regular", 5, 1)
    read = replace(ours, stencils=stencils, couplings=tuple(couplings))
    assert len(stencils) == len(ours.stencils)
    for found, best in ((read, ours), (read.adjoint, ours.adjoint)):
        found, best = harmonic_form(found), harmonic_form(best)
        assert (found.multiplies, len(found.rows)) == (best.multiplies, len(best.rows))


def test_a_wide_field():
    wide = enn.FieldType(space("C4"), [sum([field("C4", "r")] * 8, field("C4", "t"))])
    assert_harmonic(conv(fields("C4", "t"), wide, 3))


def test_quotient_restricted_and_summed_fields():
    c4 = space("C4")
    restricted = fields("C8", "rr").restrict(4)
    quotient = enn.FieldType(restricted.gspace, [c4.quotient_repr(2)] * 2)
    assert_harmonic(conv(restricted, quotient))
    assert_harmonic(conv(quotient, restricted))  # two biases a field
    summed = enn.FieldType(c4, [c4.irrep(1) + c4.trivial_repr] * 2)
    assert_harmonic(conv(summed, summed))


def test_a_mirror_that_is_not_ours():
    tilted = gspaces.flipRot2dOnR2(2, maximum_frequency=4, axis=0.3)
    regular = enn.FieldType(tilted, [tilted.regular_repr] * 2)
    assert_harmonic(conv(regular, regular))


def test_the_cubes_fields_keep_escnns_channels():
    cube = space("O")
    for theirs in (cube.regular_repr, *cube.fibergroup.irreps()):
        ours = translated(cube, theirs)
        for element in cube.fibergroup.generators:
            motion = cube.basespace_action(element)[None]
            for irrep, members in ours.irreps:
                rows = ours.to_irreps[members]
                turned = ours.group.matrices(irrep, motion)[0] @ rows
                np.testing.assert_allclose(rows @ theirs(element), turned, atol=1e-6)


def test_described_fields_run_on_the_reference():
    for source in ([(1, 1)], [(1, 1), "t"]):
        layer = conv(fields("D4", source), fields("D4", "r"), 3, rings=[1.2])
        assert_harmonic(layer, backend="reference")


def past_our_kernel_size():
    return conv(fields("C4", "t"), fields("C4", "r"), 17, padding=8), "kernel_size must be"


def with_an_edited_basis():
    layer = conv(fields("C4", "t"), fields("C4", "r"), recompute=True)
    next(layer.basisexpansion.buffers())[1, 0, 0, 0] += 1e-3
    return layer, "misses its filters"


@pytest.mark.parametrize("build", [past_our_kernel_size, with_an_edited_basis])
def test_dense_route(build):
    layer, reason = build()
    fast = sf.accelerate(layer)
    (row,) = fast.acceleration_report
    assert row.route == "dense" and reason in row.note
    with backends.record() as calls:
        assert_same(fast, layer, torch.randn(2, 1, 6, 5))
    assert not calls
