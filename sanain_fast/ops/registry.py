"""How an op and its kernels are registered with torch.

The public op is a composite: it checks its arguments, chooses a backend and calls it. The
reference is then ordinary PyTorch to autograd and to tracers. A kernel is a pair of private,
opaque ops, forward and backward, whose fakes take their shapes from the reference.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from sanain_fast.ops.backends import Backend, choose

_LIBRARY = torch.library.Library("sanain_fast", "DEF")

Outputs = Tensor | tuple[Tensor, ...]
Gradients = Sequence[Tensor | None]


def _listed(outputs: Outputs) -> list[Tensor]:
    return [outputs] if isinstance(outputs, Tensor) else list(outputs)


def contiguous_like(tensor: Tensor) -> Tensor:
    return tensor.new_empty(tensor.shape)


class Op:
    """An op at `torch.ops.sanain_fast.<name>`.

    Args:
        parameters: the schema's parameters, tensors first, with no defaults.
        returns: the schema's results.
        check: raises on bad arguments.
        reference: the definition. It is the backend of last resort.
        autocast: whether autocast lowers the precision of the first argument, as it does for
            torch's convolutions. Parameters keep their type, and results follow the first
            argument's.
        constant_outputs: how many of the last results have no gradient.
    """

    def __init__(
        self,
        name: str,
        parameters: str,
        returns: str,
        check: Callable[..., None],
        reference: Callable[..., Outputs],
        autocast: bool = False,
        constant_outputs: int = 0,
    ) -> None:
        self.name = name
        self.parameters = parameters
        self.check = check
        self.reference = reference
        self.autocast = autocast
        self.constant_outputs = constant_outputs
        self.tensors = parameters.count("Tensor")
        self.backends = [Backend("reference", reference)]
        _LIBRARY.define(f"{name}({parameters}) -> {returns}")
        _LIBRARY.impl(name, self._call, "CompositeImplicitAutograd")
        self.overload = getattr(torch.ops.sanain_fast, name).default

    def add(self, backend: Backend) -> None:
        """Rank a backend after those added so far, and before the reference."""
        self.backends.insert(-1, backend)

    def _call(self, x: Tensor, *rest: Any) -> Any:
        device = x.device.type
        if torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device):
            if self.autocast and x.is_floating_point() and x.dtype != torch.float64:
                x = x.to(torch.get_autocast_dtype(device))
            with torch.autocast(device, enabled=False):
                return self._call(x, *rest)
        self.check(x, *rest)
        return choose(self.name, self.backends, (x, *rest)).run(x, *rest)

    def kernel(
        self,
        label: str,
        forward: Callable[..., Outputs],
        backward: Callable[..., Gradients],
        empty_like: Callable[[Tensor], Tensor] = contiguous_like,
    ) -> Callable[..., Any]:
        """Make a differentiable, traceable function out of two functions on real memory.

        Args:
            label: names the private ops.
            forward: takes the op's arguments and returns what the reference returns.
            backward: takes the gradients of the differentiable results, the constant results,
                one flag for each tensor argument that says whether its gradient is needed, and
                then the op's arguments. Returns one entry for each tensor argument. Only the
                needed ones are read, and they are cast to their argument's type.
            empty_like: the memory layout in which both return a tensor of a given shape.
        """

        def run_forward(*args: Any) -> list[Tensor]:
            return _listed(forward(*args))

        def run_backward(
            grads: list[Tensor], constants: list[Tensor], needs: list[bool], *args: Any
        ) -> list[Tensor]:
            results = zip(backward(grads, constants, needs, *args), args, needs, strict=False)
            return [grad.to(arg.dtype) for grad, arg, need in results if need and grad is not None]

        def fake_forward(*args: Any) -> list[Tensor]:
            return [empty_like(output) for output in _listed(self.reference(*args))]

        def fake_backward(
            grads: list[Tensor], constants: list[Tensor], needs: list[bool], *args: Any
        ) -> list[Tensor]:
            return [empty_like(arg) for arg, need in zip(args, needs, strict=False) if need]

        stem = f"_{self.name.lstrip('_')}_{label}"
        extra = "Tensor[] grads, Tensor[] constants, bool[] needs"
        pair = (
            _opaque(stem, self.parameters, run_forward, fake_forward),
            _opaque(f"{stem}_backward", f"{extra}, {self.parameters}", run_backward, fake_backward),
        )

        def run(*args: Any) -> Outputs:
            outputs: tuple[Tensor, ...] = _Kernel.apply(self, pair, *args)
            return outputs[0] if len(outputs) == 1 else outputs

        return run


def _opaque(name: str, parameters: str, run: Callable[..., Any], fake: Callable[..., Any]) -> Any:
    _LIBRARY.define(f"{name}({parameters}) -> Tensor[]")
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"sanain_fast::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.sanain_fast, name).default


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Op, pair: tuple[Any, Any], *args: Any) -> tuple[Tensor, ...]:
        outputs = pair[0](*args)
        constants = outputs[len(outputs) - op.constant_outputs :]
        ctx.mark_non_differentiable(*constants)
        ctx.save_for_backward(*args[: op.tensors], *constants)
        ctx.op, ctx.kernel, ctx.options = op, pair[1], args[op.tensors :]
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        op, saved = ctx.op, ctx.saved_tensors
        args = (*saved[: op.tensors], *ctx.options)
        needs = ctx.needs_input_grad[2 : 2 + op.tensors]
        grads = grads[: len(grads) - op.constant_outputs]
        if torch.is_grad_enabled():
            found = iter(_differentiable_gradients(op, args, needs, grads))
        else:
            found = iter(ctx.kernel(grads, saved[op.tensors :], needs, *args))
        return (
            None,
            None,
            *(next(found) if n else None for n in needs),
            *(None for _ in ctx.options),
        )


def _differentiable_gradients(
    op: Op, args: Sequence[Any], needs: Sequence[bool], grads: Sequence[Tensor]
) -> Gradients:
    """Serve `create_graph=True` through the reference, since the kernels' gradients are final."""
    # A view gives each argument its own node, even if one is computed from another.
    inputs = [arg.view_as(arg) if need else arg for arg, need in zip(args, needs, strict=False)]
    outputs = _listed(op.reference(*inputs, *args[op.tensors :]))
    live = [(y, grad) for y, grad in zip(outputs, grads, strict=False) if y.requires_grad]
    wanted = [arg for arg, need in zip(inputs, needs, strict=True) if need]
    results, seeds = zip(*live, strict=True)
    return torch.autograd.grad(results, wanted, seeds, create_graph=True, allow_unused=True)
