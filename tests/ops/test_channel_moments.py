import pytest
import torch
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast import ops
from tests.ops.random_calls import RandomCalls


@sf.use_backend("reference")
def test_they_are_torchs_mean_and_variance():
    x = torch.randn(3, 4, 5) + 2
    assert_close(ops.channel_moments(x), (x.mean((0, 2)), x.var((0, 2), correction=0)))


class TestRandomCalls(RandomCalls):
    op, seeds = torch.ops.sanain_fast._channel_moments, 3

    def call(self, seed):
        x = torch.randn(*[(300, 3), (70, 2, 5, 7), (2, 3, 50, 47)][seed % 3]) + 10
        return [x.requires_grad_()]

    def test_an_empty_batch(self):
        with pytest.raises(ValueError, match="at least one sample"):
            ops.channel_moments(torch.zeros(0, 4, 3, 3))
