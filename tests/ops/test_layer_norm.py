import random

import torch
import torch.nn.functional as F
from torch.testing import assert_close

import sanain_fast as sf
from sanain_fast import ops
from tests.ops.random_calls import PIXELS, RandomCalls, assert_nan_shows, scale_shift_inputs


@sf.use_backend("reference")
def test_it_is_torchs_layer_norm_or_rms_norm():
    x, (weight, bias) = torch.randn(3, 4, 5) + 2, torch.randn(2, 4)
    y = ops.layer_norm(x, torch.ones(4), weight, bias, 0.1)
    assert_close(y, F.layer_norm(x.mT, [4], weight, bias, 0.1).mT)
    y = ops.layer_norm(x, torch.zeros(4), weight, None, 0.1)
    assert_close(y, F.rms_norm(x.mT, [4], weight, 0.1).mT)


class TestRandomCalls(RandomCalls):
    op, seeds = torch.ops.sanain_fast._layer_norm, 5

    def call(self, seed):
        rng = random.Random(seed)
        x, weight, bias, _ = scale_shift_inputs(rng, 7, PIXELS[seed % len(PIXELS)])
        return [x, torch.randn(7) * (seed > 0), weight, bias, 1e-3]


def test_nan_is_never_hidden(each_backend):
    assert_nan_shows(each_backend, lambda x: ops.layer_norm(x, torch.ones(3), None, None, 1e-5))
