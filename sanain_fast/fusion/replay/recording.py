"""One call of a model as CUDA graphs: its forward pass, and each backward pass that is asked of it.

A graph reads and writes the same memory each time. So inputs are copied in, and results are copied
out. What the forward pass keeps for the backward one cannot be, so until autograd has let go of
one call, the recording is `busy`.
"""

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node, disable_saved_tensors_hooks, increment_version
from torch.multiprocessing.reductions import StorageWeakRef

from sanain_fast._torch_private import are_batched, foreach_copy_, foreach_mul, version_of
from sanain_fast.fusion.replay.outline import Outline, filled, outline
from sanain_fast.fusion.replay.watch import Watch
from sanain_fast.ops.core import capture
from sanain_fast.ops.core.capture import NotCapturable

_CHECKPOINT = "it uses activation checkpointing"
_EAGER_BACKWARDS = 2

Gradients = Sequence[Tensor | None]
Notify = Callable[[str], None]


class Recording:
    def __init__(
        self,
        forward: Callable[..., Any],
        arguments: Outline,
        given: list[Tensor],
        watch: Watch,
        notify: Notify,
    ) -> None:
        """Capture `forward`, which computes nothing yet, or raise `NotCapturable`."""
        inputs = [x.detach().clone().requires_grad_(x.requires_grad) for x in given]
        # Stand-ins on the same memory keep the capture apart from the parameters' hooks and
        # from their earlier passes, such as DistributedDataParallel holds on to.
        stand_ins = [_stand_in(tensor) for tensor in watch.registered]
        outputs: list[Tensor] = []

        def call() -> Outline:
            args, kwargs = filled(arguments, iter(inputs))
            with disable_saved_tensors_hooks(_CHECKPOINT):
                return outline(forward(*args, **kwargs), outputs)

        versions, caches = list(map(version_of, inputs)), torch.is_autocast_cache_enabled()
        torch.set_autocast_cache_enabled(False)  # each replay must cast the weights again
        try:
            with watch.replaced(stand_ins):
                self.graph, self.results = capture.captured(call, given[0].device)
        finally:
            torch.set_autocast_cache_enabled(caches)
        if list(map(version_of, inputs)) != versions:
            raise NotCapturable("it changes its input in place")
        if not all(y.is_cuda for y in outputs):
            raise NotCapturable("it returns a tensor on the CPU")

        self.slots = [x.data for x in inputs]  # autograd does not see these change
        self.changed = list(compress(watch.registered, map(version_of, stand_ins)))
        self.learns = [x.requires_grad for x in given]
        self.trained = [tensor for tensor in watch.registered if tensor.requires_grad]
        leaves = [tensor for tensor in (*inputs, *stand_ins) if tensor.requires_grad]
        _check_leaves(outputs, leaves)
        self.link = _ReplayedLink(outputs, leaves, self.graph, notify)
        self.has_backward = torch.is_grad_enabled() and any(y.requires_grad for y in outputs)
        self.lease: StorageWeakRef | None = None

    @property
    def busy(self) -> bool:
        return self.lease is not None and not self.lease.expired()

    def __call__(self, given: list[Tensor]) -> Any:
        for slot, x in zip(self.slots, given, strict=True):
            slot.copy_(x.detach())
        self.graph.replay()
        if self.changed:
            increment_version(self.changed)
        if not self.has_backward:
            return filled(self.results, (y.detach().clone() for y in self.link.results))
        token = torch.empty(1, device="cpu")
        self.lease = StorageWeakRef(token.untyped_storage())
        sources = *compress(given, self.learns), *self.trained
        return filled(self.results, iter(_Copies.apply(self.link, token, *sources)))


def _stand_in(tensor: Tensor) -> Tensor:
    if isinstance(tensor, nn.Parameter):
        return nn.Parameter(tensor.data, tensor.requires_grad)
    return tensor.data.requires_grad_(tensor.requires_grad)


def _check_leaves(outputs: list[Tensor], leaves: list[Tensor]) -> None:
    """Raise if a gradient should go anywhere but to `leaves`."""
    known, seen = set(map(id, leaves)), set[Node]()
    ends = [y for y in outputs if y.requires_grad and y.is_leaf]
    waiting = [y.grad_fn for y in outputs]
    while waiting:
        if (node := waiting.pop()) is None or node in seen:
            continue
        if node.name() == "CheckpointFunctionBackward":
            raise NotCapturable(_CHECKPOINT)
        seen.add(node)
        waiting += [earlier for earlier, _ in node.next_functions]
        if node.name().endswith("::AccumulateGrad"):
            ends.append(node.variable)  # type: ignore[attr-defined]
    if not known.issuperset(map(id, ends)):
        raise NotCapturable("it learns a tensor that it does not reach as its own parameter")


class _Link:
    """Results that autograd knows as functions of `leaves`, and can differentiate at any time."""

    def __init__(self, results: Sequence[Tensor], leaves: list[Tensor]) -> None:
        self.results, self.leaves = results, leaves

    def differentiate(self, seeds: Gradients) -> Gradients:
        """A result without a seed is left out. A seed of zeros could meet an infinity."""
        used = [seed is not None for seed in seeds]
        if not any(used):
            return [None] * len(self.leaves)
        return torch.autograd.grad(
            list(compress(self.results, used)),
            self.leaves,
            _present(seeds),
            retain_graph=True,
            create_graph=torch.is_grad_enabled(),
            allow_unused=True,
        )

    def gradients(self, seeds: Gradients) -> Gradients:
        return self.differentiate(seeds)


class _Backward:
    """The backward pass from one choice of results."""

    def __init__(self) -> None:
        self.calls = 0
        self.graph: torch.cuda.CUDAGraph | None = None
        self.slots: list[Tensor] = []
        self.found: Gradients = ()


class _ReplayedLink(_Link):
    def __init__(
        self,
        results: list[Tensor],
        leaves: list[Tensor],
        forward: torch.cuda.CUDAGraph,
        notify: Notify,
    ) -> None:
        super().__init__(results, leaves)
        self.forward, self.notify = forward, notify
        self.passes: dict[tuple[bool, ...], _Backward] = {}

    def gradients(self, seeds: Gradients) -> Gradients:
        given = _present(seeds)
        if not given or are_batched(given):
            return self.differentiate(seeds)
        used = tuple(seed is not None for seed in seeds)
        backward = self.passes.get(used) or self.passes.setdefault(used, _Backward())
        backward.calls += 1
        if backward.calls == _EAGER_BACKWARDS + 1:
            self._capture(backward, seeds, given[0].device)
        if backward.graph is not None:
            foreach_copy_(backward.slots, given)
            backward.graph.replay()
            copies = iter(foreach_mul(_present(backward.found), 1))
            return [None if each is None else next(copies) for each in backward.found]
        if backward.calls != _EAGER_BACKWARDS:
            return self.differentiate(seeds)
        found, obstacle = capture.observed(lambda: self.differentiate(seeds))
        if obstacle:
            self.notify(f"in its backward pass {obstacle}")
            backward.calls += 1  # past the capture
        return found

    def _capture(self, backward: _Backward, seeds: Gradients, device: torch.device) -> None:
        slots = [None if seed is None else seed.clone() for seed in seeds]
        backward.slots = _present(slots)
        try:
            backward.graph, backward.found = capture.captured(
                lambda: self.differentiate(slots), device, self.forward
            )
        except NotCapturable as error:
            self.notify(f"in its backward pass {error}")


class _Copies(torch.autograd.Function):
    """Copies of a link's results, as functions of the `sources` whose values its leaves hold.

    Autograd keeps `token` for just as long as a backward pass may still come.
    """

    @staticmethod
    def forward(ctx: Any, link: _Link, token: Tensor, *sources: Tensor) -> tuple[Tensor, ...]:
        ctx.link = link
        ctx.save_for_backward(token, *sources)
        ctx.set_materialize_grads(False)
        copies = [y.clone() for y in link.results]
        ctx.mark_non_differentiable(*compress(copies, [not y.requires_grad for y in link.results]))
        return tuple(copies)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor | None) -> Gradients:
        token, *sources = ctx.saved_tensors  # which raises if a weight has changed since
        if not torch.is_grad_enabled():
            return None, None, *ctx.link.gradients(seeds)
        # Under `create_graph`, the gradients are the results of another link.
        own = [None if seed is None else seed.detach().requires_grad_() for seed in seeds]
        found = ctx.link.differentiate(own)
        link = _Link(_present(found), ctx.link.leaves + _present(own))
        copies = iter(_Copies.apply(link, token, *sources, *_present(seeds)))
        return None, None, *(None if each is None else next(copies) for each in found)


def _present(tensors: Gradients) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor is not None]
