"""How every kernel is held to the float64 reference."""

from contextlib import contextmanager

import torch

import sanain_fast as sf
from sanain_fast.ops.core import backends

# Relative RMS error, as (results, gradients).
TOLERANCE = {
    torch.float64: (1e-11, 1e-10),
    torch.float32: (1e-5, 1e-4),
    torch.float16: (2e-3, 5e-3),
    torch.bfloat16: (1.5e-2, 3e-2),
}


def leaf(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype).requires_grad_()


def device_for(backend):
    return "cuda" if backend == "triton" and torch.cuda.is_available() else "cpu"


def relative_error(actual, expected):
    assert actual.shape == expected.shape
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    return ((actual - expected).norm() / expected.norm().clamp_min(1e-30)).item()


@contextmanager
def poisoned():
    """Fill every uninitialised tensor with NaN, so that an element left unwritten shows."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


@contextmanager
def running_on(backend):
    """Force a backend, with full float32 precision, and assert that it alone ran."""
    exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
    with exact, sf.use_backend(backend), backends.record() as calls:
        yield calls
    assert {name for _, name in calls} == {backend}


def _moved(args, device, dtype=None):
    """Copy the tensors among `args` as new leaves that keep their strides and `requires_grad`."""

    def move(arg):
        kind = dtype if dtype and arg.is_floating_point() else arg.dtype
        return arg.detach().to(device, kind).requires_grad_(arg.requires_grad)

    return [move(arg) if isinstance(arg, torch.Tensor) else arg for arg in args]


def _evaluate(op, args, seeds=None):
    outputs = op(*args)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    live = [y for y in outputs if y.requires_grad]
    leaves = [arg for arg in args if isinstance(arg, torch.Tensor) and arg.requires_grad]
    seeds = seeds or [torch.randn(y.shape, dtype=y.dtype) for y in live]
    pairs = [(y, seed.to(y)) for y, seed in zip(live, seeds, strict=False)]
    total = sum((y * seed).sum() for y, seed in pairs)
    return outputs, torch.autograd.grad(total, leaves) if leaves else (), seeds


def assert_matches_reference(backend, op, *args, device=None, poison=poisoned):
    """Compare results, and the gradients of the arguments that require one, at args[0]'s dtype."""
    with running_on(backend), poison():
        outputs, grads, seeds = _evaluate(op, _moved(args, device or device_for(backend)))
    with sf.use_backend("reference"):
        true_outputs, true_grads, _ = _evaluate(op, _moved(args, "cpu", torch.float64), seeds)
    for kind, found, true, tolerance in zip(
        ("result", "gradient"),
        (outputs, grads),
        (true_outputs, true_grads),
        TOLERANCE[args[0].dtype],
        strict=True,
    ):
        for index, (actual, expected) in enumerate(zip(found, true, strict=True)):
            error = relative_error(actual, expected)
            assert error <= tolerance, f"{kind} {index} is off by {error:.1e}"


def assert_gradcheck(backend, op, *args, device=None):
    with running_on(backend):
        leaves = _moved(args, device or device_for(backend), torch.float64)
        assert torch.autograd.gradcheck(op, leaves, fast_mode=True)


def assert_opcheck(backend, op, *args, device=None):
    with running_on(backend):
        torch.library.opcheck(op, tuple(_moved(args, device or device_for(backend))))
