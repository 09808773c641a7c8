"""Rows that take several vectors, and end within one."""

import pytest
import torch

from sanain_fast import ops
from tests.harness import assert_matches_reference, leaf

WIDTHS = [2, 6, 18, 32, 50, 118]


@pytest.mark.parametrize("depth", [(), (4,)])
def test_the_first_of_equal_values_takes_a_max_pools_gradient(variant, depth):
    def pooled(x):
        return ops.field_norm_act(x, field="O.trivial" if depth else "C1.trivial", pool="max")[0]

    for width in WIDTHS:
        x = torch.randint(3, (1, 2, *depth, 4, width)).float().requires_grad_()
        assert_matches_reference("native", pooled, x)


def test_upsampling(variant):
    for width in WIDTHS:
        assert_matches_reference(
            "native", ops.upsample, leaf(1, 2, 3, width), [6, 2 * width], "linear"
        )
