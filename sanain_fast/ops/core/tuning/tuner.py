"""The choice of route on a GPU: the fastest that agrees with the reference on such a call."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from typing import Any

import torch
from torch import Tensor

from sanain_fast._torch_private import tracing_state, without_dispatch_modes
from sanain_fast.ops.core.route import Route
from sanain_fast.ops.core.spec import Spec
from sanain_fast.ops.core.tuning import saved_choices
from sanain_fast.ops.core.tuning.stopwatch import device_seconds
from sanain_fast.ops.core.tuning.trial import Trial, Values, tf32
from sanain_fast.reference._tensors import is_plain

_SAMPLES = 3  # a time is the best of these
_TRACED_BATCH = 2  # of the call that checks a kernel for a tracer

Routes = Sequence[Route[Any]]
Stopwatch = Callable[[Callable[[], object], torch.device], float]


def applies(x: Tensor) -> bool:
    return x.is_cuda


@contextmanager
def _unobserved() -> Iterator[None]:
    """Hide a trial from tracers, checkpointing and anything else that watches the real call."""
    own = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
    with own, without_dispatch_modes():
        yield


def _key(spec: Spec) -> tuple[Hashable, ...]:
    """All that a choice depends on. The device comes first, and is left out on disk."""
    learns = torch.is_grad_enabled()

    def part(arg: Any) -> Hashable:
        if isinstance(arg, Tensor):
            return arg.shape, arg.dtype, learns and arg.requires_grad
        return tuple(arg) if isinstance(arg, list) else arg

    flags = (tf32(), torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark)
    return spec.x.device, spec.op, flags, spec.x.stride(), *map(part, spec.flat())


def _could_be_real(x: Tensor) -> bool:
    """A tracer's stand-in may have sizes that depend on data, or name a GPU that is not here."""
    unknown = any(isinstance(size, torch.SymInt) and size.node.hint is None for size in x.shape)
    return not unknown and (torch.cuda.is_available() or not x.is_cuda)


def _can_try(spec: Spec) -> bool:
    """Whether other work may run on the device now, and a kernel may serve the call."""
    if tracing_state() or torch.compiler.is_exporting() or spec.x.numel() == 0:
        return False
    return not (spec.x.is_cuda and torch.cuda.is_current_stream_capturing())


class Tuner:
    """Remembers a route for each op, shape, layout, dtype, device and set of wanted gradients."""

    def __init__(self, stopwatch: Stopwatch = device_seconds) -> None:
        self.stopwatch = stopwatch
        self.chosen: dict[Hashable, Route[Any]] = {}
        self.defaults: dict[Hashable, Route[Any]] = {}  # checked for tracers, and not timed
        self.warned: set[tuple[str, str]] = set()
        self.seeds = count()

    def choices(self) -> list[str]:
        entries = (*self.chosen.items(), *self.defaults.items())
        return sorted(f"{key}: {route.title}" for key, route in entries)

    def choose(self, routes: Routes, spec: Spec) -> Route[Any]:
        """The last of `routes` is the reference. It takes any call for which nothing is checked."""
        key = _key(spec)
        try:
            return self.chosen[key]
        except TypeError:  # symbolic sizes have no hash
            fixed = False
        except KeyError:
            fixed = True
        reference = routes[-1]
        if not _could_be_real(spec.x):
            return reference
        able = [route for route in routes if not route.objection(spec)]
        if fixed:
            call = repr((*key[1:], [route.title for route in able]))
            title = saved_choices.load(spec.x.device, call) if len(able) > 1 else reference.title
            if saved := next((route for route in able if route.title == title), None):
                return self.chosen.setdefault(key, saved)
        if len(able) == 1 or not _can_try(spec):
            return reference
        with _unobserved():
            if not fixed or not all(map(is_plain, spec.tensors().values())):
                return self._default(able, spec)
            self.chosen[key], clean = self._try(able, spec)
        if clean:  # else a later process should try again, and warn again
            saved_choices.save(spec.x.device, call, self.chosen[key].title)
        return self.chosen[key]

    def _default(self, able: Routes, spec: Spec) -> Route[Any]:
        """Serve a tracer with the first safe guess that is right on a few samples."""
        small = Trial(spec, _TRACED_BATCH).spec
        if (key := _key(small)) not in self.defaults:
            right, _ = self._check([route for route in able if not route.speculative], small)
            self.defaults[key] = right[0]
        return self.defaults[key] if self.defaults[key] in able else able[-1]

    def _try(self, able: Routes, spec: Spec) -> tuple[Route[Any], bool]:
        """Return the best route, and whether every route got through the whole trial."""
        if torch.are_deterministic_algorithms_enabled():  # times would not repeat
            right, clean = self._check([route for route in able if not route.speculative], spec)
            return right[0], clean
        right, clean = self._check(able, spec)
        times = dict.fromkeys(right, torch.inf)
        if len(right) > 1:
            with suppress(torch.OutOfMemoryError):
                trial = Trial(spec)  # a kernel runs first, so that all are timed in its layout
                for route in right:
                    times[route] = self._time(route, trial, min(times.values()))
        return min(right, key=times.__getitem__), clean and max(times.values()) < torch.inf

    def _check(self, routes: Routes, spec: Spec) -> tuple[list[Route[Any]], bool]:
        """Return the routes proved right, the reference last, and whether that is all of them.

        What runs out of memory is checked again on half as many samples.
        """
        *pending, reference = routes
        right, batch = [reference], spec.batch
        while pending and batch:
            with suppress(torch.OutOfMemoryError):
                self._check_at(batch, pending, right, spec)
            batch //= 2
        for kernel in pending:
            self._warn(kernel, spec, "could not be checked in the memory that is free")
        return [route for route in routes if route in right], len(right) == len(routes)

    def _check_at(
        self, batch: int, pending: list[Route[Any]], right: list[Route[Any]], spec: Spec
    ) -> None:
        """Take each kernel that gets a verdict from `pending`, and perhaps add it to `right`."""
        trial = Trial(spec, batch, next(self.seeds))
        expected = trial.expected(right[0].run)
        for kernel in list(pending):
            with suppress(torch.OutOfMemoryError):
                if fault := _fault(kernel, trial, expected):
                    self._warn(kernel, spec, fault)
                else:
                    right.append(kernel)
                pending.remove(kernel)

    def _time(self, route: Route[Any], trial: Trial[Any], to_beat: float) -> float:
        least, work = torch.inf, partial(trial.run_between_layers, route.run)
        with suppress(torch.OutOfMemoryError):
            work()  # libraries choose their algorithms, and the allocator grows
            for _ in range(_SAMPLES):
                least = min(least, self.stopwatch(work, trial.spec.x.device))
                if least > 3 * to_beat:
                    break
        return least

    def _warn(self, route: Route[Any], spec: Spec, fault: str) -> None:
        if (spec.op, route.title) not in self.warned:
            self.warned.add((spec.op, route.title))
            call = f"{spec.op} on {spec.x.dtype} {list(spec.x.shape)}"
            verdict = f"is not used for this shape, since it {fault}"
            warnings.warn(f"{call}: the route {route.title} {verdict}", stacklevel=2)


def _fault(kernel: Route[Any], trial: Trial[Any], expected: Values) -> str | None:
    try:
        fault = trial.disagreement(kernel.run, expected)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a compiler or a driver can raise anything
        return f"failed: {type(error).__name__}: {error}"
    return fault and f"disagrees with the reference: {fault}"


TUNER = Tuner()
