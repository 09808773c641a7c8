import pickle

import numpy as np
import pytest
import torch

from sanain_fast.nn import FieldType, SteerableConv
from sanain_fast.steerable.representation import Pointwise, representation


@pytest.mark.parametrize(
    ("arguments", "channels", "invariants", "pointwise"),
    [
        (("C64", 1), 64, 1, "CHANNELS"),
        (("Ih", 1), 120, 1, "CHANNELS"),
        (("D8", 1, "quotient(D2)"), 4, 1, "CHANNELS"),
        (("O", 1, "quotient(C4z)"), 6, 1, "CHANNELS"),
        (("C4", 1, "trivial+regular"), 5, 2, "CHANNELS"),
        (("C4", 1, "restricted(D8.regular)"), 16, 4, "CHANNELS"),
        (("SO2", 1, "regular", 20), 41, 1, "SAMPLES"),
        (("SO2", 1, "quotient(C2)", 4), 5, 1, "SAMPLES"),
        (("O2", 1, "regular", 2), 10, 1, "SAMPLES"),
        (("SO3", 1, "regular", 2), 35, 1, "SAMPLES"),
        (("SO3", 1, "quotient(SO2z)", 3), 16, 1, "SAMPLES"),
        (("SO3", 1, "quotient(O2z)", 4), 15, 1, "SAMPLES"),
        (("O3", 1, "regular", 1), 20, 1, "SAMPLES"),
        (("SO3", 1, "2*trivial+vector+irrep(2)"), 10, 2, "NONE"),
        (("Oh", 1, "irrep(T1u)"), 3, 0, "NONE"),
        (("C8z", 1, "vector"), 3, 1, "NONE"),
    ],
)
def test_each_kind_is_a_representation(arguments, channels, invariants, pointwise):
    fields = FieldType(*arguments)
    field = representation(fields.field)
    assert (fields.channels, len(field.invariants)) == (channels, invariants)
    assert field.pointwise is Pointwise[pointwise]
    first, second = np.random.default_rng(0).choice(field.group.probes(), (2, 6))
    action = field.matrices(first)
    np.testing.assert_allclose(
        action @ field.matrices(second), field.matrices(first @ second), atol=1e-9
    )
    assert np.allclose(action @ action.swapaxes(1, 2), np.eye(channels))
    assert np.allclose(action @ field.invariant, field.invariant)
    assert field.invariant.any() == bool(invariants)
    assert np.allclose(action, action**2) == (pointwise == "CHANNELS")


@pytest.mark.parametrize(
    ("name", "samples", "fingerprint"),
    [
        ("SO2.regular3", 16, -0.230579),
        ("O2.regular2", 24, 4.007986),
        ("SO2zi.regular1", 16, -4.343069),
        ("SO3.regular2", 72, -1.56818),
        ("SO3.quotient(SO2z)3", 48, -3.790637),
        ("O3.regular1", 48, 0.933739),
    ],
)
def test_the_grids_turns_only_reorder_a_fourier_fields_samples(name, samples, fingerprint):
    """A trained network depends on where the samples lie. Never update these numbers."""
    field = representation(name)
    there, back = field.sampling(field.default_samples)
    assert len(there) == samples and np.allclose(back @ there, np.eye(field.size))
    assert there.ravel() @ np.cos(np.arange(there.size) ** 1.5) == pytest.approx(
        fingerprint, abs=1e-5
    )
    x, probes = np.random.default_rng(0).normal(size=field.size), field.group.probes()
    for matrix in field.matrices(np.array([m for m in probes if np.allclose(m, m.round())])):
        assert np.allclose(np.sort(there @ matrix @ x), np.sort(there @ x))
    with pytest.raises(ValueError, match=f"The default is {samples}"):
        field.sampling(field.size - 1)


@pytest.mark.parametrize(
    ("fields", "subgroup"),
    [
        (FieldType("D8", 2), "C4"),
        (FieldType("O2", 2, max_frequency=3), "D3"),
        (FieldType("O3", 2, "trivial+vector+irrep(3e)"), "Ih"),
        (FieldType("SO3", 2, "quotient(SO2z)", 2), "O2z"),
        (FieldType("Oh", 2), "C4v"),
    ],
)
def test_restriction_keeps_the_channels(fields, subgroup):
    smaller = fields.restrict(subgroup)
    before, after = representation(fields.field), representation(smaller.field)
    assert (smaller.group, smaller.count, after.pointwise) == (subgroup, 2, before.pointwise)
    motions = after.group.probes()
    np.testing.assert_allclose(after.matrices(motions), before.matrices(motions), atol=1e-9)
    last = "C1" + "z" * (after.group.ndim - 2)
    assert smaller.restrict(last) == fields.restrict(last)
    assert fields.restrict(fields.group) == fields


def test_equal_types_compare_equal_however_they_are_written():
    scalars, flow = FieldType("O2", 2, "trivial"), FieldType("O2", 1, "vector")
    assert scalars + flow == FieldType("O2", 1, "trivial + irrep(0) + 1*vector")
    assert (scalars + flow).kind == "2*trivial+vector" and flow + flow == FieldType(
        "O2", 2, "vector"
    )
    assert FieldType("O2", 1, "regular2") == FieldType("O2", 1, max_frequency=2)
    assert pickle.loads(pickle.dumps(scalars + flow)).channels == 4


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: FieldType("C8", 1, "trivial+"), "kind must be"),
        (lambda: FieldType("C8", 1, "0*trivial"), "kind must be"),
        (lambda: FieldType("C8", 1, None), "kind must be"),
        (lambda: FieldType("D2", 1, "irrep(2)"), "one of 0, 0-, 1, 1-, got '2'"),
        (lambda: FieldType("C8", 1, "quotient(C3)"), "C3 is not a subgroup of C8"),
        (lambda: FieldType("C64", 1).restrict("SO2"), "SO2 is not a subgroup"),
        (lambda: FieldType("SO3", 1, "vector").restrict("C4"), "C4 is not a subgroup"),
        (lambda: FieldType("SO3", 1, "vector").restrict("Oh"), "Oh is not a subgroup"),
        (lambda: FieldType("D4z", 1).restrict("C2v"), "C2v is not a subgroup"),
        (lambda: FieldType("SO3", 1, "trivial+regular"), "as in 'trivial\\+regular3'"),
        (lambda: FieldType("SO3", 1, "regular1", 2), "max_frequency is needed"),
        (lambda: FieldType("SO3", 1, max_frequency=7), "at most 6 for SO3"),
        (lambda: FieldType("SO3", 1, "999999999*vector"), "a sum may have 1048576 channels"),
        (
            lambda: FieldType("C4", 10**9) + FieldType("C4", 1, "vector"),
            "may have 1048576 channels",
        ),
        (lambda: FieldType("C4", 1) + FieldType("C8", 1), "must share a group"),
    ],
)
def test_bad_types_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


@pytest.mark.parametrize(("group", "ndim"), [("O2", 2), ("O3", 3), ("Ih", 3)])
def test_a_vectors_channels_follow_the_arrays_axes(group, ndim):
    """The one filter from a scalar to a vector is a gradient, so it gives a ramp's slopes."""
    conv = SteerableConv(
        FieldType(group, 1, "trivial"), FieldType(group, 1, "vector"), 3, bias=False
    )
    slopes = torch.tensor([1.0, -2.0, 5.0][:ndim])
    ramp = torch.stack(torch.meshgrid([torch.arange(3.0)] * ndim, indexing="ij"), -1) @ slopes
    found = conv(ramp[None, None]).flatten()
    torch.testing.assert_close(found / found[0], slopes)


@pytest.mark.parametrize(
    ("group", "axes"), [("C4", (0, 1)), ("C8z", (1, 2)), ("O", (0, 1)), ("SO3", (0, 2))]
)
def test_a_flow_turns_with_its_image(group, axes):
    flow = FieldType(group, 1, "vector")

    def turned(x):  # rot90 takes the first of the two axes to the second
        x = x.rot90(1, [2 + axis for axis in axes]).clone()
        x[:, axes[0]], x[:, axes[1]] = -x[:, axes[1]], x[:, axes[0]].clone()
        return x

    conv, x = (
        SteerableConv(flow, flow, 3, bias=False),
        torch.randn(1, flow.channels, *[4] * flow.channels),
    )
    torch.testing.assert_close(conv(turned(x)), turned(conv(x)))
