"""Which neighbours in a sequence of layers share one pass over their input.

A pass goes through a norm, an activation, a pool and a convolution, or some of them, in that
order. It is planned at each call, so edits to a model and new hooks take effect. Where no gradient
is wanted on the CPU, a run of passes becomes one chain. A class takes part in that by defining
`_record(self, chain, x)`, which says what its `forward` does.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from torch import nn
from torch.nn.modules import module as torch_module

from sanain_fast.ops.native.chain import Chain, Map, Unfit, takes

NORM, ACTIVATION, POOL, CONV = range(4)


class Fusable(nn.Module):
    """What the planner asks of a layer."""

    _leads = True  # whether a pass may start with it

    def _steps(self) -> tuple[int, int] | None:
        """Return its first and last step, or None if it must run by itself."""
        return None

    def _absorbs(self, input: Any, later: Sequence[Any]) -> bool:
        """Tell whether it can run these layers too. It has agreed to all but the last."""
        return False

    def _run_with(self, input: Any, later: Sequence[Any]) -> Any:
        raise NotImplementedError


class Container(nn.Module):
    """Runs its children in turn, fusing neighbours."""

    def forward(self, input: Any) -> Any:
        return run(self._modules.values(), input)


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or torch_module._global_forward_hooks
        or torch_module._global_forward_pre_hooks
        or torch_module._global_backward_hooks
        or torch_module._global_backward_pre_hooks
    )


def is_unwatched(module: nn.Module) -> bool:
    """Tell whether nothing would miss a call to the module."""
    replaced = "forward" in module.__dict__ or module._compiled_call_impl is not None
    return not replaced and not has_hooks(module)


def flattened(layers: Iterable[Any]) -> list[Any]:
    """Open the containers that do nothing but run their children in turn."""
    found = []
    for layer in layers:
        forward = type(layer).forward
        in_turn = forward is Container.forward or forward is nn.Sequential.forward
        found += flattened(layer._modules.values()) if in_turn and is_unwatched(layer) else [layer]
    return found


def passes(layers: Iterable[Any]) -> list[list[Any]]:
    """Group the layers by the order of their steps. An input may still split a group."""
    found: list[list[Any]] = []
    reached = CONV  # the last step of the open pass. Nothing can follow this one.
    for layer in flattened(layers):
        steps = layer._steps() if isinstance(layer, Fusable) and is_unwatched(layer) else None
        if steps is not None and reached < steps[0]:
            found[-1].append(layer)
            reached = steps[1]
        else:
            found.append([layer])
            reached = steps[1] if steps is not None and layer._leads else CONV
    return found


def run(layers: Iterable[Any], input: Any) -> Any:
    chain = None
    for group in passes(layers):
        if chain is None and takes(input):
            chain = Chain(input)
        if chain is not None:
            if chain.extend(partial(record_all, group)):
                continue
            input, chain = chain.run(), None
        input = _run_pass(group, input)
    return input if chain is None else chain.run()


def _run_pass(layers: list[Any], input: Any) -> Any:
    first, *later = layers
    fused = 0
    while fused < len(later) and first._absorbs(input, later[: fused + 1]):
        fused += 1
    input = first._run_with(input, later[:fused]) if fused else first(input)
    for layer in later[fused:]:
        input = layer(input)
    return input


def record(layer: Any, chain: Chain, *maps: Map) -> Map:
    """Add a layer to a chain. A subclass may have another `forward`, so it inherits no part."""
    if (method := vars(type(layer)).get("_record")) is None or not is_unwatched(layer):
        raise Unfit
    return method(layer, chain, *maps)


def record_all(layers: Iterable[Any], chain: Chain, x: Map) -> Map:
    for layer in layers:
        x = record(layer, chain, x)
    return x


def record_inside(module: nn.Module, chain: Chain, x: Map) -> Map:
    """The same for a module that may be a sequence."""
    return record_all(flattened([module]), chain, x)
