import torch
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast import ops
from sanain_fast.steerable.basis import filter_basis
from tests.harness import leaf
from tests.ops.random_calls import RandomCalls


@sf.use_backend("reference")
def test_groups_are_separate_convolutions_and_the_transpose_is_the_adjoint():
    fields, geometry = ("C4.trivial", "C4.regular"), (3, [2, 1], [1, 0], 1)
    x = torch.randn(2, 6, 8, 5, requires_grad=True)
    weight = torch.randn(4, 3, len(filter_basis(*fields, 3, 1)))
    y = ops.steerable_conv(x, weight, None, *fields, *geometry, groups=2)
    halves = zip(x.chunk(2, 1), weight.chunk(2), strict=True)
    assert_close(
        y, torch.cat([ops.steerable_conv(*h, None, *fields, *geometry) for h in halves], 1)
    )
    seed, bias = torch.randn_like(y), torch.randn(6)
    back = ops.conv_transpose(seed, weight, bias, *fields[::-1], *geometry, (), 2, [1, 0])
    assert_close(back, torch.autograd.grad(y, x, seed)[0] + bias[:, None, None])


class TestRandomCalls(RandomCalls):
    op, seeds = torch.ops.sanain_fast._conv_transpose, 4

    def call(self, seed):
        source, target, shape, stride, groups = [
            ("C4.regular", "C4.trivial", [3, 3], [1, 1], 1),
            ("SO2.regular2", "SO2.regular2", [5, 5], [2, 2], 4),
            ("C4.regular", "C4.regular", [4, 4], [2, 3], 2),
            ("C2z.trivial+vector", "C2z.regular", [1, 3, 3], [1, 2, 2], 1),
        ][seed]
        basis, padding = filter_basis(source, target, shape, 1), [n // 4 for n in shape]
        x = leaf(2, 4 * basis.target.size, *[3, 5, 6][-len(shape) :])
        options = source, target, 0, stride, padding, 1, [], groups, shape, [n - 1 for n in stride]
        return [x, leaf(4, 4 // groups, len(basis)), leaf(4), *options]
