import numpy as np
import pytest

from sanain_fast.nn import FieldType, SteerableConv
from sanain_fast.steerable.basis import NoFilters, Ring, filter_basis
from sanain_fast.steerable.harmonic import harmonic_form
from tests.escnn_twin import bases


def fields(group, kind):
    return FieldType(group, 1, kind, 3 if (group, kind) == ("SO2", "regular") else None)


def assert_spans_escnn(group, kinds, kernel_size, dilation=1):
    types = (fields(group, kind) for kind in kinds)
    ours, theirs = bases(SteerableConv(*types, kernel_size, dilation=dilation))
    assert len(ours) == len(theirs) or dilation > 2  # there both bases hold redundant filters
    for a, b in ((ours, theirs), (theirs, ours)):
        assert np.abs(a - np.linalg.lstsq(b.T, a.T, rcond=1e-6)[0].T @ b).max() < 1e-5


PLANAR = ["C3", "C4", "C8", "D3", "D4", "SO2"]
MIXED = [("trivial", "regular"), ("regular", "trivial"), ("trivial", "trivial")]


@pytest.mark.parametrize("group", PLANAR)
@pytest.mark.parametrize(
    "kernel_size",
    [1, 3, 4, 5, 7, *(pytest.param(n, marks=pytest.mark.full) for n in (6, 8, 9, 10, 11))],
)
def test_spans_escnns_filters(group, kernel_size):
    assert_spans_escnn(group, ("regular", "regular"), kernel_size)


@pytest.mark.parametrize("group", PLANAR)
@pytest.mark.parametrize("kinds", MIXED)
def test_spans_escnns_filters_with_trivial_fields(group, kinds):
    assert_spans_escnn(group, kinds, 5)


@pytest.mark.parametrize("group", ["C8", "D4", "SO2"])
@pytest.mark.parametrize(("kernel_size", "dilation"), [(3, 2), (3, 3), (5, 2)])
def test_spans_escnns_dilated_filters(group, kernel_size, dilation):
    assert_spans_escnn(group, ("regular", "regular"), kernel_size, dilation)


@pytest.mark.full
@pytest.mark.parametrize("kinds", [("regular", "regular"), *MIXED[:2]])
def test_spans_escnns_octahedral_filters(kinds):
    assert_spans_escnn("O", kinds, 3)


@pytest.mark.parametrize(
    ("field", "kernel_size", "stencils", "multiplies"),
    [
        ("C8.regular", 1, 1, 14),
        ("C8.regular", 3, 6, 84),
        ("C8.regular", 5, 11, 154),
        ("SO2.regular3", 5, 11, 119),
        ("O.regular", 3, 10, 640),
        ("I.regular", 3, 10, 2440),
        ("C8z.regular", 3, 10, 140),
        ("C8z.regular", (1, 3, 3), 6, 84),
        ("SO3.trivial+vector+irrep(2)", 3, 10, 60),
        ("SO2.3*trivial+irrep(1)+irrep(2)", 5, 11, 147),
    ],
)
def test_cost_of_the_harmonic_form(field, kernel_size, stencils, multiplies):
    basis = filter_basis(field, field, kernel_size, 1)
    for form in (harmonic_form(basis), harmonic_form(basis.adjoint)):
        assert (len(form.stencils), form.multiplies) == (stencils, multiplies)


@pytest.mark.parametrize(
    ("source", "target", "kernel_size", "dilation", "fingerprint"),
    [
        ("C8.trivial", "C8.regular", 7, 1, -0.127712),
        ("C8.regular", "C8.regular", 3, 1, -11.787619),
        ("C4.regular", "C4.trivial", 4, 1, -0.611594),
        ("C3.regular", "C3.regular", 3, 2, 0.375233),
        ("D4.regular", "D4.regular", 5, 1, -11.51235),
        ("D3.regular", "D3.regular", 9, 1, -11.644068),
        ("SO2.regular3", "SO2.regular2", 5, 1, 1.44142),
        ("O.regular", "O.regular", 3, 1, -33.059668),
        ("O.trivial", "O.regular", 5, 1, 6.119383),
        ("O2.regular2", "O2.trivial+vector+irrep(0-)", 5, 1, -4.901911),
        ("D4.quotient(D1)", "D4.restricted(D8.regular)", 3, 1, 5.158796),
        ("C40.regular", "C40.irrep(20)+irrep(3)", 3, 1, -1.494667),
        ("D2.regular", "D2.vector", (2, 5), 1, 0.058583),
        ("SO3.trivial+vector+irrep(2)", "SO3.trivial+vector+irrep(2)", 3, 1, 6.313823),
        ("O3.regular1", "O3.irrep(2o)+vector", 5, 1, -6.332316),
        ("O.vector", "O.quotient(C4z)", 7, 1, -2.888985),
        ("O.trivial", "O.regular", 7, 1, -6.400127),
        ("I.irrep(H)", "I.quotient(D2z)", 7, 1, 16.352471),
        ("Ih.vector", "Ih.regular", 3, 1, -14.898348),
        ("C8z.regular", "C8z.regular", 3, 1, -7.12714),
        ("D4z.vector", "D4z.regular", 5, 1, -10.42209),
        ("D3z.regular", "D3z.vector", (3, 5, 5), 1, -0.977849),
        ("C3v.regular", "C3v.regular", 3, 1, -3.617726),
        ("SO2z.regular2", "SO2z.vector", 3, 1, 3.127599),
        ("O2z.regular1", "O2z.vector", 3, 1, 2.019993),
        ("O2v.regular1", "O2v.vector", 3, 1, -1.647845),
        ("C4zi.regular", "C4zi.vector", 3, 1, -5.677611),
        ("O2zi.regular1", "O2zi.vector", (2, 3, 3), 1, 6.780072),
        ("Oh.vector", "Oh.regular", 3, 1, -9.544685),
        ("SO3.quotient(SO2z)3", "SO3.irrep(3)", 7, 1, -3.834975),
    ],
)
def test_stored_weights_keep_their_meaning(source, target, kernel_size, dilation, fingerprint):
    """Checkpoints depend on each filter's place, sign and scale. Never update these numbers."""
    values = filter_basis(source, target, kernel_size, dilation).filters().ravel()
    assert values @ np.cos(np.arange(len(values)) ** 1.5) == pytest.approx(fingerprint, abs=1e-5)


@pytest.mark.parametrize(
    ("source", "target", "kernel_size", "error", "message"),
    [
        ("SO3.trivial", "SO3.vector", 1, NoFilters, "no filter of kernel_size=1"),
        ("O3.trivial", "O3.irrep(0o)", 5, NoFilters, "takes O3.trivial to O3.irrep"),
        ("C4.regular", "C4.regular", (3, 5), ValueError, "the same along the axes"),
        ("C4z.regular", "C4z.regular", (3, 3, 1), ValueError, "group C4z turns"),
        ("Oh.trivial", "Oh.trivial", (1, 3, 3), ValueError, "the same along the axes"),
        ("C4z.regular", "C4z.regular", (3, 3), ValueError, "must have 3 entries"),
        ("SO3.trivial", "SO3.trivial", 8, ValueError, "from 1 to 7"),
        ("C1.1000*trivial", "C1.1000*trivial", 3, ValueError, "larger count of a shorter sum"),
    ],
)
def test_what_has_no_basis_is_refused(source, target, kernel_size, error, message):
    with pytest.raises(error, match=message):
        filter_basis(source, target, kernel_size, 1)


def test_the_degree_of_a_filter_is_bounded():
    with pytest.raises(ValueError, match="up to frequency 12"):
        filter_basis("SO3.trivial", "SO3.trivial", 3, 1, (Ring(1, 0.5, 10**6),))
