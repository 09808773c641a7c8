"""`graphed`: a model's own `forward`, replayed as CUDA graphs whenever that gives the same."""

import threading
import warnings
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from types import CodeType
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from sanain_fast._torch_private import has_saved_tensor_hooks, is_intercepted
from sanain_fast.fusion.guard import Notes
from sanain_fast.fusion.replay.outline import Outline, outline
from sanain_fast.fusion.replay.recording import Recording
from sanain_fast.fusion.replay.watch import Watch
from sanain_fast.fusion.waiting import THREAD
from sanain_fast.ops.core import backends, capture
from sanain_fast.ops.core.capture import NotCapturable
from sanain_fast.ops.core.tuning.trial import tf32

Model = TypeVar("Model", bound=nn.Module)

_EAGER_CALLS = 3  # the first ones try the kernels and fill caches. The last is observed.
_MOST_RECORDINGS = 4  # in `train()`, and as many in `eval()`. Each keeps its activations' memory.
_MOST_COUNTED = 256  # kinds of call that have no recording


def graphed(model: Model) -> Model:
    """Make a model replay its forward and backward passes as CUDA graphs, and return it.

    A replay costs the host almost nothing. The model is called, trained, edited and saved as
    before, and nothing changes on a CPU. A kind of call is captured the fourth time that it comes.
    A model that cannot be replayed runs eagerly, after one warning that says why.

    Args:
        model: any module, or a `DistributedDataParallel` of one.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    inner = model.module if isinstance(model, DistributedDataParallel) else model
    if not isinstance(own := vars(inner).get("forward"), Graphs):
        vars(inner)["forward"] = Graphs(inner, own)
    return model


class _Edition:
    """What is known of the model for as long as it is not edited."""

    def __init__(self, model: nn.Module) -> None:
        self.watch = Watch(model)
        self.calls: Counter[Hashable] = Counter()
        self.recordings: dict[Hashable, Recording] = {}
        self.refused: set[Hashable] = set()


class Graphs(Notes):
    """Stands in for a model's `forward`. A copy or a pickle of it has no graphs yet."""

    def __init__(self, model: nn.Module, own: Callable[..., Any] | None) -> None:
        self.model, self.own = model, own
        self.editions: dict[bool, _Edition] = {}  # by the model's mode
        self.self_edits, self.has_warned = 0, False
        self.lock = threading.RLock()

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.own or partial(type(self.model).forward, self.model)

    @property
    def __code__(self) -> CodeType:  # `torch.export` reads it
        return type(self.model).forward.__code__

    def __reduce__(self) -> tuple[Any, ...]:
        return Graphs, (self.model, self.own)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or not _may_replay():
            return self.__wrapped__(*args, **kwargs)
        with self.lock:
            return self._choose(args, kwargs)()

    def _choose(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], Any]:
        """Return the way to make this call."""
        eager, model = partial(self.__wrapped__, *args, **kwargs), self.model
        given: list[Tensor] = []
        try:
            arguments = outline((args, kwargs), given)
        except NotCapturable as error:
            if any(parameter.is_cuda for parameter in model.parameters()):
                self._notify(str(error))
            return eager
        if not given or not all(x.is_cuda for x in given):
            return eager

        edition = self.editions.get(model.training)
        if edition is None or not edition.watch.holds(model):
            edition = self.editions[model.training] = _Edition(model)
        key = arguments, _modes(given[0].device)
        if (recording := edition.recordings.get(key)) is not None:
            return eager if recording.busy else partial(recording, given)
        if edition.watch.obstacle:
            self._notify(edition.watch.obstacle)
            return eager
        if key in edition.refused or len(edition.recordings) == _MOST_RECORDINGS:
            return eager
        if edition.calls[key] < _EAGER_CALLS:
            return partial(self._warm_up, eager, edition, key)
        try:
            recording = self._record(arguments, given, edition.watch)
        except NotCapturable as error:
            edition.refused.add(key)
            self._notify(str(error))
            return eager
        edition.recordings[key] = recording
        return partial(recording, given)

    def _record(self, arguments: Outline, given: list[Tensor], watch: Watch) -> Recording:
        torch.cuda.empty_cache()
        free, _ = torch.cuda.mem_get_info(given[0].device)
        recording = Recording(self.__wrapped__, arguments, given, watch, self._notify)
        if not watch.holds(self.model):
            raise NotCapturable("its forward changes its attributes")
        if torch.cuda.mem_get_info(given[0].device)[0] < free / 2:
            raise NotCapturable("a graph would leave too little memory for an eager call")
        return recording

    def _warm_up(self, eager: Callable[[], Any], edition: _Edition, key: Hashable) -> Any:
        is_last = edition.calls[key] == _EAGER_CALLS - 1
        result, obstacle = capture.observed(eager) if is_last else (eager(), None)
        if len(edition.calls) == _MOST_COUNTED:
            edition.calls.clear()
        edition.calls[key] += 1
        if obstacle:
            edition.refused.add(key)
            self._notify(obstacle)
        self.self_edits = 0 if edition.watch.holds(self.model) else self.self_edits + 1
        if self.self_edits == _EAGER_CALLS:
            self._notify("its forward changes its attributes")
        return result

    def _notify(self, reason: str) -> None:
        if not self.has_warned:
            self.has_warned = True
            name = type(self.model).__name__
            warnings.warn(
                f"graphed: this {name} runs without a CUDA graph, since {reason}", stacklevel=2
            )


def _may_replay() -> bool:
    """Tracers, checkpoints, an outer capture and an outer accelerated model must see the layers."""
    if is_intercepted() or has_saved_tensor_hooks() or THREAD.scope is not None:
        return False
    if not torch.cuda.is_available() or torch.is_anomaly_enabled():
        return False
    return not (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())


def _modes(device: torch.device) -> Hashable:
    """Whatever decides which kernels a call launches, beside the model and its arguments."""
    return (
        torch.is_grad_enabled(),
        torch.is_inference_mode_enabled(),
        torch.is_autocast_enabled("cuda") and torch.get_autocast_dtype("cuda"),
        torch.are_deterministic_algorithms_enabled(),
        torch.backends.cudnn.enabled,
        tf32(),
        backends.forced(),
        torch.cuda.current_stream(device).cuda_stream,
    )
