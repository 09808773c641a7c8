"""Every use of torch's private interface, so that a new torch can break only this file.

Where a name is just torch's own function, calling it adds no Python call.
"""

import inspect
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._subclasses import fake_tensor
from torch.autograd import forward_ad
from torch.nn.modules import batchnorm, module
from torch.utils import _device, _python_dispatch
from torch.utils.checkpoint import CheckpointFunction, checkpoint

BatchNorm = batchnorm._BatchNorm  # of any number of axes
FakeTensor = fake_tensor.FakeTensor  # the stand-in of `torch.compile` and `torch.export`

foreach_add_ = torch._foreach_add_
foreach_copy_ = torch._foreach_copy_
foreach_lerp_ = torch._foreach_lerp_
foreach_mul = torch._foreach_mul
fused_adam_, fused_adamw_ = torch._fused_adam_, torch._fused_adamw_
has_no_memory = Tensor._is_zerotensor  # as some gradients that are all zero
is_view = Tensor._is_view
keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph  # as with `retain_graph`
in_torch_func = torch._C._are_functorch_transforms_active  # such as `vmap` or `grad`
count_dispatch_modes = torch._C._len_torch_dispatch_stack
dispatch_modes = _python_dispatch._get_current_dispatch_mode_stack
without_dispatch_modes = _python_dispatch._disable_current_modes
tracing_state = torch._C._get_tracing_state  # of `torch.jit.trace`, or None
set_tracing_state = torch._C._set_tracing_state  # type: ignore[attr-defined]

# What each of these returns changes with a mode that alters how ops run. None is a Python function.
MODE_PROBES: tuple[Callable[[], object], ...] = (
    partial(torch.is_autocast_enabled, "cpu"),
    partial(torch.get_autocast_dtype, "cpu"),
    torch._C._is_torch_function_mode_enabled,
    count_dispatch_modes,
    in_torch_func,
    tracing_state,
    partial(getattr, forward_ad, "_current_level"),
    partial(torch._C._autograd._top_saved_tensors_default_hooks, False),
)
GLOBAL_HOOKS = (
    module._global_forward_hooks,
    module._global_forward_pre_hooks,
    module._global_backward_hooks,
    module._global_backward_pre_hooks,
)
# The tables of the hooks that a call of one module runs.
HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0


def is_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return in_torch_func() or forward_ad._current_level >= 0


def is_observed() -> bool:
    """Whether a mode, a transform or a tracer wants to see each of torch's ops."""
    return bool(
        torch._C._is_torch_function_mode_enabled()
        or count_dispatch_modes()
        or in_torch_func()
        or tracing_state()
        or forward_ad._current_level >= 0
    )


def is_intercepted() -> bool:
    """The same, but for the mode of `torch.set_default_device`, which changes no op."""
    modes = torch.overrides._get_current_function_mode_stack()
    others = any(not isinstance(mode, _device.DeviceContext) for mode in modes)
    return bool(others or count_dispatch_modes() or tracing_state() or is_transformed())


def are_batched(grads: Sequence[Tensor]) -> bool:
    """Whether they hold a batch of gradients, as under `vmap` and `is_grads_batched`."""
    return any(map(torch._C._functorch.is_legacy_batchedtensor, grads)) or in_torch_func()


def has_saved_tensor_hooks() -> bool:
    """Whether hooks take what is saved for the backward pass, as in a checkpoint."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


def on_autograd_thread() -> bool:
    foreign = isinstance(threading.current_thread(), threading._DummyThread)
    return foreign and torch._C._current_graph_task_id() != -1


def version_of(tensor: Tensor) -> int:
    """Count a tensor's changes in place. Those through `.data` or in inference mode are missed."""
    return 0 if tensor.is_inference() else tensor._version


def keep_gpu_busy(cycles: int) -> None:
    torch.cuda._sleep(cycles)


# `torch.utils.checkpoint` restores autocast and the random state for its recomputation, and offers
# no way to add to them from outside. So the running checkpoints are found on the call stack.
_REENTRANT = CheckpointFunction.forward.__code__
_PLAIN = inspect.unwrap(checkpoint).__code__


class Checkpoint(NamedTuple):
    record: Any  # torch's own
    attribute: str  # where that keeps the function to run again

    def wrap_once(self, decorator: Callable[[Any], Any]) -> None:
        if not hasattr(self.record, "_sanain_wrapped"):
            self.record._sanain_wrapped = True
            setattr(self.record, self.attribute, decorator(getattr(self.record, self.attribute)))


def running_checkpoints() -> Iterator[Checkpoint]:
    """Yield those whose forward pass the caller is part of."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code is _REENTRANT:
            yield Checkpoint(frame.f_locals["ctx"], "run_function")
        elif frame.f_code is _PLAIN and (generator := frame.f_locals.get("gen")):
            yield Checkpoint(generator.gi_frame.f_locals["new_frame"], "recompute_fn")
