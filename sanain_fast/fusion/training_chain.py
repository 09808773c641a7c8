"""The executor that makes a forward pass as one call of C++, and its backward pass as another.

Autograd sees one node. The maps between the layers lie in one arena, which that node keeps, and in
which the backward pass puts the gradients over the maps that it no longer needs.
"""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import compress
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from sanain_fast._cache import cached
from sanain_fast._torch_private import (
    are_batched,
    count_dispatch_modes,
    keeps_graph,
    without_dispatch_modes,
)
from sanain_fast.fusion import eager, kernel_options
from sanain_fast.fusion.backward_pass import BackwardPass
from sanain_fast.fusion.blueprint import Blueprint, take_apart
from sanain_fast.fusion.forward_pass import Done, ForwardPass
from sanain_fast.fusion.graph import Graph
from sanain_fast.fusion.joins import all_calls
from sanain_fast.fusion.kinds import Setting, Span, kind_of
from sanain_fast.fusion.steps import Mean, Upsample
from sanain_fast.ops.core import backends, extension
from sanain_fast.ops.native.program import Buffer, Program

_FACTS = attrgetter("shape", "dtype", "is_cpu")
_REQUIRES_GRAD = attrgetter("requires_grad")
_ON_THE_CPU = torch.empty(0, device="cpu")


class _Backward(NamedTuple):
    program: Program
    constants: list[Tensor]
    made: list[Buffer]  # the gradients that it writes
    places: list[int | None]  # of each argument's gradient, among the seeds and those


class _Passes:
    """Both passes of a blueprint. Its arguments are its inputs and then its operands, and `needs`
    tells which of them require a gradient."""

    def __init__(self, blueprint: Blueprint, needs: tuple[bool, ...]) -> None:
        self.blueprint, self._recorded = blueprint, (recorded := ForwardPass(blueprint))
        self._arguments = [*recorded.maps[: blueprint.inputs], *recorded.operands]
        self.results = [recorded.maps[number] for number in blueprint.results]
        self._wanted = set(compress(self._arguments, needs))
        for done in recorded.done:
            if not self._wanted.isdisjoint(done.arrays.values()):
                self._wanted.add(recorded.maps[done.call.stop - 1])
        self.differentiable = tuple(result in self._wanted for result in self.results)

        whole = self._record_backward(self.differentiable)
        read = {buffer for call in whole[0].calls for buffer in call.buffers()}
        self.saved = [result in read for result in self.results]
        self.constants = [*recorded.constants.values()]
        tensors = [*self._arguments, *self.results, *recorded.running, *recorded.constants]
        self.forward = Program(recorded.calls, tensors, read)
        self._backwards = {self.differentiable: self._program(*whole)}
        self.ops = [op for done in recorded.done for op in _ops(done)]
        specs = [done.spec for done in recorded.done if done.spec is not None]
        self.nbytes = 10_000 * len(recorded.done) + sum(spec.basis.nbytes for spec in specs)

    def arena_bytes(self) -> int:
        programs = self.forward, *(each.program for each in [*self._backwards.values()])
        return max(program.arena_bytes for program in programs)

    def backward(self, seeded: tuple[bool, ...]) -> _Backward:
        """Return the backward pass from the results that have a gradient."""
        if seeded not in self._backwards:
            self._backwards[seeded] = self._program(*self._record_backward(seeded))
        return self._backwards[seeded]

    def _record_backward(self, seeded: Sequence[bool]) -> tuple[BackwardPass, list[Buffer]]:
        seeds = {each: Buffer(each.shape, each.dtype) for each in compress(self.results, seeded)}
        return BackwardPass(self._recorded, self._wanted, seeds), [*seeds.values()]

    def _program(self, recorded: BackwardPass, seeds: list[Buffer]) -> _Backward:
        grads = [recorded.grads.get(argument) for argument in self._arguments]
        made = [grad for grad in dict.fromkeys(grads) if grad is not None and grad not in seeds]
        place = {buffer: number for number, buffer in enumerate((*seeds, *made))}
        constants = self._recorded.constants | recorded.constants
        tensors = [*self._arguments, *compress(self.results, self.saved), *place, *constants]
        program = Program(recorded.calls, tensors, after=self.forward)
        places = [None if grad is None else place[grad] for grad in grads]
        return _Backward(program, [*constants.values()], made, places)


def _ops(done: Done) -> list[str]:
    """Return the ops that a call stands for."""
    if isinstance(done.call.main, Mean):
        return []
    if done.spec is None:
        return ["upsample" if isinstance(done.call.main, Upsample) else "field_norm_act"]
    return ["field_norm_act"] * any(done.call.before) + ["steerable_conv"]


_passes = cached(_Passes)


def _arena(nbytes: int) -> Tensor:
    return extension.room(_ON_THE_CPU, [nbytes // 4 + 1], torch.float32)


def _room(buffer: Buffer) -> Tensor:
    return extension.room(_ON_THE_CPU, buffer.shape, buffer.dtype)


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, passes: _Passes, running: list[Tensor], *arguments: Tensor
    ) -> tuple[Tensor, ...]:
        arena, results = _arena(passes.arena_bytes()), [*map(_room, passes.results)]
        passes.forward.run(arena, *arguments, *results, *running, *passes.constants)
        increment_version(running)
        ctx.passes = passes
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(arena, *arguments, *compress(results, passes.saved))
        if not all(passes.differentiable):
            fixed = zip(results, passes.differentiable, strict=True)
            ctx.mark_non_differentiable(*(result for result, varies in fixed if not varies))
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        passes, (arena, *saved) = ctx.passes, ctx.saved_tensors
        seeds = [grad for grad in grads if grad is not None]
        needs_torch = torch.is_grad_enabled() or are_batched(seeds) or not all(map(kind_of, seeds))
        if needs_torch or count_dispatch_modes():
            backend, needs = "reference" if needs_torch else "native", ctx.needs_input_grad[2:]
            return None, None, *_eager_grads(passes.blueprint, backend, saved, needs, grads)
        program, constants, made, places = passes.backward(tuple([g is not None for g in grads]))
        if keeps_graph() or arena.nbytes < program.arena_bytes:
            maps, arena = arena, _arena(passes.arena_bytes())
            arena[: len(maps)] = maps
        tensors = [*map(Tensor.contiguous, seeds), *map(_room, made)]
        program.run(arena, *saved, *tensors, *constants)
        return None, None, *[None if place is None else tensors[place] for place in places]


def _eager_grads(
    blueprint: Blueprint,
    backend: str,
    saved: Sequence[Tensor],
    needs: Sequence[bool],
    grads: Sequence[Tensor | None],
) -> list[Tensor | None]:
    """Run the steps again op by op: for a second derivative, a batch of gradients, or a mode such
    as `FlopCounterMode`, which then sees only the backward pass."""
    create_graph, inputs = torch.is_grad_enabled(), blueprint.inputs
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # A view gives each argument its own node, even if one is computed from another.
        arguments = [tensor.view_as(tensor) for tensor in saved[: len(needs)]]
        graph, values = blueprint.graph(arguments[inputs:]), dict(enumerate(arguments[:inputs]))
        hidden = without_dispatch_modes() if backend == "native" else nullcontext()
        with hidden, backends.use_backend(backend):
            for call in all_calls("eager", graph, range(inputs, len(graph.nodes)), {}):
                values[call.stop - 1] = eager.run(call, *(values[n] for n in call.inputs))
    seeded = zip(blueprint.results, grads, strict=True)
    live = [(values[n], grad) for n, grad in seeded if grad is not None and values[n].requires_grad]
    found = iter(
        torch.autograd.grad(
            [result for result, _ in live],
            [*compress(arguments, needs)],
            [grad for _, grad in live],
            create_graph=create_graph,
            allow_unused=True,
        )
    )
    return [next(found) if need else None for need in needs]


class TrainingChain:
    def __init__(self, graph: Graph, span: Span, setting: Setting) -> None:
        self.stop, self._inputs, self._results = span.nodes.stop, span.inputs, span.results
        self._blueprint, self._operands, self._running = take_apart(graph, span, setting)
        self._dtype = self._blueprint.kinds[0][1]
        self._tensors = [*self._operands, *self._running]
        self._facts = [*map(_FACTS, self._tensors)]
        self._passes: dict[tuple[bool, ...], _Passes] = {}

    def is_current(self) -> bool:
        """Tell whether the kernels can still read each tensor. `module.to` and an assignment to
        `.data` may change one."""
        same = [*map(_FACTS, self._tensors)] == self._facts
        return same and all(map(Tensor.is_contiguous, self._tensors))

    def run(self, values: dict[int, Any]) -> None:
        """Read its inputs from `values`, and put its results there."""
        inputs = [values[number].to(self._dtype).contiguous() for number in self._inputs]
        arguments = *inputs, *self._operands
        needs = tuple(map(_REQUIRES_GRAD, arguments))
        if (passes := self._passes.get(needs)) is None:
            passes = self._passes[needs] = _passes(self._blueprint, needs)
        results = _Node.apply(passes, self._running, *arguments)
        values.update(zip(self._results, results, strict=True))
        if backends.is_counting():
            for op in passes.ops:
                kernel_options.count(op)
