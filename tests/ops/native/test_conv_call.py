"""The ways in which the C++ convolution rearranges and divides its work."""

import random
from functools import cache
from itertools import pairwise

import pytest
import torch

import sanain_fast as sf
from sanain_fast.ops.core.extension import native
from sanain_fast.ops.native import conv_call, forms
from sanain_fast.steerable.basis import filter_basis
from sanain_fast.steerable.harmonic import harmonic_form
from tests.harness import assert_matches_reference, leaf, relative_error, running_on
from tests.ops.test_steerable_conv import C8, CASES, CUBE, OP, SO2, arguments


@pytest.fixture
def derived(monkeypatch):
    """The ways in which the forms that ran were derived."""
    tables, run, ways, ran = conv_call.tables, conv_call.run, {}, set()

    def watched_tables(basis, derive=None):
        ways[id(found := tables(basis, derive))] = derive
        return found

    def watched_run(planned, *args):
        ran.add(ways[id(planned.tables)])
        run(planned, *args)

    monkeypatch.setattr(conv_call, "tables", watched_tables)
    monkeypatch.setattr(conv_call, "run", watched_run)
    return ran


def in_bfloat16(args):
    return [args[0].detach().bfloat16().requires_grad_(), *args[1:]]


@pytest.mark.parametrize(("field", "k", "before", "after"), [(C8, 3, 84, 66), (SO2, 5, 119, 92)])
def test_complex_products_take_three_multiplies(variant, derived, field, k, before, after):
    form = harmonic_form(filter_basis(field, field, k, 1))
    assert (form.multiplies, forms.three_multiplies(form).multiplies) == (before, after)
    assert_matches_reference("native", OP, *arguments(field, field, (47, 48), (5, 7), k, padding=2))
    assert derived == {forms.three_multiplies}


@pytest.mark.parametrize(
    "layer",
    [
        dict(source="C8.trivial", target=C8, fields=(3, 20), size=(15, 18), k=7, padding=3),
        dict(source="O.trivial", target=CUBE, fields=(1, 2), size=(5, 6, 7), k=3, padding=1),
        dict(source=C8, target=C8, fields=(3, 40), size=(10, 9), k=3, stride=2, padding=1),
        dict(source=SO2, target=SO2, fields=(2, 40), size=(9, 11), k=3, stride=[3, 2], dilation=2),
    ],
)
def test_a_lifting_or_strided_transpose_multiplies_first(variant, derived, layer):
    assert_matches_reference("native", OP, *arguments(**layer))
    assert forms.mixing_adjoint in derived


@pytest.mark.parametrize(
    "layer",
    [
        CASES["3x3"],
        CASES["3D"],
        CASES["9x9"],  # more sums than AVX2 has registers
        dict(source="I.regular", target="I.regular", fields=(1, 1), size=(2, 3, 5), k=1),
        # More sizes of block than there are registers for their pointers.
        dict(source="SO2.regular8", target="SO2.regular8", fields=(3, 2), size=(9, 10), k=9),
    ],
)
@pytest.mark.parametrize("wanted", [True, False])
def test_with_and_without_machine_code(variant, monkeypatch, layer, wanted):
    forms_made, tables = [], conv_call.tables.__wrapped__
    fresh = cache(lambda *key: forms_made.append(found := tables(*key)) or found)
    monkeypatch.setattr(conv_call, "tables", fresh)
    native.use_machine_code(wanted)
    try:
        assert_matches_reference("native", OP, *arguments(**layer))
    finally:
        native.use_machine_code(True)
    compiled = sum(found.native.compiled_functions() for found in forms_made)
    assert (compiled > 0) == (wanted and variant != "portable")


def test_machine_code_is_reused_and_bounded(variant):
    if variant == "portable":
        pytest.skip("it has none")
    layer = sf.nn.SteerableConv(sf.nn.FieldType("C5", 1), sf.nn.FieldType("C5", 1), 3, padding=1)
    form, counts = conv_call.tables(layer._basis(), None).native, []
    for width in [9, 9, *range(10, 300)]:
        layer(torch.zeros(1, 5, 2, width))
        counts.append(form.compiled_functions())
    assert 0 < counts[0] == counts[1] and max(counts) <= 256
    assert any(later < earlier for earlier, later in pairwise(counts))


@pytest.mark.parametrize("seed", range(12))
def test_any_division_among_threads(variant, threads, seed):
    rng = random.Random(seed)
    threads(rng.choice([1, 2, 5, 16]))
    field, groups = rng.choice([C8, "C3.regular", "D2.regular"]), rng.choice([1, 1, 2, 5])
    fields = rng.choice([1, 3, 21]), rng.choice([1, 2, 19, 67, 140]) if groups < 5 else 1
    k, stride, size = rng.choice([1, 3]), rng.choice([1, 1, 2]), (rng.randint(3, 14), 6)
    totals = [groups * count for count in fields]
    x, weight, *rest = arguments(field, field, totals, size, k, stride, 1, batch=rng.randint(1, 2))
    weight = leaf(totals[1], fields[0], weight.shape[2])
    assert_matches_reference("native", OP, x, weight, *rest, [], groups)


@pytest.mark.parametrize("seed", range(16))
def test_rows_that_run_on_and_slices_in_a_ring(variant, threads, seed):
    """Each thread takes a few slices of a volume, and a vector holds any number of rows."""
    rng = random.Random(seed)
    threads(rng.choice([2, 3, 4, 64]))
    field = rng.choice([C8, SO2]) if seed % 2 else "O.trivial"
    k, dilation = rng.choice([(3, 1), (3, 1), (5, 1), (3, 2)])
    size = [rng.randint(6, 11), rng.randint(1, 9), rng.choice([1, 2, 5, 16, 23])][seed % 2 :]
    fields = rng.randint(1, 3), rng.choice([1, 2, 4, 7, 12])
    layer = dict(k=k, dilation=dilation, padding=dilation * (k // 2), batch=rng.randint(1, 2))
    native.use_machine_code(seed % 4 < 2)
    try:
        assert_matches_reference("native", OP, *arguments(field, field, fields, size, **layer))
    finally:
        native.use_machine_code(True)


@pytest.mark.parametrize("width", [4, 8, 16, 32, 64, 80])
@pytest.mark.parametrize(
    ("field", "size", "k", "dilation"),
    [(C8, [5], 3, 1), (SO2, [3], 5, 1), (C8, [4], 3, 3), ("O.trivial", [3, 2], 3, 1)],
)
def test_rows_of_whole_vectors(variant, field, size, k, dilation, width):
    layer = dict(k=k, dilation=dilation, padding=dilation * (k // 2), batch=1)
    assert_matches_reference(
        "native", OP, *arguments(field, field, (2, 3), [*size, width], **layer)
    )


@pytest.mark.parametrize("seed", range(10))
def test_a_tall_map_is_cut_into_pieces_that_share_their_windows(variant, threads, seed):
    rng = random.Random(seed)
    threads(rng.choice([1, 7]))
    size, k = (rng.randint(900, 1000), rng.choice([5, 16, 21])), rng.choice([1, 3, 5])
    layer = dict(
        stride=[1 + seed % 3, rng.choice([1, 2])], padding=rng.choice([k // 2, k]), batch=1
    )
    field = "C2.regular"
    assert_matches_reference("native", OP, *arguments(field, field, (2, 2), size, k, **layer))


@pytest.mark.parametrize("size", [(64, 64), (36, 56), (30, 40), (51, 37)])
@torch.no_grad()
def test_a_large_output_is_written_past_the_caches(size):
    batch = 2**24 // (4 * 64 * size[0] * size[1]) + 1
    x, *rest = arguments("C8.trivial", C8, (1, 8), size, 3, padding=1, batch=batch)
    with running_on("native"):
        whole, parts = OP(x, *rest), [OP(part, *rest) for part in x.chunk(2)]
    assert torch.equal(whole, torch.cat(parts))


@pytest.mark.parametrize("case", ["lift", "3x3", "1x1 wide", "one pixel", "3D stride"])
def test_bfloat16_maps(variant, case):
    assert_matches_reference("native", OP, *in_bfloat16(arguments(**CASES[case])))


@pytest.mark.parametrize(
    "case", ["1x1 wide", "odd depth", "narrow", "narrow, in a loop", "narrow 3D"]
)
def test_bfloat16_products(variant, case):
    if "narrow" in case and variant != "avx512":
        pytest.skip("only its generated code rounds the rows for free")
    more = {
        "odd depth": dict(source=SO2, target=SO2, fields=(17, 19), size=(6, 7), k=5, padding=2),
        "narrow": dict(source=C8, target=C8, fields=(3, 9), size=(7, 11), k=3, padding=1),
        "narrow, in a loop": dict(source=C8, target=C8, fields=(8, 8), size=(9, 8), k=3, padding=1),
        "narrow 3D": dict(source=CUBE, target=CUBE, fields=(1, 8), size=(3, 4, 11), k=3, padding=1),
    }
    args = in_bfloat16(arguments(**(CASES | more)[case]))
    native.emulate_half_products(True)
    try:
        if not native.takes_half_products():
            pytest.skip("this variant has them only with AVX512-BF16")
        assert_matches_reference("native", OP, *args)
        with running_on("native"):
            rounded = OP(*args)
    finally:
        native.emulate_half_products(False)
    with sf.use_backend("reference"):
        exact = OP(args[0].float(), *args[1:])
    assert relative_error(rounded, exact) > 1.2 * relative_error(exact.bfloat16(), exact)


def test_bfloat16_results_are_rounded_to_the_nearest(variant):
    values = torch.cat([torch.randn(997) * 1e3, torch.tensor([torch.inf, -torch.inf, torch.nan])])
    one = torch.ones(1, 1, 1, 1, dtype=torch.bfloat16)
    options = "C1.trivial", "C1.trivial", 1, [1, 1], [0, 0], 1
    with running_on("native"):
        found = OP(one, torch.zeros(1000, 1, 1), values, *options).flatten()
    torch.testing.assert_close(found, values.bfloat16(), rtol=0, atol=0, equal_nan=True)


@torch.no_grad()
def test_matrices_are_kept_until_the_weights_change():
    x, weight, *rest = arguments(C8, C8, (30, 30), (5, 5), 3, bias=False)

    def run():
        with running_on("native"):
            return OP(x, weight, *rest), conv_call._kept_for(weight).matrices

    (first, none), (second, kept), (third, same) = run(), run(), run()
    assert none is None and kept is not None and same is kept
    assert torch.equal(first, second) and torch.equal(first, third)

    weight.data.neg_()  # torch's version counter misses this
    assert torch.equal(run()[0], -first)
    weight.data[29, 29, 47] += 1
    assert not torch.equal(run()[0], -first)
    weight.add_(1)  # as an optimiser does
    assert run()[1] is None
