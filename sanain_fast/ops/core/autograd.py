"""How a kernel's forward and backward function become one that torch can differentiate and trace.

They are registered as a pair of private, opaque ops, whose fakes take their shapes from the
reference.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

from sanain_fast._torch_private import are_batched, has_no_memory, is_observed
from sanain_fast.ops.core import flops
from sanain_fast.ops.core.registry import LIBRARY
from sanain_fast.ops.core.route import AnySpec
from sanain_fast.ops.core.spec import Outputs, Spec, listed

Gradients = Mapping[str, Tensor | None]  # by the names of a spec's tensors


class Backward(NamedTuple):
    grads: Sequence[Tensor]  # of the differentiable results
    constants: Sequence[Tensor]  # the other results
    needs: Collection[str]  # the tensors whose gradient is wanted


class _Pair(NamedTuple):
    spec: type[Spec]
    names: tuple[str, ...]
    forward: Any
    backward: Any


def contiguous_like(tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.shape)


def kernel(
    spec: type[AnySpec],
    label: str,
    forward: Callable[[AnySpec], Outputs],
    backward: Callable[[AnySpec, Backward], Gradients],
    empty_like: Callable[[Tensor], Tensor] = contiguous_like,
    multiplies: Callable[[AnySpec], int] | None = None,
) -> Callable[[AnySpec], Any]:
    """
    Args:
        label: tells the private ops from those of the op's other kernels.
        forward: returns what the reference returns.
        backward: returns at least the needed gradients, in any floating type. None means zero.
        empty_like: the memory layout in which both return a tensor of a given shape.
        multiplies: those of a forward pass, if it convolves, for torch's `FlopCounterMode`.
    """
    names = spec.tensor_names()

    def run_forward(*args: Any) -> list[Tensor]:
        return listed(forward(spec.parse(*args)))

    def run_backward(
        grads: list[Tensor], constants: list[Tensor], needs: list[bool], *args: Any
    ) -> list[Tensor]:
        needed = dict(compress(zip(names, args, strict=False), needs))
        found = backward(spec.parse(*args), Backward(grads, constants, needed))
        return [
            empty_like(arg).zero_() if (grad := found.get(name)) is None else grad.to(arg.dtype)
            for name, arg in needed.items()
        ]

    def fake_forward(*args: Any) -> list[Tensor]:
        return [empty_like(output) for output in listed(spec.parse(*args).reference())]

    def fake_backward(
        grads: list[Tensor], constants: list[Tensor], needs: list[bool], *args: Any
    ) -> list[Tensor]:
        return [empty_like(arg) for arg in compress(args, needs)]

    stem = f"_{spec.op.lstrip('_')}_{label}"
    extra = "Tensor[] grads, Tensor[] constants, bool[] needs"
    pair = _Pair(
        spec,
        names,
        _opaque(stem, spec.parameters, run_forward, fake_forward),
        _opaque(f"{stem}_backward", f"{extra}, {spec.parameters}", run_backward, fake_backward),
    )
    if multiplies is not None:
        flops.register(spec, pair.forward, pair.backward, multiplies)

    def run(call: AnySpec) -> Outputs:
        skips = _can_skip_torch(call)
        outputs = tuple(listed(forward(call))) if skips else _Kernel.apply(pair, *call.flat())
        return outputs[0] if len(outputs) == 1 else outputs

    return run


def _can_skip_torch(call: Spec) -> bool:
    """Tell whether nothing records a kernel's call, and its tensors hold just what they show."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or is_observed():
        return False
    for each in call.tensors().values():
        if type(each) not in (Tensor, Parameter) or each.is_neg() or has_no_memory(each):
            return False
    return True


def _opaque(name: str, parameters: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    LIBRARY.define(f"{name}({parameters}) -> Tensor[]")
    LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"sanain_fast::{name}", fake, lib=LIBRARY)
    return getattr(torch.ops.sanain_fast, name).default


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pair: _Pair, *args: Any) -> tuple[Tensor, ...]:
        flops.tell_counters()
        outputs, tensors = pair.forward(*args), len(pair.names)
        constants = outputs[len(outputs) - pair.spec.constant_outputs :]
        ctx.mark_non_differentiable(*constants)
        ctx.save_for_backward(*args[:tensors], *constants)
        ctx.pair, ctx.options = pair, args[tensors:]
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        pair, saved = ctx.pair, ctx.saved_tensors
        tensors = len(pair.names)
        args = (*saved[:tensors], *ctx.options)
        needs = ctx.needs_input_grad[1 : 1 + tensors]
        grads = grads[: len(grads) - pair.spec.constant_outputs]
        if torch.is_grad_enabled() or are_batched(grads):
            needed = list(compress(pair.names, needs))
            found = iter(_reference_gradients(pair.spec.parse(*args), needed, grads))
        else:
            found = _kernel_gradients(pair, grads, saved[tensors:], needs, args)
        return None, *(next(found) if n else None for n in needs), *(None for _ in ctx.options)


def _kernel_gradients(
    pair: _Pair,
    grads: Sequence[Tensor],
    constants: Sequence[Tensor],
    needs: Sequence[bool],
    args: Sequence[Any],
) -> Iterator[Tensor | None]:
    """Residuals get the result's gradient here, since an op must not return its own input."""
    shared = [name in pair.spec.residuals for name in pair.names]
    own = [need and not residual for need, residual in zip(needs, shared, strict=True)]
    flops.tell_counters()
    found = iter(pair.backward(grads, constants, own, *args))
    return (grads[0] if residual else next(found) for residual in compress(shared, needs))


def _reference_gradients(
    spec: Spec, needed: Sequence[str], grads: Sequence[Tensor]
) -> Sequence[Tensor | None]:
    """For a batch of gradients or a second derivative, neither of which the kernels can give."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # A view gives each argument its own node, even if one is computed from another.
        inputs = {name: (tensor := getattr(spec, name)).view_as(tensor) for name in needed}
        outputs = listed(replace(spec, **inputs).reference())
    live = [(y, grad) for y, grad in zip(outputs, grads, strict=False) if y.requires_grad]
    results, seeds = zip(*live, strict=True)
    wanted = list(inputs.values())
    return torch.autograd.grad(results, wanted, seeds, create_graph=create_graph, allow_unused=True)
