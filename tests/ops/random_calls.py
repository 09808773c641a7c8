"""The tests that the ops on mixed fields share. Each op's file gives them its random calls."""

import pytest
import torch

from tests.harness import assert_matches_reference, assert_opcheck, leaf, running_on

PIXELS = [(), (5,), (7, 9), (3, 4, 5), (37, 31)]


def maybe(rng, *shape):
    return leaf(*shape) if rng.random() < 0.7 else None


def scale_shift_inputs(rng, channels, pixels):
    shape = rng.randint(2, 3), channels, *pixels
    return [leaf(*shape), maybe(rng, channels), maybe(rng, channels), maybe(rng, *shape)]


class RandomCalls:
    """A subclass gives `op`, the arguments `call(seed)`, and the number of `seeds`."""

    def test_they_match_the_reference(self, backend):
        for seed in range(1 if backend == "reference" else self.seeds):
            assert_matches_reference(backend, self.op, *self.call(seed))

    @pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
    def test_other_types_on_several_threads(self, dtype, threads):
        threads(3)
        args = [
            a.detach().to(dtype).requires_grad_(a.requires_grad) if torch.is_tensor(a) else a
            for a in self.call(2)
        ]
        assert_matches_reference("native", self.op, *args)

    @pytest.mark.full
    def test_opcheck(self):
        assert_opcheck("native", self.op.default, *self.call(1))

    def test_an_empty_batch(self):
        x, *rest = self.call(2)
        rest = [a[:0] if torch.is_tensor(a) and a.ndim == x.ndim else a for a in rest]
        with running_on("native"):
            y = self.op(x[:0], *rest)
        learned = [a for a in (x, *rest) if torch.is_tensor(a) and a.requires_grad]
        assert len(y) == 0
        assert not any(grad.any() for grad in torch.autograd.grad(y.sum(), learned))


def assert_nan_shows(backend, function):
    """`function` takes three channels, and each of its results must depend on the second."""
    x = torch.rand(1, 3, 4, 4)
    x[0, 1, 2, 2] = torch.nan
    with running_on(backend):
        y = function(x)
    assert y[0, :, 2, 2].isnan().all() and y[0, :, 0, 0].isfinite().all()
