import pytest
import torch
import torch.nn.functional as F

from tests.harness import (
    assert_gradcheck,
    assert_matches_reference,
    assert_opcheck,
    leaf,
    relative_error,
    running_on,
)

OP = torch.ops.sanain_fast.copy_moments.default


def arguments(shape, labelled=True):
    return leaf(*shape), torch.randint(shape[2], shape[1:2]) if labelled else None


@pytest.mark.parametrize("labelled", [False, True])
@pytest.mark.parametrize("shape", [(2, 5, 10), (1, 1, 1), (3, 4, 7, 5, 3), (2, 3, 1001, 2)])
def test_matches_reference(backend, shape, labelled):
    assert_matches_reference(backend, OP, *arguments(shape, labelled))


def test_reference_is_the_formula():
    outputs, target = arguments((3, 4, 7, 5, 3))
    with running_on("reference"):
        mean, variance, entropy = OP(outputs, target)
    pooled = outputs.mean((3, 4))
    assert relative_error(mean, pooled.mean(0)) < 1e-6
    assert relative_error(variance, pooled.var(0, correction=0)) < 1e-6
    assert relative_error(entropy, F.cross_entropy(mean, target, reduction="none")) < 1e-6


def test_large_logits_do_not_overflow(backend):
    outputs, target = arguments((2, 5, 10))
    assert_matches_reference(backend, OP, 1000 * outputs, target)


def test_gradcheck(each_backend):
    assert_gradcheck(each_backend, OP, *arguments((3, 4, 7, 2)))


@pytest.mark.parametrize("labelled", [False, True])
def test_opcheck(traced_backend, labelled):
    assert_opcheck(traced_backend, OP, *arguments((3, 4, 7, 2), labelled))


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (torch.tensor([0, 1]), r"target must have shape \[3\]"),
        (torch.tensor([0.0, 1, 2]), "target must hold class indices"),
        (torch.tensor([0, 4, 1]), "target must be from 0 to 3, got 4"),
        (torch.tensor([0, -1, 1]), "target must be from 0 to 3, got -1"),
    ],
)
def test_a_bad_target_is_named(target, message):
    with pytest.raises((ValueError, TypeError), match=message):
        OP(torch.zeros(2, 3, 4), target)


@pytest.mark.parametrize("gradients", [False, True])
def test_a_lazily_negated_input_keeps_its_sign(gradients):
    outputs = torch.randn(2, 3, 4)
    negated = torch.complex(outputs, outputs).conj().imag
    assert negated.is_neg()
    with torch.set_grad_enabled(gradients), running_on("native"):
        assert relative_error(OP(negated, None)[0], -outputs.mean(0)) < 1e-6
