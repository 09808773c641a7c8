import pytest
import torch
from torch.utils.checkpoint import checkpoint

from sanain_fast import ops
from tests.harness import assert_matches_reference, assert_opcheck, leaf, running_on

OP = torch.ops.sanain_fast._dropout


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_it_matches_the_reference(backend, dtype):
    for shape, p in [((), 0.0), ((3, 5, 7), 0.3), ((2, 3, 67, 83), 0.9), ((0, 4), 0.5), ((9,), 1)]:
        key = torch.randint(-(2**62), 2**62, (2,))
        assert_matches_reference(backend, OP, leaf(*shape, dtype=dtype), key, p)


def test_neither_threads_nor_strides_change_the_mask(threads):
    x, key = torch.randn(2, 5, 120, 130), torch.tensor([3, 4])
    with running_on("native"):
        threads(1)
        expected = OP(x, key, 0.5)
        threads(64)
        assert torch.equal(OP(x.to(memory_format=torch.channels_last), key, 0.5), expected)


@pytest.mark.parametrize("p", [0.01, 0.3, 0.5])
def test_the_masks_are_independent_draws(p):
    count = 2**18
    keys = [[0, 0], [1, 0], [0, 1], [2**31, 0], [0, 2**31]]
    dropped = torch.stack([OP(torch.ones(count), torch.tensor(key), p) == 0 for key in keys])
    standard = (dropped.double() - p) / (p * (1 - p)) ** 0.5
    assert standard.mean(1).abs().max() < 4 / count**0.5
    # Each mask against itself and the first, at every shift.
    spectra = torch.fft.rfft(standard)
    correlations = torch.fft.irfft(spectra * spectra[0].conj()) / count
    correlations[0, 0] -= 1
    assert correlations.abs().max() < 8 / count**0.5


def test_torchs_seed_repeats_it():
    x = torch.ones(1000)
    torch.manual_seed(5)
    with running_on("native"):
        first, second = ops.dropout(x, 0.2), ops.dropout(x, 0.2)
    torch.manual_seed(5)
    assert torch.equal(ops.dropout(x, 0.2), first) and not torch.equal(first, second)
    assert first.unique().tolist() == [0, 1.25]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_draws_the_same_mask_again(reentrant):
    x = torch.ones(1000, requires_grad=True)
    y = checkpoint(lambda x: ops.dropout(x, 0.5).square(), x, use_reentrant=reentrant)
    y.sum().backward()
    assert torch.equal(x.grad, 2 * y)


def test_the_input_may_be_overwritten_before_the_backward_pass():
    x = torch.ones(100, requires_grad=True)
    y = ops.dropout(hidden := x.clone(), 0.5)
    hidden.zero_()
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y)


def test_every_kind_of_derivative():
    x, key = leaf(3, 7, dtype=torch.float64), torch.tensor([1, 2])
    checks = dict(check_batched_grad=True, fast_mode=True)
    assert torch.autograd.gradcheck(OP, (x, key, 0.4), check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(lambda x: OP(x, key, 0.4).sin(), x, **checks)


@pytest.mark.parametrize("randomness", ["same", "different"])
def test_vmap(randomness):
    y = torch.vmap(lambda x: ops.dropout(x, 0.5), randomness=randomness)(torch.ones(2, 100))
    assert torch.equal(*y) == (randomness == "same")


def test_a_dropped_nan_still_shows_as_in_torch(backend):
    with running_on(backend):
        assert ops.dropout(torch.full((40,), torch.nan), 0.5).isnan().all()


def test_a_trace_records_torchs_op():
    traced = torch.jit.trace(lambda x: ops.dropout(x, 0.5), torch.ones(3), check_trace=False)
    assert "aten::dropout" in str(traced.graph) and "sanain" not in traced.code


def test_bad_arguments():
    with pytest.raises(ValueError, match="p must be from 0 to 1"):
        ops.dropout(torch.ones(3), 1.5)
    with pytest.raises(ValueError, match="key must hold two numbers"):
        OP(torch.ones(3), torch.ones(2), 0.5)


@pytest.mark.full
def test_opcheck():
    assert_opcheck("native", OP.default, leaf(2, 3, 5), torch.tensor([1, 2]), 0.3)


@pytest.mark.full
def test_it_compiles_as_one_graph():
    x = torch.ones(100, requires_grad=True)
    y = torch.compile(lambda x: ops.dropout(x, 0.5), fullgraph=True, backend="aot_eager")(x)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], y) and 0 < y.count_nonzero() < 100
