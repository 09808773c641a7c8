"""The choice of backend on a GPU: the fastest that agrees with the reference on this call."""

import time
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from sanain_fast.reference._tensors import is_plain, wide

if TYPE_CHECKING:
    from sanain_fast.ops.backends import Backend

# Relative RMS error, as (results, gradients). Both sides are rounded here, and a ReLU that
# flips moves a gradient far more than a result. These tell a wrong kernel from a right one.
_TOLERANCE = {
    torch.float64: (1e-9, 1e-7),
    torch.float32: (2e-4, 3e-3),
    torch.float16: (5e-3, 1.5e-2),
    torch.bfloat16: (3e-2, 6e-2),
}
_SAMPLES, _CALLS = 3, 3  # a time is the best of some samples, each of some calls


def applies(x: Tensor) -> bool:
    return x.is_cuda


def _tf32() -> tuple[bool, bool]:
    cudnn: Any = torch.backends.cudnn
    return cudnn.conv.fp32_precision == "tf32", torch.backends.cuda.matmul.fp32_precision == "tf32"


class Trial:
    """One call of an op and its backward pass, on leaves of its own, to run on any backend."""

    def __init__(self, args: Sequence[Any]) -> None:
        self.x: Tensor = args[0]
        self.random = torch.Generator(self.x.device).manual_seed(0)
        self.args = [self._leaf(arg) if isinstance(arg, Tensor) else arg for arg in args]
        self.seeds: list[Tensor] = []

    def _leaf(self, tensor: Tensor) -> Tensor:
        leaf = tensor.detach()
        if leaf.is_floating_point() and leaf.numel():
            peak = float(torch.linalg.vector_norm(leaf, torch.inf))
            if not 0 < peak < torch.inf:  # zeros or NaN would let any kernel pass
                leaf = torch.empty_like(leaf).uniform_(0.5, 1.5, generator=self.random)
        return leaf.requires_grad_(tensor.requires_grad and torch.is_grad_enabled())

    def run(self, function: Callable[..., Any]) -> tuple[list[Tensor], list[Tensor]]:
        """Return the results, and the gradients of the same random sum of them each time."""
        outputs = function(*self.args)
        outputs = [outputs] if isinstance(outputs, Tensor) else list(outputs)
        self.seeds = self.seeds or [
            torch.empty_like(y).normal_(generator=self.random) if y.requires_grad else y.detach()
            for y in outputs
        ]
        leaves = [arg for arg in self.args if isinstance(arg, Tensor) and arg.requires_grad]
        pairs = zip(outputs, self.seeds, strict=True)
        live = [(y, seed) for y, seed in pairs if y.requires_grad and y.numel()]
        grads: Sequence[Tensor] = ()
        if live:
            results, seeds = zip(*live, strict=True)
            grads = torch.autograd.grad(results, leaves, seeds, materialize_grads=True)
        return [y.detach() for y in outputs], list(grads)

    def expected(self, reference: Callable[..., Any]) -> tuple[list[Tensor], list[Tensor]]:
        """Run the reference, even where torch would refuse its backward as nondeterministic."""
        mode = torch.get_deterministic_debug_mode()
        torch.set_deterministic_debug_mode(0)
        try:
            return self.run(reference)
        finally:
            torch.set_deterministic_debug_mode(mode)

    def disagreement(
        self, function: Callable[..., Any], expected: tuple[list[Tensor], list[Tensor]]
    ) -> str | None:
        """Say how `function` departs from the reference, or return None if it does not."""
        rounded = self.x.dtype == torch.float32 and self.x.is_cuda and any(_tf32())
        tolerances = _TOLERANCE[torch.float16 if rounded else self.x.dtype]
        for kind, found, true, tolerance in zip(
            ("result", "gradient"), self.run(function), expected, tolerances, strict=True
        ):
            for index, (actual, wanted) in enumerate(zip(found, true, strict=True)):
                if (actual.shape, actual.dtype) != (wanted.shape, wanted.dtype):
                    return f"{kind} {index} has the wrong shape or dtype"
                # A few stray elements vanish in the RMS of a large result, but not in its maximum.
                for order, slack in ((2, 1), (torch.inf, 4))[: 2 if kind == "result" else 1]:
                    if not (error := _error(actual, wanted, order)) <= slack * tolerance:
                        return f"{kind} {index} is off by {error:.1e} of its size"
        return None


def _norm(tensor: Tensor, order: float = 2) -> float:
    if not tensor.numel():
        return 0.0
    return float(torch.linalg.vector_norm(tensor, order, dtype=wide(tensor.dtype)))


def _error(actual: Tensor, expected: Tensor, order: float) -> float:
    return _norm(actual - expected, order) / max(_norm(expected, order), 1e-30)


@contextmanager
def _unobserved() -> Iterator[None]:
    """Hide a trial from checkpointing, offloading and anything else that watches the real call."""
    own = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
    with own, _disable_current_modes():
        yield


def _key(op: str, args: Sequence[Any]) -> Hashable:
    learns = torch.is_grad_enabled()

    def part(arg: Any) -> Hashable:
        if isinstance(arg, Tensor):
            return arg.shape, arg.dtype, learns and arg.requires_grad
        return tuple(arg) if isinstance(arg, list) else arg

    flags = (_tf32(), torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark)
    return op, args[0].device, flags, *map(part, args)


def _can_try(args: Sequence[Any]) -> bool:
    """Whether the tensors hold values that can be read, with nothing recording what runs."""
    plain = all(is_plain(arg) for arg in args if isinstance(arg, Tensor))
    if not plain or torch._C._is_tracing():
        return False
    return args[0].numel() > 0 and not (
        args[0].is_cuda and torch.cuda.is_current_stream_capturing()
    )


def _clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


class Tuner:
    """Remembers a backend for each op, shape, dtype, device and set of wanted gradients."""

    def __init__(self, clock: Callable[[torch.device], float] = _clock) -> None:
        self.clock = clock
        self.chosen: dict[Hashable, Backend] = {}
        self.warned: set[tuple[str, str]] = set()

    def choose(self, op: str, backends: Sequence["Backend"], args: Sequence[Any]) -> "Backend":
        """The last of `backends` is the reference. It takes any call that cannot be tried."""
        *kernels, reference = backends
        try:
            key = _key(op, args)
            return self.chosen[key]
        except TypeError:  # symbolic sizes have no hash
            return reference
        except KeyError:
            pass
        if not _can_try(args):
            return reference
        able = [kernel for kernel in kernels if not kernel.rejects(*args)]
        able = [kernel for kernel in able if kernel.suits is None or kernel.suits(*args)]
        with _unobserved():
            best = self._try(op, able, reference, Trial(args)) if able else reference
        if best is not None:
            self.chosen[key] = best
        return best or reference

    def _try(
        self, op: str, kernels: list["Backend"], reference: "Backend", trial: Trial
    ) -> "Backend | None":
        """Return None if these values cannot settle it."""
        expected = None
        try:
            expected = trial.expected(reference.run)
        except torch.OutOfMemoryError:
            self._warn(op, reference, trial, "ran out of memory, so no kernel is checked here")
        if expected and not all(_norm(t) < torch.inf for tensors in expected for t in tensors):
            return None

        timed = expected is not None and not torch.are_deterministic_algorithms_enabled()
        right = []
        for kernel in kernels:
            if self._passes(op, kernel, trial, expected):
                if not timed:
                    return kernel
                right.append(kernel)
        del expected
        best, least = reference, torch.inf
        for backend in [reference, *right] if right else []:
            if (seconds := self._time(backend, trial, least)) <= least:
                best, least = backend, seconds
        return best

    def _passes(
        self,
        op: str,
        kernel: "Backend",
        trial: Trial,
        expected: tuple[list[Tensor], list[Tensor]] | None,
    ) -> bool:
        try:
            if expected is None:
                trial.run(kernel.run)
                return True
            if not (fault := trial.disagreement(kernel.run, expected)):
                return True
            fault = f"disagrees with the reference: {fault}"
        except torch.OutOfMemoryError:
            return False
        except Exception as error:  # a compiler or a driver can raise anything
            fault = f"failed: {type(error).__name__}: {error}"
        self._warn(op, kernel, trial, f"is not used for this shape, since it {fault}")
        return False

    def _time(self, backend: "Backend", trial: Trial, to_beat: float) -> float:
        least = torch.inf
        for _ in range(_SAMPLES):
            start = self.clock(trial.x.device)
            try:
                for _ in range(_CALLS):
                    trial.run(backend.run)
            except torch.OutOfMemoryError:
                break
            least = min(least, self.clock(trial.x.device) - start)
            if least > 3 * to_beat:
                break
        return least

    def _warn(self, op: str, backend: "Backend", trial: Trial, message: str) -> None:
        if (op, backend.title) not in self.warned:
            self.warned.add((op, backend.title))
            call = f"{op} on {trial.x.dtype} {list(trial.x.shape)}"
            warnings.warn(f"{call}: the backend {backend.title} {message}", stacklevel=2)


TUNER = Tuner()
