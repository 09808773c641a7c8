"""The Fourier nonlinearity of `field_norm_act`, which takes its angles in fours."""

import pytest
import torch

from tests.harness import assert_matches_reference, leaf, running_on

OP = torch.ops.sanain_fast.field_norm_act


def arguments(x, frequency, activation, samples):
    return x, *[None] * 5, f"SO2.regular{frequency}", False, 0.0, activation, samples, "none"


@pytest.mark.parametrize("activation", ["elu", "relu", "silu"])
def test_every_size_at_every_remainder_of_the_samples(variant, activation):
    for frequency in range(1, 7):
        size = 2 * frequency + 1
        for samples in range(size, size + 4):
            x = leaf(1, size, 3, 7)
            assert_matches_reference("native", OP, *arguments(x, frequency, activation, samples))


@pytest.mark.parametrize("scale", [1e-20, 1e-4, 30, 1e20])
def test_the_elu_is_precise_at_any_scale(variant, scale):
    x = (scale * torch.randn(2, 7, 5, 7)).requires_grad_()
    assert_matches_reference("native", OP, *arguments(x, 3, "elu", 16))


def test_nan_reaches_its_own_pixel_alone(variant):
    x = torch.randn(1, 7, 5, 7)
    x[0, 4, 2, 3] = torch.nan
    with running_on("native"):
        y, _ = OP(*arguments(x, 3, "elu", 16))
    assert y[0, :, 2, 3].isnan().all() and y.isnan().sum() == 7
