"""The choice of route on a GPU: the fastest that agrees with the reference on such a call."""

import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sanain_fast._torch_private import tracing_state, without_dispatch_modes
from sanain_fast.ops.core.route import Route
from sanain_fast.ops.core.spec import Spec
from sanain_fast.ops.core.tuning import saved_choices, size_classes
from sanain_fast.ops.core.tuning.stopwatch import Seconds, measure
from sanain_fast.ops.core.tuning.trial import Trial, Values, tf32
from sanain_fast.reference._tensors import is_plain

_SAMPLES = 3  # a time is the best of these
_NEVER = Seconds(torch.inf, torch.inf)
_TRACED_BATCH = 2  # of the call that checks a kernel for a tracer

Routes = Sequence[Route[Any]]
Stopwatch = Callable[[Callable[[], object], torch.device], Seconds]


class Choice(NamedTuple):
    """Both give one layout, or the next layer's call in a capture would be an untried one."""

    eager: Route[Any]  # the fastest with the host's time counted
    replayed: Route[Any]  # and without, as in a CUDA graph


class Timing(NamedTuple):
    seconds: Seconds = _NEVER
    strides: Sequence[tuple[int, ...]] = ()  # of the results


def applies(x: Tensor) -> bool:
    return x.is_cuda


@contextmanager
def _unobserved() -> Iterator[None]:
    """Hide a trial from tracers, checkpointing and anything else that watches the real call."""
    own = torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda tensor: tensor)
    with own, without_dispatch_modes():
        yield


_for_replay = ContextVar("for_replay", default=False)


@contextmanager
def _as_in_a_graph() -> Iterator[None]:
    """Have the ops that a route calls take the routes that a capture would give them."""
    token = _for_replay.set(True)
    try:
        yield
    finally:
        _for_replay.reset(token)


def _flags() -> tuple[Hashable, ...]:
    return tf32(), torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark


def _key(spec: Spec) -> tuple[Hashable, ...]:
    """Describe a call exactly."""
    learns = torch.is_grad_enabled()

    def part(arg: Any) -> Hashable:
        if isinstance(arg, Tensor):
            return arg.shape, arg.dtype, learns and arg.requires_grad
        return tuple(arg) if isinstance(arg, list) else arg

    return spec.x.device, spec.op, _flags(), spec.x.stride(), *map(part, spec.flat())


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
    """Makes one trial for each kind and class of size, and remembers a choice for each call."""

    def __init__(self, stopwatch: Stopwatch = measure) -> None:
        self.stopwatch = stopwatch
        self.tried: dict[tuple[torch.device, str], list[str]] = {}  # the titles of a choice
        self.chosen: dict[Hashable, Choice] = {}
        self.unprepared: set[Hashable] = set()  # the calls whose replayed route has not run yet
        self.defaults: dict[Hashable, Route[Any]] = {}  # checked for tracers, and not timed
        self.warned: set[tuple[str, str]] = set()
        self.seeds = count()
        self.trials = 0

    def choices(self) -> list[str]:
        entries = (
            *((key, each.eager) for key, each in self.chosen.items()),
            *self.defaults.items(),
        )
        return sorted(f"{key}: {route.title}" for key, route in entries)

    def choose(self, routes: Routes, spec: Spec) -> Route[Any]:
        """The last of `routes` is the reference. It takes any call for which nothing is checked."""
        key = _key(spec)
        try:
            choice = self.chosen.get(key)
        except TypeError:  # symbolic sizes have no hash
            return self._choose_anew(routes, spec, None)
        if choice is None:
            route = self._choose_anew(routes, spec, key)
            choice = self.chosen.get(key)
            if choice is None or not _for_replay.get():
                return route
        eager, replayed = choice
        if replayed is eager:
            return eager
        if _for_replay.get():
            self.unprepared.discard(key)
            return replayed
        if key in self.unprepared:  # a call that repeats may be captured later
            with _as_in_a_graph():
                if _can_try(spec) and _prepared(replayed, spec):
                    self.unprepared.discard(key)
            return eager
        return replayed if spec.x.is_cuda and torch.cuda.is_current_stream_capturing() else eager

    def _choose_anew(self, routes: Routes, spec: Spec, key: Hashable | None) -> Route[Any]:
        reference = routes[-1]
        if not _could_be_real(spec.x):
            return reference
        able = [route for route in routes if not route.objection(spec)]
        is_real = all(map(is_plain, spec.tensors().values()))
        if key is not None:
            kind = _flags(), size_classes.kind(spec), [route.title for route in able]
            names = [repr((kind, level)) for level in size_classes.levels(spec)]
            if known := self._known(able, spec.x.device, names):
                self.chosen[key] = known
                if known.replayed is not known.eager:
                    self.unprepared.add(key)
                if not is_real and known.eager is not reference and _can_try(spec):
                    _prepared(known.eager, spec)
                return known.eager
        if len(able) == 1 or not _can_try(spec):
            return reference
        with _unobserved():
            if key is None or not is_real:
                return self._default(able, spec)
            self.chosen[key], clean = self._try(able, spec)
        titles = self.tried[spec.x.device, names[0]] = [route.title for route in self.chosen[key]]
        if clean:  # else a later process should try again, and warn again
            saved_choices.save(spec.x.device, names[0], titles)
        return self.chosen[key].eager

    def _known(self, able: Routes, device: torch.device, names: list[str]) -> Choice | None:
        """Return the choice of the first of these trials that this process or an earlier made."""
        if len(able) == 1:
            return Choice(able[0], able[0])
        by_title = {route.title: route for route in able}
        for name in names:
            titles = self.tried.get((device, name)) or saved_choices.load(device, name)
            if titles and all(title in by_title for title in titles):
                return Choice(by_title[titles[0]], by_title[titles[-1]])
        return None

    def _default(self, able: Routes, spec: Spec) -> Route[Any]:
        """Serve a tracer with the first safe guess that is right on a few samples."""
        small = Trial(spec, _TRACED_BATCH).spec
        if (key := _key(small)) not in self.defaults:
            right, _ = self._check([route for route in able if not route.speculative], small)
            self.defaults[key] = right[0]
        return self.defaults[key] if self.defaults[key] in able else able[-1]

    def _try(self, able: Routes, spec: Spec) -> tuple[Choice, bool]:
        """Return the best routes, and whether every route got through the whole trial."""
        self.trials += 1
        if torch.are_deterministic_algorithms_enabled():  # times would not repeat
            right, clean = self._check([route for route in able if not route.speculative], spec)
            return Choice(right[0], right[0]), clean
        right, clean = self._check(able, spec)
        timings = dict.fromkeys(right, Timing())
        if len(right) > 1:
            with suppress(torch.OutOfMemoryError), _as_in_a_graph():
                trial = Trial(spec)  # a kernel runs first, so that all are timed in its layout
                for route in right:
                    to_beat = min(sum(each.seconds) for each in timings.values())
                    timings[route] = self._time(route, trial, to_beat)
        times = {route: timing.seconds for route, timing in timings.items()}
        replayed = min(right, key=lambda route: times[route].device)
        alike = (route for route in right if timings[route].strides == timings[replayed].strides)
        eager = min(alike, key=lambda route: sum(times[route]))
        return Choice(eager, replayed), clean and _NEVER not in times.values()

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

    def _time(self, route: Route[Any], trial: Trial[Any], to_beat: float) -> Timing:
        least, strides, work = _NEVER, [], partial(trial.run_between_layers, route.run)
        with suppress(torch.OutOfMemoryError):
            strides = work()  # libraries choose their algorithms, and the allocator grows
            for _ in range(_SAMPLES):
                least = Seconds(*map(min, least, self.stopwatch(work, trial.spec.x.device)))
                if least.device > 3 * to_beat:
                    break
        return Timing(least, strides)

    def _warn(self, route: Route[Any], spec: Spec, fault: str) -> None:
        if (spec.op, route.title) not in self.warned:
            self.warned.add((spec.op, route.title))
            call = f"{spec.op} on {spec.x.dtype} {list(spec.x.shape)}"
            verdict = f"is not used for this shape, since it {fault}"
            warnings.warn(f"{call}: the route {route.title} {verdict}", stacklevel=2)


def _prepared(route: Route[Any], spec: Spec) -> bool:
    """Run a route once, so that it has compiled its kernels and put its tables on the device.

    Neither can happen in a capture, nor in the first run under `mode="reduce-overhead"`.
    """
    with _unobserved(), suppress(torch.OutOfMemoryError):
        Trial(spec).run(route.run)
        return True
    return False


def _fault(kernel: Route[Any], trial: Trial[Any], expected: Values) -> str | None:
    try:
        fault = trial.disagreement(kernel.run, expected)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a compiler or a driver can raise anything
        return f"failed: {type(error).__name__}: {error}"
    return fault and f"disagrees with the reference: {fault}"


TUNER = Tuner()
